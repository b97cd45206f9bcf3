"""Ridge regression on blocked folds, from moments that one pass over the rows accumulates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.inference.ridge import NormalEquations, cross_validate_ridges
from kregbayes.models.folds import FOLD_COUNT

_BLOCK_LENGTH = 4096
"""Rows whose features are in memory at once."""

type RowFunction = Callable[[Indices], Array]
"""Maps the indices of training rows to one row of values for each."""


class FoldedFit(NamedTuple):
    """A regression without each fold, then on all rows.

    Attributes:
        weights: (folds + 1, features, outputs).
        ridges: (outputs,), the selected ones.
        loss: the sum over the outputs of the logarithm of the lowest held-out error.
    """

    weights: Array
    ridges: Array
    loss: float

    def predict_held_out(self, features: Array, folds: Indices) -> Array:
        predictions = np.empty((len(features), self.weights.shape[2]))
        for fold in range(FOLD_COUNT):
            predictions[folds == fold] = features[folds == fold] @ self.weights[fold]
        return predictions


def split_blocks(rows: Indices) -> list[Indices]:
    return np.array_split(rows, max(1, -(-len(rows) // _BLOCK_LENGTH)))


def accumulate_moments(
    compute_features: RowFunction, compute_targets: RowFunction, rows: Indices
) -> tuple[Array, Array, Array]:
    """XᵀX, XᵀY and each target's sum of squares."""
    equations, squares = NormalEquations(), np.zeros(())
    for block in split_blocks(rows):
        targets = compute_targets(block)
        equations.add_rows(compute_features(block), targets)
        squares = squares + np.square(targets).sum(axis=0)
    return equations.gram, equations.moment, squares


def fit_folded_ridge(
    compute_features: RowFunction,
    compute_targets: RowFunction,
    rows: Indices,
    folds: Indices,
    penalty: Array,
    ridges: Array,
    tolerance: float = 1.0,
) -> FoldedFit:
    """Regress on `rows`, with one of the ascending `ridges` for each output.

    That is the largest whose held-out error is within the factor `tolerance` of the lowest.
    """
    grams, moments, squares = zip(
        *(
            accumulate_moments(compute_features, compute_targets, rows[folds[rows] == fold])
            for fold in range(FOLD_COUNT)
        ),
        strict=True,
    )
    paths, errors = cross_validate_ridges(list(grams), list(moments), penalty, ridges)
    total = np.sum(squares, axis=0)
    errors = np.maximum(errors + total, 1e-9 * total + 1e-30)
    best = len(ridges) - 1 - (errors <= tolerance * errors.min(axis=0))[::-1].argmax(axis=0)
    weights = np.take_along_axis(paths, best[None, None, None], axis=1)[:, 0]
    return FoldedFit(weights, ridges[best], float(np.log(errors.min(axis=0)).sum()))
