"""The design matrix of a heteroscedastic regression, and cross-validated ridge regression on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference import ridge
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.models.folds import FOLD_COUNT

RIDGES = 10.0 ** np.array([-4, -3, -2, -1, 0, 1, 2, 3.5, 5, 8])
_INVERSE_TEMPERATURE = 100
"""A ridge whose held-out error is 1% above the lowest gets 1/e of its weight."""
# Relative to the kernel's penalty, so that a linear fit is preferred.
_INTERCEPT_PENALTY, _LINEAR_PENALTY, _PRODUCT_PENALTY = 1e-10, 1e-2, 1e-1


class RidgeFit(NamedTuple):
    """`weights` (folds + 1, features, outputs), and each row's out-of-fold prediction.

    Attributes:
        ridges: (outputs,), the weighted geometric mean of those that were averaged.
    """

    weights: Array
    predictions: Array
    ridges: Array


class RidgeSolver(NamedTuple):
    """Weighted ridge regression on `rows`, averaged over the ridges with a low held-out error.

    Attributes:
        boundaries: where `rows` changes from one fold to the next.
        features, grams: each fold's weighted features, and their Gram matrix.
    """

    penalty: Array
    rows: Indices
    root_weights: Array
    boundaries: Indices
    features: list[Array]
    grams: list[Array]

    def fit(self, targets: Array, ridges: Array = RIDGES) -> RidgeFit:
        """`targets` and the predictions have one row for each of `rows`."""
        blocks = np.split(targets * self.root_weights, self.boundaries)
        moments = [x.T @ y for x, y in zip(self.features, blocks, strict=True)]
        paths, errors = ridge.cross_validate_ridges(self.grams, moments, self.penalty, ridges)
        errors += np.square(targets * self.root_weights).sum(axis=0)
        excess = (errors / (errors.min(axis=0).clip(0) + 1e-12) - 1).clip(0)
        ridge_weights = np.exp(-_INVERSE_TEMPERATURE * excess)
        ridge_weights /= ridge_weights.sum(axis=0)
        weights = (paths * ridge_weights[:, None]).sum(axis=1)
        predictions = [x @ w for x, w in zip(self.features, weights[:-1], strict=True)]
        mean_ridges = np.exp(np.log(ridges) @ ridge_weights)
        return RidgeFit(weights, np.vstack(predictions) / self.root_weights, mean_ridges)


@dataclass(frozen=True)
class Design:
    """Standardised `inputs`, sorted by fold, and their linear and kernel features."""

    inputs: Float32Array
    folds: Indices
    linear_terms: Indices
    coordinate_count: int
    inverse_length_scales: Float32Array
    inducing_rows: Indices

    @cached_property
    def scaled_inputs(self) -> Float32Array:
        return self.inputs * self.inverse_length_scales

    @cached_property
    def inducing_points(self) -> Float32Array:
        return self.scaled_inputs[self.inducing_rows]

    @cached_property
    def features(self) -> Array:
        return self.compute_features(self.inputs)

    @cached_property
    def penalty(self) -> Array:
        linear = np.where(self.linear_terms.all(axis=1), _PRODUCT_PENALTY, _LINEAR_PENALTY)
        linear[0] = _INTERCEPT_PENALTY
        penalty = np.diag(np.r_[linear, np.zeros(len(self.inducing_points))])
        penalty[len(linear) :, len(linear) :] = ridge.compute_rkhs_penalty(self.inducing_points)
        return penalty

    def compute_features(self, inputs: Float32Array) -> Array:
        blocks = np.hsplit(inputs, [self.coordinate_count])
        coordinates, exogenous = (np.column_stack([np.ones(len(x)), x]) for x in blocks)
        linear = coordinates[:, self.linear_terms[:, 0]] * exogenous[:, self.linear_terms[:, 1]]
        scaled = inputs * self.inverse_length_scales
        return np.hstack([linear, ridge.compute_kernel_features(scaled, self.inducing_points)])

    def select_inducing_points(self, count: int, rng: np.random.Generator) -> Self:
        return replace(
            self, inducing_rows=ridge.select_inducing_points(self.scaled_inputs, count, rng)
        )

    def build_solver(self, weights: Array) -> RidgeSolver:
        """Rows of weight 0 are excluded."""
        rows = np.flatnonzero(weights)
        root_weights = np.sqrt(weights[rows])[:, None]
        boundaries = np.searchsorted(self.folds[rows], np.arange(1, FOLD_COUNT))
        features = np.split(self.features[rows] * root_weights, boundaries)
        grams = [block.T @ block for block in features]
        return RidgeSolver(self.penalty, rows, root_weights, boundaries, features, grams)


def group_columns(is_present: Mask, is_separate: Mask) -> list[list[int]]:
    """Groups of the columns that are present in the same rows, which can use one solver."""
    groups: dict[bytes | int, list[int]] = {}
    for column in np.flatnonzero(is_present.any(axis=0)).tolist():
        key = column if is_separate[column] else is_present[:, column].tobytes()
        groups.setdefault(key, []).append(column)
    return list(groups.values())
