"""Sentinels, lists of rows and times, as programs pass them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from kregbayes import KalmanFilter, load
from kregbayes.errors import InputError
from kregbayes.filters.sentinels import find_sentinels

RNG, ROWS = np.random.default_rng(0), np.arange(400)
STATES = lfilter([0.3], [1, -0.95], RNG.normal(size=(400, 2)), axis=0)
OBSERVATIONS = RNG.normal(STATES, 0.3)
MODEL = KalmanFilter().fit(STATES, OBSERVATIONS)


def replace_rows(table, rows, value):
    table = table.copy()
    table[rows] = value
    return table


@pytest.mark.parametrize("sentinel", [-9999, -200, 999.9, 65535, 77.5])
def test_sentinel_equals_nan_in_training_and_after_loading(sentinel, tmp_path, caplog):
    def fit_and_filter(value):
        observations = replace_rows(OBSERVATIONS, slice(0, None, 50), value)
        model = KalmanFilter().fit(replace_rows(STATES, slice(90, 99), value), observations)
        model.save(tmp_path)
        stream = load(tmp_path).start()
        return model.filter(observations).mean, [stream.step(row).mean for row in observations]

    assert_array_equal(fit_and_filter(sentinel), fit_and_filter(np.nan))
    assert f"{sentinel:g} in column 0 (9× from row 90)" in caplog.text


def test_code_that_training_lacked_is_missing_and_unfamiliar():
    actual, expected = (
        MODEL.filter(replace_rows(OBSERVATIONS, (7, 0), x)) for x in (-9999, np.nan)
    )
    assert_array_equal(actual.mean, expected.mean)
    assert np.flatnonzero(actual.unfamiliar).tolist() == [7]


IS_OFF = ROWS % 40 < 6
POWER = np.where(IS_OFF, 0, RNG.normal(1500, 5, 400))


@pytest.mark.parametrize(
    "table",
    [
        np.c_[POWER, lfilter([1], [1, -0.99], RNG.normal(POWER / 1500 - 0.85, 0.1))],
        np.c_[np.where(ROWS % 200 < 100, 0, RNG.normal(1500, 5, 400))],
        STATES + 60 * IS_OFF[:, None],
        np.c_[np.where(ROWS % 90, STATES[:, 0], 50), STATES[:, 1] + 9 * (ROWS % 90 == 0)],
        STATES.clip(-0.5, 0.5),
        np.c_[
            255.0 * IS_OFF,
            RNG.poisson(0.1, 400),
            99.0 * IS_OFF + RNG.integers(2, size=400) * ~IS_OFF,
        ],
        replace_rows(STATES, 5, 500.5),
    ],
    ids=[
        "heater",
        "long runs",
        "events",
        "repeated event",
        "saturation",
        "discrete",
        "one extreme",
    ],
)
def test_real_extremes_are_not_sentinels(table):
    assert not any(find_sentinels(table))


def test_control_that_is_off_is_no_sentinel():
    controls = np.c_[
        np.where(ROWS % 200 < 8, 0, POWER.max()) + RNG.normal(size=400) * (ROWS % 200 >= 8),
        replace_rows(STATES[:, 0], [1, 2], -200),
    ]
    assert KalmanFilter().fit(STATES, OBSERVATIONS, controls).layout_.controls.sentinels is None


def test_negative_code_is_found_near_a_wide_positive_column_and_if_most_rows_have_it():
    wide, rare = np.exp(RNG.normal(5, 0.8, 400)), np.where(IS_OFF, RNG.normal(20, 2, 400), -200)
    assert find_sentinels(np.c_[replace_rows(wide, [3, 9], -200)]) == [[-200]]
    assert find_sentinels(np.c_[rare, replace_rows(STATES[:, 0], [1, 2], 9999)])[1] == [-200, 9999]


def test_list_of_rows_is_one_table_with_none_for_a_missing_row():
    expected = MODEL.filter(replace_rows(OBSERVATIONS, 3, np.nan)).mean
    for rows in list(OBSERVATIONS), OBSERVATIONS.tolist():
        assert_array_equal(MODEL.filter([*rows[:3], None, *rows[4:]]).mean, expected)
    for states, observations in (STATES, OBSERVATIONS[:, :1]), (STATES[:, :1], OBSERVATIONS):
        oracle = KalmanFilter().fit(states, observations).filter(observations)
        for arguments in (list(states), observations), (list(states), list(observations)):
            assert_array_equal(
                KalmanFilter().fit(*arguments).filter(list(observations)).mean, oracle.mean
            )


def test_list_of_1d_arrays_is_sequences_unless_it_is_ambiguous():
    states, observations = (list(x[:, 0].reshape(4, 100)) for x in (STATES, OBSERVATIONS))
    assert len(KalmanFilter().fit(states, observations).filter(observations)) == 4
    with pytest.raises(InputError, match=r"rows or sequences.*np\.array"):
        KalmanFilter().fit(list(STATES), list(OBSERVATIONS))


@pytest.mark.parametrize(
    "times",
    [pd.period_range("2025-06-17", periods=400, freq="h"), ROWS // 8],
    ids=["periods", "coarse"],
)
def test_times_give_even_steps(times):
    model = KalmanFilter().fit(STATES, OBSERVATIONS, times=times)
    assert_allclose(model.filter(OBSERVATIONS, times=times).mean, MODEL.filter(OBSERVATIONS).mean)


def test_timestamp_column_is_the_time():
    table = pd.DataFrame(
        np.c_[STATES, OBSERVATIONS], columns=["state_x", "state_y", "obs_a", "obs_b"]
    )
    table["timestamp"] = times = np.cumsum(1 + 3 * IS_OFF)
    expected = (
        KalmanFilter().fit(STATES, OBSERVATIONS, times=times).filter(OBSERVATIONS, times=times)
    )
    assert_array_equal(KalmanFilter().fit(table, table).filter(table).mean, expected.mean)


@pytest.mark.parametrize(
    ("last", "message"), [("now", "word now"), ("2025-01-02 00:00Z", "zone in only some rows")]
)
def test_invalid_time_text_names_the_cause(last, message):
    table = pd.DataFrame({"state_x": 0, "obs_a": 0, "time": ["2025-01-01 00:00", last]})
    with pytest.raises(InputError, match=message):
        KalmanFilter().fit(table, table)
