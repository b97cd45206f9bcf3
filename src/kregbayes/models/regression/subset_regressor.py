"""A linear or kernel ridge regression on a subset of the temporal features.

The kernel's Mahalanobis metric is learned from the average gradient outer product (a recursive
feature machine), separately for each fold, so that the held-out errors are unbiased.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference import ridge
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, Indices, as_float32, find_complete_rows
from kregbayes.inference.svd import compute_randomized_svd
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.storage import stored_as

_KERNEL_RIDGES = np.array([1e-5, 2e-4, 3e-3, 0.05, 0.5, 5])
_REFINEMENT_FACTORS = np.array([0.3, 1, 3])
_LINEAR_RIDGES = 10.0 ** np.arange(-3.0, 6.0)
_METRIC_ITERATION_COUNT, _METRIC_RANK = 3, 48
# The metric is learned on a smaller problem than the final fit.
_SEARCH_ROW_COUNT, _SEARCH_INDUCING_COUNT, _INDUCING_COUNT = 3000, 256, 600


@stored_as("feature_subset_regressor")
@dataclass(frozen=True)
class FeatureSubsetRegressor:
    """Kernel regression on the projected `columns`; without inducing points, a linear one.

    Attributes:
        selected_ridge: for a refit on more rows.
    """

    columns: Indices
    projection: Float32Array
    inducing_points: Float32Array
    weights: Float32Array
    intercept: Array
    selected_ridge: float = 0.0

    def predict(self, inputs: Float32Array) -> Array:
        projected = inputs[:, self.columns] @ self.projection
        if not len(self.inducing_points):
            return projected + self.intercept
        features = ridge.compute_kernel_features(self.inducing_points, projected).T
        return features @ self.weights + self.intercept

    def compute_design(self, inputs: Float32Array) -> Array:
        """The features in which the prediction is linear, after a constant."""
        features = inputs[:, self.columns]
        if len(self.inducing_points):
            features = ridge.compute_kernel_features(
                features @ self.projection, self.inducing_points
            )
        return np.column_stack([np.ones(len(inputs)), features])

    def refit(self, equations: ridge.NormalEquations) -> Self:
        """With the weights that solve `equations`, which are those of `compute_design`."""
        is_linear = not len(self.inducing_points)
        penalty = (
            np.eye(len(self.columns))
            if is_linear
            else ridge.compute_rkhs_penalty(self.inducing_points)
        )
        solution = equations.solve(np.pad(penalty, (1, 0)), np.array(self.selected_ridge))
        weights, model = as_float32(solution[1:]), replace(self, intercept=solution[0])
        return replace(model, projection=weights) if is_linear else replace(model, weights=weights)


class RegressionProblem(NamedTuple):
    """`inputs` holds the features `columns`. A row with a NaN target is only predicted."""

    columns: Indices
    inputs: Float32Array
    targets: Array
    folds: Indices


def fit_linear_regressor(problem: RegressionProblem) -> tuple[FeatureSubsetRegressor, Array]:
    """The regressor, and each row's out-of-fold prediction."""
    columns, inputs, targets, folds = problem
    is_labelled, grams, moments = find_complete_rows(targets), [], []
    for fold in range(FOLD_COUNT):
        rows = is_labelled & (folds == fold)
        features = np.column_stack([np.ones(rows.sum()), inputs[rows]])
        grams.append(features.T @ features)
        moments.append(features.T @ targets[rows])
    penalty = np.diag(np.r_[0.0, np.ones(inputs.shape[1])])  # none on the intercept
    paths, errors = ridge.cross_validate_ridges(grams, moments, penalty, _LINEAR_RIDGES)
    best = errors.sum(axis=1).argmin()
    weights, predictions = paths[:, best], np.empty(targets.shape)
    for fold in range(FOLD_COUNT):
        predictions[folds == fold] = inputs[folds == fold] @ weights[fold, 1:] + weights[fold, 0]
    projection, empty = as_float32(weights[-1, 1:]), as_float32(np.empty((0, 0)))
    parameters = projection, empty, empty, weights[-1, 0], float(_LINEAR_RIDGES[best])
    return FeatureSubsetRegressor(columns, *parameters), predictions


def fit_kernel_regressor(
    problem: RegressionProblem, input_scale: float, rng: np.random.Generator
) -> tuple[FeatureSubsetRegressor, Array]:
    """As `fit_linear_regressor`. The projected inputs' total deviation is `input_scale`."""
    trainer = _KernelTrainer(problem, input_scale, rng)
    metrics, initial_ridge = trainer.learn_metrics()
    ridges = initial_ridge * _REFINEMENT_FACTORS
    fits, predictions = trainer.cross_validate(metrics, None, _INDUCING_COUNT, ridges)
    best = _compute_losses(predictions, problem.targets).argmin()
    metric = metrics[0]
    if metric is not metrics[1]:  # the folds' learned metrics are averaged
        projections = np.vstack([fit.projection.T for fit in fits])
        singular_values, directions = compute_randomized_svd(projections, 2 * _METRIC_RANK, rng)
        metric = as_float32(directions * singular_values)
    fit = trainer.fit_rows(trainer.labelled_rows, metric, _INDUCING_COUNT, ridges[[best]])
    parameters = (
        fit.projection,
        fit.inducing_points,
        as_float32(fit.weights[0]),
        fit.intercepts[0, 0],
        float(ridges[best]),
    )
    return FeatureSubsetRegressor(problem.columns, *parameters), predictions[best]


def refit_regressors(
    regressors: Collection[FeatureSubsetRegressor], blocks: Iterable[tuple[Float32Array, Array]]
) -> list[FeatureSubsetRegressor]:
    """With the same features and ridges, on the inputs and targets of `blocks`."""
    pairs = [(regressor, ridge.NormalEquations()) for regressor in regressors]
    for inputs, targets in blocks:
        rows = find_complete_rows(targets)
        for regressor, equations in pairs:
            equations.add_rows(regressor.compute_design(inputs[rows]), targets[rows])
    return [regressor.refit(equations) for regressor, equations in pairs]


def _fit_ridge_path(
    features: Float32Array, targets: Array, penalty: Array, ridges: Array
) -> tuple[Array, Array]:
    """Weights (ridges, features, outputs) and intercepts (ridges, 1, outputs)."""
    means = features.mean(axis=0, dtype=float)
    centred = features - means
    weights = ridge.solve_ridge_path(centred.T @ centred, centred.T @ targets, penalty, ridges)
    return weights, targets.mean(axis=0) - means[None] @ weights


def _compute_losses(predictions: Array, targets: Array) -> Array:
    """The sum of squared errors for each ridge."""
    return np.nansum(np.square(predictions - targets), axis=(1, 2))


class _KernelFit(NamedTuple):
    """`weights` and `intercepts` have one entry for each ridge."""

    projection: Float32Array
    inducing_points: Float32Array
    weights: Array
    intercepts: Array


class _KernelTrainer:
    """Fits kernel regressions whose inducing points are the rows of lowest `_priorities`.

    Each fold has its own metric, and so its own features: the folds share no Gram matrix.
    """

    def __init__(self, problem: RegressionProblem, input_scale: float, rng: np.random.Generator):
        _, self._inputs, self._targets, self._folds = problem
        self._input_scale, self._rng = input_scale, rng
        self.labelled_rows = rows = rng.permutation(
            np.flatnonzero(find_complete_rows(self._targets))
        )
        self._training_rows = [rows[self._folds[rows] != fold] for fold in range(FOLD_COUNT)]
        self._priorities = self._exponential_samples = rng.exponential(size=len(self._targets))

    def fit_rows(
        self, rows: Indices, metric: Float32Array, inducing_count: int, ridges: Array
    ) -> _KernelFit:
        projected = self._inputs[rows] @ metric
        factor = np.float32(self._input_scale / np.sqrt(projected.var(axis=0).sum() + 1e-12))
        projected = projected * factor
        points = projected[np.argsort(self._priorities[rows], kind="stable")[:inducing_count]]
        features = ridge.compute_kernel_features(projected, points)
        path = _fit_ridge_path(
            features, self._targets[rows], ridge.compute_rkhs_penalty(points), ridges
        )
        return _KernelFit(metric * factor, points, *path)

    def cross_validate(
        self, metrics: list[Float32Array], row_count: int | None, inducing_count: int, ridges: Array
    ) -> tuple[list[_KernelFit], Array]:
        """Each fold's fit, and the out-of-fold predictions (ridges, rows, outputs)."""
        fits, predictions = [], np.empty((len(ridges), *self._targets.shape))
        for fold, (rows, metric) in enumerate(zip(self._training_rows, metrics, strict=True)):
            fit = self.fit_rows(rows[:row_count], metric, inducing_count, ridges)
            projected = self._inputs[self._folds == fold] @ fit.projection
            features = ridge.compute_kernel_features(projected, fit.inducing_points)
            predictions[:, self._folds == fold] = features @ fit.weights + fit.intercepts
            fits.append(fit)
        return fits, predictions

    def learn_metrics(self) -> tuple[list[Float32Array], float]:
        """Each fold's metric and the ridge, from the iteration with the lowest held-out error."""
        metrics = [np.eye(self._inputs.shape[1], dtype=np.float32)] * FOLD_COUNT
        iterations = []
        for _ in range(_METRIC_ITERATION_COUNT):
            sizes = _SEARCH_ROW_COUNT, _SEARCH_INDUCING_COUNT
            fits, predictions = self.cross_validate(metrics, *sizes, _KERNEL_RIDGES)
            losses = _compute_losses(predictions, self._targets)
            best = int(losses.argmin())
            iterations.append((losses[best], metrics, _KERNEL_RIDGES[best]))
            # Inducing points are sampled by error: a recording may be at rest in most rows.
            errors = np.nan_to_num(np.linalg.norm(predictions[best] - self._targets, axis=1))
            self._priorities = self._exponential_samples / (errors + 0.2 * errors.mean() + 1e-30)
            metrics = [
                self._update_metric(rows[:_SEARCH_ROW_COUNT], fit, best)
                for rows, fit in zip(self._training_rows, fits, strict=True)
            ]
        return min(iterations, key=lambda iteration: iteration[0])[1:]

    def _update_metric(self, rows: Indices, fit: _KernelFit, ridge_index: int) -> Float32Array:
        projected = self._inputs[rows] @ fit.projection
        gradients = ridge.sample_gradients(projected, fit.inducing_points, fit.weights[ridge_index])
        gradients = gradients @ fit.projection.T
        gradients = gradients / (np.abs(gradients).max() + 1e-30)
        singular_values, directions = compute_randomized_svd(gradients, _METRIC_RANK, self._rng)
        return as_float32(directions * np.sqrt(singular_values))
