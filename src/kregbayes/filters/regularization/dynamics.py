"""A hint model as a transition model: with a learned correction and a process noise."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.filters.layout import Layout
from kregbayes.filters.regularization.geometry import StateGeometry
from kregbayes.filters.regularization.held_out import HeldOutRows
from kregbayes.filters.regularization.hint_model import HintModel, call_hint_model
from kregbayes.filters.regularization.regression import (
    MIN_ROW_COUNT,
    FoldRegression,
    compute_residual_covariance,
)
from kregbayes.filters.scoring import compute_column_means
from kregbayes.inference.arrays import Array, Mask, find_saturated
from kregbayes.storage import stored_as

_STEP_RANGE = (0.2, 5.0)
"""In training steps. A shorter transition is mostly noise, and a longer one is a gap."""
_MIN_ELAPSED = 1e-6
"""In training steps: keeps the rate finite between rows with equal times."""
_MAX_CHANGE = 1e3
"""In standard deviations of the training states. A larger change has diverged, and is no hint."""
_ERROR_FLOOR = 1e-3
"""Relative to the mean squared rate: two errors below it are equally good."""


class OneStepErrors(NamedTuple):
    """Ratios of mean squared errors on the true states, over the columns that have a hint.

    Attributes:
        raw_over_constant: the hint model's, over that of predicting no change; or the ratio of
            their variances if that is lower, since inaccurate parameters often add a bias.
        corrected_over_learned: the corrected hint model's, over that of a kernel regression.
    """

    raw_over_constant: float
    corrected_over_learned: float


@stored_as("hint_dynamics")
@dataclass(frozen=True)
class HintDynamics:
    """A rate is a change of state per training step.

    Attributes:
        correction: of the predicted rate, linear in that rate, the state and the control. This
            removes most of the effect of inaccurate parameters.
        noise_covariance: (d, d), of the corrected rate's out-of-fold error.
        is_hinted: (d,), false for a column that is constant, or had too few hints in training.
    """

    hint_model: HintModel
    layout: Layout
    geometry: StateGeometry
    correction: FoldRegression
    noise_covariance: Array
    is_hinted: Mask

    @classmethod
    def fit(
        cls, hint_model: HintModel, layout: Layout, geometry: StateGeometry, rows: HeldOutRows
    ) -> tuple[Self, OneStepErrors] | None:
        """Return None if there are too few transitions, or no column has enough hints."""
        hint_model, elapsed = copy.deepcopy(hint_model), rows.sequence.elapsed
        is_usable = rows.is_labelled & np.roll(rows.is_labelled, 1) & ~rows.is_start
        ends = np.flatnonzero(is_usable & (elapsed >= _STEP_RANGE[0]) & (elapsed <= _STEP_RANGE[1]))
        if len(ends) < MIN_ROW_COUNT:
            return None
        states, controls = rows.states[ends - 1], rows.sequence.controls[ends]
        rates = geometry.subtract(rows.states[ends], states) / elapsed[ends, None]
        predicted = np.vstack([
            _predict_rates(hint_model, layout, geometry, state[None], control, steps)
            for state, control, steps in zip(states, controls, elapsed[ends], strict=True)
        ])  # fmt: skip
        inputs, folds = geometry.build_inputs(states, controls), rows.folds[ends]
        # A rate is censored where the state saturates, and would bias the correction.
        hints = states + predicted * elapsed[ends, None]
        rates[find_saturated(np.array([rows.states[ends], hints]), geometry.bounds).any(0)] = np.nan
        correction, residuals = FoldRegression.fit(
            np.hstack([np.nan_to_num(predicted), inputs]), rates - predicted, folds, is_linear=True
        )
        is_hinted = np.isfinite(residuals).any(axis=0) & np.nan_to_num(rates).any(axis=0)
        if not is_hinted.any():
            return None
        _, learned_residuals = FoldRegression.fit_relevances(inputs, rates, folds)
        errors = np.array([rates, rates - predicted, residuals, learned_residuals]) / geometry.stds
        noise_covariance = compute_residual_covariance(residuals)
        dynamics = cls(hint_model, layout, geometry, correction, noise_covariance, is_hinted)
        return dynamics, _compare_errors(errors[..., is_hinted])

    def predict_changes(self, states: Array, control: Array, elapsed: float, fold: int) -> Array:
        """The change of each of `states` (n, d) in `elapsed` steps; NaN where there is no hint."""
        rates = _predict_rates(
            self.hint_model, self.layout, self.geometry, states, control, elapsed
        )
        inputs = np.hstack([np.nan_to_num(rates), self.geometry.build_inputs(states, control)])
        rates += self.correction.predict(inputs, fold)
        return np.where(self.is_hinted, rates * elapsed, np.nan)

    def compute_noise_covariance(self, elapsed: float) -> Array:
        """Beyond one step it grows quadratically, as for an error in the rate."""
        return self.noise_covariance * elapsed * max(elapsed, 1.0)

    def drop_fold_fits(self) -> Self:
        return replace(self, correction=self.correction.drop_fold_fits())


def _predict_rates(
    model: HintModel,
    layout: Layout,
    geometry: StateGeometry,
    states: Array,
    control: Array,
    elapsed: float,
) -> Array:
    """The uncorrected rates at `states` (n, d), which `model` gets within their bounds."""
    states, time = layout.wrap_angles(geometry.clip(states)), elapsed * (layout.time_step or 1.0)
    with np.errstate(all="ignore"):  # a result that is not finite is no hint
        hints = np.array([call_hint_model(model, state, control, float(time)) for state in states])
        changes = geometry.subtract(hints, states)
    is_valid = np.abs(changes) < _MAX_CHANGE * geometry.stds
    return np.where(is_valid, changes, np.nan) / max(elapsed, _MIN_ELAPSED)


def _compare_errors(errors: Array) -> OneStepErrors:
    """`errors` (4, n, d): of no change, the raw model, the corrected one, and the learned one."""
    constant, raw, corrected, learned = (compute_column_means(np.square(item)) for item in errors)
    floor = _ERROR_FLOOR * constant + np.finfo(float).eps
    variances = [compute_column_means((x - compute_column_means(x)) ** 2) for x in errors[:2]]
    raw_ratios = np.minimum(
        (raw + floor) / (constant + floor), (variances[1] + floor) / (variances[0] + floor)
    )
    ratios = np.array([raw_ratios, (corrected + floor) / (learned + floor)])
    return OneStepErrors(*np.exp(np.log(ratios).mean(axis=1)).tolist())
