"""The update, the square root and a sample of a Gaussian belief."""

import numpy as np

from kregbayes.inference.arrays import Array

_ANTITHETIC_PAIR_COUNT = 256
"""Of the sample that represents a posterior. Its 512 points resolve probabilities to about 2%."""


def condition_gaussian(
    moments: tuple[Array, Array],
    innovation: Array,
    cross_covariance: Array,
    total: Array,
    max_score: float = np.inf,
) -> tuple[Array, Array, float]:
    """A Kalman update, for an `innovation` of covariance `total`.

    Returns the moments, and the mean squared normalised innovation. The gain is reduced in
    proportion to that score's excess over `max_score`.
    """
    precision = np.linalg.inv(total)
    score = float(innovation @ precision @ innovation) / len(innovation)
    gain = cross_covariance @ precision / max(score / max_score, 1.0)
    covariance = moments[1] - gain @ cross_covariance.T
    return moments[0] + gain @ innovation, (covariance + covariance.T) / 2, score


def compute_square_root(covariance: Array) -> Array:
    """Return L with LLᵀ = `covariance`. Negative eigenvalues, from rounding, are clipped to 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def sample_gaussian(mean: Array, covariance: Array) -> Array:
    """A deterministic sample with exactly these moments."""
    samples = np.random.default_rng(0).normal(size=(_ANTITHETIC_PAIR_COUNT, len(mean)))
    whitened = np.linalg.qr(samples).Q * np.sqrt(_ANTITHETIC_PAIR_COUNT)
    deviations = whitened @ compute_square_root(covariance).T
    return mean + np.vstack([deviations, -deviations])
