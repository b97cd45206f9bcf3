import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Recording
from kregbayes.pipeline.stages.holdout import split_holdout


def get_spans(recording):
    """The first and last row of each sequence."""
    numbers = recording.observations["row"].to_numpy()
    return [(numbers[rows[0]], numbers[rows[-1]]) for rows in recording.sequences()]


def create_numbered_recording(rows, **parts):
    table = pd.DataFrame({"row": np.arange(rows)})
    return Recording(table, **({"states": table} | parts))


def test_blocks_are_evenly_spaced_and_boundaries_split_sequences():
    trial, held_out = split_holdout(
        create_numbered_recording(2000, sequence=np.arange(2000) // 950), 0.2
    )
    assert get_spans(trial) == [(0, 399), (500, 899), (1000, 1399), (1500, 1899)]
    assert get_spans(held_out) == [(400, 499), (900, 949), (950, 999), (1400, 1499), (1900, 1999)]


def test_rows_without_state_are_not_counted():
    states = pd.DataFrame({"x": np.where(np.arange(300) < 100, 1.0, np.nan)})
    assert list(
        map(get_spans, split_holdout(create_numbered_recording(300, states=states), 0.2))
    ) == [[(0, 79)], [(80, 99)]]


def test_split_of_long_recording_is_limited_in_size():
    trial, held_out = split_holdout(create_numbered_recording(400_000), 0.2)
    assert (len(trial), len(held_out)) == (50_000, 10_000)
    assert get_spans(held_out)[0] == (97_500, 99_999)
