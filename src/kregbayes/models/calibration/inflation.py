"""Variance inflation, so that intervals cover the held-out errors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.models.calibration.coverage import (
    COVERAGE,
    HALF_WIDTH,
    compute_covering_variances,
    compute_required_variances,
    scale_std,
)
from kregbayes.models.calibration.optimism import compute_optimism_ratios
from kregbayes.storage import stored_as

# A new recording may resemble the worst block of training, so each block has a minimum coverage.
_BLOCK_COVERAGE, _MAX_BLOCK_COUNT, _MIN_BLOCK_LENGTH = 0.8, 8, 200
_FLOOR_RATIOS = (0.01, 0.1, 0.3, 1, 3)
"""Candidate floors, over the median variance."""
_SCORE_TOLERANCE = 1.02
"""The lowest floor within this factor of the best interval score is selected."""
_DRIFT_EXPONENT = 1.0
"""A drift score is a squared distance, and an extrapolation's error grows with that distance."""
_MIN_FACTOR = 1e-14
"""Subtracting 1 from a smaller one would lose it to rounding."""


@stored_as("inflation_calibrator")
@dataclass(frozen=True)
class InflationCalibrator:
    """Adds `floors` to the variances, and multiplies by `factors`, which decay to 1 at `ceilings`.

    Attributes:
        median_inflation: the resulting ratio at the median variance.
        drift_exponent: of the drift score, as a further factor. Older models have the default.
    """

    floors: Array
    factors: Array
    ceilings: Array
    median_inflation: Array
    drift_exponent: float = 0.7

    @classmethod
    def fit(
        cls, errors: Array, variances: Array, prior_variances: Array, *, keeps_ratios: bool = False
    ) -> Self:
        """From held-out `errors` (n, d) and their predicted `variances`.

        With `keeps_ratios`, the floors are minimal, so that all variances get about one factor.
        """
        ceilings = np.maximum(prior_variances, 4 * np.mean(np.square(errors), axis=0))
        level = min(COVERAGE * (1 + 1 / len(errors)), 1)
        required = np.clip(compute_required_variances(errors), 1e-14 * ceilings, 0.999 * ceilings)
        block_count = np.clip(len(errors) // _MIN_BLOCK_LENGTH, 1, _MAX_BLOCK_COUNT)
        floors, factors, scores = [], [], []
        for ratio in _FLOOR_RATIOS[: 1 if keeps_ratios else None]:
            floors.append(ratio * np.median(variances, axis=0) + 1e-14 * ceilings)
            floored = np.minimum(variances + floors[-1], 0.999 * ceilings)
            row_factors = required / (ceilings - required) * (ceilings - floored) / floored
            blocks = np.array_split(row_factors, block_count)
            quantiles = [np.quantile(block, _BLOCK_COVERAGE, axis=0) for block in blocks]
            factors.append(
                np.max([np.quantile(row_factors, level, axis=0), *quantiles], axis=0).clip(
                    _MIN_FACTOR
                )
            )
            half_widths = HALF_WIDTH * np.sqrt(
                _inflate(variances, floors[-1], factors[-1], ceilings)
            )
            excess = np.maximum(np.abs(errors) - half_widths, 0)
            scores.append(np.mean(half_widths + 10 * excess, axis=0))  # half the interval score
        best = np.argmax(np.array(scores) <= _SCORE_TOLERANCE * np.min(scores, axis=0), axis=0)
        parameters = np.choose(best, floors), np.choose(best, factors), ceilings
        median = np.median(variances, axis=0) + 1e-14 * ceilings
        return cls(*parameters, _inflate(median, *parameters) / median, _DRIFT_EXPONENT)

    def widen_for_sample(self, errors: Array) -> Self:
        """Allow for held-out `errors` that drift, or that are few independent samples."""
        ratios = compute_optimism_ratios(errors)
        # As a floor, since a belief that has collapsed is just as uncertain in this respect.
        variances = compute_covering_variances(errors)
        return replace(self, floors=self.floors + ratios * variances / self.factors)

    def calibrate_covariances(self, covariances: Array, drift_scores: Array | None = None) -> Array:
        """(rows, d, d), with the same correlations. A drift score above 1 inflates further."""
        scores = np.ones(len(covariances)) if drift_scores is None else drift_scores
        extra_factors = scores**self.drift_exponent
        return _inflate_covariances(
            covariances, extra_factors, self.floors, self.factors, self.ceilings
        )


def _inflate(variances: Array, floors: Array, factors: Array, ceilings: Array) -> Array:
    floored = variances + floors
    return floored * factors / (1 + (factors - 1) * np.minimum(floored / ceilings, 1))


_inflate_scalar = compiled(_inflate)


@compiled
def _inflate_covariances(
    covariances: Array, extra_factors: Array, floors: Array, factors: Array, ceilings: Array
) -> Array:
    result = covariances.copy()
    for row in range(len(result)):
        inflate_covariance(result[row], extra_factors[row], floors, factors, ceilings)
    return result


@compiled
def inflate_covariance(
    covariance: Array, extra_factor: float, floors: Array, factors: Array, ceilings: Array
) -> None:
    """Apply an `InflationCalibrator` to one covariance, in place."""
    for j in range(len(floors)):
        inflated = _inflate_scalar(
            covariance[j, j], floors[j], factors[j] * extra_factor, ceilings[j]
        )
        covariance[j, j] += floors[j]
        scale_std(covariance, j, np.sqrt(inflated / covariance[j, j]))
