"""Where a model that extrapolates replaces the estimates of those that do not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array

MAX_EXTRAPOLATION_LOSS = 0.6
"""A model with a lower nmse beats an estimate that stays within the training range."""
_MAX_OVERRIDE_COST = 0.02
"""Of the loss. The held-out states are all within range, so an override there is a false alarm."""


@dataclass(frozen=True)
class ExtrapolationLimits:
    """Of one model's estimates.

    Attributes:
        errors: (d,), its held-out RMSE.
        limits: (2, d), beyond which it replaces the other estimates; infinite for never.
    """

    errors: Array
    limits: Array

    @staticmethod
    def measure_ranges(errors: Array, states: Array, periods: Array) -> tuple[Array, Array]:
        """The fields, from the held-out `errors` and the training `states`."""
        margins = np.where(periods > 0, np.inf, 0)
        limits = np.nanmin(states, axis=0) - margins, np.nanmax(states, axis=0) + margins
        rmse = np.sqrt(np.mean(np.square(errors), axis=0))
        return rmse + np.finfo(float).tiny, np.array(limits)

    def widen_limits(self, margin: float) -> Self:
        """Move the limits outwards by `margin` held-out errors."""
        return replace(self, limits=self.limits + np.outer([-margin, margin], self.errors))

    def select_margin(
        self, margins: Sequence[float], means: Array, compute_loss: Callable[[Array], float]
    ) -> Self:
        """Widen by the first margin at which the override of the held-out `means` costs little."""
        max_loss = (1 + _MAX_OVERRIDE_COST) * compute_loss(np.zeros(len(means)))
        for candidate in map(self.widen_limits, margins):
            if compute_loss(candidate.compute_override(means)) <= max_loss:
                return candidate
        return self.widen_limits(np.inf)

    def compute_override(self, means: Array) -> Array:
        """(rows,), rising from 0 at the limits to 1 at one error beyond them."""
        excess = np.maximum(self.limits[0] - means, means - self.limits[1])
        return (excess.clip(0, self.errors) / self.errors).max(axis=1)
