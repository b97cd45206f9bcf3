"""Kernel ridge regression on inducing points (the Nyström method), with a Matérn 3/2 kernel."""

import numpy as np
lazy from scipy.linalg import lapack

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ZERO, Float32Array, Indices, as_float32, exp
from kregbayes.inference.matern import THREE_HALVES_COEFFICIENTS, compute_matern

# Added to the Gram matrix's diagonal, above the float32 rounding error of its distances.
_ABSOLUTE_JITTER, _RELATIVE_JITTER = 1e-4, 1e-5
_FALLBACK_FACTORS = np.array([1, 30, 1e3, 1e6])
"""On a ridge that was selected on fewer rows, and may be below the Gram matrix's rounding error."""
_GRADIENT_COUNT, _MIN_GRADIENT_ROW_COUNT = 3000, 50


@compiled
def evaluate_matern(
    first: Float32Array, second: Float32Array, offsets: Float32Array
) -> Float32Array:
    """(1 + r) exp(−r) between the rows of `first` and the columns of `second`.

    `offsets` has one value for each row of `first`, which is added to its squared distances r².
    """
    values = np.dot(first, second)
    norms = np.zeros(second.shape[1], np.float32)
    for k in range(len(second)):
        for j in range(len(norms)):
            norms[j] += second[k, j] * second[k, j]
    for i in range(len(first)):
        norm, row = offsets[i], values[i]
        for k in range(len(second)):
            norm += first[i, k] * first[i, k]
        for j in range(len(row)):
            distance = np.sqrt(max(norm + norms[j] - row[j] - row[j], ZERO))
            row[j] = compute_matern(THREE_HALVES_COEFFICIENTS, distance, exp(-distance))
    return values


def compute_kernel_features(inputs: Float32Array, inducing_points: Float32Array) -> Float32Array:
    """The kernel (n, m) between `inputs` (n, p) and `inducing_points` (m, p)."""
    offsets = np.zeros(len(inputs), np.float32)
    return evaluate_matern(as_float32(inputs), as_float32(inducing_points.T), offsets)


def compute_rkhs_penalty(inducing_points: Float32Array) -> Array:
    """The matrix whose quadratic form in the weights is the function's squared RKHS norm."""
    norms = np.square(inducing_points, dtype=float).sum(axis=1)
    jitter = np.diag(_ABSOLUTE_JITTER + _RELATIVE_JITTER * norms)
    return compute_kernel_features(inducing_points, inducing_points) + jitter


def select_inducing_points(inputs: Float32Array, count: int, rng: np.random.Generator) -> Indices:
    """Row indices, seeded as in k-means++ but in proportion to the distance, not its square.

    scikit-learn's `kmeans_plusplus`, with its import, adds about 1.5 s, or 35% on 1,000 rows.
    """
    return _sample_distant_rows(as_float32(inputs.T), rng.random(min(count, len(inputs))))


@compiled
def _sample_distant_rows(columns: Float32Array, uniform_samples: Array) -> Indices:
    row_count = columns.shape[1]
    distances = np.full(row_count, 1e12, np.float32)
    indices = np.empty(len(uniform_samples), np.int64)
    for sample in range(len(uniform_samples)):
        remainder, row = 0.0, 0
        for i in range(row_count):
            remainder += distances[i]
        remainder *= uniform_samples[sample]
        while row < row_count - 1 and remainder >= distances[row]:
            remainder -= distances[row]
            row += 1
        indices[sample] = row
        squares = np.zeros(row_count, np.float32)
        for k in range(len(columns)):
            for i in range(row_count):
                squares[i] += (columns[k, i] - columns[k, row]) ** 2
        for i in range(row_count):
            distances[i] = min(distances[i], np.sqrt(squares[i]))
    return indices


def solve_ridge_path(gram: Array, moment: Array, penalty: Array, ridges: Array) -> Array:
    """The weights (ridges, features, outputs) that solve (gram + ridge × penalty) w = moment.

    `ridges` is ascending. One whose Cholesky factorisation fails gets the next one's weights.
    """
    path = np.zeros((len(ridges) + 1, *moment.shape))
    for index in reversed(range(len(ridges))):
        system = (gram + ridges[index] * penalty).T
        _, weights, failure = lapack.dposv(system, moment, lower=True, overwrite_a=True)
        path[index] = path[index + 1] if failure else weights
    return path[:-1]


class NormalEquations:
    """The sufficient statistics XᵀX and XᵀY of a linear regression, summed over blocks of rows."""

    def __init__(self) -> None:
        self.gram: Array = np.zeros(())
        self.moment: Array = np.zeros(())

    def add_rows(self, features: Array, targets: Array) -> None:
        self.gram = self.gram + features.T @ features
        self.moment = self.moment + features.T @ targets

    def solve(self, penalty: Array, ridges: Array) -> Array:
        """The weights (features, outputs), with one of `ridges` for each output or for all."""
        ridges, weights = np.broadcast_to(ridges, self.moment.shape[1]), np.empty_like(self.moment)
        for ridge in np.unique(ridges):
            moment, path = self.moment[:, ridges == ridge], ridge * _FALLBACK_FACTORS
            weights[:, ridges == ridge] = solve_ridge_path(self.gram, moment, penalty, path)[0]
        return weights


def solve_ridge(features: Array, targets: Array, ridge: float) -> Array:
    """The weights (features, outputs) at one `ridge`, which is multiplied by the row count."""
    identity, ridges = np.eye(features.shape[1]), np.array([ridge * len(features)])
    return solve_ridge_path(features.T @ features, features.T @ targets, identity, ridges)[0]


def cross_validate_ridges(
    grams: list[Array], moments: list[Array], penalty: Array, ridges: Array
) -> tuple[Array, Array]:
    """Ridge regression from each fold's XᵀX and XᵀY.

    Returns:
        The weights (folds + 1, ridges, features, outputs), without each fold and then on all rows.
        The held-out sums of squared errors (ridges, outputs), minus the targets' sums of squares.
    """
    total_gram, total_moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    paths, errors = [], np.zeros((len(ridges), total_moment.shape[1]))
    for gram, moment in zip(grams, moments, strict=True):
        paths.append(solve_ridge_path(total_gram - gram, total_moment - moment, penalty, ridges))
        errors += ((gram @ paths[-1] - 2 * moment) * paths[-1]).sum(axis=1)
    return np.array([*paths, solve_ridge_path(total_gram, total_moment, penalty, ridges)]), errors


def sample_gradients(
    inputs: Float32Array, inducing_points: Float32Array, weights: Array
) -> Float32Array:
    """The gradient of each fitted output at evenly spaced rows of `inputs`, stacked by output."""
    row_count = max(_GRADIENT_COUNT // weights.shape[1], _MIN_GRADIENT_ROW_COUNT)
    inputs = inputs[:: -(-len(inputs) // row_count)]
    squares = np.square(inputs).sum(axis=1)[:, None] + np.square(inducing_points).sum(axis=1)
    slopes = np.exp(-np.sqrt(np.clip(squares - 2 * inputs @ inducing_points.T, 0, 900)))
    terms = (slopes * output_weights for output_weights in as_float32(weights.T))
    return np.vstack(
        [term @ inducing_points - term.sum(axis=1)[:, None] * inputs for term in terms]
    )
