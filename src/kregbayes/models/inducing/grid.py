"""Select the inducing states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.cluster.vq import vq
lazy from scipy.spatial.distance import cdist

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices, as_float32, quantize
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.models.inducing.data import CoordinateSystem

_CANDIDATES_PER_STATE = 8
"""With a spread, the training states are repeated to give at least this many candidates each."""
_LLOYD_ITERATION_COUNT = 3
_MIN_SPACING = 1e-4
"""In standard deviations, above the rounding error of single-precision coordinates."""


@dataclass(frozen=True)
class InducingGrid:
    """The k-means centres of the training states.

    Attributes:
        coordinates: (m, d), see `CoordinateSystem`.
        prior: (m,), the fraction of the training distribution that is nearest to each.
    """

    geometry: CoordinateSystem
    coordinates: Array
    prior: Array

    @classmethod
    def fit(cls, geometry: CoordinateSystem, coordinates: Array, count: int, spread: float) -> Self:
        """Noise of deviation `spread` fills the space between the training trajectories."""
        rng, candidates = np.random.default_rng(0), coordinates
        if spread:
            row_count = max(len(coordinates), _CANDIDATES_PER_STATE * count)
            candidates = coordinates[np.arange(row_count) % len(coordinates)]
            candidates = candidates + rng.normal(0, spread, candidates.shape)
            clipped = candidates.clip(coordinates.min(axis=0), coordinates.max(axis=0))
            candidates = np.where(geometry.periods > 0, candidates, clipped)
        points = geometry.embed_angles(candidates)
        centres = candidates[np.unique(select_inducing_points(as_float32(points), count, rng))]
        for _ in range(_LLOYD_ITERATION_COUNT):
            nearest = vq(points, geometry.embed_angles(centres))[0]
            used, nearest, counts = np.unique(nearest, return_inverse=True, return_counts=True)
            deltas = geometry.subtract(candidates, centres[used][nearest])
            shifts = np.column_stack([np.bincount(nearest, column) for column in deltas.T])
            centres = quantize(centres[used] + shifts / counts[:, None])
        return cls(geometry, centres, counts / counts.sum())

    @cached_property
    def points(self) -> Array:
        """(m, d), in the user's units."""
        return self.geometry.inverse_transform(self.coordinates)

    @cached_property
    def spacings(self) -> Array:
        """(m,), the distance to the second nearest neighbour."""
        index = min(2, len(self.prior) - 1)
        return np.partition(self._compute_distances(), index)[:, index].clip(_MIN_SPACING)

    @cached_property
    def volumes(self) -> Array:
        """(m,), the inverse density of the inducing states: their quadrature weights."""
        return 1 / self.compute_similarities(float(np.median(self.spacings))).sum(axis=1)

    def compute_similarities(self, bandwidths: Array | float) -> Array:
        """The Gaussian kernel between the inducing states (m, m), with each row's bandwidth."""
        squares = np.square(self._compute_distances() / np.reshape(bandwidths, (-1, 1)))
        return np.exp(-0.5 * squares.clip(max=100))

    def find_nearest(self, coordinates: Array) -> Indices:
        """The index of the nearest inducing state to each row of `coordinates`."""
        embed = self.geometry.embed_angles
        return vq(embed(coordinates), embed(self.coordinates))[0].astype(np.int64)

    def _compute_distances(self) -> Array:
        points = self.geometry.embed_angles(self.coordinates)
        return cdist(points, points)
