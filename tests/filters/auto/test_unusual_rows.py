"""Rows that are rare, beyond the training range or from a faulty sensor."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

from kregbayes import AutoFilter, KalmanFilter
from tests.systems import compute_mse

TRAINING_ROW_COUNT = 600


def simulate_levels(row_count, seed):
    return lfilter([0.4], [1, -0.9], np.random.default_rng(seed).normal(size=(row_count, 1)), 0)


def observe_levels(levels, seed):
    """Two redundant sensors, and the first again in another unit."""
    values = np.random.default_rng(seed).normal(levels, 0.15, (len(levels), 2))
    return np.c_[values, 3 - 2 * values[:, 0]]


LEVELS, TEST_LEVELS = simulate_levels(TRAINING_ROW_COUNT, 0), simulate_levels(300, 1)
TEST_OBSERVATIONS = observe_levels(TEST_LEVELS, 3)


@cache
def fit_models():
    return [cls().fit(LEVELS, observe_levels(LEVELS, 2)) for cls in (AutoFilter, KalmanFilter)]


def compute_coverage(estimates, states):
    return np.mean(np.abs(estimates.mean - states) < 1.645 * estimates.std)


@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize(
    "offsets",
    [np.linspace(0, 25, 300), *(size * (np.arange(300) >= 100) for size in (-40, 900))],
    ids=["ramp", "step", "far step"],
)
def test_state_beyond_the_training_range_is_tracked_as_by_a_kalman_filter(offsets, method):
    levels = TEST_LEVELS + offsets[:, None]
    actual, expected = (getattr(x, method)(observe_levels(levels, 3)) for x in fit_models())
    assert compute_mse(actual, levels) < 1.15**2 * compute_mse(expected, levels)
    assert actual.unfamiliar[-1]
    # No model of 600 rows is accurate to its noise at 200 training ranges.
    assert abs(offsets[-1]) > 100 or compute_coverage(actual, levels) > 0.8


@pytest.mark.parametrize("size", [-10, 300])
def test_control_pulse_beyond_the_training_range_is_tracked_as_by_a_kalman_filter(size):
    rng = np.random.default_rng(0)
    controls = rng.normal(0, 0.3, (900, 1))
    controls[750] += size
    levels = lfilter([1], [1, -0.9], rng.normal(controls, 0.1), axis=0)
    arrays = levels, rng.normal(levels, 0.5), controls
    model, oracle = (
        model.fit(*(x[:600] for x in arrays))
        for model in (AutoFilter(members=["bootstrap", "kf"]), KalmanFilter())
    )
    for method in "filter", "smooth":
        actual, expected = (
            getattr(x, method)(arrays[1][600:], controls[600:]) for x in (model, oracle)
        )
        assert compute_mse(actual, levels[600:]) < 1.15**2 * compute_mse(expected, levels[600:])


def test_spike_that_the_other_sensor_refutes_is_ignored():
    observations = TEST_OBSERVATIONS.copy()
    observations[100, 1] += 40
    estimates = fit_models()[0].filter(observations)
    assert estimates.unfamiliar[100] and np.abs(estimates.mean - TEST_LEVELS).max() < 0.6


@pytest.mark.parametrize("column", [0, 2])
def test_duplicate_channel_replaces_its_missing_twin(column):
    observations, model = TEST_OBSERVATIONS.copy(), fit_models()[0]
    observations[:, column] = np.nan
    expected = model.filter(TEST_OBSERVATIONS).mean
    np.testing.assert_allclose(model.filter(observations).mean, expected, atol=0.02)


def test_offset_on_one_sensor_is_flagged_and_widens_the_intervals():
    model = fit_models()[0]
    shifted = model.filter(TEST_OBSERVATIONS + np.array([0, 0.6, 0]))[60:]
    assert shifted.unfamiliar.mean() > 0.9 and compute_coverage(shifted, TEST_LEVELS[60:]) > 0.8
    observations = np.where(np.arange(300)[:, None] > [300, 100, 300], np.nan, TEST_OBSERVATIONS)
    assert model.filter(observations).unfamiliar.mean() < 0.05


def test_rare_control_is_applied_by_a_kernel_member():
    rng = np.random.default_rng(0)
    controls = rng.normal(0, 0.1, (1200, 1))
    controls[100::250] = -6
    levels = lfilter([1], [1, -0.9], rng.normal(controls, 0.05), axis=0)
    observations = rng.normal(levels, 1)
    model = AutoFilter(members=["bootstrap"]).fit(levels[:800], observations[:800], controls[:800])
    estimates = model.filter(observations[800:], controls[800:])
    assert np.abs(estimates.mean - levels[800:]).max() < 1


@pytest.mark.parametrize("code", [30, -999.9])
@pytest.mark.parametrize("rows", [[100], [100, 101]])
def test_dropout_code_in_all_sensors_is_ignored(rows, code):
    observations = TEST_OBSERVATIONS.copy()
    observations[rows] = code
    assert np.abs(fit_models()[0].filter(observations).mean - TEST_LEVELS).max() < 2


def test_spike_in_all_sensors_has_a_wide_interval_and_is_then_retracted():
    observations, model = TEST_OBSERVATIONS.copy(), fit_models()[0]
    observations[100] = observe_levels(TEST_LEVELS + 30, 3)[100]
    filtered, smoothed = model.filter(observations), model.smooth(observations)
    errors = np.abs(filtered.mean - TEST_LEVELS)
    assert errors[100] < 1.645 * filtered.std[100] and errors[101:].max() < 0.6
    assert np.abs(smoothed.mean - TEST_LEVELS).max() < 1 and smoothed.unfamiliar[100]


def test_offset_is_flagged_among_nonlinear_sensors_of_which_one_is_dead():
    def observe_nonlinearly(levels, seed):
        means = np.hstack([np.sin(2 * levels), np.cos(2 * levels), np.tanh(levels), levels**2])
        return np.random.default_rng(seed).normal(means, 0.1)

    model = AutoFilter(members=["bootstrap"]).fit(LEVELS, observe_nonlinearly(LEVELS, 0))
    observations = observe_nonlinearly(TEST_LEVELS, 1)
    observations[:, 3] = np.nan
    clean, shifted = (model.filter(observations + np.array([0, 0, x, 0]))[60:] for x in (0, 0.3))
    assert clean.unfamiliar.mean() < 0.02 and shifted.unfamiliar.mean() > 0.9
    assert shifted.std.mean() > 1.5 * clean.std.mean()
