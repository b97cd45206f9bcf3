"""`AutoFilter(members=...)`, and its members as filters of their own."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.signal import lfilter

from kregbayes import AutoFilter, Gaussian, InputError, KalmanFilter, KernelBayesFilter, load
from kregbayes.filters.auto.filter import _CLASSES, DEFAULT_MEMBERS
from kregbayes.filters.members import MEMBER_CLASSES
from tests.filter_settings import EXACT
from tests.systems import TURN, compute_angle_errors, compute_mse, simulate_spiral

TRAINING = simulate_spiral(300, seed=0, push=0.5)
TRUE_STATES, *TEST_INPUTS = simulate_spiral(100, seed=1, push=0.5)


def list_evaluated_names(model):
    prefix = "held_out_nmse."
    names = {key.removeprefix(prefix) for key in model.choices_ if key.startswith(prefix)}
    return names - {"mixture", "direct_estimate"}


@pytest.mark.parametrize("name", sorted(MEMBER_CLASSES.keys() & DEFAULT_MEMBERS))
def test_member_alone_equals_auto_filter_of_that_member(name, tmp_path):
    MEMBER_CLASSES[name]().fit(*TRAINING).save(tmp_path)
    alone, auto = load(tmp_path), AutoFilter(members=[name]).fit(*TRAINING)
    assert type(alone) is MEMBER_CLASSES[name]
    assert list_evaluated_names(alone) == list_evaluated_names(auto) == {name}
    for method in ("filter", "smooth"):
        actual, expected = (getattr(model, method)(*TEST_INPUTS) for model in (alone, auto))
        np.testing.assert_array_equal(actual.mean, expected.mean)
        np.testing.assert_array_equal(actual.covariance, expected.covariance)
        assert compute_mse(actual, TRUE_STATES) < 0.3 * TRUE_STATES.var()


def test_adapted_kalman_filter_equals_kalman_filter(tmp_path):
    times = np.cumsum(np.random.default_rng(0).choice([0.5, 0.5, 1.0], 300))
    AutoFilter(members=["kf"]).fit(*TRAINING, times).save(tmp_path)
    inputs, initial = [*TEST_INPUTS, times[:100]], TRUE_STATES[0]
    actual = load(tmp_path).filter(*inputs, initial=initial)
    expected = KalmanFilter().fit(*TRAINING, times).filter(*inputs, initial=initial)
    np.testing.assert_allclose(actual.mean, expected.mean, atol=1e-4)


def test_adapted_members_need_no_state_space_model(monkeypatch):
    monkeypatch.delattr("kregbayes.filters.ensemble.context.fit_state_space_models")
    assert list_evaluated_names(AutoFilter(members=["kf"]).fit(*TRAINING)) == {"kf"}


def test_stacking_prefers_the_optimal_member_in_any_order():
    first, second = (AutoFilter(members=m).fit(*TRAINING) for m in (["hmm", "kf"], ("kf", "hmm")))
    assert first.choices_ == second.choices_ and list_evaluated_names(first) == {"hmm", "kf"}
    assert first.choices_["kf.weight"] > 0.6
    filtered, smoothed = first.filter(*TEST_INPUTS), first.smooth(*TEST_INPUTS)
    assert compute_mse(smoothed, TRUE_STATES) < compute_mse(filtered, TRUE_STATES)


@dataclass(kw_only=True, eq=False)
class ExactFilter(KernelBayesFilter):
    """A member is fitted with its defaults, and these leave nothing to select."""

    state_kernel: Gaussian = EXACT["state_kernel"]
    observation_kernel: Gaussian = EXACT["observation_kernel"]
    prior_ridge: float = EXACT["prior_ridge"]
    posterior_ridge: float = EXACT["posterior_ridge"]


def test_adapted_kernel_filter_equals_kernel_filter_on_an_angle(monkeypatch):
    monkeypatch.setitem(_CLASSES, "exact", ExactFilter)
    rng = np.random.default_rng(0)
    angles = np.cumsum(rng.normal(0.4, 0.1, (400, 1)), axis=0) % TURN
    observations = rng.normal(np.hstack([np.cos(angles), np.sin(angles)]), 0.2)
    model = AutoFilter(members=["exact"], periods={0: TURN})
    estimates = model.fit(angles[:300], observations[:300]).filter(observations[300:])
    alone = ExactFilter(periods={0: TURN}).fit(angles[:300], observations[:300])
    assert (
        np.abs(compute_angle_errors(estimates, alone.filter(observations[300:]).mean)).max() < 1e-3
    )
    stream = model.start()
    stream.step(observations[300])
    stream.forecast(3)
    np.testing.assert_array_equal(stream.step(observations[301]).mean, estimates.mean[1])
    np.testing.assert_allclose(stream.posterior.mean(), estimates.mean[1], atol=0.01)
    np.testing.assert_allclose(stream.posterior.covariance(), estimates.covariance[1], rtol=0.02)


@pytest.mark.parametrize("method", ["filter", "smooth"])
def test_adapted_filter_weights_hints_by_their_fitted_variance(method):
    rng, stds = np.random.default_rng(0), [0.02, 5.0]
    model = AutoFilter(members=["kf"]).fit(*TRAINING, hints=rng.normal(TRAINING[0], stds))
    hinted, unhinted = (
        np.mean((getattr(model, method)(*TEST_INPUTS, hints=hints).mean - TRUE_STATES) ** 2, axis=0)
        for hints in (rng.normal(TRUE_STATES, stds), None)
    )
    assert hinted[0] < 0.1 * unhinted[0] and hinted[1] < unhinted[1]


def test_adapted_kalman_filter_continues_from_a_hint():
    rng, hints = np.random.default_rng(0), np.full(TRUE_STATES.shape, np.nan)
    model = AutoFilter(members=["kf"]).fit(*TRAINING, hints=rng.normal(TRAINING[0], 1e-3))
    hints[50] = TRUE_STATES[50]
    observations = TEST_INPUTS[0].copy()
    observations[50] = np.nan
    actual = model.filter(observations, TEST_INPUTS[1], hints=hints)[51:]
    expected = (
        KalmanFilter()
        .fit(*TRAINING)
        .filter(observations[50:], TEST_INPUTS[1][50:], initial=hints[50])
    )
    np.testing.assert_allclose(actual.mean, expected.mean[1:], atol=0.01)


def test_refinements_are_not_fitted_for_a_linear_system_and_latent_finds_its_dead_time():
    rng = np.random.default_rng(0)
    controls = rng.normal(size=900)
    states = lfilter([0] * 14 + [0.6], [1, -0.8], controls)
    arrays = states, rng.normal(states, 0.4), controls
    model = AutoFilter().fit(*(array[:600] for array in arrays))
    assert list_evaluated_names(model) == {"bootstrap", "kf", "kregbayes", "latent"}
    estimates = model.filter(*(array[600:] for array in arrays[1:]))
    assert compute_mse(estimates[30:], states[630:, None]) < 0.5 * 0.4**2


def test_adapted_smoother_keeps_the_information_of_earlier_hints():
    rng = np.random.default_rng(0)
    levels = lfilter([0.3], [1, -0.97], rng.normal(size=(1000, 1)), axis=0)
    observations, hints = rng.normal(levels, 2), rng.normal(levels, 0.7)
    model = AutoFilter(members=["kf"]).fit(levels[:600], observations[:600], hints=hints[:600])
    filtered, smoothed = (
        method(observations[600:], hints=hints[600:]) for method in (model.filter, model.smooth)
    )
    assert compute_mse(smoothed, levels[600:]) < compute_mse(filtered, levels[600:])


def test_kregbayes_member_is_a_fitted_filter_after_load(tmp_path):
    model = AutoFilter(members=["kregbayes", "kf"]).fit(*TRAINING)
    model.save(tmp_path)
    member = load(tmp_path).kregbayes_
    assert type(member) is MEMBER_CLASSES["kregbayes"]
    assert list_evaluated_names(member) == {"kregbayes"}
    estimates, expected = member.filter(*TEST_INPUTS), model.kregbayes_.filter(*TEST_INPUTS)
    np.testing.assert_array_equal(estimates.mean, expected.mean)
    assert compute_mse(estimates, TRUE_STATES) < 0.3 * TRUE_STATES.var()
    stream = member.start()
    for row in range(2):
        stream.step(*(array[row] for array in TEST_INPUTS))
    assert len(stream.prior) == member.choices_["kregbayes.inducing_count"]
    AutoFilter(members=["kf"]).fit(*TRAINING).save(tmp_path)
    assert load(tmp_path).kregbayes_ is None


def test_subclass_of_member_keeps_its_name():
    subclass = type("CustomFilter", (MEMBER_CLASSES["hmm"],), {})
    assert list_evaluated_names(subclass().fit(*simulate_spiral(30, seed=0))) == {"hmm"}


@pytest.mark.parametrize("members", [[], "hmm", ["hmm", "other"], [KalmanFilter()], 3])
def test_invalid_members_are_rejected_with_the_available_names(members):
    with pytest.raises(InputError, match="members must be a list of names from bootstrap, hmm, kf"):
        AutoFilter(members=members).fit(*TRAINING)
