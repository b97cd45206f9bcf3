"""The direct estimate: a stacked regression of the state on the observations' history."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, Indices, as_float32, find_complete_rows
from kregbayes.inference.mixtures import fit_stacking_weights
from kregbayes.models.inputs.temporal_features import (
    ABSOLUTE_DEVIATIONS,
    DIFFERENCE,
    FEATURE_COUNT,
    LAST,
    MEANS,
    PREVIOUS,
    RECENCY,
    TREND,
    WARMUP_FRACTION,
)
from kregbayes.models.regression.subset_regressor import (
    FeatureSubsetRegressor,
    RegressionProblem,
    fit_kernel_regressor,
    fit_linear_regressor,
    refit_regressors,
)
from kregbayes.storage import stored_as


class FeatureSubset(NamedTuple):
    """Temporal features, and their total deviation in length scales; None for a linear fit."""

    features: tuple[int, ...]
    input_scale: float | None


FEATURE_SUBSETS = {
    "linear": FeatureSubset((LAST, PREVIOUS, *MEANS), None),
    "short": FeatureSubset((LAST, PREVIOUS, *MEANS[:2], DIFFERENCE, TREND, RECENCY), 0.7),
    "medium": FeatureSubset((LAST, *MEANS[:4], *ABSOLUTE_DEVIATIONS, DIFFERENCE, TREND), 0.5),
    "long": FeatureSubset(MEANS, 0.4),
}


@stored_as("state_regressor")
@dataclass(frozen=True)
class StateRegressor:
    """A convex combination of `regressors`, on standardised temporal features.

    Attributes:
        importance: each signal's fraction of the prediction's sensitivity.
    """

    offsets: Float32Array
    inverse_scales: Float32Array
    regressors: dict[str, FeatureSubsetRegressor]
    weights: dict[str, float]
    importance: Array

    def predict(self, history: Float32Array) -> Array:
        inputs = self._standardize(history)
        terms = [
            self.weights[name] * model.predict(inputs) for name, model in self.regressors.items()
        ]
        return np.sum(terms, axis=0)

    def refit(self, blocks: Iterable[tuple[Float32Array, Array]]) -> Self:
        """With the same settings, on the histories and targets of `blocks`."""
        inputs = ((self._standardize(history), targets) for history, targets in blocks)
        regressors = refit_regressors(self.regressors.values(), inputs)
        return replace(self, regressors=dict(zip(self.regressors, regressors, strict=True)))

    def _standardize(self, history: Float32Array) -> Float32Array:
        return (history.reshape(len(history), -1) - self.offsets) * self.inverse_scales


def fit_state_regressor(
    history: Float32Array,
    targets: Array,
    folds: Indices,
    subsets: dict[str, FeatureSubset],
    rng: np.random.Generator,
) -> tuple[StateRegressor, Array]:
    """The regressor, and every row's out-of-fold prediction. A NaN target is not fitted."""
    signal_count, is_labelled = history.shape[2], find_complete_rows(targets)
    inputs = history.reshape(len(history), -1)
    offsets, stds = inputs.mean(axis=0), inputs.std(axis=0)
    inverse_scales = as_float32((stds > 1e-5) / np.maximum(stds, 1e-3))
    inputs = (inputs - offsets) * inverse_scales
    indices = np.arange(FEATURE_COUNT * signal_count).reshape(FEATURE_COUNT, signal_count)
    fits = {}
    for name, (features, input_scale) in subsets.items():
        columns = np.r_[indices[list(features)].ravel(), indices[WARMUP_FRACTION, -1]]
        problem = RegressionProblem(columns, as_float32(inputs[:, columns]), targets, folds)
        fits[name] = (
            fit_linear_regressor(problem)
            if input_scale is None
            else fit_kernel_regressor(problem, input_scale, rng)
        )
    predictions = np.array([prediction for _, prediction in fits.values()])
    all_weights = fit_stacking_weights(predictions[:, is_labelled] - targets[is_labelled])
    weights = {
        name: float(weight) for name, weight in zip(fits, all_weights, strict=True) if weight
    }
    regressors, importance = {name: fits[name][0] for name in weights}, np.zeros(signal_count)
    for name, regressor in regressors.items():
        norms = np.square(regressor.projection).sum(axis=1) + 1e-20
        np.add.at(importance, regressor.columns % signal_count, weights[name] * norms / norms.sum())
    model = StateRegressor(offsets, inverse_scales, regressors, weights, importance)
    return model, np.tensordot(all_weights, predictions, axes=1)
