"""The median heuristic, which chooses a kernel's default bandwidth."""

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.distances import compute_coordinates, compute_squared_distances

# The cost is quadratic in the rows and linear in the columns, so the median uses a subsample.
_MIN_SUBSAMPLE_ROWS = 100
_MAX_SUBSAMPLE_ROWS = 1000
_MAX_SUBSAMPLE_CELLS = 1_000_000

_CLIP_QUANTILES = 0.01, 0.99
"""Winsorising at these keeps a few outliers from inflating a standard deviation."""
_CONSTANT_TOLERANCE = 1e-14
"""A column whose relative variation is smaller differs only by rounding error."""


def compute_median_bandwidth(points: Array, periods: Array, isotropic: bool) -> Array:
    """Return each column's bandwidth, (d,). It is infinite for a constant column."""
    row_limit = max(_MIN_SUBSAMPLE_ROWS, _MAX_SUBSAMPLE_CELLS // points.shape[1])
    row_count = min(len(points), _MAX_SUBSAMPLE_ROWS, row_limit)
    scales = np.ones(len(periods)) if isotropic else _compute_robust_stds(points, periods)
    scales[scales == 0] = np.inf
    # Random rows, because evenly spaced ones can alias with a periodic trajectory.
    subsample = points[np.random.default_rng(0).choice(len(points), row_count, replace=False)]
    coordinates = compute_coordinates(subsample, np.array([1 / scales, periods]))
    queries = np.ascontiguousarray(coordinates.T)
    squared_distances = np.concatenate(
        [compute_squared_distances(coordinates, query)[:i] for i, query in enumerate(queries)]
    )
    nonzero = squared_distances[squared_distances > 0]
    return scales * (np.median(np.sqrt(nonzero)) if nonzero.size else 1.0)


def _compute_robust_stds(points: Array, periods: Array) -> Array:
    """Return each column's winsorised standard deviation; 0 for a constant column."""
    centred = points - np.median(points, axis=0)
    clipped = np.clip(centred, *np.quantile(centred, _CLIP_QUANTILES, axis=0, method="nearest"))
    stds = np.where(np.ptp(clipped, axis=0) > 0, clipped.std(axis=0), centred.std(axis=0))
    for column in np.flatnonzero(periods):
        radius = periods[column] / (2 * np.pi)
        stds[column] = radius * np.exp(1j * centred[:, column] / radius).std()
    return np.where(stds > _CONSTANT_TOLERANCE * np.abs(points[0]), stds, 0.0)
