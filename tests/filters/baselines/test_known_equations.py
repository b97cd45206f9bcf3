from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kregbayes import (
    Embedding,
    ExtendedKalmanFilter,
    Hints,
    ParticleFilter,
    RegBayesFilter,
    System,
    ToySystem,
    UnscentedKalmanFilter,
    load,
)
from kregbayes.errors import InputError

FILTERS = [ExtendedKalmanFilter, UnscentedKalmanFilter, ParticleFilter, RegBayesFilter]
F, H = np.array([[0.9, 0.2], [-0.2, 0.8]]), np.array([[1.0, 0.0], [0.5, -1.0]])
TURN = 2 * np.pi
STATES, OBSERVATIONS = ToySystem().simulate(150, np.random.default_rng(0))


@dataclass
class LinearSystem(System):
    motion_noise = np.array([[0.2, 0.05], [0.05, 0.1]])
    observation_noise = np.array([[0.3, 0.1], [0.1, 0.4]])

    def move(self, states):
        return states @ F.T

    def observe(self, states):
        return states @ H.T


def fit_toy(filter_type, **parameters):
    return filter_type(system=ToySystem(), periods={0: TURN}, **parameters).fit(
        STATES, OBSERVATIONS
    )


def compute_squared_errors(first, second):
    return np.angle(np.exp(1j * (first - second))) ** 2


@pytest.mark.parametrize(
    ("model", "tolerance"),
    [
        (ExtendedKalmanFilter(system=LinearSystem()), 1e-8),
        (UnscentedKalmanFilter(system=LinearSystem()), 1e-8),
        (ParticleFilter(system=LinearSystem(), particles=100_000), 0.04),
    ],
)
def test_filters_equal_the_kalman_equations_on_a_linear_system(model, tolerance):
    rng = np.random.default_rng(0)
    states, observations = rng.normal(size=(2000, 2)), rng.normal(0, 0.7, (8, 2))
    observations[2], observations[4, 0] = np.nan, np.nan
    estimates = model.fit(states, states).filter(observations)
    mean, covariance = states.mean(axis=0), np.cov(states.T, ddof=0)
    for row, observation in enumerate(observations):
        is_observed = ~np.isnan(observation)
        innovation_covariance = (H @ covariance @ H.T + LinearSystem.observation_noise)[
            np.ix_(is_observed, is_observed)
        ]
        gain = covariance @ H[is_observed].T @ np.linalg.inv(innovation_covariance)
        mean, covariance = (
            mean + gain @ (observation - H @ mean)[is_observed],
            covariance - gain @ innovation_covariance @ gain.T,
        )
        assert_allclose(estimates.mean[row], mean, atol=tolerance)
        assert_allclose(estimates.covariance[row], covariance, atol=tolerance)
        mean, covariance = F @ mean, F @ covariance @ F.T + LinearSystem.motion_noise


def test_on_the_toy_the_particle_filter_equals_bayes_rule_on_a_grid():
    grid = np.linspace(0, TURN, 720, endpoint=False)[:, None]
    transition_matrix = np.exp(-compute_squared_errors(grid, grid.T + 0.4) / 0.08)
    belief, exact = np.exp(-compute_squared_errors(grid[:, 0], STATES[0] + 0.4) / 0.08), []
    for observation in OBSERVATIONS[1:]:
        belief *= np.exp(-np.square(ToySystem().observe(grid) - observation).sum(axis=1) / 0.08)
        exact.append(np.angle(belief @ np.exp(1j * grid)))
        belief = transition_matrix @ belief / belief.sum()
    estimates = fit_toy(ParticleFilter).filter(OBSERVATIONS, initial=STATES[0])
    optimal_error = compute_squared_errors(exact, STATES[1:]).mean()
    assert compute_squared_errors(estimates.mean[1:], exact).mean() < 0.01 * optimal_error


@pytest.mark.parametrize("filter_type", FILTERS[:2])
def test_gaussian_filter_is_invariant_to_angle_wrapping_at_any_variance(filter_type):
    observations = np.vstack([OBSERVATIONS[:12], np.full((100, 2), np.nan)])
    wrapped = fit_toy(filter_type).filter(observations, initial=STATES[0])
    plain = filter_type(system=ToySystem()).fit(STATES, OBSERVATIONS)
    unwrapped = plain.filter(observations, initial=STATES[0])
    assert wrapped.covariance[-1] > 4
    assert 0 <= wrapped.mean.min() <= wrapped.mean.max() < TURN < unwrapped.mean.max()
    assert_allclose(compute_squared_errors(wrapped.mean, unwrapped.mean), 0, atol=1e-8)


def test_regbayes_equals_the_particle_filter_until_a_constraint_is_active():
    hints, bayes = STATES[:10] + 0.3, fit_toy(ParticleFilter).filter(OBSERVATIONS[:10])
    for inactive in ({"bound": 10}, {"penalty": 0}):
        estimates = fit_toy(RegBayesFilter, **inactive).filter(OBSERVATIONS[:10], hints=hints)
        assert_allclose(estimates.mean, bayes.mean)
    prior = Embedding(np.linspace(-1, 1, 1000))
    for hint in ([TURN - 0.5], Hints([[TURN - 0.5]], [[0, 0]])):
        stream = fit_toy(RegBayesFilter, bound=0.05, penalty=1e3).start(prior)
        stream.step(None, hint=hint)
        distance = stream.posterior.expect(lambda points: compute_squared_errors(points, -0.5))
        assert distance == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize("filter_type", FILTERS)
def test_a_reloaded_stream_that_forecasts_equals_the_batch(filter_type, tmp_path):
    model = fit_toy(filter_type)
    model.save(tmp_path)
    stream, means = load(tmp_path).start(STATES[0]), []
    for observation in OBSERVATIONS[:10]:
        means.append(stream.step(observation).mean)
        forecast = stream.forecast(2)
    assert_array_equal(means, model.filter(OBSERVATIONS[:10], initial=STATES[0]).mean)
    assert compute_squared_errors(forecast.mean[1], means[-1] + 0.8) < 1e-3


@pytest.mark.parametrize("filter_type", FILTERS)
def test_missing_or_mismatched_system_is_rejected(filter_type):
    with pytest.raises(InputError, match="true equations"):
        filter_type().fit(STATES, OBSERVATIONS)
    with pytest.raises(InputError, match="columns"):
        filter_type(system=LinearSystem()).fit(STATES, OBSERVATIONS)


@pytest.mark.parametrize("filter_type", FILTERS)
@pytest.mark.parametrize(
    ("system", "message"),
    [
        (ToySystem(motion_variance=-1), "motion_noise must be positive semidefinite"),
        (ToySystem(motion_variance=np.nan), "motion_noise must be complete"),
        (ToySystem(motion_variance=[1, 2]), "motion_noise has shape"),
        (ToySystem(observation_variance=0), "positive definite ToySystem.observation_noise"),
    ],
)
def test_invalid_noise_covariance_raises_input_error(filter_type, system, message):
    with pytest.raises(InputError, match=message):
        filter_type(system=system).fit(STATES, OBSERVATIONS).filter(OBSERVATIONS)


def test_extended_kalman_filter_accepts_noise_free_observations():
    class NoiseFreeSystem(LinearSystem):
        observation_noise = np.zeros((2, 2))

    states = np.random.default_rng(0).normal(size=(20, 2))
    model = ExtendedKalmanFilter(system=NoiseFreeSystem()).fit(states, states @ H.T)
    assert_allclose(model.filter(states @ H.T).mean, states)


@pytest.mark.parametrize("seed", [-1, 1.5, "a"])
def test_invalid_seed_raises_input_error(seed):
    with pytest.raises(InputError, match="seed must be"):
        fit_toy(ParticleFilter, seed=seed)
