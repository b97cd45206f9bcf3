"""Test whether the recent observations still fit the estimated state as they did in training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.models.calibration.optimism import compute_optimism_ratios
from kregbayes.models.dynamics.observation import ObservationModel, decode_counts
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.regression.heteroscedastic import (
    HeteroscedasticRegression,
    evaluate_regression,
    standardize_particles,
)
from kregbayes.storage import stored_as

_SMOOTHING_FACTOR = 1 / 25
"""Of the moving average, which removes the noise that hides a small offset in single rows."""
_MAX_INNOVATION = 4.0
"""In the channel's noise scale. One outlier must not move the average beyond its limit."""
_MIN_LIMIT_RATIO, _MIN_LIMIT = 3.3, 0.3
"""Over the held-out averages' RMS, and in noise scales: a short recording has few extremes."""
_MIN_ROW_COUNT = 200


@stored_as("innovation_test")
@dataclass(frozen=True)
class InnovationTest:
    """Averages each channel's residual at the estimated state. Unlike `AgreementTest`, it finds
    a sensor that disagrees with nonlinear sensors, or with the controls and the dynamics.

    Attributes:
        model: of the channels, given the state without velocities.
        limits: (channels,), the largest held-out averages, raised if those are few samples.
    """

    model: ObservationModel
    limits: Array

    @classmethod
    def fit(cls, model: ObservationModel, points: Array, inputs: FilterInputs) -> Self | None:
        """From the held-out estimates of `inputs`, as `points` with their angle features."""
        if len(points) < _MIN_ROW_COUNT:
            return None
        averages = _average_innovations(model, points, inputs, np.zeros(len(model.shapes)))
        floors = np.maximum(_MIN_LIMIT_RATIO * np.sqrt(np.mean(averages**2, axis=0)), _MIN_LIMIT)
        limits = np.maximum(np.abs(averages).max(axis=0), floors)
        return cls(model.drop_fold_fits(), limits * np.sqrt(1 + compute_optimism_ratios(averages)))

    def compute_ratios(self, points: Array, inputs: FilterInputs, state: Array) -> Array:
        """Each row's largest average over its limit. `state` has the averages, and is updated."""
        averages = _average_innovations(self.model, points, inputs, state)
        return np.abs(averages / self.limits).max(axis=1)


def _average_innovations(
    model: ObservationModel, points: Array, inputs: FilterInputs, state: Array
) -> Array:
    increments = model.count_increments
    values = decode_counts(inputs.channels, increments, model.count_offsets)
    arrays = as_float32(points), inputs.exogenous, inputs.folds, values
    return _advance_averages(model.regression, increments, *arrays, state)


@compiled
def _advance_averages(
    regression: HeteroscedasticRegression,
    count_increments: Array,
    points: Float32Array,
    exogenous: Float32Array,
    folds: Indices,
    values: Array,
    state: Array,
) -> Array:
    """A missing value, and a state beyond the training range, count as an innovation of 0."""
    averages = np.empty(values.shape)
    for row in range(len(values)):
        point = points[row].reshape(-1, 1)
        results = evaluate_regression(regression, folds[row], point, exogenous[row])
        excess = standardize_particles(regression, point)[1 + len(regression.coordinate_indices) :]
        is_inside = not excess.any()
        for j in range(len(state)):
            if count_increments[j] > 0:
                rate = np.exp(results[j, 0])
                innovation = (values[row, j] - rate) / np.sqrt(rate + 0.25)
            else:
                innovation = (values[row, j] - results[j, 0]) / np.exp(results[len(state) + j, 0])
            state[j] *= 1 - _SMOOTHING_FACTOR
            if is_inside and not np.isnan(innovation):
                state[j] += _SMOOTHING_FACTOR * min(
                    max(innovation, -_MAX_INNOVATION), _MAX_INNOVATION
                )
            averages[row, j] = state[j]
    return averages
