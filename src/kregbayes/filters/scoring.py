"""The normalised mean squared error (nmse), which `Filter.score` and the command share."""

import numpy as np

from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array


def compute_nmse(means: Array, true_states: Array, periods: Array) -> float | None:
    """Return each column's MSE over its variance, averaged over the columns that vary.

    Args:
        means: (T, d), the estimates.
        true_states: (T, d), with NaN where missing.
        periods: (d,), with 0 for a column that is not an angle.

    Returns:
        The nmse, or None if no column of `true_states` varies.
    """
    column_mse = compute_column_means(compute_difference(means, true_states, periods) ** 2)
    variances = _compute_variances(true_states, periods)
    is_varying = variances > 0
    if not is_varying.any():
        return None
    return float(np.mean(column_mse[is_varying] / variances[is_varying]))


def compute_column_means(values: Array) -> Array:
    """Return `numpy.nanmean(values, axis=0)`, without its warning for a column of NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.sum(~np.isnan(values), axis=0)


def _compute_variances(states: Array, periods: Array) -> Array:
    """Return the column variances, with each angle unwrapped about its circular mean."""
    radii = np.where(periods > 0, periods, 2 * np.pi) / (2 * np.pi)
    sines, cosines = (
        compute_column_means(function(states / radii)) for function in (np.sin, np.cos)
    )
    circular_means = radii * np.arctan2(sines, cosines)
    values = compute_difference(states, np.where(periods > 0, circular_means, 0), periods)
    # Relative to one of its values, a constant column has a variance of exactly 0.
    values -= np.fmin.reduce(values)
    return compute_column_means((values - compute_column_means(values)) ** 2)
