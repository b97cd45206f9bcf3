import numpy as np
import pytest

from kregbayes.inference.mixtures import compute_mixture_moments, fit_stacking_weights


def test_independent_estimators_are_weighted_by_precision():
    stds = np.array([1, 2, 50])[:, None, None]
    errors = np.random.default_rng(0).normal(size=(3, 5000, 1)) * stds
    np.testing.assert_allclose(fit_stacking_weights(errors), [0.8, 0.2, 0], atol=0.02)


def test_mixture_of_angles_uses_the_shorter_arc():
    means, variances = np.array([3.0, -3.0]).reshape(2, 1, 1), np.full((2, 1, 1, 1), 0.01)
    weights, periods = np.full((2, 1), 0.5), np.array([2 * np.pi])
    mean, variance = compute_mixture_moments(weights, means, variances, periods)
    assert mean.item() == pytest.approx(np.pi)
    assert variance.item() == pytest.approx(0.01 + (np.pi - 3) ** 2)
