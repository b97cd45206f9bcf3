"""The features and the penalty of a kernel ridge regression on the state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.linalg import block_diag

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import as_float32
from kregbayes.inference.kernels import Kernel, KernelSample, Matern
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.models.inducing.data import CoordinateSystem, TrainingTable, sample_rows

SEARCH_ROW_COUNT = 6000
"""The rows on which bandwidths are compared, and residuals are measured."""
# Relative to the kernel's RKHS norm.
_INTERCEPT_PENALTY, _LINEAR_PENALTY, _JITTER = 1e-6, 0.3, 1e-6


@dataclass(frozen=True)
class StateBasis:
    """The features of a state: 1, its coordinates, and its kernel with each of a few centres."""

    geometry: CoordinateSystem
    centres: KernelSample

    @classmethod
    def fit(cls, table: TrainingTable, count: int, kernel: Kernel | None, scale: float) -> Self:
        """A `kernel` of None is a Matérn kernel whose bandwidth is `scale` standard deviations."""
        geometry, rows = table.geometry, sample_rows(table.labelled_rows, SEARCH_ROW_COUNT)
        points = as_float32(geometry.embed_angles(table.coordinates[rows]))
        indices = np.unique(select_inducing_points(points, count, np.random.default_rng(0)))
        kernel = kernel or Matern(scale * geometry.stds, nu=2.5)
        fitted = kernel.fit(table.states[table.labelled_rows], table.periods)
        return cls(geometry, KernelSample(fitted, table.states[rows[indices]]))

    def transform(self, states: Array) -> Array:
        linear = self.geometry.embed_angles(self.geometry.transform(states))
        return np.column_stack(
            [np.ones(len(states)), linear, self.centres.compute_gram_matrix(states)]
        )

    @cached_property
    def penalty(self) -> Array:
        gram = self.centres.compute_gram_matrix(self.centres.points)
        linear = np.full(len(self.geometry.scaler.continuous_indices), _LINEAR_PENALTY)
        return block_diag(
            np.diag(np.r_[_INTERCEPT_PENALTY, linear]), gram + _JITTER * np.eye(len(gram))
        )
