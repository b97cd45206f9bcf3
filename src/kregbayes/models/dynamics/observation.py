"""The likelihood of each channel at each particle.

A channel is a count (negative binomial), or continuous with Student noise whose scale depends on
the state. The noise may be correlated between channels, and may include an AR(1) bias, which is
Rao-Blackwellised: each particle has its mean, and all have one variance.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import HALF, ONE, Float32, Float32Array, Indices, clip, exp, log
from kregbayes.models.regression.heteroscedastic import (
    HeteroscedasticRegression,
    evaluate_regression,
)
from kregbayes.storage import stored_as

# Beyond this negative log likelihood, an outlier's cost grows with this smaller slope.
_OUTLIER_COST, _OUTLIER_SLOPE = float32(9), float32(0.1)
_MAX_INNOVATION = float32(4)
"""In standard deviations: an outlier's largest effect on a correlated channel."""


@stored_as("observation_model")
class ObservationModel(NamedTuple):
    """Each array has one entry a channel.

    Attributes:
        count_increments, count_offsets: a count n has the value offset + n × increment. The
            increment of a continuous channel is 0.
        shapes: Student's degrees of freedom, or the negative binomial's dispersion.
        residual_scales: the residuals' deviation, in units of the regression's scale.
        innovation_scales: of the Student density of the whitened residuals.
        bias_fractions: the fraction of the variance that is bias.
        bias_indices: the index of the channel's bias among a particle's biases, or −1.
    """

    regression: HeteroscedasticRegression
    count_increments: Array
    count_offsets: Array
    shapes: Array
    residual_scales: Array
    innovation_scales: Array
    bias_fractions: Array
    ar_coefficients: Array
    bias_indices: Indices
    correlation: Array

    def drop_fold_fits(self) -> ObservationModel:
        return self._replace(regression=self.regression.drop_fold_fits())


def decode_counts(values: Array, increments: Array, offsets: Array) -> Array:
    """`values` (rows, channels), with each count channel as its count; see `ObservationModel`."""
    counts = np.round((values - offsets) / np.where(increments > 0, increments, 1)).clip(0)
    return np.where(increments > 0, counts, values)


class Biases(NamedTuple):
    """The belief about an observation model's biases, updated in place.

    Attributes:
        means: (biases, particle_count).
        variances: one for each channel.
        new_count: this many particles, from index 0, still have the stationary variance.
    """

    means: Float32Array
    variances: Array
    new_count: int


@compiled
def predict_biases(model: ObservationModel, biases: Biases, elapsed: float) -> None:
    for j in range(len(biases.variances)):
        if model.bias_indices[j] >= 0:
            decay, means = model.ar_coefficients[j] ** elapsed, biases.means[model.bias_indices[j]]
            biases.variances[j] += (1 - decay * decay) * (
                model.bias_fractions[j] - biases.variances[j]
            )
            for i in range(len(means)):
                means[i] *= float32(decay)


@compiled
def add_log_likelihoods(
    model: ObservationModel,
    fold: int,
    particles: Float32Array,
    biases: Biases,
    values: Array,
    exogenous: Float32Array,
    exponent: float,
    log_likelihoods: Float32Array,
    residuals: Float32Array,
) -> int:
    """Add `exponent` times each particle's log likelihood of `values`, and update `biases`.

    Each channel that is present fills one row of `residuals` with its whitened residuals times
    √exponent. Returns the number of those rows.
    """
    channels = _find_present_channels(values)
    count = len(channels)
    if count == 0 or exponent == 0:
        return 0
    results = evaluate_regression(model.regression, fold, particles, exogenous)
    cholesky = np.zeros((count, count))
    for row in range(count):
        j, residual = channels[row], residuals[row]
        means, shape = results[j], model.shapes[j]
        if model.count_increments[j] > 0:
            observed = max(
                np.rint((values[j] - model.count_offsets[j]) / model.count_increments[j]), 0.0
            )
            _add_negative_binomial(observed, shape, means, exponent, log_likelihoods, residual)
            cholesky[row, row] = 1
            continue
        log_scales, value = results[len(values) + j], float32(values[j])
        inverse_scale = float32(1 / model.residual_scales[j])
        for i in range(len(residual)):
            residual[i] = (value - means[i]) * inverse_scale * exp(-log_scales[i])
        if model.bias_indices[j] >= 0:
            _update_biases(
                biases, j, model.bias_indices[j], model.bias_fractions[j], residual, log_scales
            )
        _whiten_residuals(model.correlation, channels, row, cholesky, residuals)
        _add_student(
            shape, model.innovation_scales[j], residual, log_scales, exponent, log_likelihoods
        )
    root = float32(np.sqrt(exponent))
    for row in range(count):
        for i in range(residuals.shape[1]):
            residuals[row, i] *= root
    return count


@compiled
def _find_present_channels(values: Array) -> Indices:
    channels, count = np.empty(len(values), np.int64), 0
    for j in range(len(values)):
        if not np.isnan(values[j]):
            channels[count] = j
            count += 1
    return channels[:count]


@compiled
def _whiten_residuals(
    correlation: Array, channels: Indices, row: int, cholesky: Array, residuals: Float32Array
) -> None:
    """Compute one `row` of the Cholesky factor of `correlation`, and forward-substitute it."""
    residual, variance = residuals[row], 1.0
    for column in range(row):
        entry = correlation[channels[row], channels[column]]
        for k in range(column):
            entry -= cholesky[row, k] * cholesky[column, k]
        entry = cholesky[row, column] = entry / cholesky[column, column]
        variance -= entry * entry
        if abs(entry) > 0.01:
            for i in range(len(residual)):
                residual[i] -= float32(entry) * clip(residuals[column, i], _MAX_INNOVATION)
    cholesky[row, row] = np.sqrt(variance)
    inverse = float32(1 / cholesky[row, row])
    for i in range(len(residual)):
        residual[i] *= inverse


@compiled
def _add_student(
    degrees_of_freedom: float,
    scale: float,
    residuals: Float32Array,
    log_scales: Float32Array,
    exponent: float,
    log_likelihoods: Float32Array,
) -> None:
    precision = float32(1 / (degrees_of_freedom * scale**2))
    power = float32((degrees_of_freedom + 1) / 2)
    for i in range(len(residuals)):
        cost = power * log(ONE + precision * residuals[i] * residuals[i])
        # Calling `limit_outlier_cost` would round differently, and change saved models' estimates.
        cost = min(cost, _OUTLIER_COST + _OUTLIER_SLOPE * (cost - _OUTLIER_COST))
        log_likelihoods[i] -= float32(exponent) * (cost + log_scales[i])


@compiled
def limit_outlier_cost(cost: Float32) -> Float32:
    """Flatten a negative log likelihood, so that an outlier hardly moves the belief."""
    return min(cost, _OUTLIER_COST + _OUTLIER_SLOPE * (cost - _OUTLIER_COST))


@compiled
def _add_negative_binomial(
    observed: float,
    shape: float,
    log_rates: Float32Array,
    exponent: float,
    log_likelihoods: Float32Array,
    residuals: Float32Array,
) -> None:
    count, dispersion = float32(observed), float32(shape)
    for i in range(len(log_rates)):
        rate = exp(log_rates[i])
        term = count * log_rates[i] - (count + dispersion) * log(dispersion + rate)
        log_likelihoods[i] += float32(exponent) * term
        residuals[i] = (count - rate) / np.sqrt(rate + rate * rate / dispersion + HALF * count)


@compiled
def _update_biases(
    biases: Biases,
    channel: int,
    index: int,
    fraction: float,
    residuals: Float32Array,
    log_scales: Float32Array,
) -> None:
    means, split, variance = biases.means[index], biases.new_count, biases.variances[channel]
    _apply_bias_update(residuals[:split], log_scales[:split], means[:split], fraction, fraction)
    biases.variances[channel] = _apply_bias_update(
        residuals[split:], log_scales[split:], means[split:], fraction, variance
    )


@compiled
def _apply_bias_update(
    residuals: Float32Array,
    log_scales: Float32Array,
    means: Float32Array,
    fraction: float,
    bias_variance: float,
) -> float:
    """A scalar Kalman update, which turns `residuals` into innovations. Returns the variance."""
    variance = bias_variance + 1 - fraction
    root, gain = float32(np.sqrt(variance)), float32(bias_variance / np.sqrt(variance))
    max_bias, log_root = float32(3 * np.sqrt(fraction)), log(root)
    for i in range(len(residuals)):
        residuals[i] = (residuals[i] - means[i]) / root
        means[i] = clip(
            means[i] + gain * clip(residuals[i], float32(2) * _MAX_INNOVATION), max_bias
        )
        log_scales[i] += log_root
    return bias_variance * (1 - bias_variance / variance)
