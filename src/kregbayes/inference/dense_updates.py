"""The posterior weights from the Gram matrix itself, where no low-rank factor is accurate.

Both rules are one shifted system on the rows with a nonzero weight in D:

    α = Re (DK + zI)⁻¹ Dk,   with z = δ for pKBR and z = i√δ for KBR,

because Re 1 / (t + i√δ) = t / (t² + δ).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import blas, lapack
lazy from scipy.sparse.linalg import LinearOperator, gmres

from kregbayes.inference.arrays import Array
from kregbayes.inference.updates import MIN_BETA, Update, Weights, eliminate_hints

_ROWS_PER_ITERATION = {"pkbr": 25, "kbr": 10}
"""A direct solve on n rows costs about as much as n / this many GMRES iterations."""
_MAX_SUBMATRIX_FRACTION = 0.75
"""Of the rows. Copying a larger submatrix of K costs more than its smaller products save."""
_MIN_ITERATION_COUNT = 20
"""GMRES rarely converges in fewer, so smaller systems are solved directly."""
_RESIDUAL_RATIO = 1e-2
"""Of tolerance × |z|. The error is the residual over |z|, and weights that cancel amplify it."""


def solve_dense_update(
    compute_gram: Callable[[NDArray[np.intp]], Array], update: Update, tolerance: float
) -> Weights:
    """Return α. `compute_gram` returns K on the given row indices."""
    beta, hints, vectors = update.beta, update.hints, update.stack_kernel_vectors()
    beta = beta if update.is_squared else np.maximum(beta, 0.0)
    indices = np.flatnonzero(beta)
    if hints is None and len(indices) > _MAX_SUBMATRIX_FRACTION * len(beta):
        indices = np.arange(len(beta))
    solutions = np.zeros_like(vectors)
    if len(indices):
        system = compute_gram(indices), beta[indices], vectors[:, indices], update
        solution = _solve_iteratively(*system, tolerance) if hints is None else None
        solutions[:, indices] = _solve_directly(*system) if solution is None else solution
        solutions[:, beta == 0] = 0.0
    if hints is None:
        return solutions[0], None
    return eliminate_hints(hints, solutions, vectors @ solutions.T)


def _get_shift(update: Update) -> complex:
    return 1j * math.sqrt(update.ridge) if update.is_squared else update.ridge


def _solve_iteratively(
    gram: Array, beta: Array, vectors: Array, update: Update, tolerance: float
) -> Array | None:
    """Return α for the first of `vectors` by GMRES, or None if a direct solve is faster."""
    iteration_count = len(beta) // _ROWS_PER_ITERATION["kbr" if update.is_squared else "pkbr"]
    if iteration_count < _MIN_ITERATION_COUNT:
        return None
    shift = _get_shift(update)

    def apply_system(vector: Any) -> Any:
        # Separate real products avoid a complex copy of `gram`, and read only its one triangle.
        product = blas.dsymv(1.0, gram.T, vector.real)
        if update.is_squared:
            product = product + 1j * blas.dsymv(1.0, gram.T, vector.imag)
        return beta * product + shift * vector

    solution, status = gmres(
        LinearOperator(gram.shape, apply_system, dtype=type(shift)),
        (beta * vectors[0]).astype(type(shift)),
        rtol=_RESIDUAL_RATIO * tolerance * min(abs(shift), 1.0),
        restart=iteration_count,
        maxiter=1,
    )
    return None if status else solution.real


def _solve_directly(gram: Array, beta: Array, vectors: Array, update: Update) -> Array:
    """Return α for each of `vectors`, (k, n)."""
    if not update.is_squared:
        system = gram.copy()
        system.flat[:: len(beta) + 1] += update.ridge / np.maximum(beta, MIN_BETA)
        _, solutions, status = lapack.dposv(system.T, vectors.T, lower=True, overwrite_a=True)
        # Rounding can make the system indefinite at the smallest ridges.
        if status == 0:
            return solutions.T
    shifted = beta[:, None] * gram + _get_shift(update) * np.eye(len(beta))
    return np.linalg.solve(shifted, (beta * vectors).T).real.T
