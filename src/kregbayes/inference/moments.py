"""The mean and covariance of a weighted sample, whose columns may be angles."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

_MIN_VARIANCE_RATIO = 1e-16
"""Keeps `match_moments` from magnifying the rounding errors of a constant column."""


def append_angle_features(points: Array, periods: Array) -> Array:
    """Return the columns of `points`, then each angle's cosine and sine, (d + 2 × angles, n)."""
    radians = 2 * np.pi * points[:, periods > 0] / periods[periods > 0]
    cosines_and_sines = np.stack([np.cos(radians), np.sin(radians)], axis=2).reshape(
        len(points), -1
    )
    return np.ascontiguousarray(np.hstack([points, cosines_and_sines]).T)


def match_moments(
    points: Array, source: tuple[Array, Array], target: tuple[Array, Array], periods: Array
) -> Array:
    """Shift and scale each column of `points` from the `source` to the `target` moments.

    Each is a mean (d,) and a covariance (d, d). A constant column is only shifted.
    """
    source_variances = source[1].diagonal().clip(_MIN_VARIANCE_RATIO * target[1].diagonal())
    factors = np.sqrt(target[1].diagonal() / source_variances.clip(np.finfo(float).tiny))
    return target[0] + compute_difference(points, source[0], periods) * factors


@compiled
def dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def compute_moments(
    features: Array, weights: Array, periods: Array, origins: Array
) -> tuple[Array, Array]:
    """Return the mean (d,) and covariance (d, d) of a result of `append_angle_features`.

    An angle's mean is its circular mean, in [origin, origin + period). Weights may be negative,
    but the covariance uses the positive ones only, so that it is positive semidefinite.
    """
    dimension, point_count = len(periods), len(weights)
    total = positive_total = 0.0
    for i in range(point_count):
        total += weights[i]
        positive_total += max(weights[i], 0.0)
    mean, covariance = np.empty(dimension), np.empty((dimension, dimension))
    deviations = np.empty((dimension, point_count))
    cosine_index = dimension
    for j in range(dimension):
        period, values, deviation = periods[j], features[j], deviations[j]
        if period > 0:
            angle = math.atan2(
                dot(features[cosine_index + 1], weights), dot(features[cosine_index], weights)
            )
            column_mean = origins[j] + (angle * period / (2 * np.pi) - origins[j]) % period
            cosine_index += 2
        else:
            # Subtracting the first value avoids the loss of precision from a large offset.
            shift = 0.0
            for i in range(point_count):
                shift += weights[i] * (values[i] - values[0])
            column_mean = values[0] + shift / total
        frequency = 1 / period if period > 0 else 0.0
        for i in range(point_count):
            residual = values[i] - column_mean
            deviation[i] = residual - period * np.floor(residual * frequency + 0.5)
        mean[j] = column_mean
        for k in range(j + 1):
            other_deviation, moment = deviations[k], 0.0
            for i in range(point_count):
                moment += max(weights[i], 0.0) * deviation[i] * other_deviation[i]
            covariance[j, k] = covariance[k, j] = moment / positive_total
    return mean, covariance


@compiled
def compute_row_moments(
    features: NDArray[Any], weights: NDArray[Any], periods: Array
) -> tuple[Array, Array]:
    """`compute_moments` for each row of `weights`, with the angles' means about 0."""
    means = np.empty((len(weights), len(periods)))
    covariances = np.empty((len(weights), len(periods), len(periods)))
    for row in range(len(weights)):
        means[row], covariances[row] = compute_moments(
            features, weights[row], periods, -periods / 2
        )
    return means, covariances
