import numpy as np

from kregbayes.models.folds import select_diverse_segments


def test_diverse_segments_include_a_rare_regime():
    values = np.random.default_rng(0).normal(size=100_000)
    values[3000:6000] += 2

    def describe_segment(_, rows):
        return np.array([values[rows].mean(), np.nan])

    segments = select_diverse_segments([np.ones(100_000, bool)], 10_000, 1000, describe_segment)
    starts = [rows.start for _, rows in segments]
    assert len(set(starts)) == 10 and {3000, 4000, 5000} <= set(starts) and max(starts) > 85_000
