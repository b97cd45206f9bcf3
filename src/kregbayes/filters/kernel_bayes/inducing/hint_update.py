"""Regularize a posterior on inducing states by hints."""

import numpy as np

from kregbayes.filters.kernel_bayes.inducing.state import (
    ALPHA,
    MEAN,
    PERIOD,
    VARIANCE,
    InducingState,
    InducingTables,
    add_points,
    compute_grid_moments,
)
from kregbayes.inference.angles import wrap_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import inlined


@inlined
def apply_hints(
    tables: InducingTables,
    state: InducingState,
    mean: Array,
    covariance: Array,
    hints: Array,
    odds: Array,
) -> Array:
    """kRegBayes for hints at the row's own observation. Update `mean`; return α's covariance.

    Appending them to the regression mixes the posterior with their targets, at `odds` of μ times
    the leverage.
    """
    alpha, periods = state.weights[ALPHA], tables.columns[PERIOD]
    remainder = 1 / (1 + odds.sum())
    shares, targets = odds * remainder, np.empty((len(odds), len(mean)))
    for j in range(len(mean)):
        shift, variance = 0.0, remainder * state.residuals[VARIANCE, j]
        for k in range(len(odds)):
            is_present = odds[k] != 0 and not np.isnan(hints[k, MEAN, j])
            delta = wrap_difference(hints[k, MEAN, j] - mean[j], periods[j]) if is_present else 0.0
            targets[k, j] = mean[j] + delta
            shift += shares[k] * delta
            variance += abs(shares[k]) * (hints[k, VARIANCE, j] if is_present else covariance[j, j])
        mean[j] += shift
        state.residuals[VARIANCE, j] = variance
    for i in range(len(alpha)):
        alpha[i] *= remainder
    add_points(tables, targets, shares, alpha)
    grid_mean, covariance = compute_grid_moments(tables, alpha)
    for j in range(len(mean)):
        state.residuals[MEAN, j] = wrap_difference(mean[j] - grid_mean[j], periods[j])
    return covariance
