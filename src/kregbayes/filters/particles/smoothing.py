"""A Rauch-Tung-Striebel pass on the particles' moments."""

import numpy as np

from kregbayes.inference.angles import wrap_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

_MAX_VARIANCE_RATIO = 2.0
"""Of a row's variance after the next update to that before it. A Gaussian filter's is at most 1.
Where a few distant particles gain weight it is far greater, and the gains would diverge."""
_MAX_CHANGE = 8.0
"""Of a mean, in filtered standard deviations. Beyond it, the linear gain is an extrapolation."""
_MIN_VARIANCE = 1e-14


@compiled
def smooth_joint_moments(means: Array, covariances: Array, periods: Array) -> None:
    """Each row has the moments of (this row, the previous row); smooth the first half in place."""
    size = len(periods)
    mean_change, covariance_change = np.zeros(size), np.zeros((size, size))
    filtered, cross = np.empty((size, size)), np.empty((size, size))
    for row in range(len(means) - 1, -1, -1):
        for j in range(size):
            for k in range(size):
                filtered[j, k], cross[j, k] = covariances[row, j, k], covariances[row, j, size + k]
                covariances[row, j, k] += covariance_change[j, k]
            filtered[j, j] = filtered[j, j] * (1 + 1e-4) + _MIN_VARIANCE
            limit = _MAX_CHANGE * np.sqrt(max(filtered[j, j], 0.0))
            mean_change[j] = min(max(mean_change[j], -limit), limit)
            means[row, j] += mean_change[j]
        if row == 0:
            break
        gain = np.dot(np.linalg.inv(filtered), cross)
        for k in range(size):
            before = max(covariances[row - 1, k, k], 0.0) + _MIN_VARIANCE
            after = covariances[row, size + k, size + k]
            if after > _MAX_VARIANCE_RATIO * before:
                for j in range(size):
                    gain[j, k] *= np.sqrt(before / after)
        mean_change = np.dot(mean_change, gain)
        covariance_change = np.dot(np.dot(gain.T, covariance_change), gain)
        for j in range(size):
            mean_change[j] += wrap_difference(means[row, size + j] - means[row - 1, j], periods[j])
            for k in range(size):
                covariance_change[j, k] += (
                    covariances[row, size + j, size + k] - covariances[row - 1, j, k]
                )
