"""A Rauch-Tung-Striebel pass with a constant gain, which is a regression on held-out errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.ridge import solve_ridge
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_scaler import StateScaler
from kregbayes.storage import stored_as

_RATE_RIDGE, _GAIN_RIDGE = 1e-6, 0.02
_MAX_RADIUS = 0.99
_MAX_STEP = 3.0
"""In training steps. Over a longer one, the linear prediction does not hold."""


@stored_as("regression_smoother")
@dataclass(frozen=True)
class RegressionSmoother:
    """`gain` (d, d) maps the error of the next row's prediction to this row's error.

    Attributes:
        rate_weights: of that prediction's rate, on the state, the controls and a constant.
    """

    rate_weights: Array
    gain: Array

    @classmethod
    def fit(
        cls, states: Array, means: Array, inputs: FilterInputs, elapsed: Array, scaler: StateScaler
    ) -> Self:
        """`means` are the held-out estimates of `states`. `elapsed` is NaN at a start."""
        changes = scaler.subtract(states[1:], states[:-1])
        is_used = np.isfinite(changes[:, 0]) & (elapsed[1:] <= _MAX_STEP)
        features = _build_features(states, inputs, scaler)
        weights = solve_ridge(features[is_used], changes[is_used], _RATE_RIDGE)
        surprises = scaler.subtract(states[1:], means[:-1])
        surprises = (surprises - _build_features(means, inputs, scaler) @ weights)[is_used]
        errors = scaler.subtract(states, means)[:-1][is_used]
        scales = np.sqrt(np.square(surprises).sum(axis=0) / max(len(surprises), 1)) + 1e-12
        gain = solve_ridge(surprises / scales, errors, _GAIN_RIDGE) / scales[:, None]
        return cls(weights, gain / max(np.abs(np.linalg.eigvals(gain)).max() / _MAX_RADIUS, 1))

    def smooth_means(self, means: Array, inputs: FilterInputs, scaler: StateScaler) -> Array:
        """`means` are the filtered estimates of one sequence."""
        innovations = scaler.subtract(means[1:], means[:-1])
        innovations -= _build_features(means, inputs, scaler) @ self.rate_weights
        shifts = np.zeros(means.shape)
        for row in np.flatnonzero(inputs.elapsed[1:] <= _MAX_STEP)[::-1]:
            shifts[row] = (innovations[row] + shifts[row + 1]) @ self.gain
        return means + shifts


def _build_features(states: Array, inputs: FilterInputs, scaler: StateScaler) -> Array:
    """Of the transition from each row but the last."""
    controls = inputs.split_signals()[1][1:]
    features = np.hstack(
        [scaler.encode_targets(states)[:-1], controls, np.ones((len(controls), 1))]
    )
    return features * inputs.elapsed[1:, None]
