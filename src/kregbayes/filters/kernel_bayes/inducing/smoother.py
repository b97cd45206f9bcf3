"""Forward-backward smoothing on the inducing states, with thresholded weights."""

from dataclasses import replace

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.model import InducingModel
from kregbayes.filters.kernel_bayes.inducing.state import (
    AUTOCORRELATION,
    PERIOD,
    InducingState,
    RowInputs,
)
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array
from kregbayes.inference.mixtures import Moments, concatenate_moments
from kregbayes.inference.moments import compute_row_moments
from kregbayes.models.inducing.transition import apply_transition, divide_time_step

# Smoothing works in blocks, so that its memory does not grow with the sequence.
_BLOCK_LENGTH, _LOOKAHEAD = 2000, 500
_MIN_RESTART_RATE = 1e-6
"""Bounds the ratio of a smoothed weight to its prediction, where a hint is far from the prior."""


def compute_smoothing_changes(
    model: InducingModel, state: InducingState, inputs: RowInputs
) -> tuple[Estimates, Moments]:
    """The filtered estimates, and the change that the later rows make to the moments of each α."""
    tables, row_count, filtered, changes = model.tables, len(inputs.elapsed), [], []
    periods = tables.columns[PERIOD]
    for start in range(0, row_count, _BLOCK_LENGTH):
        window = inputs.select_rows(slice(start, start + _BLOCK_LENGTH + _LOOKAHEAD))
        block, lookahead = slice(_BLOCK_LENGTH), slice(_BLOCK_LENGTH, None)
        weights = np.empty((len(window.elapsed), *state.mode_shares.shape), np.float32)
        filtered.append(model.filter_rows(state, window.select_rows(block), weights[block])[0])
        model.filter_rows(state.copy(), window.select_rows(lookahead), weights[lookahead])
        weights.clip(0, out=weights)
        before = compute_row_moments(tables.points, weights[block].sum(axis=1), periods)
        _run_backward_pass(model, weights, window)
        after = compute_row_moments(tables.points, weights[block].sum(axis=1), periods)
        shifts = compute_difference(after[0], before[0], periods)
        changes.append(Moments(shifts, after[1] - before[1]))
    return Estimates.concatenate(filtered), concatenate_moments(changes)


def apply_changes(filtered: Estimates, changes: Moments, gain: float) -> Estimates:
    covariances = filtered.covariance + gain * changes.covariances
    return replace(filtered, mean=filtered.mean + gain * changes.means, covariance=covariances)


def _run_backward_pass(model: InducingModel, weights: Float32Array, inputs: RowInputs) -> None:
    """Replace each filtered α (K, m) by α ⊙ T (the next smoothed weights / their prediction)."""
    tables, switches = model.tables, model.tables.transition.switch_probabilities
    restart_rate, prior = max(tables.restart_rate, _MIN_RESTART_RATE), tables.prior / len(switches)
    autocorrelations = tables.columns[AUTOCORRELATION]
    no_values = np.empty((len(switches), 0))

    def apply_substep(sources: Array, values: Array) -> Array:
        arguments = inputs.controls[row], duration, tables.tolerance * sources.max()
        results = [
            apply_transition(tables.transition, model.sparse_rows, k, source, *arguments, values[k])
            for k, source in enumerate(sources)
        ]
        return np.maximum(results, 0)

    for row in range(len(weights) - 1, 0, -1):
        count, duration, fraction = divide_time_step(inputs.elapsed[row], autocorrelations)
        restart = (restart_rate + (1 - fraction)) * prior
        predicted, sources = weights[row - 1] / weights[row - 1].sum(), []
        for _ in range(count):
            sources.append(switches.T @ predicted)
            predicted = apply_substep(sources[-1], no_values)
        ratios = weights[row] / (fraction * predicted + restart)
        restart_term = np.sum(restart * ratios)
        for source in reversed(sources):
            ratios = switches @ apply_substep(source, ratios)
        smoothed = weights[row - 1] * (fraction * ratios + restart_term)
        weights[row - 1] = smoothed / smoothed.sum()
