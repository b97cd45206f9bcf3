"""The coverage that every calibrator targets, and how a calibrated variance is applied."""

from statistics import NormalDist

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

COVERAGE = 0.9
"""The default level of `Estimates.interval`."""
HALF_WIDTH = NormalDist().inv_cdf(0.5 + COVERAGE / 2)
"""Of that interval, in standard deviations."""


def compute_required_variances(errors: Array) -> Array:
    """The smallest variance whose interval covers each error."""
    return np.square(errors / HALF_WIDTH)


def compute_covering_variances(errors: Array) -> Array:
    """For each column of `errors`, the constant variance whose interval has the target coverage."""
    return np.quantile(compute_required_variances(errors), COVERAGE, axis=0)


@compiled
def scale_std(covariance: Array, index: int, factor: float) -> None:
    """Multiply one column's standard deviation by `factor` in place, keeping its correlations."""
    for k in range(len(covariance)):
        covariance[index, k] *= factor
        covariance[k, index] *= factor
