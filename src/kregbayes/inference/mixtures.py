"""Mixtures of estimators: their stacking weights, and their moments."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from kregbayes.inference.angles import wrap_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

_BLOCK_COUNT, _BOOTSTRAP_COUNT = 8, 32


class Moments(NamedTuple):
    """Means (rows, d) and covariances (rows, d, d)."""

    means: Array
    covariances: Array


def concatenate_moments(segments: list[Moments]) -> Moments:
    return Moments(*map(np.concatenate, zip(*segments, strict=True)))


def fit_stacking_weights(
    errors: Array, ridge: float = 0.02, min_weight: float = 0.04, exponent: int = 1
) -> Array:
    """The convex combination of `errors` (estimators, rows, d) with the least sum of squares.

    It is averaged over a Bayesian bootstrap of blocks of rows, so that an advantage in only one
    block gives little weight. `ridge` lets estimators with nearly equal errors divide the weight;
    it is multiplied by each one's relative loss to the power `exponent`.
    One below `min_weight` does not justify its computation, and gets 0.
    """
    blocks = np.array_split(errors, min(_BLOCK_COUNT, errors.shape[1]), axis=1)
    grams = np.array([np.tensordot(block, block, axes=([1, 2], [1, 2])) for block in blocks])
    weights = np.zeros(len(errors))
    for block_weights in np.random.default_rng(0).exponential(size=(_BOOTSTRAP_COUNT, len(grams))):
        gram = np.tensordot(block_weights, grams, axes=1)
        gram = gram / (np.diag(gram).min() + 1e-30) + 1e-9 * np.eye(len(gram))
        factor = np.linalg.cholesky(gram + ridge * np.diag(np.diag(gram) ** exponent))
        solution = nnls(factor.T, np.linalg.solve(factor, np.ones(len(gram))))[0]
        weights += solution / solution.sum()
    weights[weights < min(min_weight * weights.sum(), weights.max())] = 0
    return weights / weights.sum()


@compiled
def compute_mixture_moments(
    weights: Array, means: Array, covariances: Array, periods: Array
) -> tuple[Array, Array]:
    """Each row's moments, from `weights` (components, rows) and the components' moments."""
    component_count, row_count, dimension = means.shape
    mean, covariance = np.zeros((row_count, dimension)), np.zeros((row_count, dimension, dimension))
    deviations = np.empty((component_count, dimension))
    for row in range(row_count):
        for j in range(dimension):
            # Angles are unwrapped about the component with the largest weight.
            reference, offset, period = means[np.argmax(weights[:, row]), row, j], 0.0, periods[j]
            for k in range(component_count):
                deviations[k, j] = wrap_difference(means[k, row, j] - reference, period)
                offset += weights[k, row] * deviations[k, j]
            mean[row, j] = reference + offset
            for k in range(component_count):
                deviations[k, j] -= offset
                for i in range(j + 1):
                    moment = covariances[k, row, j, i] + deviations[k, j] * deviations[k, i]
                    covariance[row, j, i] += weights[k, row] * moment
                    covariance[row, i, j] = covariance[row, j, i]
    return mean, covariance
