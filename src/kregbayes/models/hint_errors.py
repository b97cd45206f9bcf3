"""The error model of hints, which are pseudo-measurements of the state."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.storage import stored_as

_MIN_HINT_COUNT = 5
_SMOOTHING_FACTOR = 0.3
# The threshold over the expected squared residual, without and with hints in training.
_DEFAULT_THRESHOLD_RATIO, _FITTED_THRESHOLD_RATIO = 2.5, 16.0
_EXCESS_PENALTY = 4.0
"""The variance that a hint gains for each unit of mean squared residual above the threshold."""


@stored_as("hint_error_model")
@dataclass(frozen=True)
class HintErrorModel:
    """For each scaled state column.

    Attributes:
        biases, variances: of the training hints; without those, 0 and the filter's own MSE.
        residual_thresholds: the direct estimate is independent of the hints, so it can test them.
            This bounds the mean squared residual between the two that their errors explain.
    """

    biases: Array
    variances: Array
    residual_thresholds: Array

    @classmethod
    def fit(cls, errors: Array, filter_variances: Array, estimate_errors: Array) -> Self:
        """`errors` (n, d) is NaN without a hint. Their autocorrelation increases the variance."""
        biases, variances = np.zeros_like(filter_variances), filter_variances.copy()
        thresholds = _DEFAULT_THRESHOLD_RATIO * (filter_variances + np.square(estimate_errors))
        for j, column in enumerate(errors.T):
            if (count := np.isfinite(column).sum()) >= _MIN_HINT_COUNT:
                biases[j], variance = np.nanmean(column), np.nanvar(column) + 1e-12
                lagged_sum = np.nansum((column[1:] - biases[j]) * (column[:-1] - biases[j]))
                autocorrelation = np.clip(lagged_sum / count / variance, 0, 0.9)
                variances[j] = variance * (1 + autocorrelation) / (1 - autocorrelation)
                thresholds[j] = _FITTED_THRESHOLD_RATIO * (variance + estimate_errors[j] ** 2)
        return cls(biases, np.maximum(variances, 1e-10), thresholds)

    def compute_variances(self, mean_squared_residuals: Array) -> Array:
        excess = np.maximum(mean_squared_residuals - self.residual_thresholds, 0)
        return self.variances + _EXCESS_PENALTY * excess


def update_mean_squared_residuals(previous: Array, residuals: Array, completeness: float) -> Array:
    """The exponential moving average of `residuals`², (d,); a NaN leaves its column unchanged."""
    return previous + _SMOOTHING_FACTOR * completeness * np.nan_to_num(
        np.square(residuals) - previous
    )
