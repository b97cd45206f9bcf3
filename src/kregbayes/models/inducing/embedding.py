"""The paper's update on inducing states.

Inducing state j keeps the mean μⱼ and the second moment Sⱼ of the observation features φ of the
training rows near it. With M = Σⱼ βⱼ Sⱼ, the rules of `inference.updates` become

    pKBR   αⱼ = βⱼ⁺ μⱼᵀ (M + δI)⁻¹ φ(x)
    KBR    αⱼ = βⱼ μⱼᵀ (M² + δI)⁻¹ M φ(x)
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import inlined
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.kernels import KernelSample
from kregbayes.inference.moments import dot
from kregbayes.models.folded_ridge import split_blocks
from kregbayes.models.inducing.data import TrainingTable
from kregbayes.models.inducing.grid import InducingGrid
from kregbayes.storage import stored_as

_MIN_EIGENVALUE = 1e-8
"""Of the landmarks' Gram matrix, relative to the largest. Smaller ones are rounding error."""
_MIN_ROW_COUNT = 1e-3
"""An inducing state with less weight of training rows than this has moments near 0."""


@stored_as("kernel_feature_map")
@dataclass(frozen=True)
class KernelFeatureMap:
    """φ(x) = k(x, landmarks) `projection`: the leading Nyström features of a kernel."""

    landmarks: KernelSample
    projection: Array

    @classmethod
    def fit(cls, landmarks: KernelSample, rows: Array, rank: int) -> Self:
        """Keep the `rank` directions with the largest second moment on `rows`."""
        eigenvalues, vectors = np.linalg.eigh(landmarks.compute_gram_matrix(landmarks.points))
        is_kept = eigenvalues > _MIN_EIGENVALUE * eigenvalues[-1]
        whitening = vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
        features = landmarks.compute_gram_matrix(rows) @ whitening
        directions = np.linalg.eigh(features.T @ features)[1][:, ::-1]
        return cls(landmarks, whitening @ directions[:, :rank])

    def transform(self, rows: Array) -> Array:
        return self.landmarks.compute_gram_matrix(rows) @ self.projection


@stored_as("embedding_table")
class EmbeddingTable(NamedTuple):
    """`means` (m, r) are the μⱼ, `moments` (m, r²) the Sⱼ, and `ridge` is δ. r may be 0."""

    means: Array
    moments: Float32Array
    ridge: float
    is_squared: bool


def compute_feature_moments(
    table: TrainingTable,
    rows: Indices,
    feature_map: KernelFeatureMap,
    grid: InducingGrid,
    smoothing: float,
) -> tuple[Array, Float32Array]:
    """The μⱼ and Sⱼ of `rows`, smoothed over `smoothing` times the grid's spacing."""
    count, rank = len(grid.prior), feature_map.projection.shape[1]
    totals = np.zeros((count, 1 + rank + rank**2))
    for block in split_blocks(rows):
        features = feature_map.transform(table.observations[block])
        _add_moments(totals, grid.find_nearest(table.coordinates[block]), features)
    totals = grid.compute_similarities(smoothing * grid.spacings) @ totals
    totals /= totals[:, :1] + _MIN_ROW_COUNT
    return totals[:, 1 : 1 + rank].copy(), as_float32(totals[:, 1 + rank :])


@inlined
def _add_moments(totals: Array, indices: Indices, features: Array) -> None:
    """Add each row's 1, φ and φφᵀ to the row of `totals` at its index."""
    rank = features.shape[1]
    for row in range(len(indices)):
        total, values = totals[indices[row]], features[row]
        total[0] += 1
        for a in range(rank):
            total[1 + a] += values[a]
            products = total[1 + rank * (a + 1) :]
            for b in range(rank):
                products[b] += values[a] * values[b]


@inlined
def apply_embedding_rule(
    table: EmbeddingTable, beta: Array, features: Array, min_weight: float, alpha: Array
) -> float:
    """Write the unnormalised α, and return the leverage φᵀ (M + δI)⁻¹ φ of the row's hints.

    `beta` is thresholded already, for pKBR. Weights below `min_weight` are left out of M.
    """
    rank = len(features)
    flat = np.zeros(rank * rank, np.float32)
    for j in range(len(beta)):
        if abs(beta[j]) >= min_weight:
            weight, moments = np.float32(beta[j]), table.moments[j]
            for k in range(len(flat)):
                flat[k] += weight * moments[k]
    system, right_side = flat.astype(np.float64).reshape(rank, rank), features.copy()
    if table.is_squared:
        system, right_side = np.dot(system, system), np.dot(system, features)
    solution = _solve_ridge_system(system, right_side, table.ridge)
    for j in range(len(beta)):
        alpha[j] = beta[j] * dot(table.means[j], solution)
    # The features omit part of k(x, x) = 1, on which no training row has any weight.
    return dot(features, solution) + max(1 - dot(features, features), 0.0) / table.ridge


@inlined
def _solve_ridge_system(system: Array, values: Array, ridge: float) -> Array:
    """Solve (`system` + ridge × I) x = `values` by Cholesky, overwriting both.

    At these sizes, a call to LAPACK costs more than the factorisation.
    """
    for i in range(len(values)):
        row = system[i]
        for j in range(i):
            row[j] = (row[j] - dot(row[:j], system[j, :j])) / system[j, j]
        row[i] = np.sqrt(max(row[i] - dot(row[:i], row[:i]), 0.0) + ridge)
        values[i] = (values[i] - dot(row[:i], values[:i])) / row[i]
    for i in range(len(values) - 1, -1, -1):
        values[i] /= system[i, i]
        for j in range(i):
            values[j] -= values[i] * system[i, j]
    return values
