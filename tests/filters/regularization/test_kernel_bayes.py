"""`bounds` and `hint_model` with both engines of `KernelBayesFilter`."""

from functools import cache

import numpy as np
import pytest

from kregbayes import HintModel, KernelBayesFilter, load
from kregbayes.filters.scoring import compute_nmse
from tests.filters.regularization.systems import Pendulum, simulate_battery, simulate_pendulum

pytestmark = pytest.mark.parametrize("engine", ["exact", "inducing"])

BATTERY_TRAIN, BATTERY_TEST = simulate_battery(320, seed=0), simulate_battery(320, seed=1)
TRAIN, (TRUE_STATES, *INPUTS) = simulate_pendulum(100, seed=3), simulate_pendulum(400, seed=1)
PERIODS = np.array([2 * np.pi, 0])
INACCURATE_MODEL = Pendulum(gravity=8.83, gain=3.3)


class ReversedPendulum(HintModel):
    def predict(self, state, control, elapsed):
        return 2 * state - Pendulum().predict(state, control, elapsed)


@cache
def fit_battery(engine):
    model = KernelBayesFilter(exact=engine == "exact", bounds={"state_soc": (0, 1)})
    return model.fit(BATTERY_TRAIN, BATTERY_TRAIN, BATTERY_TRAIN)


@cache
def fit_pendulum(engine, hint_model):
    model = KernelBayesFilter(
        exact=engine == "exact", periods={0: 2 * np.pi}, hint_model=hint_model
    )
    return model.fit(*TRAIN)


@cache
def compute_pendulum_nmse(engine, hint_model):
    return compute_nmse(fit_pendulum(engine, hint_model).filter(*INPUTS).mean, TRUE_STATES, PERIODS)


def assert_within_bounds(*arrays):
    assert all(array.min() >= 0 and array.max() <= 1 for array in arrays)


@pytest.mark.parametrize("method", ["filter", "smooth"])
def test_means_and_intervals_respect_bounds(engine, method, tmp_path):
    fit_battery(engine).save(tmp_path)
    model = load(tmp_path)
    assert model.choices_["engine"] == engine
    estimates = getattr(model, method)(BATTERY_TEST, BATTERY_TEST)
    assert_within_bounds(estimates.mean, *estimates.interval(0.999))
    states = BATTERY_TEST[["state_soc"]].to_numpy()
    assert np.abs(estimates.mean - states)[np.isin(states, [0, 1])].mean() < 0.03


def test_long_forecast_stays_at_a_bound_until_the_control_reverses(engine):
    stream = fit_battery(engine).start(initial=[0.2])
    stream.step(3.2, -1.0)
    forecast = stream.forecast(320, np.r_[np.full(300, -1.8), np.ones(20)])
    assert_within_bounds(forecast.mean, *forecast.interval())
    assert forecast.mean[299] < 0.05 and forecast.mean[-1] > 0.2


def test_posterior_support_respects_bounds(engine):
    stream = fit_battery(engine).start()
    for voltage, current in [(4.2, 1.8)] * 20 + [(None, -1.8)] * 80 + [(2.8, -1.8)] * 5:
        stream.step(voltage, current)
        assert_within_bounds(stream.posterior.points)
    stream.step(2.8, -1.8, hint=[-0.5])
    assert_within_bounds(stream.posterior.points)


def test_inaccurate_equation_lowers_the_nmse_by_a_third(engine):
    model = fit_pendulum(engine, INACCURATE_MODEL)
    assert model.choices_["engine"] == engine and 0 < model.choices_["hint_model.weight"] <= 1
    nmse = compute_pendulum_nmse(engine, INACCURATE_MODEL)
    assert nmse < 2 / 3 * compute_pendulum_nmse(engine, None)
    assert compute_nmse(model.smooth(*INPUTS).mean, TRUE_STATES, PERIODS) < nmse


def test_wrong_model_does_not_raise_the_nmse(engine):
    assert compute_pendulum_nmse(engine, ReversedPendulum()) <= compute_pendulum_nmse(engine, None)


def test_model_with_hint_model_reloads(engine, tmp_path):
    model, inputs = fit_pendulum(engine, INACCURATE_MODEL), [array[:30] for array in INPUTS]
    model.save(tmp_path)
    loaded = load(tmp_path)
    assert loaded.hint_model == INACCURATE_MODEL and loaded.choices_ == model.choices_
    for method in ("filter", "smooth"):
        actual, expected = (getattr(item, method)(*inputs) for item in (loaded, model))
        np.testing.assert_array_equal(actual.mean, expected.mean)
        np.testing.assert_array_equal(actual.covariance, expected.covariance)
