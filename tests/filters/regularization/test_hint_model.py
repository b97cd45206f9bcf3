"""A hint model improves the estimates if it is about right, and is ignored if it is wrong."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone

from benchmarks.hint_models import SIMULATIONS
from kregbayes import BootstrapFilter, HintModel, InputError, KernelBayesFilter, load
from kregbayes.filters.regularization.hint_particles import _interpolate_values
from kregbayes.filters.regularization.regression import FoldRegression
from kregbayes.filters.scoring import compute_nmse
from kregbayes.inference.angles import compute_difference
from kregbayes.models.folds import assign_folds
from kregbayes.storage import registry
from tests.filters.regularization.systems import (
    CAPACITY,
    TIME_STEP,
    CoulombCounter,
    Pendulum,
    simulate_battery,
    simulate_pendulum,
)

PERIODS = np.array([2 * np.pi, 0])
TRAIN, TEST = simulate_pendulum(100, seed=3), simulate_pendulum(400, seed=1)
BATTERY = simulate_battery(320, seed=0)


@dataclass
class Function(HintModel):
    function: object

    def predict(self, state, control, elapsed):
        return self.function(state, control, elapsed)


def fit_pendulum(hint_model):
    return BootstrapFilter(periods={0: 2 * np.pi}, hint_model=hint_model).fit(*TRAIN)


def compute_test_nmse(estimates):
    return compute_nmse(estimates.mean, TEST[0], PERIODS)


@pytest.fixture(scope="module")
def model():
    return fit_pendulum(Pendulum(gravity=8.83, gain=3.3))


@pytest.fixture(scope="module")
def baseline():
    return fit_pendulum(None).filter(*TEST[1:])


@pytest.fixture(scope="module")
def battery_model():
    model = BootstrapFilter(bounds={0: (0, 1)}, hint_model=CoulombCounter())
    return model.fit(BATTERY[:160], BATTERY[:160], BATTERY[:160])


def test_inaccurate_equation_lowers_the_error_with_calibrated_intervals(model, baseline):
    filtered, smoothed = model.filter(*TEST[1:]), model.smooth(*TEST[1:])
    assert 0 < model.choices_["hint_model.weight"] <= 1
    assert compute_test_nmse(filtered) < 2 / 3 * compute_test_nmse(baseline)
    assert compute_test_nmse(smoothed) < compute_test_nmse(filtered)
    assert filtered.mean[:, 0].min() >= 0 and filtered.mean[:, 0].max() < 2 * np.pi
    for estimates in filtered, smoothed:
        errors = np.abs(compute_difference(estimates.mean, TEST[0], PERIODS))
        assert 0.75 < np.mean(errors < estimates.interval()[1] - estimates.mean) < 0.995


@pytest.mark.parametrize(
    "function",
    [
        lambda state, *inputs: 2 * state - Pendulum().predict(state, *inputs),
        lambda *_: [1.0, 1.0],
        lambda *_: [np.nan, np.nan],
        lambda state, *_: np.exp(1e3 * state),
    ],
    ids=["wrong sign", "constant", "NaN", "diverging"],
)
def test_wrong_model_leaves_the_estimates_unchanged(function, baseline):
    model = fit_pendulum(Function(function))
    assert model.choices_["hint_model.weight"] == 0
    estimates = model.filter(TEST[1][:50], TEST[2][:50])
    np.testing.assert_array_equal(estimates.mean, baseline.mean[:50])


def test_posterior_with_two_modes_is_tracked_by_particles():
    growth = SIMULATIONS["growth, squared state"]
    training, test = growth.simulate(150, seed=0), growth.simulate(300, seed=1)
    # Not a particle filter, whose held-out errors on so few rows depend on the processor.
    hinted, unhinted = (
        KernelBayesFilter(hint_model=x).fit(*training) for x in (growth.perturb_equation(0), None)
    )
    assert hinted.choices_["hint_model.filter"] == "particle"
    assert -hinted.score(*test) < -0.5 * unhinted.score(*test)


@pytest.mark.parametrize("hint_model", [None, CoulombCounter(0.9 * CAPACITY)])
def test_smoothing_through_saturation_beats_filtering(hint_model):
    train, test = BATTERY[:160], simulate_battery(400, seed=4)
    model = BootstrapFilter(bounds={0: (0, 1)}, hint_model=hint_model).fit(train, train, train)
    filtered, smoothed = model.filter(test, test), model.smooth(test, test)
    errors = [np.mean((x.mean[:, 0] - test["state_soc"]) ** 2) for x in (filtered, smoothed)]
    assert hint_model is None or model.choices_["hint_model.weight"] > 0
    assert errors[1] < errors[0] and smoothed.std.min() > 0


def test_hints_in_one_column_add_to_the_gain_of_the_model():
    lorenz, rng = SIMULATIONS["Lorenz, first state"], np.random.default_rng(0)
    (states, observations, _), test = lorenz.simulate(200, seed=0), lorenz.simulate(300, seed=2)
    hints = [rng.normal(x, 2.5) * [np.nan, np.nan, 1] for x in (states, test[0])]
    model = BootstrapFilter(hint_model=lorenz.perturb_equation(0))
    model.fit(states, observations, hints=hints[0])
    results = [model.filter(test[1])]
    results += [run(test[1], hints=hints[1]) for run in (model.filter, model.smooth)]
    errors = [compute_nmse(result.mean, test[0], np.zeros(3)) for result in results]
    assert errors[0] > errors[1] > errors[2]
    assert np.mean(np.abs(results[1].mean - test[0]) < 1.645 * results[1].std) > 0.8


@pytest.mark.parametrize(("offset", "constants"), [(0, [2.0]), (1e9, [])])
def test_constant_column_or_large_offset_keeps_the_model(offset, constants):
    def predict(state, *inputs):
        return np.r_[np.add(Pendulum().predict(state[:2] - offset, *inputs), offset), state[2:]]

    states = np.unwrap(TRAIN[0], axis=0) + offset
    states = np.hstack([states, np.tile(constants, (len(states), 1))])
    model = BootstrapFilter(hint_model=Function(predict)).fit(states, *TRAIN[1:])
    assert model.choices_["hint_model.weight"] > 0.7


def test_interpolation_skips_missing_values_and_accepts_collinear_nodes():
    nodes, points = (np.linspace([-2, 1], [2, 1], count) for count in (15, 50))
    values = np.column_stack([np.sin(nodes[:, 0]), np.full(15, np.nan)])
    values[7] = np.nan
    result = _interpolate_values(nodes, values, points)
    np.testing.assert_allclose(result[:, 0], np.sin(points[:, 0]), atol=0.01)
    assert np.isnan(result[:, 1]).all()


def test_sensor_regression_ignores_an_irrelevant_input():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-3, 3, (300, 2))
    targets = rng.normal(np.sin(3 * inputs[:, :1]), 0.1)
    folds = assign_folds(np.ones(300, bool))
    regression, residuals = FoldRegression.fit_relevances(inputs, targets, folds)
    assert regression.inverse_scales[1] == 0 and residuals.std() < 0.12


def test_column_without_a_hint_keeps_the_filter_estimate(baseline):
    model = fit_pendulum(Function(lambda *inputs: [np.nan, Pendulum().predict(*inputs)[1]]))
    estimates = model.filter(*TEST[1:])
    np.testing.assert_allclose(estimates.mean[:, 0], baseline.mean[:, 0])
    np.testing.assert_allclose(estimates.std[:, 0], baseline.std[:, 0])
    assert not np.allclose(estimates.mean[:, 1], baseline.mean[:, 1])


def test_stream_equals_batch_and_its_posterior_matches(model):
    observations, controls, hints = TEST[1][:40].copy(), TEST[2][:40], np.full((40, 2), np.nan)
    observations[20:25], hints[30] = np.nan, TEST[0][30]
    expected = model.filter(observations, controls, hints=hints, initial=TEST[0][0])
    stream = model.start(TEST[0][0])
    for row in range(40):
        estimate = stream.step(observations[row], controls[row], hint=hints[row])
        np.testing.assert_array_equal(estimate.mean, expected.mean[row])
        estimate.mean[:] = 0
        stream.forecast(2, controls[:2])
    np.testing.assert_allclose(stream.posterior.mean(), expected.mean[-1], atol=1e-3)
    assert stream.posterior.covariance()[1, 1] == pytest.approx(expected.covariance[-1, 1, 1])


def test_forecasts_and_uneven_gaps_follow_the_model_up_to_the_bound(battery_model):
    stream = battery_model.start(initial=[0.9])
    start = stream.step(3.9, 0.0, time=0).mean
    forecast = stream.forecast(30, np.full(30, -3.0))
    expected = (start - 3 * TIME_STEP / CAPACITY * np.arange(1, 31)).clip(0)
    np.testing.assert_allclose(forecast.mean[:, 0], expected, atol=0.02)
    assert forecast.interval()[0].min() == 0
    estimate = stream.step(None, -3.0, time=35)
    np.testing.assert_allclose(estimate.mean, start - 3 * 35 / CAPACITY, atol=0.01)


def test_duplicate_exact_channels_are_accepted():
    states, controls = BATTERY["state_soc"].to_numpy()[:60], BATTERY["ctrl_current"].to_numpy()[:60]
    arrays = states, np.c_[states, states], controls
    model = BootstrapFilter(hint_model=CoulombCounter(CAPACITY / TIME_STEP)).fit(*arrays)
    assert model.score(*arrays) > -0.01


def test_estimate_recovers_from_a_jump_that_the_model_does_not_predict(battery_model):
    voltages = np.r_[np.full(60, 3.9), np.full(40, 3.2)]
    assert abs(battery_model.filter(voltages, np.zeros(100)).mean[-1, 0] - 0.2) < 0.1


@pytest.mark.parametrize(
    ("hint_model", "message"),
    [
        (Pendulum, "must be an instance of a subclass of kregbayes.HintModel"),
        (Function(lambda *_: 1 / 0), r"Function.predict raised ZeroDivisionError.* for state="),
        (Function(lambda *_: 1.0), r"shape \(2,\), but returned shape \(\)"),
        (Function(lambda *_: None), "but returned None"),
    ],
)
def test_invalid_model_is_rejected(hint_model, message):
    with pytest.raises(InputError, match=message):
        BootstrapFilter(hint_model=hint_model).fit(*(array[:20] for array in TRAIN))


def test_dataclass_and_plain_class_are_saved(model, battery_model, tmp_path):
    for original, inputs in (model, TEST[1:]), (battery_model, (BATTERY, BATTERY)):
        inputs = [table[:30] for table in inputs]
        original.save(tmp_path)
        loaded = load(tmp_path)
        assert loaded.hint_model.get_params() == original.hint_model.get_params()
        np.testing.assert_array_equal(loaded.filter(*inputs).mean, original.filter(*inputs).mean)


def test_loading_names_the_module_of_an_unknown_class(model, tmp_path, monkeypatch):
    model.save(tmp_path)
    monkeypatch.setattr(registry, "_object_classes", {})
    monkeypatch.delitem(sys.modules, Pendulum.__module__)
    with pytest.raises(InputError, match=f"Import {Pendulum.__module__}, then load"):
        load(tmp_path)
    assert Pendulum.__module__ not in sys.modules


def test_fit_copies_the_model(battery_model, monkeypatch):
    expected = battery_model.filter(BATTERY[:30], BATTERY[:30]).mean
    monkeypatch.setattr(battery_model.hint_model, "gain", -1.0)
    np.testing.assert_array_equal(battery_model.filter(BATTERY[:30], BATTERY[:30]).mean, expected)


def test_nested_parameters_and_clone():
    model = BootstrapFilter(bounds={0: (0, 1)}, hint_model=CoulombCounter())
    changed = clone(model).set_params(hint_model__capacity=2.0)
    assert vars(changed.hint_model) == {"capacity": 2.0, "gain": 0.5}
    assert model.get_params(deep=True)["hint_model__capacity"] == CAPACITY
    model.set_params(hint_model=Pendulum(), hint_model__gain=1.0)
    assert clone(model).hint_model == Pendulum(gain=1.0)
