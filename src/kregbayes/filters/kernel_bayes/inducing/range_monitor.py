"""Detect a state that the transition moves out of the training range while it is unobserved.

The belief cannot follow it there: it accumulates on the outermost inducing states.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.filters.kernel_bayes.inducing.model import InducingModel
from kregbayes.filters.kernel_bayes.inducing.state import INVERSE_STD, MAXIMUM, MINIMUM, PERIOD
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array

_BOUNDARY_FRACTION = 0.15
"""Of the inducing states' range. The mean of a belief that is held at its end is this close."""


@dataclass(frozen=True)
class RangeMonitor:
    """Integrates the drift of each column whose estimate is near an end of the range.

    Attributes:
        drifts: `InducingTransition.drifts`, in the user's units and column order.
        interior: (2, d), within which the belief follows the drift.
        limits: (2, d), beyond which a state is unfamiliar.
    """

    model: InducingModel
    drifts: Array
    interior: Array
    limits: Array

    @classmethod
    def from_model(cls, model: InducingModel) -> Self:
        points, transition = model.points, model.tables.transition
        coordinates = transition.coordinates.T.astype(float)
        # Except for an angle, which has no limits, a column is an affine function of a coordinate.
        slopes = np.linalg.lstsq(coordinates - coordinates[0], points - points[0], rcond=1e-5)[0]
        margins = _BOUNDARY_FRACTION * np.ptp(points, axis=0)
        interior = np.array([points.min(axis=0) + margins, points.max(axis=0) - margins])
        limits = model.tables.columns[[MINIMUM, MAXIMUM]]
        return cls(model, transition.drifts @ slopes, interior, limits)

    def exclude_bounds(self, bounds: Array) -> Self:
        """Remove each limit that `bounds` (2, d) keep the state from reaching."""
        is_excluded = [bounds[0] >= self.limits[0], bounds[1] <= self.limits[1]]
        return replace(self, limits=np.where(is_excluded, [[-np.inf], [np.inf]], self.limits))

    def advance_position(
        self, position: Array | None, mean: Array, control: Array, elapsed: float
    ) -> Array:
        """The position after an unobserved row; `position` is None after an observed one."""
        is_interior = (self.interior[0] <= mean) & (mean <= self.interior[1])
        if position is None or is_interior.all():
            return mean.copy()
        columns = self.model.tables.columns
        deltas = compute_difference(self.model.points, mean, columns[PERIOD]) * columns[INVERSE_STD]
        rates = control @ self.drifts[np.square(deltas).sum(axis=1).argmin()]
        return np.where(is_interior, mean, position + elapsed * rates)
