"""Operations on particles, against closed forms."""

import numba
import numpy as np
import pytest

from kregbayes.inference.float32 import as_float32
from kregbayes.inference.particles import (
    apply_square_root_update,
    resample_particles,
    sample_systematically,
)


def test_square_root_update_equals_kalman_update_of_sample_moments():
    rng = np.random.default_rng(0)
    particles = as_float32(rng.normal(size=(2, 300)))
    weights = as_float32(rng.dirichlet(np.ones(300)))
    matrix, observation = np.array([[1.0, 0.5], [-1.0, 2.0]]), np.array([0.7, -0.4])
    mean, covariance = particles @ weights, np.cov(particles, aweights=weights, ddof=0)
    gain = covariance @ matrix.T @ np.linalg.inv(matrix @ covariance @ matrix.T + 2 * np.eye(2))
    residuals = as_float32(observation[:, None] - matrix @ particles)
    apply_square_root_update(particles, weights, residuals, 0.5)
    expected_mean = mean + gain @ (observation - matrix @ mean)
    np.testing.assert_allclose(particles @ weights, expected_mean, atol=1e-5)
    expected = covariance - gain @ matrix @ covariance
    np.testing.assert_allclose(np.cov(particles, aweights=weights, ddof=0), expected, atol=1e-5)


@pytest.mark.parametrize("jitter_scale", [0.0, 0.6])
def test_resampling_preserves_mean_and_variance(jitter_scale):
    rng = np.random.default_rng(0)
    particles = as_float32(rng.normal(size=(1, 4000)))
    weights, labels = as_float32(np.exp(particles[0])), particles[0].copy()
    mean, variance = np.average(particles[0], weights=weights), np.cov(particles, aweights=weights)
    resample_particles(particles, labels, weights, 100, jitter_scale, as_float32(rng.random(3)))
    assert particles[0] @ weights == pytest.approx(mean, abs=0.02)
    assert np.cov(particles, aweights=weights) == pytest.approx(variance, rel=0.06)
    assert (labels == pytest.approx(particles[0], abs=1e-5)) == (jitter_scale == 0)


def test_systematic_sample_equals_inverse_cdf_at_its_quantiles():
    weights = np.random.default_rng(0).exponential(size=50)
    expected = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(80) + 0.7) / 80)
    np.testing.assert_array_equal(sample_systematically(weights, 80, 0.3), expected)


def test_systematic_sample_of_nan_weights_stays_in_bounds():
    checked_sample = numba.njit(sample_systematically.py_func, boundscheck=True)
    indices = checked_sample(np.full(8, np.nan), 8, 0.5)
    assert len(indices) == 8 and set(indices) <= set(range(8))
