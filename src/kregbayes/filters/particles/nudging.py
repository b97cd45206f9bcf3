"""Nudging: relax the particles towards the direct estimate."""

import numpy as np
from numpy import float32

from kregbayes.filters.particles.state import (
    HAS_INITIAL_PRIOR,
    INJECTION_RATIO,
    NUDGING_STREAM,
    OBSERVATION_COUNT,
    STEP_COUNT,
    ParticleSet,
    get_uniform_samples,
)
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import HALF, Float32Array, wrap_angle
from kregbayes.inference.particles import compute_dot, rescale_weights, update_angle_features
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_space import StateSpaceModel

_WARMUP_EXPONENT = 2.5
"""The nth direct estimate has the weight n^(exponent − 1), since its history is longer."""
_MAX_SQUARED_INNOVATION = 36.0
"""In variances. Beyond it the filter is lost, and restarts its average at `_RESTART_COUNT`."""
_RESTART_COUNT = 6


@compiled
def nudge_particles(
    model: StateSpaceModel,
    min_gain: float,
    particles: ParticleSet,
    inputs: FilterInputs,
    row: int,
    periods: Array,
) -> bool:
    """Move each particle towards the perturbed direct estimate; return whether it was lost.

    The gain exceeds `min_gain` early in a sequence and for a wide belief, and falls with the drift
    score. A particle that replays a trajectory is not moved.
    """
    transition, counters, estimate = (
        model.transition_model,
        particles.counters,
        inputs.direct_estimates[row],
    )
    weights, dimension, is_lost = _exclude_injected(particles.weights), len(estimate), False
    precision, rate = (
        inputs.drift_scores[row] ** -1.5,
        max(min_gain, _get_warmup_rate(counters[OBSERVATION_COUNT])),
    )
    particles.mean_precision[0] += rate * (precision - particles.mean_precision[0])
    for j in range(dimension):
        states, error = particles.values[j], model.estimate_errors[j]
        deltas, mean, variance = _compute_innovations(states, weights, estimate[j], periods[j] > 0)
        if mean**2 > _MAX_SQUARED_INNOVATION * (variance + error**2):
            counters[OBSERVATION_COUNT] = min(counters[OBSERVATION_COUNT], _RESTART_COUNT)
            counters[HAS_INITIAL_PRIOR] = 0
            is_lost, rate = True, max(rate, _get_warmup_rate(counters[OBSERVATION_COUNT]))
        fraction = min(rate * precision / particles.mean_precision[0], 1.0)
        if counters[HAS_INITIAL_PRIOR]:  # the direct estimate does not use that prior
            fraction = min_gain * counters[OBSERVATION_COUNT] / (counters[OBSERVATION_COUNT] + 10)
        gain = float32(inputs.completeness[row] * max(fraction, variance / (variance + error**2)))
        uniform = get_uniform_samples(
            model.uniform_samples, counters[STEP_COUNT], NUDGING_STREAM + j
        )
        noise_range = float32(error * 12**0.5)
        for i in range(len(deltas)):
            is_detached = float32(particles.trajectory_rows[i] < 0)
            deltas[i] = gain * (deltas[i] + noise_range * (uniform[i] - HALF)) * is_detached
            states[i] += deltas[i]
        if counters[STEP_COUNT]:
            first_velocity = dimension + 2 * len(transition.angle_indices) + j
            velocities = particles.values[first_velocity::dimension]
            _nudge_velocities(velocities, transition.smoothing_factors, min_gain, deltas)
    update_angle_features(particles.values, transition.angle_indices, dimension)
    return is_lost


@compiled
def _nudge_velocities(
    velocities: Float32Array, smoothing_factors: Float32Array, gain: float, deltas: Float32Array
) -> None:
    for k in range(len(smoothing_factors)):
        for i in range(len(deltas)):
            velocities[k, i] += float32(gain) * smoothing_factors[k] * deltas[i]


@compiled
def _get_warmup_rate(observation_count: int) -> float:
    return _WARMUP_EXPONENT / (_WARMUP_EXPONENT + observation_count)


@compiled
def _exclude_injected(weights: Float32Array) -> Float32Array:
    result = weights.copy()
    for i in range(len(result) // INJECTION_RATIO):
        result[i] = 0
    rescale_weights(result, 1.0)
    return result


@compiled
def _compute_innovations(
    states: Float32Array, weights: Float32Array, estimate: float, is_angle: bool
) -> tuple[Float32Array, float, float]:
    """`estimate` minus each of `states`, with the weighted mean and variance."""
    deltas = np.empty(len(states), np.float32)
    for i in range(len(deltas)):
        delta = float32(estimate) - states[i]
        deltas[i] = wrap_angle(delta) if is_angle else delta
    mean, variance = compute_dot(deltas, weights), 0.0
    for i in range(len(deltas)):
        variance += weights[i] * (deltas[i] - mean) ** 2
    return deltas, mean, variance
