"""Low-rank updates that estimate their own error, and are rejected if it is too large.

A factor's average error does not bound that of one update. The prior may lie where the factor is
least accurate, the weights may cancel in their sum, and hints amplify the solver's error.
"""

import math

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.factors import SINGLE_PRECISION_ERROR, FloatArray, LowRankFactor
from kregbayes.inference.moments import dot
from kregbayes.inference.signed_weights import sum_weights
from kregbayes.inference.updates import (
    MIN_BETA,
    Update,
    Weights,
    eliminate_hints,
    is_solved_directly,
    solve_pkbr_vectors,
    solve_update,
)

_SOLVER_TOLERANCE_RATIO = 0.1
"""The share of the tolerance for conjugate gradients, since errors accumulate along a sequence."""
_MAX_ERROR_RATIO = 0.5
"""Of the tolerance. The estimate is close to an upper bound, so the error is usually far lower."""
_MAX_BOUND_RATIO = 0.25
"""The bound Σ|β| residual / δ assumes a coherence of 1; measured errors are below this share."""
_MIN_BOUND_RATIO = 0.005
"""The rows of a prior may be more coherent than those of the whole sample."""
_DOUBLE_PRECISION_ERROR = 1e-15
"""A few times float64's machine epsilon."""
_MAX_HINT_COUNT = 16
"""Each hint costs one low-rank solve, so more of them share one dense factorisation."""
_MAX_DIRECT_RANK_FRACTION = 0.4
"""Of n. Above it, a direct r×r solve costs more than the dense one on the rows with β > 0."""


def get_effective_ridge(ridge: float, is_squared: bool) -> float:
    """Return the eigenvalue of DK at which the ridge starts to dominate."""
    return math.sqrt(ridge) if is_squared else ridge


def estimate_bound_ratio(factor: LowRankFactor) -> float:
    """Estimate an update's error relative to the bound from the factor's residual.

    It is quadratic in the coherence: the residual's entries are smaller, and their signs cancel.
    """
    return min(max(factor.coherence**2 / _MAX_BOUND_RATIO, _MIN_BOUND_RATIO), _MAX_BOUND_RATIO)


def solve_within_tolerance(
    factor: LowRankFactor, update: Update, tolerance: float
) -> Weights | None:
    """Return α under `factor`, or None if the dense solver or a more accurate factor is needed."""
    beta, kernel_vector, ridge, is_squared, hints = update
    effective_ridge, max_error = (
        get_effective_ridge(ridge, is_squared),
        _MAX_ERROR_RATIO * tolerance,
    )
    residual_sum, kernel_norm = _compute_weighted_sums(
        beta, is_squared, factor.residual, kernel_vector
    )
    truncation_error = estimate_bound_ratio(factor) * residual_sum / effective_ridge
    if truncation_error > max_error or _is_dense_solver_faster(factor, update):
        return None
    is_single = factor.features.itemsize == 4
    # Double precision is the fallback for weights that cancel, so its solves are more accurate.
    solver_tolerance = tolerance * _SOLVER_TOLERANCE_RATIO ** (1 if is_single else 2)
    rounding_error = SINGLE_PRECISION_ERROR if is_single else _DOUBLE_PRECISION_ERROR
    solver_error = solver_tolerance + rounding_error / effective_ridge
    if hints is not None:
        return _solve_with_hints(
            factor, update, solver_tolerance, solver_error, truncation_error, max_error
        )
    weights, _ = solve_update(factor, update, solver_tolerance)
    total, absolute_total = _sum_signed_weights(weights)
    error = solver_error * kernel_norm + truncation_error * absolute_total
    return (weights, None) if error <= max_error * abs(total) else None


def _is_dense_solver_faster(factor: LowRankFactor, update: Update) -> bool:
    rank, point_count = factor.features.shape
    if update.hints is not None and len(update.hints.matrix) > _MAX_HINT_COUNT:
        return True
    return (
        not update.is_squared
        and rank > _MAX_DIRECT_RANK_FRACTION * point_count
        and is_solved_directly(factor, update.ridge)
    )


def _solve_with_hints(
    factor: LowRankFactor,
    update: Update,
    solver_tolerance: float,
    solver_error: float,
    truncation_error: float,
    max_error: float,
) -> Weights | None:
    """As `solve_within_tolerance`, for kRegBayes. The errors are relative, for one solve."""
    assert update.hints is not None
    vectors = update.stack_kernel_vectors()
    solutions = solve_pkbr_vectors(factor, update, vectors, solver_tolerance)
    products, kernel_norms = _compute_variational_products(
        factor.features, factor.residual, update.beta, update.ridge, vectors, solutions
    )
    complement = update.hints.matrix - products[1:, 1:]
    min_eigenvalue = complement[0, 0] if len(complement) == 1 else np.linalg.eigvalsh(complement)[0]
    if not min_eigenvalue > 0:
        return None
    weights, hint_weights = eliminate_hints(update.hints, solutions, products)
    total, absolute_total = _sum_signed_weights(weights)
    error = solver_error * (kernel_norms[0] + np.abs(hint_weights) @ kernel_norms[1:])
    # The inverse of the Schur complement amplifies the errors of `products`.
    error *= 1 + solver_error * kernel_norms[1:].sum() / min_eigenvalue
    error += truncation_error * absolute_total * max(1.0, update.ridge / min_eigenvalue)
    return (weights, hint_weights) if error <= max_error * abs(total + hint_weights.sum()) else None


@compiled
def _compute_weighted_sums(
    beta: Array, keeps_negative: bool, residual: Array, kernel_vector: Array
) -> tuple[float, float]:
    """Return Σ|D| residual, and √(Σ|D| · Σ|D| k²), which scales the solver's error in α."""
    total = residual_sum = squared_norm = 0.0
    negative_scale = -1.0 if keeps_negative else 0.0
    for i in range(len(beta)):
        weight = max(beta[i], negative_scale * beta[i])
        total += weight
        residual_sum += weight * residual[i]
        squared_norm += weight * kernel_vector[i] ** 2
    return residual_sum, math.sqrt(total * squared_norm)


def _sum_signed_weights(weights: Array) -> tuple[float, float]:
    """Return Σα and Σ|α|."""
    total, positive_total = sum_weights(weights)
    return total, 2 * positive_total - total


@compiled
def _compute_variational_products(
    features: FloatArray,
    residual: Array,
    beta: Array,
    ridge: float,
    vectors: Array,
    solutions: Array,
) -> tuple[Array, Array]:
    """Return kᵢᵀA⁻¹kⱼ for A = K + δD⁻¹, and each vector's norm from `_compute_weighted_sums`.

    The form kᵢᵀαⱼ + αᵢᵀkⱼ − αᵢᵀAαⱼ is second order in the error of α. The plain kᵢᵀαⱼ is first
    order, and the Schur complement subtracts it from a nearly equal number.
    """
    count, (rank, point_count) = len(vectors), features.shape
    projections, norms = np.empty((count, rank)), np.empty(count)
    for a in range(count):
        norms[a] = _compute_weighted_sums(beta, False, residual, vectors[a])[1]
        for j in range(rank):
            total = 0.0
            for i in range(point_count):
                total += features[j, i] * solutions[a, i]
            projections[a, j] = total
    products = np.empty((count, count))
    for a in range(count):
        for b in range(a + 1):
            total = -dot(projections[a], projections[b])
            for i in range(point_count):
                diagonal = residual[i] + ridge / max(beta[i], MIN_BETA)
                total += vectors[a, i] * solutions[b, i]
                total += solutions[a, i] * (vectors[b, i] - diagonal * solutions[b, i])
            products[a, b] = products[b, a] = total
    return products, norms
