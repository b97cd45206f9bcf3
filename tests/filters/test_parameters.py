"""The scikit-learn parameter conventions."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

import kregbayes
from kregbayes import (
    AutoFilter,
    ExtendedKalmanFilter,
    Gaussian,
    KalmanFilter,
    KernelBayesFilter,
    KernelBayesRule,
    Matern,
    ParticleFilter,
    ToySystem,
    load,
)
from kregbayes.errors import InputError
from kregbayes.inference.estimator import Estimator
from tests.filter_settings import EXACT, INDUCING
from tests.systems import simulate_spiral

STATES, OBSERVATIONS, _ = simulate_spiral(100, seed=0)
EXPORTS = [getattr(kregbayes, name) for name in kregbayes.__all__]
ESTIMATORS = [
    export
    for export in EXPORTS
    if isinstance(export, type) and issubclass(export, Estimator) and export is not kregbayes.Filter
]


@dataclass(kw_only=True, eq=False)
class CustomFilter(KalmanFilter):
    gain: float = 1.0
    regressor: Ridge | None = None
    squared_gain: float = field(init=False)

    def __post_init__(self):
        self.squared_gain, self.fitted_gains, self.fit_count_ = self.gain**2, [], 0

    def _fit(self, sequences):
        self.fitted_gains.append(self.squared_gain)
        self.fit_count_ += 1
        self.row_count_ = len(sequences[0])
        super()._fit(sequences)

    @cached_property
    def transition_count(self):
        return self.row_count_ - 1


@pytest.mark.parametrize("estimator_type", ESTIMATORS)
def test_clone_keeps_the_declared_defaults(estimator_type):
    expected = {item.name: item.default for item in fields(estimator_type)}
    assert clone(estimator_type()).get_params() == expected


@pytest.mark.parametrize("stage", ["constructed", "fitted", "loaded"])
@pytest.mark.parametrize(
    ("initial_method", "method", "ridge"), [("pkbr", "kbr", 1e-4), ("kbr", "pkbr", 1e-2)]
)
def test_default_ridge_follows_set_params(stage, initial_method, method, ridge, tmp_path):
    training = STATES[:25], OBSERVATIONS[:25]  # too few rows to select the ridge
    model = KernelBayesFilter(method=initial_method)
    if stage != "constructed":
        model.fit(*training)
    if stage == "loaded":
        model.save(tmp_path)
        model = load(tmp_path)
    model.set_params(method=method).fit(*training)
    expected = KernelBayesFilter(method=method, posterior_ridge=ridge).fit(*training)
    assert_array_equal(model.filter(OBSERVATIONS).mean, expected.filter(OBSERVATIONS).mean)
    assert model.posterior_ridge_ == ridge
    assert "posterior_ridge=None" in repr(model)


def test_explicit_ridge_is_kept_when_method_changes():
    model = KernelBayesFilter(posterior_ridge=1e-2).set_params(method="kbr")
    assert model.fit(STATES, OBSERVATIONS).posterior_ridge_ == 1e-2


def test_no_filter_config_sets_the_ridge_that_depends_on_the_method():
    paths = (Path(__file__).parents[2] / "conf" / "filter").glob("*.yaml")
    assert {yaml.safe_load(path.read_text()).get("posterior_ridge") for path in paths} == {None}


@pytest.mark.parametrize("estimator_type", ESTIMATORS)
def test_parameters_round_trip_through_the_constructor_and_set_params(estimator_type):
    model = estimator_type()
    expected = model.get_params()
    assert estimator_type(**expected).get_params() == expected
    assert model.set_params(**model.get_params(deep=True)).get_params() == expected


def test_deep_parameters_include_those_of_kernels_and_systems():
    parameters = KernelBayesFilter(state_kernel=Matern(nu=2.5)).get_params(deep=True)
    assert (parameters["state_kernel"], parameters["state_kernel__nu"]) == (Matern(nu=2.5), 2.5)
    assert (parameters["control_kernel"], parameters["control_kernel__scale"]) == (None, 1.0)
    assert ExtendedKalmanFilter(system=ToySystem()).get_params(deep=True)["system__advance"] == 0.4


@pytest.mark.parametrize("estimator_type", [KernelBayesFilter, KernelBayesRule])
@pytest.mark.parametrize(
    ("kernel", "parameters", "expected"),
    [
        (None, {}, Gaussian(scale=0.5)),
        (Matern(nu=2.5), {}, Matern(nu=2.5, scale=0.5)),
        (Matern(), {"state_kernel": None}, Gaussian(scale=0.5)),
        (None, {"state_kernel__nu": 0.5, "state_kernel": Matern()}, Matern(nu=0.5, scale=0.5)),
    ],
)
def test_set_params_replaces_a_nested_kernel(estimator_type, kernel, parameters, expected):
    model = estimator_type(state_kernel=kernel).fit(STATES[:25], OBSERVATIONS[:25])
    assert model.set_params(state_kernel__scale=0.5, **parameters) is model
    assert vars(model) == vars(estimator_type(state_kernel=expected))
    assert clone(model).state_kernel == expected


def test_set_params_reaches_a_system_and_a_scikit_learn_estimator():
    model = ExtendedKalmanFilter(system=ToySystem(motion_variance=1))
    assert model.set_params(system__advance=0.1).system == ToySystem(0.1, motion_variance=1)
    model = CustomFilter(regressor=Ridge()).set_params(regressor__alpha=3)
    assert clone(model).get_params(deep=True)["regressor__alpha"] == 3


@pytest.mark.parametrize(
    ("model", "parameters", "message"),
    [
        (KernelBayesFilter(), {"state_kernel__nu": 1}, "'state_kernel__nu' is not among.*Gaussian"),
        (KernelBayesFilter(), {"kernel__scale": 1}, "'kernel__scale' is not among"),
        (KernelBayesFilter(), {"state_kernel__scale": -1}, "scale must be a positive number"),
        (KernelBayesFilter(), {"method__name": "kbr"}, "method is 'pkbr'"),
        (ExtendedKalmanFilter(), {"system__advance": 1}, "system is None"),
    ],
)
def test_invalid_nested_parameter_raises_and_changes_nothing(model, parameters, message):
    with pytest.raises(InputError, match=message):
        model.set_params(periods={0: 1}, **parameters)
    assert vars(model) == vars(type(model)())


def test_fit_keeps_post_init_attributes_and_discards_cached_properties():
    model = CustomFilter(gain=2)
    with pytest.raises(InputError, match="not fitted"):
        model.start()
    assert model.fit(STATES, OBSERVATIONS).transition_count == 99
    assert model.fit(STATES[:50], OBSERVATIONS[:50]).transition_count == 49
    assert (model.fitted_gains, model.fit_count_) == ([4, 4], 2)
    assert model.set_params(gain=3).fit(STATES, OBSERVATIONS).fitted_gains == [9]
    assert clone(model).squared_gain == 9


def test_fit_supports_a_subclass_with_a_custom_constructor():
    class AngleFilter(KalmanFilter):
        def __init__(self, period):
            super().__init__(periods={0: period})

    assert AngleFilter(360).fit(STATES, OBSERVATIONS).layout_.periods.tolist() == [360, 0]


@pytest.mark.parametrize("settings", [{}, EXACT], ids=["engine changes", "exact"])
def test_refitting_a_loaded_model_equals_a_new_fit(settings, tmp_path):
    KernelBayesFilter(**settings).fit(STATES[:50], OBSERVATIONS[:50]).save(tmp_path)
    model = load(tmp_path)
    model.smooth(OBSERVATIONS[:5])  # caches the backward filter
    model.origin_ = {"use_hints": False}
    expected = KernelBayesFilter(**settings).fit(STATES, OBSERVATIONS).smooth(OBSERVATIONS[:5])
    assert_array_equal(model.fit(STATES, OBSERVATIONS).smooth(OBSERVATIONS[:5]).mean, expected.mean)
    assert not hasattr(model, "origin_")


def test_failed_fit_keeps_the_previous_fit():
    model = KernelBayesFilter(**INDUCING).fit(STATES, OBSERVATIONS)
    expected = model.filter(OBSERVATIONS).mean
    model.control_kernel = Gaussian(0.5)
    with pytest.raises(InputError):
        model.fit(STATES[:, 0], OBSERVATIONS)
    assert_array_equal(model.filter(OBSERVATIONS).mean, expected)


@pytest.mark.parametrize("model", [AutoFilter(), ParticleFilter(system=ToySystem())])
def test_seeded_filters_accept_the_same_seeds(model):
    for seed in (0, np.uint8(3), 2**70, None, [1, 2], np.random.SeedSequence(0)):
        clone(model).set_params(seed=seed).check_parameters()
    for seed in (-1, 1.5, "a", [1, -2]):
        with pytest.raises(InputError, match="seed must be a non-negative integer"):
            clone(model).set_params(seed=seed).check_parameters()


@pytest.mark.parametrize("seed", [None, [1, 2]])
def test_auto_filter_with_a_non_integer_seed_reloads(seed, tmp_path):
    AutoFilter(members=["kf"], seed=seed).fit(STATES, OBSERVATIONS).save(tmp_path)
    assert load(tmp_path).seed == seed
