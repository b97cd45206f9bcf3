"""A small ridge regression in double precision, with one fit for each blocked fold."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
lazy from scipy.spatial.distance import cdist

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices, as_float32
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.models.folded_ridge import fit_folded_ridge
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inducing.data import sample_rows
from kregbayes.models.line_search import search_line, split_grid
from kregbayes.storage import stored_as

MIN_ROW_COUNT = 2 * FOLD_COUNT
"""An output with fewer finite targets is not fitted, since a fold could be empty."""

_RIDGES = 10.0 ** np.array([-8, -6, -5, -4, -3, -2, -1, 0, 6])
"""For each row. The last removes the penalised features."""
_KERNEL_TOLERANCE, _LINEAR_TOLERANCE = 1.03, 1.003
"""The largest ridge within this factor of the lowest error is selected: it extrapolates best.
A linear fit gets less, since the bias of a correction accumulates over the rows."""
_INDUCING_POINT_COUNT = 32
"""Enough for a smooth function of a few states, at a few microseconds a call."""
_LINEAR_PENALTY = 1e-10
"""Relative to the kernel features', so that the largest ridge leaves a linear fit."""
_RELEVANCES = (0.0, 1.0, 2.0, 4.0)
"""Factors on an input's inverse bandwidth. With 0, the input is ignored."""
_RELEVANCE_MARGIN = 0.03
"""In the logarithm of the held-out error."""
_SEARCH_ROW_COUNT, _MAX_SEARCH_INPUT_COUNT = 1000, 8
_MIN_RELATIVE_SCALE = 1e-12
"""An input that varies by less than this fraction of its mean is constant up to rounding."""


@stored_as("fold_regression")
@dataclass(frozen=True)
class FoldRegression:
    """Linear in the standardised inputs and in Gaussian kernels at `inducing_points`.

    Attributes:
        weights: (folds, features, outputs); see `kregbayes.models.folds`.
    """

    offsets: Array
    inverse_scales: Array
    inducing_points: Array
    weights: Array

    @classmethod
    def fit(
        cls,
        inputs: Array,
        targets: Array,
        folds: Indices,
        *,
        is_linear: bool,
        relevances: Array | float = 1.0,
    ) -> tuple[Self, Array]:
        """Return the regression and its out-of-fold residuals, which are NaN where not fitted."""
        offsets, scales = inputs.mean(axis=0), inputs.std(axis=0)
        inverse_scales = relevances / np.where(
            scales > _MIN_RELATIVE_SCALE * abs(offsets), scales, np.inf
        )
        points = (inputs - offsets) * inverse_scales
        count = 0 if is_linear else _INDUCING_POINT_COUNT
        indices = select_inducing_points(as_float32(points), count, np.random.default_rng(0))
        weights = np.zeros((FOLD_COUNT + 1, 1 + len(offsets) + len(indices), targets.shape[1]))
        model = cls(offsets, inverse_scales, points[indices], weights)
        features, residuals = model._compute_features(inputs), np.full(targets.shape, np.nan)
        penalties = np.ones(features.shape[1])
        penalties[: 1 + len(offsets)] = 1.0 if is_linear else _LINEAR_PENALTY
        tolerance = _LINEAR_TOLERANCE if is_linear else _KERNEL_TOLERANCE
        for j, is_finite in enumerate(np.isfinite(targets).T):
            if len(rows := np.flatnonzero(is_finite)) >= MIN_ROW_COUNT:
                getters = features.__getitem__, targets[:, [j]].__getitem__
                fit = fit_folded_ridge(
                    *getters, rows, folds, np.diag(penalties), len(rows) * _RIDGES, tolerance
                )
                weights[..., j] = fit.weights[..., 0]
                residuals[:, j] = targets[:, j] - fit.predict_held_out(features, folds)[:, 0]
        return model, residuals

    @classmethod
    def fit_relevances(cls, inputs: Array, targets: Array, folds: Indices) -> tuple[Self, Array]:
        """As `fit` with kernels, after a coordinate search over the inputs' inverse bandwidths."""
        rows = sample_rows(np.arange(len(inputs)), _SEARCH_ROW_COUNT)

        @cache
        def compute_loss(relevances: tuple[float, ...]) -> float:
            sample = inputs[rows], targets[rows], folds[rows]
            _, residuals = cls.fit(*sample, is_linear=False, relevances=np.array(relevances))
            variances = compute_residual_covariance(residuals).diagonal()
            return float(np.log(variances + np.finfo(float).tiny).mean())

        def is_better(candidate: tuple[float, ...], best: tuple[float, ...]) -> bool:
            # A tie goes to the smoother function, which extrapolates better.
            margin = _RELEVANCE_MARGIN * np.sign(sum(best) - sum(candidate))
            return bool(compute_loss(candidate) < compute_loss(best) + margin)

        best = (1.0,) * inputs.shape[1]
        for j in [*range(len(best))] * 2 * (len(best) <= _MAX_SEARCH_INPUT_COUNT):
            sides = reversed(split_grid(_RELEVANCES, best[j]))
            lines = [[(*best[:j], value, *best[j + 1 :]) for value in side] for side in sides]
            best = search_line(best, lines, is_better)
        return cls.fit(inputs, targets, folds, is_linear=False, relevances=np.array(best))

    def predict(self, inputs: Array, fold: int) -> Array:
        return self._compute_features(inputs) @ self.weights[fold]

    def drop_fold_fits(self) -> Self:
        return replace(self, weights=self.weights[-1:].copy())

    def _compute_features(self, inputs: Array) -> Array:
        points = (inputs - self.offsets) * self.inverse_scales
        squares = cdist(points, self.inducing_points, "sqeuclidean")
        kernels = np.exp(squares / (-2 * points.shape[1]))
        return np.concatenate([np.ones((len(points), 1)), points, kernels], axis=1)


def compute_residual_covariance(residuals: Array) -> Array:
    """The second moments of `residuals` (n, k). NaN shrinks correlations, but not variances."""
    counts = np.isfinite(residuals).sum(axis=0)
    scaled = np.nan_to_num(residuals) / np.sqrt(np.maximum(counts, 1))
    return scaled.T @ scaled
