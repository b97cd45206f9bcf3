"""The posterior weights α of the three kernel Bayes rules, from β and k(x).

With K ≈ ΦΦᵀ, D = diag(β) and M = ΦᵀDΦ, the paper's n×n systems reduce to r×r ones:

    pKBR   α = (K + δD⁻¹)⁻¹ k          = D (k − Φw) / δ,   where (M + δI) w = ΦᵀDk
    KBR    α = DK ((DK)² + δI)⁻¹ Dk    = DΦw,              where (M² + δI) w = ΦᵀDk

k(x) itself stays exact, so the factor's error enters only at second order, and an observation
outside the training span needs no special case.
"""

import math
from typing import NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.factors import (
    FloatArray,
    LowRankFactor,
    combine_features,
    project_onto_features,
)
from kregbayes.inference.moments import dot

MIN_BETA = 1e-200
"""Keeps δ/β finite."""
_KBR_TOLERANCE_FACTOR = 0.1
"""KBR's system has the squared condition number, so its residual must be smaller."""
_MIN_ITERATIVE_RIDGE = 1e-4
"""Below this, conjugate gradients take nearly r iterations, so a direct solve is faster."""


class HintSystem(NamedTuple):
    """The rows that h hints add to pKBR's system.

    Attributes:
        kernel_vectors: k(x) of each hint's observation, (h, n).
        matrix: the hints' Gram matrix plus δ/μ on its diagonal, (h, h).
        kernel_values: the kernel between each hint's observation and x, (h,).
    """

    kernel_vectors: Array
    matrix: Array
    kernel_values: Array


class Update(NamedTuple):
    """The inputs of one update, except K.

    Attributes:
        beta: β before thresholding, (n,).
        kernel_vector: k(x), (n,).
        is_squared: whether the rule is KBR.
    """

    beta: Array
    kernel_vector: Array
    ridge: float
    is_squared: bool
    hints: HintSystem | None

    def stack_kernel_vectors(self) -> Array:
        """Return the right-hand sides, (1 + h, n): k(x), then the hints' kernel vectors."""
        vectors = self.kernel_vector[None]
        if self.hints is None:
            return vectors
        return np.concatenate([vectors, self.hints.kernel_vectors])


type Weights = tuple[Array, Array | None]
"""α on the training rows (n,), and on the hints (h,) if there are any."""


def solve_update(factor: LowRankFactor, update: Update, tolerance: float) -> Weights:
    """Return α under `factor`, without error control."""
    beta, kernel_vector, ridge, is_squared, hints = update
    if hints is None:
        solve = solve_kbr if is_squared else solve_pkbr
        return solve(factor, beta, kernel_vector, ridge, tolerance), None
    vectors = update.stack_kernel_vectors()
    solutions = solve_pkbr_vectors(factor, update, vectors, tolerance)
    return eliminate_hints(hints, solutions, vectors @ solutions.T)


def solve_pkbr(
    factor: LowRankFactor, beta: Array, kernel_vector: Array, ridge: float, tolerance: float
) -> Array:
    """Return pKBR's α. `beta` is β before thresholding, and `kernel_vector` is k(x)."""
    positive_beta = _threshold_beta(beta, factor.residual, ridge)
    fitted_values = _solve_reduced_system(
        factor, positive_beta, kernel_vector, 1, ridge, tolerance * ridge**1.5
    )
    return _compute_weighted_residual(positive_beta, kernel_vector, fitted_values, ridge)


def solve_kbr(
    factor: LowRankFactor, beta: Array, kernel_vector: Array, ridge: float, tolerance: float
) -> Array:
    """Return KBR's α, with the paper's squared regularization."""
    tolerance = _KBR_TOLERANCE_FACTOR * tolerance * ridge**0.75
    return beta * _solve_reduced_system(factor, beta, kernel_vector, 2, ridge, tolerance)


def solve_pkbr_vectors(
    factor: LowRankFactor, update: Update, vectors: Array, tolerance: float
) -> Array:
    """Return pKBR's α for each of `vectors`, (k, n). A hint at x repeats the first one."""
    solutions = np.empty_like(vectors)
    for index, vector in enumerate(vectors):
        solutions[index] = (
            solutions[0]
            if index and (vector == vectors[0]).all()
            else solve_pkbr(factor, update.beta, vector, update.ridge, tolerance)
        )
    return solutions


def eliminate_hints(hints: HintSystem, solutions: Array, products: Array) -> tuple[Array, Array]:
    """Return kRegBayes' α on the training rows and on the hints, by block elimination.

    Args:
        solutions: pKBR's α for each row of `Update.stack_kernel_vectors`, (1 + h, n).
        products: kᵢᵀ (K + δD⁻¹)⁻¹ kⱼ for each pair of those rows.
    """
    hint_weights: Array = np.linalg.solve(
        hints.matrix - products[1:, 1:], hints.kernel_values - products[1:, 0]
    )
    return solutions[0] - hint_weights @ solutions[1:], hint_weights


def is_solved_directly(factor: LowRankFactor, ridge: float) -> bool:
    """Whether an update under `factor` uses a direct solve instead of conjugate gradients."""
    if factor.features.itemsize == 4:  # float32
        return False
    return ridge < _MIN_ITERATIVE_RIDGE or not factor.has_error_control


@compiled
def _threshold_beta(beta: Array, residual: Array, ridge: float) -> Array:
    """Return β⁺, reduced so that δ/β⁺ includes `residual`, the diagonal of K − ΦΦᵀ."""
    positive_beta = np.empty(len(beta))
    for i in range(len(beta)):
        positive = max(beta[i], 0.0)
        positive_beta[i] = positive * ridge / (ridge + positive * residual[i])
    return positive_beta


@compiled
def _compute_weighted_residual(
    positive_beta: Array, kernel_vector: Array, fitted_values: FloatArray, ridge: float
) -> Array:
    weights, inverse_ridge = np.empty(len(positive_beta)), 1 / ridge
    for i in range(len(positive_beta)):
        weights[i] = positive_beta[i] * (kernel_vector[i] - fitted_values[i]) * inverse_ridge
    return weights


def _solve_reduced_system(
    factor: LowRankFactor,
    diagonal: Array,
    kernel_vector: Array,
    power: int,
    ridge: float,
    tolerance: float,
) -> FloatArray:
    """Return Φw, where (M^power + δI) w = ΦᵀDk."""
    features = factor.features
    if not is_solved_directly(factor, ridge):
        return _solve_conjugate_gradient(
            factor.aligned_features, diagonal, kernel_vector, power, ridge, tolerance
        )
    nonzero_indices = np.flatnonzero(diagonal)
    rows = features[:, nonzero_indices] * np.sqrt(np.abs(diagonal[nonzero_indices]))
    # BLAS halves the work for a matrix times its own transpose.
    signed_rows = rows if power == 1 else rows * np.sign(diagonal[nonzero_indices])
    system = np.linalg.matrix_power(signed_rows @ rows.T, power)
    system.flat[:: len(system) + 1] += ridge
    return np.linalg.solve(system, features @ (diagonal * kernel_vector)) @ features


@compiled
def _solve_conjugate_gradient(
    features: FloatArray,
    weights: Array,
    kernel_vector: Array,
    power: int,
    ridge: float,
    tolerance: float,
) -> FloatArray:
    """As `_solve_reduced_system`, by conjugate gradients, which never form M.

    M has few eigenvalues above δ, and each takes about one iteration of cost O(nr). Iteration
    stops when the residual's norm is `tolerance` times the |D|-weighted norm of k.
    """
    rank, padded_count = features.shape
    diagonal = np.zeros(padded_count, features.dtype)
    weighted, squared_reference_norm = np.zeros(padded_count, features.dtype), 0.0
    for i in range(len(weights)):
        diagonal[i], weighted[i] = weights[i], weights[i] * kernel_vector[i]
        squared_reference_norm += abs(weighted[i] * kernel_vector[i])
    residual = project_onto_features(features, weighted).astype(np.float64)
    solution, direction = np.zeros(rank), residual.copy()
    residual_basis = np.empty((rank, rank))
    squared_norm = dot(residual, residual)
    for iteration in range(rank):
        if squared_norm <= tolerance**2 * squared_reference_norm:
            break
        matrix_product = direction
        for _ in range(power):
            values = combine_features(features, matrix_product)
            for i in range(padded_count):
                values[i] *= diagonal[i]
            matrix_product = project_onto_features(features, values).astype(np.float64)
        curvature = dot(direction, matrix_product) + ridge * dot(direction, direction)
        step_size = squared_norm / curvature
        scale = 1 / math.sqrt(squared_norm)
        for j in range(rank):
            residual_basis[iteration, j] = residual[j] * scale
            solution[j] += step_size * direction[j]
            residual[j] -= step_size * (matrix_product[j] + ridge * direction[j])
        # Loss of orthogonality from rounding would otherwise double the iterations.
        _reorthogonalize_vector(residual, residual_basis, iteration + 1)
        previous_squared_norm, squared_norm = squared_norm, dot(residual, residual)
        for j in range(rank):
            direction[j] = residual[j] + squared_norm / previous_squared_norm * direction[j]
    return combine_features(features, solution)[: len(weights)]


@compiled
def _reorthogonalize_vector(vector: Array, basis: Array, row_count: int) -> None:
    """Make `vector` orthogonal, in place, to the first `row_count` rows of `basis`."""
    for index in range(row_count):
        row = basis[index]
        projection = dot(row, vector)
        for j in range(len(vector)):
            vector[j] -= projection * row[j]
