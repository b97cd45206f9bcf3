"""The geometry of the states, in the user's units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.filters.layout import Layout
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.moments import append_angle_features
from kregbayes.models.state_scaler import StateScaler
from kregbayes.storage import stored_as

_JITTER = 1e-7
"""In standard deviations: keeps a covariance positive definite, with no effect on estimates."""


@stored_as("state_geometry")
@dataclass(frozen=True)
class StateGeometry:
    """`stds` (d,) are those of the training states, and `bounds` is (2, d) or None."""

    periods: Array
    stds: Array
    bounds: Array | None

    @classmethod
    def fit(cls, states: Array, layout: Layout, bounds: Array | None) -> Self:
        return cls(layout.periods, StateScaler.fit(states, layout.periods).stds, bounds)

    @property
    def min_variances(self) -> Array:
        return np.square(_JITTER * self.stds)

    def subtract(self, first: Array, second: Array) -> Array:
        """`first` − `second`, with angles along the shorter arc."""
        has_angles = self.periods.any()
        return compute_difference(first, second, self.periods) if has_angles else first - second

    def clip(self, states: Array) -> Array:
        return states if self.bounds is None else states.clip(*self.bounds)

    def build_inputs(self, states: Array, controls: Array) -> Array:
        """Regression inputs: `states` (n, d), each angle as cosine and sine, then `controls`."""
        if self.periods.any():
            features = append_angle_features(states, self.periods).T
            states = np.delete(features, np.flatnonzero(self.periods), axis=1)
        rows = np.broadcast_to(controls, (len(states), controls.shape[-1]))
        return np.concatenate([states, rows], axis=1)

    def compute_root(self, covariance: Array) -> Array:
        """The matrix R (d, d) with RᵀR = `covariance`."""
        values, vectors = np.linalg.eigh(covariance / np.outer(self.stds, self.stds))
        return (vectors * np.sqrt(np.maximum(values, _JITTER**2))).T * self.stds

    def compute_sigma_offsets(self, covariance: Array) -> Array:
        """The cubature rule's 2d equally weighted offsets from the mean, (2d, d)."""
        root = self.compute_root(len(covariance) * covariance)
        return np.concatenate([root, -root])
