"""Estimates of validation rows, with their true states."""

from dataclasses import dataclass

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.layout import Layout
from kregbayes.filters.scoring import compute_nmse
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array


@dataclass(frozen=True)
class Predictions:
    """The true states, and the estimated means and variances, each (T, d)."""

    states: Array
    means: Array
    variances: Array

    @classmethod
    def concatenate(cls, segments: list[tuple[Array, Estimates]]) -> Predictions:
        """Concatenate the true states and the estimates of `segments`."""
        return cls(
            np.vstack([states for states, _ in segments]),
            np.vstack([estimates.mean for _, estimates in segments]),
            np.vstack([estimates.std for _, estimates in segments]) ** 2,
        )

    def compute_errors(self, layout: Layout) -> Array:
        return compute_difference(self.means, self.states, layout.periods)

    def compute_nmse(self, layout: Layout) -> float:
        """Return the nmse, or 0 if no state column varies."""
        return compute_nmse(self.means, self.states, layout.periods) or 0.0
