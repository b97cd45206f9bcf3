"""One compiled step on the inducing states: predict β, update to α, then regularize by hints."""

import numpy as np

from kregbayes.filters.kernel_bayes.inducing.hint_update import apply_hints
from kregbayes.filters.kernel_bayes.inducing.state import (
    ALPHA,
    AUTOCORRELATION,
    BETA,
    INVERSE_STD,
    MAXIMUM,
    MEAN,
    MINIMUM,
    ORIGIN,
    PERIOD,
    VARIANCE,
    InducingState,
    InducingTables,
    RowInputs,
    compute_grid_moments,
)
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import inlined
from kregbayes.inference.float32 import Float32Array
from kregbayes.inference.signed_weights import MIN_NET_WEIGHT_FRACTION, is_outside, sum_weights
from kregbayes.models.inducing.embedding import apply_embedding_rule
from kregbayes.models.inducing.likelihood import compute_likelihoods
from kregbayes.models.inducing.transition import (
    SparseRows,
    divide_time_step,
    predict_modes,
)

_MIN_LEVERAGE = 0.1
"""Lets hints correct a belief that has collapsed onto the wrong state."""


@inlined
def filter_row(
    tables: InducingTables,
    rows: SparseRows,
    state: InducingState,
    channels: Array,
    features: Array,
    control: Array,
    elapsed: float,
    hints: Array,
    hint_weights: Array,
) -> tuple[Array, Array, bool, bool, float]:
    """Return the fields of `Estimates`, before calibration, and the sum of squared residuals."""
    if state.row_count[0]:
        _predict(tables, rows, state, control, elapsed)
    leverage, squares, is_lost = _update(tables, state, channels, features)
    state.row_count[0] += 1
    mean, covariance = compute_grid_moments(tables, state.weights[ALPHA])
    for j in range(len(mean)):
        mean[j] += state.residuals[MEAN, j]
    if np.any(hint_weights):
        if np.isnan(leverage):
            variance = 0.0
            for j in range(len(mean)):
                variance += covariance[j, j] * tables.columns[INVERSE_STD, j] ** 2 / len(mean)
            leverage = _MIN_LEVERAGE + variance / tables.reference_variance
        covariance = apply_hints(tables, state, mean, covariance, hints, leverage * hint_weights)
    for j in range(len(mean)):
        covariance[j, j] += state.residuals[VARIANCE, j]
        period, origin = tables.columns[PERIOD, j], tables.columns[ORIGIN, j]
        mean[j] = origin + (mean[j] - origin) % period if period else mean[j]
    is_unfamiliar = squares > tables.max_squares or _is_out_of_range(tables, mean)
    return mean, covariance, is_unfamiliar, is_lost, squares


@inlined
def filter_rows(
    tables: InducingTables,
    rows: SparseRows,
    state: InducingState,
    inputs: RowInputs,
    posteriors: Float32Array,
) -> tuple[Array, Array, Mask, Mask, Array]:
    """`filter_row` for each row. It writes α by mode to `posteriors` (rows, K, m), or none."""
    count, dimension = len(inputs.elapsed), tables.columns.shape[1]
    means, covariances = np.empty((count, dimension)), np.empty((count, dimension, dimension))
    is_unfamiliar, is_lost = np.empty(count, np.bool_), np.empty(count, np.bool_)
    squares = np.empty(count)
    for row in range(count):
        mean, covariance, is_unfamiliar[row], is_lost[row], squares[row] = filter_row(
            tables, rows, state, inputs.channels[row], inputs.features[row], inputs.controls[row],
            inputs.elapsed[row], inputs.hints[row], inputs.hint_weights[row],
        )  # fmt: skip
        for j in range(dimension):
            means[row, j] = mean[j]
            for k in range(dimension):
                covariances[row, j, k] = covariance[j, k]
        for mode in range(posteriors.shape[1]):
            for i in range(posteriors.shape[2]):
                posteriors[row, mode, i] = state.weights[ALPHA, i] * state.mode_shares[mode, i]
    return means, covariances, is_unfamiliar, is_lost, squares


@inlined
def _is_out_of_range(tables: InducingTables, mean: Array) -> bool:
    return is_outside(mean, tables.columns[MINIMUM], tables.columns[MAXIMUM])


@inlined
def _compute_min_weight(tolerance: float, weights: Array) -> float:
    largest = 0.0
    for i in range(len(weights)):
        largest = max(largest, weights[i])
    return tolerance * largest


@inlined
def _predict(
    tables: InducingTables, rows: SparseRows, state: InducingState, control: Array, elapsed: float
) -> None:
    weights = state.weights[ALPHA]
    count, duration, fraction = divide_time_step(elapsed, tables.columns[AUTOCORRELATION])
    for substep in range(count):
        if substep:
            _threshold_weights(weights, tables.prior, weights)
        min_weight = _compute_min_weight(tables.tolerance, weights)
        weights = predict_modes(
            tables.transition, rows, weights, state.mode_shares, control, duration, min_weight
        )
    beta, prior_weight = state.weights[BETA], tables.restart_rate + (1 - fraction)
    for i in range(len(beta)):
        beta[i] = fraction * weights[i] + prior_weight * tables.prior[i]
    for j in range(state.residuals.shape[1]):
        if state.residuals[MEAN, j]:
            state.residuals[MEAN, j] *= tables.columns[AUTOCORRELATION, j] ** elapsed


@inlined
def _update(
    tables: InducingTables, state: InducingState, channels: Array, features: Array
) -> tuple[float, float, bool]:
    """Return the hints' leverage or NaN, the sum of squared residuals, and the lost flag."""
    alpha, beta, prior = state.weights[ALPHA], state.weights[BETA], tables.prior
    likelihoods, squares = compute_likelihoods(tables.likelihood, channels)
    if not np.isnan(squares):
        state.residuals.fill(0.0)
    if len(features) and not np.isnan(features[0]) and squares <= tables.max_squares:
        leverage = _update_embedding(tables, beta, features, alpha)
        if not np.isnan(leverage):
            return leverage, squares, False
    _threshold_weights(beta, prior, alpha)
    total = restart_total = 0.0
    for i in range(len(alpha)):
        alpha[i] *= likelihoods[i]
        total += alpha[i]
        restart_total += tables.restart_rate * prior[i] * likelihoods[i]
    _threshold_weights(alpha, prior, alpha)
    return np.nan, squares, restart_total > total / 2


@inlined
def _update_embedding(tables: InducingTables, beta: Array, features: Array, alpha: Array) -> float:
    """Apply the paper's rule, and return the leverage; NaN if its weights are degenerate."""
    weights = beta.copy()
    if not tables.embedding.is_squared:
        _threshold_weights(beta, tables.prior, weights)
    min_weight = _compute_min_weight(tables.tolerance, weights)
    leverage = apply_embedding_rule(tables.embedding, weights, features, min_weight, alpha)
    total, positive_total = sum_weights(alpha)
    if not total > MIN_NET_WEIGHT_FRACTION * max(positive_total, 1.0):
        return np.nan
    for i in range(len(alpha)):
        alpha[i] /= total
    # Negative weights can move the mean out of the inducing states' range.
    return np.nan if _is_out_of_range(tables, compute_grid_moments(tables, alpha)[0]) else leverage


@inlined
def _threshold_weights(weights: Array, fallback: Array, result: Array) -> None:
    """Write the positive part of `weights`, scaled to sum to 1; `fallback` if there is none."""
    total = 0.0
    for i in range(len(weights)):
        total += max(weights[i], 0.0)
    scale = 1 / total
    for i in range(len(weights)):
        result[i] = max(weights[i], 0.0) * scale if 1e-300 < total < np.inf else fallback[i]
