"""Low-rank factors of Gram matrices, which replace every n×n matrix of the method.

The method inverts only a Gram matrix plus a ridge. Eigenvalues far below the ridge are negligible,
so the ridge and a tolerance determine the rank.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.storage import stored_as

type FloatArray = NDArray[Any]
"""Single or double precision."""

MAX_RANK = 1024
"""Bounds the cost of a factorisation, O(nr²), and of a step, O(nr)."""
_MAX_FACTOR_CELLS = 100_000_000
"""800 MB of float64."""
_MIN_RANK_LIMIT = 32
"""The memory limit never lowers the rank below this, where the approximation would be useless."""
SINGLE_PRECISION_ERROR = 1e-7
"""About float32's machine epsilon."""
_ERROR_RANGE = 1e-13, 0.5
"""Smaller residuals are rounding error. The upper bound ensures at least one pivot."""
_MIN_EIGENVALUE = 1e-15
"""Of K / n. A smaller one is rounding error."""
_PIVOT_THRESHOLD_RATIO = 100
"""A residual this far below the stopping threshold is no pivot: dividing by it is unstable."""
_ROTATION_BLOCK_SIZE = 4096
"""Columns are rotated in blocks, so that the factor is never copied whole."""
_PROBE_COUNT = 16
"""Columns sampled to estimate the residual's norm, which is needed only roughly."""
_MIN_EXTRAPOLATION_RANK = 24
"""Fewer random pivots say too little about the residual's rate of decay."""
_CACHE_LINE_BYTES = 64


@stored_as("low_rank_factor")
@dataclass(frozen=True)
class LowRankFactor:
    """K ≈ ΦΦᵀ + diag(residual), with orthogonal columns in Φ.

    Attributes:
        features: Φᵀ, (r, n), in order of decreasing eigenvalue.
        eigenvalues: of K / n, (r,).
        residual: the diagonal of K − ΦΦᵀ, (n,).
        min_ridge: 0, unless the rank limit was reached; then the smallest ridge that dominates the
            approximation error.
        has_error_control: whether each update estimates its error and, above the tolerance, uses
            a more accurate solver. False for large samples and in models of earlier releases.
        coherence: the typical correlation between two rows under K − ΦΦᵀ, from 0 to 1.
    """

    features: FloatArray
    eigenvalues: Array
    residual: Array
    min_ridge: float
    has_error_control: bool = False
    coherence: float = 1.0

    @cached_property
    def aligned_features(self) -> FloatArray:
        """`features` padded with zeros, so that each row is aligned to a cache line."""
        rank, point_count = self.features.shape
        size = rank * -(-point_count // _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES
        memory = np.zeros(size + _CACHE_LINE_BYTES, self.features.dtype)
        start = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
        padded = memory[start : start + size].reshape(rank, -1)
        padded[:, :point_count] = self.features
        return padded

    def truncate_rank(self, ridge: float, tolerance: float) -> LowRankFactor:
        """Return the factor at the lowest rank and precision that `ridge` and `tolerance` allow."""
        return self.drop_features(ridge * tolerance).reduce_precision(ridge * tolerance)

    def drop_features(self, max_error: float) -> LowRankFactor:
        """Return the factor without the last features, whose eigenvalues have norm `max_error`."""
        tail_norms = np.sqrt(np.cumsum(self.eigenvalues[::-1] ** 2))
        rank = max(1, int(np.count_nonzero(tail_norms > max(max_error, _MIN_EIGENVALUE))))
        dropped_features = self.features[rank:]
        residual = self.residual + np.einsum("ij,ij->j", dropped_features, dropped_features)
        # The correlation is the Frobenius norm of the residual matrix over its trace.
        norm = math.hypot(self.coherence * self.residual.mean(), *self.eigenvalues[rank:])
        return replace(
            self,
            features=self.features[:rank],
            eigenvalues=self.eigenvalues[:rank],
            residual=residual,
            coherence=_compute_coherence(norm, residual),
        )

    def reduce_precision(self, max_error: float) -> LowRankFactor:
        """Return the factor in single precision, if its rounding error is below `max_error`."""
        if max_error < SINGLE_PRECISION_ERROR:
            return self
        return replace(self, features=self.features.astype(np.float32, copy=False))

    def solve(self, values: Array, ridge: float) -> Array:
        """Return (K + nλI)⁻¹ applied to `values` (n,), or to each of its rows (k, n)."""
        point_count, ridge = self.features.shape[1], max(ridge, self.min_ridge)
        coefficients = values @ self.features.T / (point_count * (self.eigenvalues + ridge))
        return (values - coefficients @ self.features) / (point_count * ridge)


def factorize_gram_matrix(
    compute_column: Callable[[int], Array],
    point_count: int,
    error: float,
    max_rank: int = MAX_RANK,
    required_error: float = 1.0,
) -> LowRankFactor:
    """Factorise a Gram matrix with a unit diagonal by randomly pivoted Cholesky.

    It stops when the remaining eigenvalues of K / n sum to `error`, at `max_rank`, or as soon as
    that sum decays too slowly to reach `required_error` at `max_rank`.
    """
    max_rank = min(point_count, max_rank, max(_MIN_RANK_LIMIT, _MAX_FACTOR_CELLS // point_count))
    threshold = float(np.clip(error, *_ERROR_RANGE))
    features, residual = _compute_pivoted_cholesky(
        compute_column, point_count, threshold, max_rank, required_error
    )
    eigenvalues, rotation = np.linalg.eigh(features @ features.T / point_count)
    rotation = rotation[:, ::-1].T.copy()
    for start in range(0, point_count, _ROTATION_BLOCK_SIZE):
        block = slice(start, start + _ROTATION_BLOCK_SIZE)
        features[:, block] = rotation @ features[:, block]
    eigenvalues = np.maximum(eigenvalues[::-1], 0.0)
    is_rank_limited = residual.mean() > threshold
    min_ridge = (
        _estimate_residual_norm(compute_column, features, residual) if is_rank_limited else 0.0
    )
    coherence = _compute_coherence(min_ridge, residual) if is_rank_limited else 1.0
    return LowRankFactor(features, eigenvalues, residual, min_ridge, coherence=coherence)


def _compute_coherence(norm: float, residual: Array) -> float:
    """Return `norm`, the Frobenius norm of (K − ΦΦᵀ) / n, over its trace."""
    trace = float(residual.mean())
    return norm / trace if norm < trace else 1.0


def _compute_pivoted_cholesky(
    compute_column: Callable[[int], Array],
    point_count: int,
    threshold: float,
    max_rank: int,
    required_error: float,
) -> tuple[Array, Array]:
    """Return the Cholesky rows (r, n) and the residual diagonal (n,).

    Pivots are sampled in proportion to their residual, because greedy pivoting spends a limited
    rank on outliers.
    """
    rows = np.empty((max_rank, point_count))  # unwritten pages are never allocated
    residual = np.ones(point_count)
    rank, rng = 0, np.random.default_rng(0)
    while rank < max_rank and (error := residual.sum() / point_count) > threshold:
        # The decay is at most geometric, so this extrapolation underestimates the final error.
        if rank >= _MIN_EXTRAPOLATION_RANK and math.pow(error, max_rank / rank) > required_error:
            break
        cumulative_residual = (residual * (residual > threshold / _PIVOT_THRESHOLD_RATIO)).cumsum()
        pivot = int(
            cumulative_residual.searchsorted(rng.random() * cumulative_residual[-1], side="right")
        )
        residual_column = compute_column(pivot) - rows[:rank, pivot] @ rows[:rank]
        rows[rank] = residual_column / math.sqrt(residual[pivot])
        residual = np.maximum(residual - rows[rank] ** 2, 0.0)
        rank += 1
    return rows[:rank], residual


def _estimate_residual_norm(
    compute_column: Callable[[int], Array], features: Array, residual: Array
) -> float:
    """Estimate an upper bound on the spectral norm of the off-diagonal of (K − ΦΦᵀ) / n."""
    probe_indices = np.linspace(0, len(residual) - 1, _PROBE_COUNT).astype(int)
    residual_rows = np.array([compute_column(i) for i in probe_indices])
    residual_rows -= features[:, probe_indices].T @ features
    residual_rows[np.arange(len(probe_indices)), probe_indices] = 0.0
    return float(np.sqrt(np.mean(residual_rows**2)))


@compiled
def project_onto_features(features: FloatArray, weights: FloatArray) -> FloatArray:
    """Return Φᵀ weights, (r,). `weights` must have the dtype of `features`.

    At these sizes, thread start-up dominates BLAS. The loop is unrolled over four features, and
    runs backwards because `combine_features` has just left the last ones in the L1 cache.
    """
    rank, point_count = features.shape
    result = np.empty(rank, features.dtype)
    zero = features.dtype.type(0)
    for j in range(rank - 1, -1, -4):
        rows = j, max(j - 1, 0), max(j - 2, 0), max(j - 3, 0)
        a, b, c, d = features[rows[0]], features[rows[1]], features[rows[2]], features[rows[3]]
        sum_a = sum_b = sum_c = sum_d = zero
        for i in range(point_count):
            sum_a += a[i] * weights[i]
            sum_b += b[i] * weights[i]
            sum_c += c[i] * weights[i]
            sum_d += d[i] * weights[i]
        result[rows[0]], result[rows[1]] = sum_a, sum_b
        result[rows[2]], result[rows[3]] = sum_c, sum_d
    return result


@compiled
def combine_features(features: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Return Φ coefficients, (n,), in the precision of `features`."""
    rank, point_count = features.shape
    result = np.zeros(point_count, features.dtype)
    cast = features.dtype.type
    for j in range(0, rank - 3, 4):
        a, b, c, d = features[j], features[j + 1], features[j + 2], features[j + 3]
        coefficient_a, coefficient_b = cast(coefficients[j]), cast(coefficients[j + 1])
        coefficient_c, coefficient_d = cast(coefficients[j + 2]), cast(coefficients[j + 3])
        for i in range(point_count):
            result[i] += (
                coefficient_a * a[i]
                + coefficient_b * b[i]
                + coefficient_c * c[i]
                + coefficient_d * d[i]
            )
    for j in range(rank - rank % 4, rank):
        a, coefficient_a = features[j], cast(coefficients[j])
        for i in range(point_count):
            result[i] += coefficient_a * a[i]
    return result
