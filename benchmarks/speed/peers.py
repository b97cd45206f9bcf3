"""Baseline filters for the toy system. A runner maps observations to estimated angles."""

from functools import partial

import numpy as np
from filterpy import kalman

from benchmarks import dense
from benchmarks.speed.measuring import ANGLE_PERIOD

# `ToySystem`'s drift and the variance of both its noises.
DRIFT, NOISE_VARIANCE = 0.4, 0.04

REFERENCE_PARTICLE_COUNT = 10_000
"""With this many particles, `bootstrap` approximates the optimal filter."""

_FEATURE_RIDGE = 1e-2
"""Keeps the Gram matrix of overlapping kernel features invertible."""


def observe_angles(angles):
    return (1 + np.sin(8 * angles)) * np.array([np.cos(angles), np.sin(angles)])


def create_dense_runner(model):
    """Run the dense equations with the sample and parameters of a fitted KernelBayesFilter."""
    states, observations = model.rule_.states_, model.rule_.observations_
    dense_filter = dense.DenseFilter(
        states.points,
        observations.points,
        partial(dense.evaluate_gaussian, bandwidth=states.kernel.bandwidth, period=ANGLE_PERIOD),
        partial(dense.evaluate_gaussian, bandwidth=observations.kernel.bandwidth),
        method=model.method,
        prior_ridge=model.prior_ridge_,
        posterior_ridge=model.posterior_ridge_,
    )
    directions = np.exp(1j * states.points[:, 0])
    return lambda test_observations: [
        np.angle(weights @ directions)
        for _, weights in dense_filter.generate_posteriors(test_observations)
    ]


def _run_filterpy(kalman_filter, test_observations):
    estimates = []
    for observation in test_observations:
        kalman_filter.predict()
        kalman_filter.update(observation)
        estimates.append(kalman_filter.x.copy())
    return np.array(estimates)


def run_ukf(initial_angle, test_observations):
    """Run filterpy's UKF with the true model. An unwrapped angle avoids slow callbacks."""
    points = kalman.MerweScaledSigmaPoints(1, alpha=1, beta=2, kappa=2)
    kalman_filter = kalman.UnscentedKalmanFilter(
        1, 2, 1.0, hx=lambda x: observe_angles(x[0]), fx=lambda x, _: x + DRIFT, points=points
    )
    kalman_filter.x = np.array([initial_angle - DRIFT])
    kalman_filter.P = np.array([[NOISE_VARIANCE]])
    kalman_filter.Q, kalman_filter.R = NOISE_VARIANCE * np.eye(1), NOISE_VARIANCE * np.eye(2)
    return _run_filterpy(kalman_filter, test_observations)


def fit_kalman(angles, observations):
    """filterpy's Kalman filter on (cos θ, sin θ), fitted by least squares."""
    unit_vectors = np.c_[np.cos(angles), np.sin(angles)]

    def fit_least_squares(inputs, targets):
        weights = np.linalg.lstsq(inputs, targets)[0]
        return weights.T, np.cov((targets - inputs @ weights).T)

    transition = fit_least_squares(unit_vectors[:-1], unit_vectors[1:])
    observation_model = fit_least_squares(unit_vectors, observations)

    def run_filter(test_observations):
        kalman_filter = kalman.KalmanFilter(2, 2)
        kalman_filter.F, kalman_filter.Q = transition
        kalman_filter.H, kalman_filter.R = observation_model
        kalman_filter.x = np.zeros(2)
        return np.angle(_run_filterpy(kalman_filter, test_observations) @ [1, 1j])

    return run_filter


def run_bootstrap_filter(particle_count, test_observations):
    """A NumPy bootstrap particle filter with the true model."""
    rng, estimates = np.random.default_rng(0), []
    particles = rng.uniform(0, ANGLE_PERIOD, particle_count)
    grid = np.arange(particle_count) / particle_count  # for systematic resampling
    for observation in test_observations:
        squared_errors = ((observe_angles(particles) - observation[:, None]) ** 2).sum(axis=0)
        losses = squared_errors / (2 * NOISE_VARIANCE)
        weights = np.exp(losses.min() - losses)
        weights /= weights.sum()
        estimates.append(np.angle(weights @ np.exp(1j * particles)))
        quantiles = grid + rng.random() / particle_count
        particles = particles[np.searchsorted(weights.cumsum()[:-1], quantiles)]
        particles += rng.normal(DRIFT, NOISE_VARIANCE**0.5, particle_count)
    return estimates


def fit_subspace_kalman(angles, observations, inducing_count, bandwidths, ridge):
    """The subspace kernel Kalman rule of Gebhardt, Kupcsik and Neumann, on inducing points."""
    inducing_points = np.linspace(0, ANGLE_PERIOD, inducing_count, endpoint=False)[:, None]
    features = dense.evaluate_gaussian(angles, inducing_points, bandwidths[0], ANGLE_PERIOD)
    projection = features @ np.linalg.inv(
        features.T @ features + _FEATURE_RIDGE * np.eye(inducing_count)
    )
    transition = features[1:].T @ projection[:-1]
    process_noise = np.cov((features[1:] - features[:-1] @ transition.T).T)
    projected_gram = (
        projection.T
        @ dense.evaluate_gaussian(observations, observations, bandwidths[1])
        @ projection
    )
    readout, ridge_matrix = np.exp(1j * angles[:, 0]) @ projection, ridge * np.eye(inducing_count)
    scaled_observations = np.ascontiguousarray(observations.T) / bandwidths[1]

    def run_filter(test_observations):
        mean, covariance, estimates = features.mean(axis=0), np.cov(features.T), []
        for observation in test_observations / bandwidths[1]:
            kernel_vector = np.exp(
                -0.5 * ((scaled_observations - observation[:, None]) ** 2).sum(axis=0)
            )
            gain = np.linalg.solve(covariance @ projected_gram + ridge_matrix, covariance)
            mean = mean + gain @ (kernel_vector @ projection - projected_gram @ mean)
            covariance = covariance - gain @ projected_gram @ covariance
            estimates.append(np.angle(readout @ mean))
            mean = transition @ mean
            covariance = transition @ covariance @ transition.T + process_noise
        return estimates

    return run_filter
