"""True states that are sparse, on rows of their own, or in a table with other times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from kregbayes import KalmanFilter
from kregbayes.errors import InputError
from tests.systems import compute_mse

ROWS = np.arange(3000)
RNG = np.random.default_rng(0)
CONTROLS = RNG.normal(size=(3000, 1))
STATES = lfilter([0.2], [1, -0.95], RNG.normal(CONTROLS), axis=0)
OBSERVATIONS = RNG.normal(STATES, 0.3)


@pytest.mark.parametrize("period", [2, 4, 8])
def test_sparse_states_train_almost_as_well_as_all(period):
    sparse = np.where(ROWS[:, None] % period, np.nan, STATES)
    actual, expected = (
        KalmanFilter().fit(x, OBSERVATIONS, CONTROLS).filter(OBSERVATIONS, CONTROLS)
        for x in (sparse, STATES)
    )
    assert compute_mse(actual, STATES) < 1.1 * compute_mse(expected, STATES)
    assert_allclose(actual.std[-1], expected.std[-1], rtol=0.15)


@pytest.mark.parametrize("offset", [0, 0.03, 0.5])
def test_states_on_separate_rows_are_interpolated_to_the_observations(offset):
    def compute_states(times):
        return np.c_[np.sin(times / 9), np.cos(times / 9)]

    states = compute_states(ROWS[:400])
    observations = np.random.default_rng(0).normal(states, 0.3)
    truth = pd.DataFrame(compute_states(ROWS[:400] - offset), ROWS[:400] - offset).add_prefix(
        "state_"
    )
    table = pd.concat([truth, pd.DataFrame(observations).add_prefix("obs_")]).sort_index(
        kind="stable"
    )
    model = KalmanFilter().fit(table, table, times=table.index)
    expected = compute_mse(KalmanFilter().fit(states, observations).filter(observations), states)
    assert compute_mse(model.filter(observations, times=ROWS[:400]), states) < 1.1 * expected


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2025-06-17", periods=3000, freq="s", tz="UTC"),
        pd.period_range("2025-06-17", periods=3000, freq="h"),
        pd.Index(ROWS / 10),
        pd.Index(pd.date_range("2020-01-01", periods=3000).date),
        pd.date_range("2020-01-01", periods=3000).astype(str),
        pd.MultiIndex.from_arrays([ROWS // 1000, ROWS % 1000], names=["sequence", "time"]),
        pd.Index(ROWS, name="timestamp"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_tables_with_shifted_time_indexes_are_aligned(index):
    states, observations, controls = (
        pd.DataFrame(x, index, [name])
        for x, name in ((STATES, "x"), (OBSERVATIONS, "y"), (CONTROLS, "u"))
    )
    model = KalmanFilter().fit(states.iloc[10:], observations.iloc[:-10], controls)
    labels = np.where(ROWS[:, None] < 10, np.nan, STATES)
    expected = KalmanFilter().fit(labels[:-10], OBSERVATIONS[:-10], CONTROLS[:-10])
    score = model.score(states.iloc[5:], observations.iloc[:50], controls["u"])
    labels = np.where(ROWS[:50, None] < 5, np.nan, STATES[:50])
    assert score == pytest.approx(expected.score(labels, OBSERVATIONS[:50], CONTROLS[:50]))


def test_tables_with_different_time_columns_are_aligned():
    truth = pd.DataFrame({"timestamp": ROWS / 2, "x": STATES[:, 0]})
    sensors = pd.DataFrame({"time": ROWS / 2, "y": OBSERVATIONS[:, 0]})[::2]
    model, expected = (
        KalmanFilter().fit(truth, sensors),
        KalmanFilter().fit(STATES[::2], OBSERVATIONS[::2]),
    )
    assert_allclose(model.filter(sensors).mean, expected.filter(OBSERVATIONS[::2]).mean)
    with pytest.raises(InputError, match="same origin, unit"):
        KalmanFilter().fit(truth.assign(timestamp=ROWS + 5000), sensors)
