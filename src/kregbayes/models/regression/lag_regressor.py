"""A linear regression of the state on the last values of each signal.

Moving averages cannot represent a resonance or a delay, which a finite impulse response can.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, as_float32
from kregbayes.models.inputs.temporal_features import LAST, MEANS
from kregbayes.models.regression.subset_regressor import (
    FeatureSubsetRegressor,
    RegressionProblem,
    fit_linear_regressor,
    refit_regressors,
)
from kregbayes.models.training_set import TrainingSet
from kregbayes.storage import stored_as

_LAG_COUNTS = (2, 8, 32, 128)
_MAX_INPUT_COUNT, _MIN_ROWS_PER_LAG = 600, 8


@stored_as("lag_regressor")
@dataclass(frozen=True)
class LagRegressor:
    """Its inputs are the signals' last `lag_count` values, newest first, then their averages."""

    regressor: FeatureSubsetRegressor
    lag_count: int

    @classmethod
    def fit(cls, training: TrainingSet) -> tuple[Self, Array]:
        """The regressor with the best number of lags, and its held-out encoded estimates."""
        targets, fits = training.scaler.encode_targets(training.states), []
        signal_count = training.features.history.shape[2]
        max_count = min(_MAX_INPUT_COUNT // signal_count, len(targets) // _MIN_ROWS_PER_LAG)
        for count in [count for count in _LAG_COUNTS if count <= max_count] or [1]:
            inputs = _build_inputs(training, count)
            problem = RegressionProblem(np.arange(inputs.shape[1]), inputs, targets, training.folds)
            regressor, estimates = fit_linear_regressor(problem)
            fits.append((cls(regressor, count), estimates))
        return min(fits, key=lambda fit: np.nansum(np.square(fit[1] - targets)))

    def refit(self, blocks: Iterable[TrainingSet]) -> Self:
        """With the same lags and ridge, on all `blocks`."""
        examples = (
            (_build_inputs(block, self.lag_count), block.scaler.encode_targets(block.states))
            for block in blocks
        )
        return replace(self, regressor=refit_regressors([self.regressor], examples)[0])

    def push_row(self, lags: Float32Array | None, history: Float32Array) -> Float32Array:
        """Return new lags (1, lag_count, signals). The first row fills them all."""
        latest = history[:, LAST, None]
        if lags is None:
            return np.repeat(latest, self.lag_count, axis=1)
        return np.concatenate([latest, lags[:, :-1]], axis=1)

    def predict(self, lags: Float32Array, history: Float32Array) -> Array:
        return self.regressor.predict(_append_means(lags, history))


def _build_inputs(training: TrainingSet, lag_count: int) -> Float32Array:
    history, rows = training.features.history, np.arange(len(training.states))
    starts = np.maximum.accumulate(rows * training.is_start)
    lag_rows = np.maximum(rows[:, None] - np.arange(lag_count), starts[:, None])
    return _append_means(history[lag_rows, LAST], history)


def _append_means(lags: Float32Array, history: Float32Array) -> Float32Array:
    return as_float32(np.concatenate([lags, history[:, MEANS]], axis=1).reshape(len(history), -1))
