"""The weights of an ensemble's members in each row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy.ndimage import maximum_filter1d

from kregbayes.filters.ensemble.member import Member
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.mixtures import Moments, compute_mixture_moments, fit_stacking_weights
from kregbayes.models.extrapolation import ExtrapolationLimits
from kregbayes.models.input_model import FilterInputs
from kregbayes.storage import stored_as

_DRIFT_THRESHOLD = 2.0
"""Above this drift score, a confined member's weight falls with the score's cube."""
_MIN_RELATIVE_VARIANCE = 0.1
"""Added to each member's, so that a collapsed belief does not get all the weight."""
_MAX_LAG = 0.5
"""In the fallback's held-out errors. From twice this, the override does not decrease."""
_OVERRIDE_WINDOW = 21
_BLOCK_COUNT, _MIN_WEIGHT = 16, 0.08
_RIDGE, _RIDGE_EXPONENT = 3.0, 2
"""The errors' correlations are noisy, so a weight is shrunk towards the inverse squared loss."""


def fit_member_weights(errors: Array) -> Array:
    """From held-out `errors` (members, rows, d).

    Each block counts by its relative errors, so that one hard block does not decide.
    """
    mixture = np.tensordot(fit_stacking_weights(errors), errors, 1)
    blocks = np.array_split(mixture, min(_BLOCK_COUNT, len(mixture)))
    scales = np.concatenate([np.full(len(x), np.sqrt(np.mean(x**2)) + 1e-30) for x in blocks])
    return fit_stacking_weights(errors / scales[:, None], _RIDGE, _MIN_WEIGHT, _RIDGE_EXPONENT)


@stored_as("fallback")
@dataclass(frozen=True)
class Fallback(ExtrapolationLimits):
    """Beyond its limits, the member at `index` takes the weights of those in `is_replaced`."""

    index: int
    is_replaced: Mask

    def transfer_weights(self, weights: Array, override: Array) -> Array:
        """`weights` is (members, rows)."""
        moved = weights * override * self.is_replaced[:, None]
        result = weights - moved
        result[self.index] += moved.sum(axis=0)
        return result


@stored_as("mixture_weights")
@dataclass(frozen=True)
class MixtureWeights:
    """`weights` apply with a complete history, and `gap_weights` without observations.

    Attributes:
        precision_exponent: a weight grows with this power of the member's relative precision.
        median_variances: (members, d), to which that precision is relative.
        is_confined: see `Member.is_confined`.
    """

    weights: Array
    gap_weights: Array
    precision_exponent: float
    median_variances: Array
    is_confined: Mask
    fallback: Fallback | None = None

    @classmethod
    def from_members(
        cls, members: list[Member], moments: list[Moments], weights: Array, gap_weights: Array
    ) -> Self:
        """`moments` are the members' on held-out rows."""
        medians = [np.median(item.covariances.diagonal(0, 1, 2), axis=0) for item in moments]
        is_confined = np.array([member.is_confined for member in members])
        return cls(weights, gap_weights, 1.0, np.array(medians) + 1e-12, is_confined)

    @property
    def is_used(self) -> Mask:
        """False for a member that is only the fallback."""
        return self.weights + self.gap_weights > 0

    def compute_override(self, means: Array, previous: Array | float = 0.0) -> Array:
        """(rows,), how far the fallback takes over, from the `means` (members, rows, d).

        On a linear system it keeps its `previous` override while the other members still lag.
        """
        if (fallback := self.fallback) is None:
            return np.zeros(means.shape[1])
        override = fallback.compute_override(means[fallback.index])
        if np.any(previous) and fallback.is_replaced.all():
            lags = np.abs(np.tensordot(self.weights, means, 1) - means[fallback.index])
            shares = (lags / fallback.errors / _MAX_LAG - 1).max(axis=1)
            override = np.maximum(override, np.minimum(previous, shares))
        return override

    def mix_moments(
        self,
        moments: list[Moments],
        inputs: FilterInputs,
        periods: Array,
        previous_override: Array | float = 0.0,
    ) -> tuple[Moments, Array, Array]:
        """The mixture's moments, the weights (members, rows), and the fallback's override."""
        means, covariances = map(np.array, zip(*moments, strict=True))
        weights = _compute_row_weights(
            *(self.weights, self.gap_weights, self.precision_exponent, self.median_variances),
            *(self.is_confined, covariances, inputs.completeness, inputs.drift_scores),
        )
        override = self.compute_override(means, previous_override)
        if self.fallback and override.any():
            weights = self.fallback.transfer_weights(weights, override)
        mixture = Moments(*compute_mixture_moments(weights, means, covariances, periods))
        return mixture, weights, override

    def apply_fallback(
        self,
        result: Moments,
        smoothed: Moments,
        override: Array,
        gain: float,
        periods: Array,
    ) -> Moments:
        """Replace the stacked smoother's `result` by the fallback's, by the filter's `override`.

        `gain` is that smoother's. On a linear system, the Kalman smoother needs none.
        """
        fallback = self.fallback
        assert fallback is not None
        if fallback.is_replaced.all():  # the stacked smoother reads adjacent rows
            override = maximum_filter1d(override, _OVERRIDE_WINDOW)
        shares = override * self.weights[fallback.is_replaced].sum()
        shares *= 1.0 if fallback.is_replaced.all() else gain
        means, covariances = map(np.array, zip(result, smoothed, strict=True))
        weights = np.array([1 - shares, shares]).clip(0, 1)
        return Moments(*compute_mixture_moments(weights, means, covariances, periods))


@compiled
def _compute_row_weights(
    weights: Array,
    gap_weights: Array,
    precision_exponent: float,
    median_variances: Array,
    is_confined: Mask,
    covariances: Array,
    completeness: Array,
    drift_scores: Array,
) -> Array:
    result, dimension = np.empty((len(weights), len(completeness))), median_variances.shape[1]
    for row in range(len(completeness)):
        total = 0.0
        for k in range(len(weights)):
            relative_variance = _MIN_RELATIVE_VARIANCE
            for j in range(dimension):
                relative_variance += covariances[k, row, j, j] / median_variances[k, j] / dimension
            weight = gap_weights[k] + (weights[k] - gap_weights[k]) * completeness[row]
            weight /= max(drift_scores[row] / _DRIFT_THRESHOLD, 1.0) ** 3 if is_confined[k] else 1.0
            result[k, row] = weight * relative_variance ** (-precision_exponent * completeness[row])
            total += result[k, row]
        for k in range(len(weights)):
            result[k, row] /= total
    return result
