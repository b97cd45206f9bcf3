"""The latent dynamics, and their forward sensitivities.

    w = g(P [z; u]),    z ← Λ z + B [u; w],    y = C [z; u; w]

u ends with a constant 1. Each gᵢ is a kernel expansion of one projection. Λ is block diagonal, with
a rate and a frequency for each mode. It is stable and g is bounded, so no simulation can diverge.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled, inlined
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.storage import stored_as

CENTRES = np.linspace(-2.4, 2.4, 7)
"""Of the kernels, in standard deviations of a projection."""
FEATURE_COUNT = len(CENTRES) + 2
# The features' scales, which set their prior: a polynomial is used only where the data insist.
_QUADRATIC_SCALE, _CUBIC_SCALE, _SIGMOID_SCALE, _MULTIQUADRIC_SCALE = 0.1, 0.02, 0.5, 0.3
_MAX_SUBSTEP_COUNT = 64
"""Bounds the cost of a long time step."""
_MIN_SENSITIVITY = 1e-12
"""A smaller one is set to 0, since subnormal numbers are slow."""


@stored_as("latent_system")
class LatentSystem(NamedTuple):
    """The structure that several vectors of `parameters` share.

    Attributes:
        modes: (n,), each latent state's mode. One that oscillates has two states.
        signs: (n,), −1 and 1 for such a pair, otherwise 0.
        gains: (n,), on the drive, so that the states start at unit variance.
        initial_gains: (n, c), from a sequence's first input to its initial state.
        is_multiquadric: the kernel's shape: a hinge, or else a sigmoid.
        initial_duration: the steps of evidence that the initial state is worth. Until later rows
            outweigh it, a mode adapts faster, as a running mean does. Infinite for no such phase.
        limits: (fits, 2, r), to which the projections are clipped.
        parameters: (fits, count); see `split_parameters`.
    """

    modes: Indices
    signs: Indices
    gains: Array
    initial_gains: Array
    is_multiquadric: bool
    bandwidth: float
    limits: Array
    parameters: Array
    initial_duration: float = np.inf


class Blocks(NamedTuple):
    """Views of a vector of parameters."""

    poles: Array
    drive: Array
    projection: Array
    expansion: Array
    initial: Array
    readout: Array


class _Sensitivities(NamedTuple):
    """The derivatives of the states and of w, by the parameters before the readout."""

    states: Float32Array
    previous: Float32Array
    kernels: Float32Array


@compiled
def split_parameters(system: LatentSystem, values: Array) -> Blocks:
    """`poles` is (2, modes): the logarithms of the rates, and the frequencies."""
    (n, c), r = system.initial_gains.shape, system.limits.shape[2]
    drive = 2 * (system.modes[-1] + 1)
    projection = drive + n * (c + r)
    expansion = projection + r * (n + c)
    initial = expansion + r * FEATURE_COUNT
    return Blocks(
        values[:drive].reshape(2, -1),
        values[drive:projection].reshape(n, -1),
        values[projection:expansion].reshape(r, -1),
        values[expansion:initial].reshape(r, -1),
        values[initial : initial + n],
        values[initial + n :].reshape(-1, n + c + r),
    )


@compiled
def simulate_system(
    system: LatentSystem,
    fit: int,
    state: Array,
    inputs: Array,
    elapsed: Array,
    weights: Array,
    jacobian: Float32Array,
) -> tuple[Array, Array]:
    """Return the outputs and the projections of each row, and update `state`: z, then its age.

    `elapsed` is NaN at a sequence's first row. Unless `jacobian` is empty, it gets one row for each
    nonzero entry of `weights` (rows, outputs): that weight times the output's gradient.
    """
    blocks, (n, c) = split_parameters(system, system.parameters[fit]), system.initial_gains.shape
    r, limits = len(blocks.projection), system.limits[fit]
    width = (system.parameters.shape[1] - blocks.readout.size) * (len(jacobian) > 0)
    derivatives = _allocate_sensitivities(n, r, width)
    outputs, projections = np.zeros((len(inputs), len(blocks.readout))), np.empty((len(inputs), r))
    values, previous, poles = np.zeros(n + c + r), np.empty(n), np.empty((4, n))
    features, step, index = np.empty((2, FEATURE_COUNT)), -1.0, 0
    for k in range(n):
        values[k] = state[k]
    for row in range(len(inputs)):
        for j in range(c):
            values[n + j] = inputs[row, j]
        duration = elapsed[row]
        if np.isnan(duration):
            duration, state[n] = 1.0, 0.0
            _reset_states(system, blocks, values, derivatives.states)
        count = int(min(max(np.rint(duration), 1), _MAX_SUBSTEP_COUNT))
        if duration / count != step or system.initial_duration < np.inf:
            step = duration / count
            _discretize_poles(
                system, blocks, step, system.initial_duration + float(state[n]), poles
            )
        state[n] += duration
        for _ in range(count):
            _apply_kernels(system, blocks, limits, values, features, projections[row], derivatives)
            _advance_modes(system, blocks, poles, step, values, previous, derivatives)
        for output in range(len(blocks.readout)):
            for j in range(len(values)):
                outputs[row, output] += blocks.readout[output, j] * values[j]
            weight = weights[row, output] if width else 0.0
            if weight:
                _write_gradient(blocks, output, weight, values, derivatives, jacobian[index])
                index += 1
    for k in range(n):
        state[k] = values[k]
    return outputs, projections


@inlined
def _allocate_sensitivities(state_count: int, kernel_count: int, width: int) -> _Sensitivities:
    states = np.zeros((state_count, width), float32)
    return _Sensitivities(states, states.copy(), np.zeros((kernel_count, width), float32))


@inlined
def _add_multiple(target: Float32Array, factor: float, source: Float32Array) -> None:
    single = float32(factor)
    for p in range(len(source)):
        target[p] += single * source[p]


@inlined
def _reset_states(
    system: LatentSystem, blocks: Blocks, values: Array, derivatives: Float32Array
) -> None:
    n, c = system.initial_gains.shape
    derivatives.fill(0)
    for k in range(n):
        values[k] = blocks.initial[k]
        for j in range(c):
            values[k] += system.initial_gains[k, j] * values[n + j]
        if derivatives.shape[1]:
            derivatives[k, derivatives.shape[1] - n + k] = 1


@inlined
def _discretize_poles(
    system: LatentSystem, blocks: Blocks, step: float, age: float, poles: Array
) -> None:
    """Write each state's rate times `step`, its decay, and that times the cosine and the sine."""
    for k, mode in enumerate(system.modes):
        poles[0, k], angle = np.exp(blocks.poles[0, mode]) * step, blocks.poles[1, mode] * step
        poles[1, k] = np.exp(-poles[0, k])
        if not system.signs[k]:
            rate = np.exp(blocks.poles[0, mode])
            poles[1, k] *= np.expm1(-rate * age) / np.expm1(-rate * (age + step))
        poles[2, k] = poles[1, k] * np.cos(angle * system.signs[k])
        poles[3, k] = poles[1, k] * np.sin(angle * system.signs[k])


@inlined
def _compute_features(system: LatentSystem, value: float, features: Array) -> None:
    """Write the features of one projection, and their derivatives."""
    features[0, 0], features[1, 0] = _QUADRATIC_SCALE * (value**2 - 1), _QUADRATIC_SCALE * 2 * value
    features[0, 1] = _CUBIC_SCALE * (value**3 - 3 * value)
    features[1, 1] = _CUBIC_SCALE * 3 * (value**2 - 1)
    for k in range(len(CENTRES)):
        distance = (value - CENTRES[k]) / system.bandwidth
        root = np.sqrt(1 + distance**2)
        if system.is_multiquadric:
            offset = np.sqrt(1 + (CENTRES[k] / system.bandwidth) ** 2)
            features[0, 2 + k] = _MULTIQUADRIC_SCALE * (root - offset)
            features[1, 2 + k] = _MULTIQUADRIC_SCALE * distance / (root * system.bandwidth)
        else:
            features[0, 2 + k] = _SIGMOID_SCALE * distance / root
            features[1, 2 + k] = _SIGMOID_SCALE / (root**3 * system.bandwidth)


@inlined
def _apply_kernels(
    system: LatentSystem,
    blocks: Blocks,
    limits: Array,
    values: Array,
    features: Array,
    projections: Array,
    derivatives: _Sensitivities,
) -> None:
    """Write w to the end of `values`, which is [z; u; w]."""
    r, size = blocks.projection.shape
    for i in range(r):
        value = 0.0
        for j in range(size):
            value += blocks.projection[i, j] * values[j]
        projections[i], clipped = value, min(max(value, limits[0, i]), limits[1, i])
        _compute_features(system, clipped, features)
        result = slope = 0.0
        for k in range(FEATURE_COUNT):
            result += blocks.expansion[i, k] * features[0, k]
            slope += blocks.expansion[i, k] * features[1, k] * (clipped == value)
        values[size + i], row = result, derivatives.kernels[i]
        if not len(row):
            continue
        row.fill(0)
        for k in range(len(derivatives.states)):
            _add_multiple(row, slope * blocks.projection[i, k], derivatives.states[k])
        start = blocks.poles.size + blocks.drive.size
        for j in range(size):
            row[start + i * size + j] += slope * values[j]
        for k in range(FEATURE_COUNT):
            row[start + r * size + i * FEATURE_COUNT + k] += features[0, k]


@inlined
def _advance_modes(
    system: LatentSystem,
    blocks: Blocks,
    poles: Array,
    step: float,
    values: Array,
    previous: Array,
    derivatives: _Sensitivities,
) -> None:
    (n, size), r, width = blocks.drive.shape, len(blocks.projection), derivatives.states.shape[1]
    for k in range(n):
        previous[k] = values[k]
        for p in range(width):
            old = derivatives.states[k, p]
            derivatives.previous[k, p] = old if abs(old) > _MIN_SENSITIVITY else 0
    for k in range(n):
        partner, cosine, sine, drive = k - system.signs[k], poles[2, k], poles[3, k], 0.0
        for j in range(size):
            drive += blocks.drive[k, j] * values[n + j]
        gain = (1 - poles[1, k]) * system.gains[k]
        free = cosine * previous[k] + sine * previous[partner]
        values[k] = free + gain * drive
        if not width:
            continue
        row, mode = derivatives.states[k], system.modes[k]
        row.fill(0)
        _add_multiple(row, cosine, derivatives.previous[k])
        _add_multiple(row, sine, derivatives.previous[partner])
        for i in range(r):
            _add_multiple(row, gain * blocks.drive[k, size - r + i], derivatives.kernels[i])
        for j in range(size):
            row[blocks.poles.size + k * size + j] += gain * values[n + j]
        row[mode] += poles[0, k] * (poles[1, k] * system.gains[k] * drive - free)
        rotated = cosine * previous[partner] - sine * previous[k]
        row[blocks.poles.shape[1] + mode] += step * system.signs[k] * rotated


@inlined
def _write_gradient(
    blocks: Blocks,
    output: int,
    weight: float,
    values: Array,
    derivatives: _Sensitivities,
    row: Float32Array,
) -> None:
    readout, r = blocks.readout[output], len(derivatives.kernels)
    row.fill(0)
    for k in range(len(derivatives.states)):
        _add_multiple(row, weight * readout[k], derivatives.states[k])
    for i in range(r):
        _add_multiple(row, weight * readout[len(readout) - r + i], derivatives.kernels[i])
    for j in range(len(values)):
        row[derivatives.states.shape[1] + output * len(values) + j] = weight * values[j]
