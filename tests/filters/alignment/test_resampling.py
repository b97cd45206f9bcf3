"""Properties of the join, against NumPy's interpolation and SciPy's slerp."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation, Slerp

from kregbayes.filters.alignment.resampling import average_controls, interpolate_states
from kregbayes.filters.alignment.sensors import merge_sample_times

TIMES = st.lists(st.integers(0, 400), min_size=1, max_size=40).map(lambda x: np.sort(x) / 8)


@given(sensor_times=st.lists(TIMES, min_size=1, max_size=4))
def test_every_sample_has_a_separate_row_in_order_and_never_an_earlier_one(sensor_times):
    row_times, sensor_rows = merge_sample_times(sensor_times)
    assert (np.diff(row_times) >= 0).all()
    latest = np.full(len(row_times), -np.inf)
    for times, rows in zip(sensor_times, sensor_rows, strict=True):
        assert (np.diff(rows) > 0).all()
        latest[rows] = np.maximum(latest[rows], times)
    assert_array_equal(row_times, latest)


@given(times=TIMES, row_times=TIMES)
def test_states_are_linear_between_samples_and_missing_in_a_dropout(times, row_times):
    times = np.unique(times)
    states = interpolate_states(times, np.sin(times)[:, None], row_times, np.zeros(1), [])[:, 0]
    is_known = ~np.isnan(states)
    gaps = np.diff(times, prepend=-np.inf, append=np.inf)[np.searchsorted(times, row_times)]
    step = np.median(np.diff(times)) if len(times) > 1 else 0
    row_step = np.median(np.diff(np.unique(row_times))) if np.ptp(row_times) else 0
    if step <= 1.5 * row_step:
        assert is_known[(gaps <= 2.5 * step) | np.isin(row_times, times)].all()
        expected = np.interp(row_times, times, np.sin(times))
        assert_allclose(states[is_known], expected[is_known], atol=1e-9)
        other_gap = np.sort(np.r_[0, 0, np.diff(times)])[-2]
        is_dropout = (gaps > max(2.5 * step, 1.5 * other_gap, row_step)) & ~np.isin(
            row_times, times
        )
        assert not is_known[is_dropout].any()


@pytest.mark.parametrize(
    "gaps", [[1e-4, 1e-4, 0.3] * 40, [0.01] * 500 + [0.2] * 50], ids=["bursts", "two rates"]
)
def test_regular_long_gaps_are_no_dropouts(gaps):
    times, row_times = np.cumsum(gaps), np.arange(1, 11, 0.1)
    states = interpolate_states(times, times[:, None], row_times, np.zeros(1), [])[:, 0]
    assert np.isnan(states).sum() <= 2 and np.nanmax(np.abs(states - row_times)) < 1e-9


def test_every_sparse_state_gets_a_row():
    times = 0.1 + np.cumsum(2 + np.random.default_rng(0).exponential(20, 100).round())
    states = interpolate_states(times, times[:, None], np.arange(times[-1] + 1), np.zeros(1), [])
    assert_allclose(states[~np.isnan(states)], times, atol=0.11)


@given(times=TIMES, row_times=TIMES)
def test_control_is_the_mean_of_the_samples_since_the_previous_row(times, row_times):
    controls = average_controls(times, times[:, None], row_times)[:, 0]
    assert not (controls > row_times).any()
    for control, start, end in zip(controls[1:], row_times, row_times[1:], strict=False):
        samples = times[(times > start) & (times <= end)]
        assert_allclose(control, samples.mean() if len(samples) else np.nan)


@given(seed=st.integers(0, 100))
def test_quaternions_follow_the_shortest_arc(seed):
    rng, times = np.random.default_rng(seed), np.arange(10.0)
    rotations, row_times = Rotation.random(10, rng), np.arange(9) + rng.random()
    quaternions = rotations.as_quat() * rng.choice([-1, 1], (10, 1))
    actual = interpolate_states(times, quaternions, row_times, np.zeros(4), [[0, 1, 2, 3]])
    assert_allclose(
        np.abs(np.vecdot(actual, Slerp(times, rotations)(row_times).as_quat())), 1, 1e-5
    )
