"""Time steps that are not whole training steps, against the closed form of a Brownian motion."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kregbayes import (
    ExtendedKalmanFilter,
    Gaussian,
    KalmanFilter,
    KernelBayesFilter,
    ParticleFilter,
    RegBayesFilter,
    System,
    ToySystem,
    UnscentedKalmanFilter,
)
from kregbayes.errors import InputError
from tests.systems import TURN, compute_angle_errors, simulate_toy

ANGLES, OBSERVATIONS = simulate_toy(500, seed=0)
TIMES = 0.1 * np.arange(500)
SYSTEM_FILTERS = [ExtendedKalmanFilter, UnscentedKalmanFilter, ParticleFilter, RegBayesFilter]


@dataclass
class DiscreteToy(System):
    """The toy without `scale_time_step`."""

    motion_noise, observation_noise = ToySystem().motion_noise, ToySystem().observation_noise
    move, observe = ToySystem().move, ToySystem().observe


def fit_discrete(filter_type):
    return filter_type(system=DiscreteToy()).fit(ANGLES, OBSERVATIONS, times=TIMES)


def predict_only(method, steps):
    """From the angle 1, through rows without observations that lie `steps` apart."""
    times = 0.1 * np.cumsum([0, *steps])
    return method(np.full((len(times), 2), np.nan), times=times, initial=[1.0])


@cache
def fit_kernel_bayes():
    kernels = {"state_kernel": Gaussian(0.3), "observation_kernel": Gaussian(0.5)}
    return KernelBayesFilter(periods={0: TURN}, **kernels).fit(ANGLES, OBSERVATIONS, times=TIMES)


@pytest.mark.parametrize("step", [0.1, 0.4, 1.5, 2.5])
@pytest.mark.parametrize(
    ("filter_type", "tolerance"),
    [
        (ExtendedKalmanFilter, 1e-8),
        (UnscentedKalmanFilter, 1e-8),
        (partial(ParticleFilter, particles=20_000), 0.02),
        (partial(RegBayesFilter, particles=20_000), 0.02),
    ],
)
def test_system_with_fractional_steps_advances_by_the_elapsed_time(filter_type, tolerance, step):
    model = filter_type(system=ToySystem()).fit(ANGLES, OBSERVATIONS, times=TIMES)
    elapsed = step * np.arange(4)
    estimates = predict_only(model.filter, [step] * 3)
    assert_allclose(estimates.mean[:, 0], 1 + 0.4 * elapsed, atol=tolerance)
    assert_allclose(estimates.covariance[:, 0, 0], 0.04 * elapsed, atol=tolerance)
    stream = model.start([1.0])
    assert_allclose([stream.step(None, time=0.1 * time).mean for time in elapsed], estimates.mean)
    expected = 1 + 0.4 * (elapsed[-1] + np.arange(1, 3))
    assert_allclose(stream.forecast(2).mean[:, 0], expected, atol=tolerance)


@pytest.mark.parametrize("step", [0.4, 0.6, 1.5, 2.5])
@pytest.mark.parametrize("filter_type", SYSTEM_FILTERS)
def test_discrete_system_rejects_a_fractional_step_and_the_stream_continues(filter_type, step):
    model = fit_discrete(filter_type)
    message = f"{filter_type.__name__} .* {step} training steps.*DiscreteToy.scale_time_step"
    with pytest.raises(InputError, match=message):
        predict_only(model.filter, [step])
    stream = model.start([1.0])
    stream.step(None, time=0)
    with pytest.raises(InputError, match=message):
        stream.step(None, time=0.1 * step)
    assert_array_equal(stream.step(None, time=0.1).mean, predict_only(model.filter, [1]).mean[1])


@pytest.mark.parametrize(("step", "row_count"), [(0.1, 4), (0.8, 20), (1.25, 20)])
@pytest.mark.parametrize("filter_type", [ExtendedKalmanFilter, ParticleFilter])
def test_discrete_system_rejects_another_sampling_rate(filter_type, step, row_count):
    with pytest.raises(InputError, match=f"{step} training steps.*accumulate"):
        predict_only(fit_discrete(filter_type).filter, [step] * row_count)


@pytest.mark.parametrize(
    ("fit_model", "jitter"),
    [(partial(fit_discrete, filter_type), 0.15) for filter_type in SYSTEM_FILTERS]
    + [(fit_kernel_bayes, 0.1)],
)
def test_jitter_around_whole_steps_changes_no_estimate(fit_model, jitter):
    rng, model = np.random.default_rng(0), fit_model()
    indices = np.cumsum(rng.choice([1, 1, 1, 1, 2, 3], 100))
    jittered = 1.7e9 + 0.1 * (1.002 * indices + rng.uniform(-jitter, jitter, 100))
    expected = model.filter(OBSERVATIONS[:100], times=0.1 * indices)
    assert_allclose(model.filter(OBSERVATIONS[:100], times=jittered).mean, expected.mean, atol=1e-5)


def test_discrete_system_rounds_a_near_duplicate_time_and_a_long_time_step():
    estimates = predict_only(fit_discrete(ExtendedKalmanFilter).filter, [0, 0.05, 0.95, 20.4])
    assert_allclose(estimates.mean[:, 0], 1 + 0.4 * np.array([0, 0, 0, 1, 21]))


@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize("step", [0.1, 0.4, 1.5, 2.5])
def test_the_kalman_filter_moves_by_the_elapsed_time(method, step):
    model = KalmanFilter().fit(1 + 4 * TIMES, OBSERVATIONS, times=TIMES)
    estimates = predict_only(getattr(model, method), [step] * 3)
    assert_allclose(estimates.mean[:, 0], 1 + 0.4 * step * np.arange(4), atol=1e-6)


@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize("steps", [[0.1] * 10, [0.2] * 10, [0.4] * 5, [1.5] * 2, [2.5]])
def test_the_kernel_bayes_filter_moves_by_the_elapsed_time(method, steps):
    estimates = predict_only(getattr(fit_kernel_bayes(), method), steps)
    assert_allclose(estimates.mean[:, 0], 1 + 0.4 * np.cumsum([0, *steps]), atol=0.1)


@pytest.mark.parametrize("step", [0.8, 1.2])
def test_the_kernel_bayes_filter_follows_another_sampling_rate(step):
    angles = 1 + 0.4 * step * np.arange(40)[:, None]
    observations = ToySystem().observe(angles)
    observations[35:] = np.nan
    estimates = fit_kernel_bayes().filter(observations, times=step * TIMES[:40], initial=[1.0])
    errors = compute_angle_errors(estimates, angles)
    assert abs(errors[-1] - errors[34]) < 0.15


@pytest.mark.parametrize(
    ("training_steps", "step"),
    [([1, 1, 1, 2], 0.76), ([1, 1, 1, 2], 0.8), ([1, 1, 1, 2], 0.95), ([0.5, 1, 1.5], 0.4)],
)
def test_kernel_bayes_filter_does_not_round_steps_after_irregular_training_steps(
    training_steps, step
):
    rng, speed = np.random.default_rng(0), 0.1
    times = rng.choice(training_steps, 500).cumsum()
    angles = speed * times % TURN
    observations = rng.normal(np.c_[np.cos(angles), np.sin(angles)], 0.05)
    model = KernelBayesFilter(periods={0: TURN}, state_kernel=Gaussian(0.3))
    model.fit(angles, observations, times=times)
    test_times = np.arange(0, 120, step)
    estimates = model.filter(np.full((len(test_times), 2), np.nan), times=test_times, initial=[1.0])
    assert_allclose(np.unwrap(estimates.mean[:, 0]), 1 + speed * test_times, atol=0.3)


class ToyWithOffset(ToySystem):
    def move(self, states):
        return super().move(states) + 0.3


class ToyWithConstantNoise(ToySystem):
    motion_noise = np.array([[0.09]])


class ScalableToyWithOffset(ToyWithOffset):
    def scale_time_step(self, fraction):
        return ToySystem(advance=0.7).scale_time_step(fraction)


class ToyWithOtherObservations(ToySystem):
    def observe(self, states):
        return 2 * super().observe(states)


@pytest.mark.parametrize(
    ("system", "step", "mean", "variance"),
    [
        (ToyWithOffset(), 1.001, 1.7, 0.04),
        (ToyWithConstantNoise(), 1.001, 1.4, 0.09),
        (ScalableToyWithOffset(), 1.5, 2.05, 0.06),
        (ToyWithOtherObservations(), 1.5, 1.6, 0.06),
    ],
)
def test_scale_time_step_is_inherited_only_with_the_transition_model(system, step, mean, variance):
    model = ExtendedKalmanFilter(system=system).fit(ANGLES, OBSERVATIONS, times=TIMES)
    estimate = predict_only(model.filter, [step])[1]
    assert_allclose([estimate.mean.item(), estimate.covariance.item()], [mean, variance])


def test_subclass_that_overrides_move_rejects_a_fractional_step():
    model = ExtendedKalmanFilter(system=ToyWithOffset()).fit(ANGLES, OBSERVATIONS, times=TIMES)
    with pytest.raises(InputError, match=r"Implement ToyWithOffset\.scale_time_step"):
        predict_only(model.filter, [0.5])
