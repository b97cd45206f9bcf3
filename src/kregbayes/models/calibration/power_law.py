"""Calibration of the covariance of the posterior weights.

Kernels and ridges oversmooth the weights, so their variance v is often ten times the squared error.
A constant factor would correct that, but make an uninformed posterior overconfident. So each
column's variance becomes V (v / V)^γ, where V is its variance in training.
"""

from dataclasses import dataclass

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.models.calibration.coverage import (
    COVERAGE,
    compute_required_variances,
    scale_std,
)
from kregbayes.storage import stored_as

_DECAY_STEPS = 4
"""γ − 1 halves after this many steps without an update, as process noise starts to dominate v."""
_EXPONENT_RANGE = 0.1, 8.0
"""Bounds γ, which is ill-determined where v is close to V."""
_MAX_LOG_RATIO = -1e-9
"""Keeps log(v / V) negative, since it is a divisor."""


@stored_as("power_law_calibrator")
@dataclass(frozen=True)
class PowerLawCalibrator:
    """Each attribute has one value per state column.

    Attributes:
        training_variances: V.
        exponents: γ.
        hint_variances: a hint's mean squared error, which its point mass does not represent.
    """

    training_variances: Array
    exponents: Array
    hint_variances: Array

    @classmethod
    def create_identity(cls, variances: Array) -> PowerLawCalibrator:
        """Return the calibrator that changes no covariance."""
        return cls(variances, np.ones_like(variances), np.zeros_like(variances))


def fit_exponents(errors: Array, raw_variances: Array, variances: Array) -> Array:
    """Return the γ (d,) at which 90% intervals cover 90% of `errors`. `raw_variances` is v."""
    tiny = np.finfo(float).tiny
    required_variances = compute_required_variances(errors)
    log_variances = np.log(variances + tiny)
    log_ratios = np.minimum(np.log(raw_variances + tiny) - log_variances, _MAX_LOG_RATIO)
    max_exponents = (np.log(required_variances + tiny) - log_variances) / log_ratios
    return np.quantile(max_exponents.clip(*_EXPONENT_RANGE), 1 - COVERAGE, axis=0)


@compiled
def calibrate_covariance(
    covariance: Array, variances: Array, exponents: Array, steps_since_update: float
) -> None:
    """Apply the power law to `covariance` in place, keeping its correlations.

    A γ above 1 decays towards 1 with `steps_since_update`.
    """
    for j in range(len(variances)):
        if 0 < covariance[j, j] < variances[j]:
            divisor = 1 + steps_since_update / _DECAY_STEPS
            power = min(exponents[j] - 1, (exponents[j] - 1) / divisor)
            scale_std(covariance, j, (covariance[j, j] / variances[j]) ** (power / 2))
