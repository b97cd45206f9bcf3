"""The predict step on inducing states: β = Tᵀα.

Row j of T is the distribution of the successor of inducing state j. It is either a Gaussian
increment, or the paper's conditional embedding operator, whose entries are signed. The increments
may switch between K modes, each with its own velocity, and then there is one T for each mode.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import inlined
from kregbayes.inference.float32 import HALF, ZERO, Float32Array, Indices, exp
from kregbayes.storage import stored_as

MIN_NOISE_STD = 1e-6
"""In standard deviations of the states, for a deterministic column."""
_MAX_SUBSTEP_COUNT = 500
"""Bounds the cost of a long time step."""
_MAX_DECAY = 0.1
"""Of the fastest column in a long substep. With more, the linearised drift overshoots."""
_MIN_SIMULATED_FRACTION = 0.01
"""A time step of which the substeps would cover less is not simulated."""
_MIN_MODE_WEIGHT = 1e-20
"""Makes the modes equally likely at a state that the prediction does not reach."""
_STEP_TOLERANCE = 0.02
"""A substep this close to one training step uses the precomputed rows."""
_MIN_ENTRY = 1e-4
"""Relative to the largest off-diagonal entry of a precomputed row. Smaller ones are dropped."""
# In grid spacings: the deviation that a move needs to reach the neighbours, and its lower bound.
_RESOLVED_DEVIATION, _MIN_DEVIATION = 0.5, 0.4


@stored_as("inducing_transition")
class InducingTransition(NamedTuple):
    """Both kinds are linear in the q control features, the first of which is 1.

    Attributes:
        coordinates, periods: (d, m) and (d,); see `CoordinateSystem`.
        spacings, volumes: (m,); see `InducingGrid`.
        drifts: (m, q, d), the mean increment in one training step.
        noise_stds: (d,), of the increment.
        velocities: (K, d), which each mode adds to the drift.
        switch_probabilities: (K, K), from each mode to each, in one training step.
        operator: (m, q, m), which replaces the increments unless it is empty.
    """

    coordinates: Float32Array
    periods: Array
    spacings: Array
    volumes: Float32Array
    drifts: Array
    noise_stds: Array
    velocities: Array
    switch_probabilities: Array
    operator: Float32Array


class SparseRows(NamedTuple):
    """Each mode's T for one training step, in compressed sparse row form; empty with controls."""

    offsets: Indices
    columns: np.ndarray
    values: Float32Array


def precompute_rows(transition: InducingTransition) -> SparseRows:
    count, parts = len(transition.spacings) * (transition.drifts.shape[1] == 1), []
    for mode in range(len(transition.velocities)):
        matrix = _compute_matrix(transition, mode, count)
        magnitudes = np.abs(matrix)
        np.fill_diagonal(magnitudes, 0)
        is_kept = np.abs(matrix) > _MIN_ENTRY * magnitudes.max(axis=1, initial=0, keepdims=True)
        parts.append((is_kept.sum(axis=1), is_kept.nonzero()[1], matrix[is_kept]))
    lengths, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return SparseRows(np.r_[0, np.cumsum(lengths)], columns.astype(np.uint32), values)


@inlined
def _compute_matrix(transition: InducingTransition, mode: int, count: int) -> Float32Array:
    matrix = np.empty((count, count), np.float32)
    for index in range(count):
        _compute_row(transition, mode, index, np.ones(1), 1.0, matrix[index])
    return matrix


@inlined
def divide_time_step(elapsed: float, autocorrelations: Array) -> tuple[int, float, float]:
    """The number of substeps, their duration, and the fraction of `elapsed` that they cover.

    The duration is near one training step if possible. The training distribution replaces the
    prediction for the remaining fraction. `autocorrelations` (d,) are at one training step.
    """
    count = int(min(max(np.rint(elapsed), 1), _MAX_SUBSTEP_COUNT))
    if elapsed <= _MAX_SUBSTEP_COUNT:
        return count, elapsed / count, 1.0
    duration = min(elapsed / count, max(_MAX_DECAY / (1 - autocorrelations.min()), 1.0))
    fraction = min(count * duration / elapsed, 1.0)
    return (count, duration, fraction) if fraction > _MIN_SIMULATED_FRACTION else (1, 1.0, 0.0)


@inlined
def predict_modes(
    transition: InducingTransition,
    rows: SparseRows,
    weights: Array,
    mode_shares: Array,
    control: Array,
    duration: float,
    min_weight: float,
) -> Array:
    """Return the predicted weights, and update `mode_shares` (K, m), which sum to 1 at a state."""
    no_values, mode_count = control[:0], len(mode_shares)
    if mode_count == 1:
        mode = mode_count - 1  # a literal 0 would compile another specialisation
        return apply_transition(
            transition, rows, mode, weights, control, duration, min_weight, no_values
        )
    switched, result = (
        np.dot(transition.switch_probabilities.T, mode_shares),
        np.zeros(len(weights)),
    )
    for mode in range(mode_count):
        source, shares = switched[mode], mode_shares[mode]
        for i in range(len(weights)):
            source[i] *= weights[i]
        moved = apply_transition(
            transition, rows, mode, source, control, duration, min_weight / mode_count, no_values
        )
        for i in range(len(weights)):
            result[i] += moved[i]
            shares[i] = max(moved[i], 0.0) + _MIN_MODE_WEIGHT
    totals = mode_shares.sum(axis=0)
    for mode in range(mode_count):
        for i in range(len(weights)):
            mode_shares[mode, i] /= totals[i]
    return result


@inlined
def apply_transition(
    transition: InducingTransition,
    rows: SparseRows,
    mode: int,
    weights: Array,
    control: Array,
    duration: float,
    min_weight: float,
    successor_values: Array,
) -> Array:
    """Return Tᵀ `weights` or, unless `successor_values` is empty, T `successor_values`.

    The row of a state whose weight is below `min_weight` is taken as that of the identity.
    """
    result, is_backward = np.zeros(len(weights)), len(successor_values) > 0
    is_precomputed = len(rows.offsets) > 1 and abs(duration - 1) <= _STEP_TOLERANCE
    dense = np.empty(0 if is_precomputed else len(weights), np.float32)
    offsets, columns, values = rows.offsets[mode * len(weights) :], rows.columns, rows.values
    for j in range(len(weights)):
        weight = weights[j]
        if abs(weight) < min_weight:
            result[j] += successor_values[j] if is_backward else weight
        elif is_precomputed and is_backward:
            for k in range(offsets[j], offsets[j + 1]):
                result[j] += values[k] * successor_values[columns[k]]
        elif is_precomputed:
            for k in range(np.uint64(offsets[j]), np.uint64(offsets[j + 1])):
                result[columns[k]] += weight * values[k]
        else:
            _compute_row(transition, mode, j, control, duration, dense)
            for i in range(len(successor_values)):
                result[j] += dense[i] * successor_values[i]
            for i in range(0 if is_backward else len(dense)):
                result[i] += weight * dense[i]
    return result


@inlined
def _compute_row(
    transition: InducingTransition,
    mode: int,
    index: int,
    control: Array,
    duration: float,
    row: Float32Array,
) -> None:
    """Write row `index` of T for a substep of `duration`."""
    for i in range(len(row)):
        row[i] = ZERO
    if len(transition.operator):
        probability = duration if duration < 2 else 1.0
        for q in range(len(control)):
            weight, entries = float32(probability * control[q]), transition.operator[index, q]
            for i in range(len(row)):
                row[i] += weight * entries[i]
    else:
        probability = _write_increment_row(transition, mode, index, control, duration, row)
    row[index] += 1 - probability


@inlined
def _write_increment_row(
    transition: InducingTransition,
    mode: int,
    index: int,
    control: Array,
    duration: float,
    row: Float32Array,
) -> float:
    """Write the part of the row that moves, and return its probability.

    An increment far below the grid's spacing would round to no move at all. So it happens with a
    probability below 1 and is larger by its inverse, which keeps the mean and the variance.
    """
    spacing, stds = transition.spacings[index], transition.noise_stds
    shifts, squared_shift, probability = np.zeros(len(stds)), 0.0, 1e-12
    for k in range(len(stds)):
        shifts[k] = duration * transition.velocities[mode, k]
        for q in range(len(control)):
            shifts[k] += duration * control[q] * transition.drifts[index, q, k]
        squared_shift += shifts[k] ** 2
        probability = max(probability, duration * (stds[k] / (_RESOLVED_DEVIATION * spacing)) ** 2)
    probability = min(max(probability, np.sqrt(squared_shift) / spacing), 1.0)
    for k in range(len(stds)):
        values, period = transition.coordinates[k], float32(transition.periods[k])
        centre = float32(values[index] + shifts[k] / probability)
        deviation = max(stds[k] * np.sqrt(duration / probability), _MIN_DEVIATION * spacing)
        inverse, frequency = float32(1 / deviation), float32(1 / period if period > 0 else 0)
        for i in range(len(row)):
            delta = values[i] - centre
            delta = (delta - period * np.floor(delta * frequency + HALF)) * inverse
            row[i] += delta * delta
    # Non-negative floats have the order of their bits, and an integer minimum vectorises.
    bits, min_bits, total = row.view(np.int32), np.int32(2**31 - 1), ZERO
    for i in range(len(row)):
        min_bits = min(min_bits, bits[i])
    nearest = np.int32(min_bits).view(np.float32)
    for i in range(len(row)):
        row[i] = exp(HALF * (nearest - row[i])) * transition.volumes[i]
        total += row[i]
    for i in range(len(row)):
        row[i] *= float32(probability) / total
    return probability
