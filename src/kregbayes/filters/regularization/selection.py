"""Select a hint model's weights on held-out estimates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kregbayes.filters.layout import Layout
from kregbayes.filters.regularization.dynamics import HintDynamics
from kregbayes.filters.regularization.geometry import StateGeometry
from kregbayes.filters.regularization.held_out import HeldOutRows
from kregbayes.filters.regularization.hint_filter import HintFilter, HintState, Row
from kregbayes.filters.regularization.hint_model import HintModel
from kregbayes.filters.regularization.hint_particles import MAX_DIMENSION, ParticleHintFilter
from kregbayes.filters.regularization.regression import MIN_ROW_COUNT
from kregbayes.filters.regularization.regularizer import HintRegularizer, interpolate_moments
from kregbayes.filters.regularization.sensors import SensorModel
from kregbayes.filters.scoring import compute_column_means
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.inference.mixtures import Moments
from kregbayes.models.calibration.inflation import InflationCalibrator

_ESTIMATE_EXPONENTS = (1e-4, 0.1)
"""Beside the observations. They are small, since the estimate repeats their information."""
_PRIOR_ROW_COUNT = 300
"""At this many held-out rows, a fitted weight and its prior count equally. A few rows seldom show
the learned filter's errors beyond the training range, where only the hint model stays accurate."""
_ACCURATE_RATIO = 1.1
"""Of a learned model's one-step error. Within it, the hint model makes the forecasts."""
_BETTER_RATIO, _MAX_RAW_RATIO = 0.9, 0.05
"""An accurate model is trusted, with a prior weight of 1 instead of 1/2, if it beats the learned
one by the first ratio or, without its correction, "no change" by the second."""
_MAX_PRIOR_COST = 1.5
"""The prior is dropped if it gives this multiple of the held-out loss without a hint."""
_MIN_VARIANCE_FACTOR = 0.7
# A gain is clear if it has this size, and this many standard errors over the blocks.
_MIN_GAIN, _MIN_STANDARD_ERRORS, _BLOCK_COUNT = 0.1, 2.5, MIN_ROW_COUNT


class _Prior(NamedTuple):
    """The hint's prior `weight`, and its `share` of the selected one."""

    weight: float
    share: float


class _Trial(NamedTuple):
    """A candidate at its `weights`, on the labelled rows that have an observation.

    Attributes:
        errors, variances: (n, d), of the regularized estimates.
        losses: (2, n), each row's normalised squared error without and with the hint.
    """

    hint_filter: HintFilter
    weights: Array
    errors: Array
    variances: Array
    losses: Array


def select_regularizer(
    hint_model: HintModel, layout: Layout, bounds: Array | None, rows: HeldOutRows
) -> tuple[HintRegularizer | None, dict[str, float | int | str]]:
    """Return the regularizer, or None for a weight of 0, and its entries of `choices_`."""
    choices: dict[str, float | int | str] = {"class": type(hint_model).__name__, "weight": 0.0}
    geometry = StateGeometry.fit(rows.states, layout, bounds)
    fitted = HintDynamics.fit(hint_model, layout, geometry, rows)
    is_scored = rows.is_labelled & ~np.isnan(rows.sequence.observations).all(axis=1)
    if fitted is None or is_scored.sum() < _BLOCK_COUNT:
        return None, choices
    dynamics, one_step_errors = fitted
    # The correction would turn a useless model into a linear one, which extrapolates badly.
    if one_step_errors.raw_over_constant >= 1:
        return None, choices
    raw_ratio, corrected_ratio = one_step_errors
    is_accurate = corrected_ratio <= _ACCURATE_RATIO
    is_trusted = corrected_ratio < _BETTER_RATIO or (is_accurate and raw_ratio < _MAX_RAW_RATIO)
    best = _select_trial(dynamics, rows, np.flatnonzero(is_scored), is_trusted=is_trusted)
    without_hint, with_hint = best.losses.mean(axis=1).tolist()
    choices |= {"held_out_nmse.without": without_hint, "held_out_nmse.with": with_hint}
    # The true states' transitions are far stronger evidence than a few blocks of filter errors.
    is_used = _has_clear_gain(best.losses) or (is_trusted and best.hint_filter.sensors is not None)
    if not (is_used or is_accurate):
        return None, choices
    hint_filter = best.hint_filter if is_used else HintFilter(dynamics, None, 1.0)
    weights, sensors = best.weights * is_used, hint_filter.sensors
    calibrator = InflationCalibrator.fit(best.errors, best.variances, np.square(geometry.stds))
    # Few rows with correlated errors are too little evidence to narrow the intervals much.
    calibrator = replace(calibrator, factors=calibrator.factors.clip(_MIN_VARIANCE_FACTOR))
    choices |= {
        "weight": float(weights[dynamics.is_hinted].mean()),
        "forecast_weight": float(is_accurate),
        "channel_count": len(sensors.channels) if sensors else 0,
        "estimate_exponent": hint_filter.estimate_exponent,
        "filter": "particle" if isinstance(hint_filter, ParticleHintFilter) else "cubature",
    }
    hint_filter = replace(hint_filter, hint_variances=_estimate_hint_variances(geometry, rows))
    return HintRegularizer(hint_filter.drop_fold_fits(), weights, calibrator, is_accurate), choices


def _estimate_hint_variances(geometry: StateGeometry, rows: HeldOutRows) -> Array | None:
    if rows.sequence.hints is None:
        return None
    squares = np.square(geometry.subtract(rows.sequence.hints, rows.states))
    return compute_column_means(squares) + geometry.min_variances


def _select_trial(
    dynamics: HintDynamics, rows: HeldOutRows, indices: Indices, *, is_trusted: bool
) -> _Trial:
    candidates = [HintFilter(dynamics, None, 1.0)]
    if sensors := SensorModel.fit(dynamics.geometry, rows):
        candidates[:0] = [HintFilter(dynamics, sensors, x) for x in _ESTIMATE_EXPONENTS]
        if len(dynamics.geometry.stds) <= MAX_DIMENSION:
            candidates.insert(0, ParticleHintFilter(dynamics, sensors, _ESTIMATE_EXPONENTS[0]))
    share = _PRIOR_ROW_COUNT / (_PRIOR_ROW_COUNT + len(indices))
    trials = [
        _run_trial(item, rows, indices, _Prior(1.0 if is_trusted and item.sensors else 0.5, share))
        for item in candidates
    ]
    # A near tie goes to the hint that depends least on the learned filter.
    max_loss = (1 + share) * min(trial.losses[1].sum() for trial in trials)
    return next(trial for trial in trials if trial.losses[1].sum() <= max_loss)


def _has_clear_gain(losses: Array) -> bool:
    """Each block's gain is relative, so that one divergence of the filter does not decide."""
    blocks = np.array_split(losses, _BLOCK_COUNT, axis=1)
    without_hint, with_hint = np.array([block.mean(axis=1) for block in blocks]).T
    gains = (without_hint - with_hint) / (without_hint + with_hint + np.finfo(float).tiny)
    is_significant = gains.mean() > _MIN_STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(is_significant and with_hint.sum() < (1 - _MIN_GAIN) * without_hint.sum())


def _run_trial(
    hint_filter: HintFilter, rows: HeldOutRows, indices: Indices, prior: _Prior
) -> _Trial:
    geometry, states = hint_filter.dynamics.geometry, _filter_rows(hint_filter, rows)
    hints = Moments(
        np.array([states[index].mean for index in indices]),
        np.array([states[index].reported_covariance for index in indices]),
    )
    is_hinted = np.array([states[index].is_hinted for index in indices])
    estimates = Moments(
        geometry.clip(rows.estimates.mean[indices]), rows.estimates.covariance[indices]
    )
    residuals = geometry.subtract(rows.states[indices], estimates.means) / geometry.stds
    shifts = geometry.subtract(hints.means, estimates.means) * is_hinted / geometry.stds
    squares = np.square(shifts).sum(axis=0) + np.finfo(float).tiny
    weights = ((residuals * shifts).sum(axis=0) / squares).clip(0, 1)
    shrunk = weights + prior.share * (prior.weight - weights)
    if np.square(residuals - shrunk * shifts).sum() <= _MAX_PRIOR_COST * np.square(residuals).sum():
        weights = shrunk
    means, covariances = interpolate_moments(estimates, hints, weights * is_hinted, geometry)
    errors = geometry.subtract(rows.states[indices], means)
    losses = np.square([residuals, errors / geometry.stds]).mean(axis=2)
    return _Trial(hint_filter, weights, errors, covariances.diagonal(0, 1, 2), losses)


def _filter_rows(hint_filter: HintFilter, rows: HeldOutRows) -> list[HintState]:
    sequence, states, state = rows.sequence, list[HintState](), None
    for index, is_start in enumerate(rows.is_start):
        row = Row(
            sequence.observations[index],
            sequence.controls[index],
            sequence.elapsed[index],
            rows.estimates[index],
            fold=rows.folds[index],
        )
        state = hint_filter.advance(None if is_start else state, row)
        states.append(state._replace(particles=None))
    return states
