"""A regression of each output's mean and log scale on a particle and the exogenous inputs.

Its features are the inputs, their products with the controls, and a Matérn kernel with a learned
length scale for each input. `heteroscedastic_fitting` fits it.
"""

from typing import NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ONE, Float32Array, Indices
from kregbayes.inference.ridge import evaluate_matern
from kregbayes.storage import stored_as

_BLOCK_SIZE = 128
"""The particles whose kernel values fit in the processor's cache."""


class RegressionData(NamedTuple):
    """The training data of a `HeteroscedasticRegression`.

    Attributes:
        points: (n, coordinates); a row with NaN is excluded.
        coordinate_indices: the coordinates that are inputs.
        exogenous: (n, k), standardised. Its first `control_count` columns are the controls.
        targets: (n, outputs), with NaN where missing.
        weights: each row's precision.
    """

    points: Array
    coordinate_indices: Indices
    exogenous: Float32Array
    control_count: int
    targets: Array
    weights: Array
    folds: Indices


@stored_as("heteroscedastic_regression")
class HeteroscedasticRegression(NamedTuple):
    """The inputs are a particle's `coordinate_indices`, followed by the exogenous inputs.

    Attributes:
        offsets, inverse_scales: standardise the inputs.
        input_bounds: (2, inputs), the training range. The kernel extrapolates badly, so beyond it
            the means continue with `extrapolation_slopes` (outputs, inputs), from a linear fit.
        inducing_coordinates, inducing_exogenous: the two blocks of the inducing points.
        linear_terms: each linear feature is the product of these entries of (1, coordinates) and
            (1, exogenous inputs).
        linear_weights, kernel_weights: (folds, results, features). The results are the means, then
            the log scales.
    """

    coordinate_indices: Indices
    offsets: Float32Array
    inverse_scales: Float32Array
    input_bounds: Float32Array
    extrapolation_slopes: Float32Array
    inverse_length_scales: Float32Array
    inducing_coordinates: Float32Array
    inducing_exogenous: Float32Array
    linear_terms: Indices
    linear_weights: Float32Array
    kernel_weights: Float32Array
    min_results: Float32Array
    max_results: Float32Array

    def drop_fold_fits(self) -> HeteroscedasticRegression:
        return self._replace(
            linear_weights=self.linear_weights[-1:].copy(),
            kernel_weights=self.kernel_weights[-1:].copy(),
        )

    def estimate_particle_cost(self) -> float:
        """Approximate nanoseconds for one particle; counted, so that a fit is reproducible."""
        input_count, result_count = len(self.coordinate_indices), len(self.min_results)
        kernel_cost = 0.35 + 0.015 * (input_count + result_count)
        return len(self.inducing_coordinates) * kernel_cost + 2 * result_count


@compiled
def evaluate_regression(
    model: HeteroscedasticRegression, fold: int, particles: Float32Array, exogenous: Float32Array
) -> Float32Array:
    """The means, then the log scales, (results, count), at `particles` (coordinates, count)."""
    input_count, count = len(model.coordinate_indices), particles.shape[1]
    inputs = standardize_particles(model, particles)
    slopes, squared_distances = _condition_on_exogenous(model, fold, exogenous)
    results = np.dot(slopes, inputs)
    for start in range(0, count, _BLOCK_SIZE):
        scaled = np.empty((input_count, min(_BLOCK_SIZE, count - start)), np.float32)
        for k in range(input_count):
            values, scale = inputs[k + 1, start:], model.inverse_length_scales[k]
            for i in range(scaled.shape[1]):
                scaled[k, i] = values[i] * scale
        kernel = evaluate_matern(model.inducing_coordinates, scaled, squared_distances)
        nonlinear = np.dot(model.kernel_weights[fold], kernel)
        for k in range(len(results)):
            values, low, high = results[k, start:], model.min_results[k], model.max_results[k]
            for i in range(scaled.shape[1]):
                values[i] = min(max(values[i] + nonlinear[k, i], low), high)
    return results


@compiled
def standardize_particles(
    model: HeteroscedasticRegression, particles: Float32Array
) -> Float32Array:
    """A row of ones, the inputs clipped to their bounds, then their excess over the bounds."""
    input_count, count = len(model.coordinate_indices), particles.shape[1]
    inputs = np.empty((2 * input_count + 1, count), np.float32)
    for i in range(count):
        inputs[0, i] = ONE
    for k in range(input_count):
        values = particles[model.coordinate_indices[k]]
        offset, inverse_scale = model.offsets[k], model.inverse_scales[k]
        low, high = model.input_bounds[0, k], model.input_bounds[1, k]
        clipped, excess = inputs[k + 1], inputs[input_count + k + 1]
        for i in range(count):
            value = (values[i] - offset) * inverse_scale
            clipped[i] = min(max(value, low), high)
            excess[i] = value - clipped[i]
    return inputs


@compiled
def _condition_on_exogenous(
    model: HeteroscedasticRegression, fold: int, exogenous: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """The terms that all particles share.

    They are the slopes for the rows of `standardize_particles`, and the squared distance to each
    inducing point in the exogenous inputs.
    """
    input_count, output_count = len(model.coordinate_indices), len(model.extrapolation_slopes)
    slopes = np.zeros((len(model.min_results), 2 * input_count + 1), np.float32)
    clipped = np.empty(len(exogenous) + 1, np.float32)
    squared_distances = np.zeros(len(model.inducing_coordinates), np.float32)
    clipped[0] = ONE
    for k in range(len(exogenous)):
        index = input_count + k
        value = (exogenous[k] - model.offsets[index]) * model.inverse_scales[index]
        clipped[k + 1] = min(max(value, model.input_bounds[0, index]), model.input_bounds[1, index])
        for output in range(output_count):
            slopes[output, 0] += model.extrapolation_slopes[output, index] * (
                value - clipped[k + 1]
            )
        scaled = clipped[k + 1] * model.inverse_length_scales[index]
        for j in range(len(squared_distances)):
            squared_distances[j] += (scaled - model.inducing_exogenous[k, j]) ** 2
    for result in range(len(slopes)):
        for k in range(len(model.linear_terms)):
            term = model.linear_weights[fold, result, k] * clipped[model.linear_terms[k, 1]]
            slopes[result, model.linear_terms[k, 0]] += term
        for k in range(input_count if result < output_count else 0):
            slopes[result, input_count + k + 1] = model.extrapolation_slopes[result, k]
    return slopes, squared_distances
