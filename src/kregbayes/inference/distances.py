"""Euclidean distances between rows, in bandwidths. An angle contributes its chordal distance."""

import math

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled


@compiled
def compute_coordinates(points: Array, scaling: Array) -> Array:
    """Return `points` (n, d) in bandwidths, (axes, n). An angle takes two axes: cosine and sine.

    `scaling` (2, d) holds each column's inverse bandwidth and period.
    """
    inverse_bandwidths, periods = scaling[0], scaling[1]
    result = np.empty((len(periods) + np.count_nonzero(periods), len(points)))
    for row in range(len(points)):
        axis = 0
        for column in range(len(periods)):
            if periods[column] > 0:
                radius = periods[column] / (2 * np.pi)
                angle = points[row, column] / radius
                result[axis, row] = math.cos(angle) * radius * inverse_bandwidths[column]
                result[axis + 1, row] = math.sin(angle) * radius * inverse_bandwidths[column]
                axis += 2
            else:
                result[axis, row] = points[row, column] * inverse_bandwidths[column]
                axis += 1
    return result


@compiled
def compute_squared_distances(coordinates: Array, query: Array) -> Array:
    """Return each point's squared distance to `query` (axes,), (n,). NaN axes are skipped."""
    squared_distances = np.zeros(coordinates.shape[1])
    for axis in range(len(query)):
        query_value, values = query[axis], coordinates[axis]
        if not np.isnan(query_value):
            for i in range(len(squared_distances)):
                squared_distances[i] += (values[i] - query_value) ** 2
    return squared_distances
