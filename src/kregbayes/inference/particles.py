"""Operations on weighted particles, stored as (coordinates, particle_count).

With d state columns, rows d + 2k and d + 2k + 1 hold the cosine and sine of the kth angle.
"""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ZERO, Float32Array, Indices, cos, exp, wrap_angle

_MAX_SQUARED_INNOVATION = 9.0
"""In variances. The part of an innovation beyond three standard deviations counts as noise."""


@compiled
def compute_dot(first: Float32Array, second: Float32Array) -> float:
    total = ZERO
    for i in range(len(first)):
        total += first[i] * second[i]
    return float(total)


@compiled
def compute_sum(weights: NDArray[Any]) -> float:
    total = ZERO
    for i in range(len(weights)):
        total += weights[i]
    return float(total)


@compiled
def rescale_weights(weights: Float32Array, total: float) -> None:
    factor = float32(total / max(compute_sum(weights), 1e-30))
    for i in range(len(weights)):
        weights[i] *= factor


@compiled
def reweight_particles(
    weights: Float32Array, log_likelihoods: Float32Array, exponent: float
) -> Float32Array:
    """Return `weights` times the tempered likelihoods, normalised, and with none at 0."""
    maximum = float32(-np.inf)
    for i in range(len(log_likelihoods)):
        maximum = max(maximum, log_likelihoods[i])
    result = np.empty(len(weights), np.float32)
    for i in range(len(weights)):
        likelihood = exp(float32(exponent) * (log_likelihoods[i] - maximum))
        result[i] = max(weights[i], float32(1e-12)) * likelihood
    rescale_weights(result, 1.0)
    for i in range(len(weights)):
        result[i] = max(result[i], float32(1e-15))
    return result


@compiled
def update_angle_features(particles: Float32Array, angle_indices: Indices, dimension: int) -> None:
    """Recompute each angle's cosine and sine."""
    for k in range(len(angle_indices)):
        angles = particles[angle_indices[k]]
        cosines, sines = particles[dimension + 2 * k], particles[dimension + 2 * k + 1]
        for i in range(len(angles)):
            cosines[i], sines[i] = cos(angles[i]), cos(angles[i] - float32(np.pi / 2))


@compiled
def unwrap_angles(
    particles: Float32Array, weights: Float32Array, angle_indices: Indices, dimension: int
) -> None:
    """Move each angle to within π of its circular mean, so that linear operations apply."""
    for k in range(len(angle_indices)):
        angles = particles[angle_indices[k]]
        cosines, sines = particles[dimension + 2 * k], particles[dimension + 2 * k + 1]
        mean = float32(np.arctan2(compute_dot(sines, weights), compute_dot(cosines, weights)))
        for i in range(len(angles)):
            angles[i] = mean + wrap_angle(angles[i] - mean)


@compiled
def apply_square_root_update(
    particles: Float32Array, weights: Float32Array, residuals: Float32Array, precision: float
) -> None:
    """The serial ensemble square-root update, in place.

    Each row of `residuals` is one channel's observation minus each particle's prediction, with
    noise variance 1 / `precision`.
    """
    count = len(weights)
    weighted, increments = np.empty(count, np.float32), np.empty(count, np.float32)
    for channel in range(len(residuals)):
        residual = residuals[channel]
        mean = compute_dot(residual, weights)
        for i in range(count):
            weighted[i] = weights[i] * (residual[i] - float32(mean))
        prior_variance = max(compute_dot(weighted, residual) - mean * compute_sum(weighted), 0.0)
        variance = max(prior_variance + 1 / precision, mean * mean / _MAX_SQUARED_INNOVATION)
        deviation_gain = float32(1 / (1 + np.sqrt(1 - prior_variance / variance)))
        for i in range(count):
            increments[i] = float32(mean) + deviation_gain * (residual[i] - float32(mean))
        rounding_error = compute_sum(weighted)
        # The later channels' residuals are updated as further coordinates.
        for k in range(len(particles) + len(residuals) - channel - 1):
            values = (
                particles[k] if k < len(particles) else residuals[k - len(particles) + channel + 1]
            )
            gain = float32((compute_dot(weighted, values) - rounding_error * values[-1]) / variance)
            for i in range(count):
                values[i] -= gain * increments[i]


@compiled
def sample_systematically(weights: NDArray[Any], count: int, offset: float) -> NDArray[np.uint32]:
    """The indices of `count` draws, at the quantiles (i + 1 − `offset`) / `count` of `weights`."""
    indices = np.zeros(count + 1, np.uint32)
    cumulative, scale = 0.0, count / compute_sum(weights)
    for i in range(len(weights) - 1):
        cumulative += weights[i]
        # The lower bound keeps a NaN weight from giving a negative index.
        indices[max(0, min(int(cumulative * scale + offset), count))] = i + 1
    for i in range(1, count):
        indices[i] = max(indices[i], indices[i - 1])
    return indices[:count]


@compiled
def resample_particles(
    particles: Float32Array,
    labels: Float32Array,
    weights: Float32Array,
    start: int,
    jitter_scale: float,
    uniform_samples: Float32Array,
) -> None:
    """Resample the particles and their `labels` into the indices from `start` on.

    Each particle then shrinks towards the mean, and moves by `jitter_scale` times the difference of
    two others. That separates duplicates, and preserves the mean and covariance.
    """
    count = len(weights) - start
    parents = sample_systematically(weights, count, uniform_samples[0])
    first_lag = int(count * (0.1 + 0.3 * uniform_samples[1]))
    second_lag = int(count * (0.6 + 0.3 * uniform_samples[2]))
    shrinkage = float32(np.sqrt(1 - jitter_scale * jitter_scale))
    gain = float32(jitter_scale / np.sqrt(2))
    resampled = np.empty(2 * count, np.float32)  # stored twice, so that a lag needs no modulo
    for i in range(count):
        resampled[i] = labels[parents[i]]
    for i in range(count):
        labels[start + i] = resampled[i]
    for k in range(len(particles)):
        values = particles[k]
        for i in range(count):
            resampled[i] = resampled[count + i] = values[parents[i]]
        mean = float32(compute_sum(resampled) / len(resampled))
        result, first, second = values[start:], resampled[first_lag:], resampled[second_lag:]
        for i in range(count):
            result[i] = mean + shrinkage * (resampled[i] - mean) + gain * (first[i] - second[i])
    for i in range(len(weights)):
        weights[i] = 0 if i < start else 1 / count
