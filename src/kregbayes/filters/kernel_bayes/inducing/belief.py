"""The belief of `KernelBayesFilter` on inducing states, along one sequence."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from kregbayes.filters.base import Progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.fitting import CalibratedModel
from kregbayes.filters.kernel_bayes.inducing.smoother import (
    apply_changes,
    compute_smoothing_changes,
)
from kregbayes.filters.kernel_bayes.inducing.state import ALPHA, BETA, MEAN, create_state
from kregbayes.filters.kernel_bayes.inducing.step import filter_row
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.boxing import Box, create_box
from kregbayes.inference.compiled import compiled
from kregbayes.inference.embedding import Embedding, Hints
from kregbayes.inference.kernels import KernelSample
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.signed_weights import is_outside
from kregbayes.models.calibration.inflation import InflationCalibrator, inflate_covariance

_NO_VALUES, _NO_CONTROL = np.empty(0), np.ones(1)


class InducingBelief(Belief):
    """Weights α on the inducing states, and the history behind the direct hint."""

    def __init__(self, fitted: CalibratedModel, initial: Embedding | None) -> None:
        self._fitted, self._model, self._initial = fitted, fitted.model, initial
        prior = None if initial is None else (initial.points, initial.weights)
        self._state = create_state(self._model.tables, prior)
        self._box, direct = self._create_box(), fitted.direct_hint_model
        self._direct_state = direct.create_state(initial) if direct else None
        self._no_hints = np.empty((0, 2, fitted.layout.states.width)), _NO_VALUES
        self._is_encoded = bool(self._model.reducer or self._model.feature_map)
        self._monitor = fitted.range_monitor
        self._position: Array | None = None

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        model, hints = self._model, self._no_hints
        if hint is not None or self._direct_state:
            hints = self._collect_hints(observation, control, elapsed, hint)
        channels, features = observation, _NO_VALUES
        if self._is_encoded:
            (channels,), (features,) = model.encode_observations(observation[None])
        encoded = model.control_encoder.transform(control[None])[0] if len(control) else _NO_CONTROL
        mean, covariance, is_unfamiliar, is_lost, is_gap = _advance_state(
            self._box, channels, features, encoded, float(elapsed), *hints
        )
        if is_gap and hint is None:
            is_unfamiliar |= self._monitor_gap(mean, encoded, elapsed)
        else:
            self._position = None
        if isinstance(hint, np.ndarray):
            self._scale_hinted_columns(covariance, hint)
        return Estimates(mean, covariance, is_unfamiliar, is_lost)

    @property
    def posterior(self) -> Embedding:
        """The inducing states, shifted so that the mean includes the hints' exact positions."""
        if self._initial and not self._state.row_count[0]:
            return self._initial
        points = self._model.points + self._state.residuals[MEAN]
        return self._fitted.layout.build_embedding(points, self._state.weights[ALPHA])

    @property
    def prior(self) -> Embedding:
        return self._fitted.layout.build_embedding(self._model.points, self._state.weights[BETA])

    def set_bounds(self, bounds: Array) -> None:
        """The inducing states are within the training range, but the direct hint can leave it."""
        self._monitor = self._monitor.exclude_bounds(bounds)
        if self._direct_state and self._direct_state.linear:
            self._direct_state.linear.belief.set_bounds(bounds)

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate._state = self._state.copy()
        duplicate._box = duplicate._create_box()
        duplicate._direct_state = self._direct_state and self._direct_state.copy()
        return duplicate

    def smooth_sequence(self, sequence: SequenceData, progress: Progress) -> Estimates:
        model, dimension = self._model, self._fitted.layout.states.width
        hints, weights = np.zeros((len(sequence), 2, 2, dimension)), np.zeros((len(sequence), 2))
        for row, observation in enumerate(sequence.observations):
            arguments = sequence.controls[row], sequence.elapsed[row], sequence.get_hint(row)
            moments, row_weights = self._collect_hints(observation, *arguments)
            hints[row, : len(moments)], weights[row, : len(moments)] = moments, row_weights
            progress(1)
        arrays = sequence.observations, sequence.controls, sequence.elapsed
        inputs = model.encode_rows(*arrays, (hints, weights))
        filtered, changes = compute_smoothing_changes(model, self._state, inputs)
        is_gap = np.isnan(inputs.channels[:, model.tables.likelihood.columns]).all(axis=1)
        for row in range(len(sequence)):
            if is_gap[row] and sequence.get_hint(row) is None:
                filtered.unfamiliar[row] |= self._monitor_gap(
                    filtered.mean[row], inputs.controls[row], inputs.elapsed[row]
                )
            else:
                self._position = None
        return self._combine_passes(filtered, changes, is_gap, sequence.hints)

    def _combine_passes(
        self, filtered: Estimates, changes: Moments, is_gap: Mask, hints: Array | None
    ) -> Estimates:
        """Apply the backward pass's `changes`, and calibrate the result."""
        fitted = self._fitted
        hints = np.nan * filtered.mean if hints is None else hints
        # The backward pass reweights α, in which a hint is only its nearest inducing state.
        is_filtered = np.isfinite(hints).any(axis=1)
        changes.means[np.isfinite(hints)] /= 1 + fitted.hint_weight
        changes.covariances[is_filtered] /= 1 + fitted.hint_weight
        estimates = apply_changes(filtered, changes, fitted.smoothing_gain)
        estimates.mean, raw = fitted.layout.wrap_angles(estimates.mean), estimates.covariance
        estimates.covariance = _calibrate_rows(fitted.smoothing_calibrator, raw, is_gap)
        is_filtered[-1] = True  # the last row has no later rows
        estimates.covariance[is_filtered] = _calibrate_rows(
            fitted.calibrator, raw[is_filtered], is_gap[is_filtered]
        )
        self._scale_hinted_columns(estimates.covariance, hints)
        return estimates

    def _scale_hinted_columns(self, covariances: Array, hints: Array) -> None:
        if self._fitted.hint_scales is not None:
            scales = np.where(np.isnan(hints), 1.0, self._fitted.hint_scales)
            covariances *= scales[..., :, None] * scales[..., None, :]

    def _monitor_gap(self, mean: Array, control: Array, elapsed: float) -> bool:
        """Advance by an unobserved row, and return whether the state is out of range."""
        self._position = self._monitor.advance_position(self._position, mean, control, elapsed)
        return is_outside(self._position, *self._monitor.limits)

    def _create_box(self) -> Box:
        model, calibrator = self._model, self._fitted.calibrator
        gap_factors = _derive_gap_calibrator(calibrator).factors
        calibration = calibrator.floors, calibrator.factors, gap_factors, calibrator.ceilings
        return create_box((model.tables, model.sparse_rows, self._state, calibration))

    def _collect_hints(
        self, observation: Array, control: Array, elapsed: float, hint: Hint
    ) -> tuple[Array, Array]:
        """`RowInputs.hints` and `RowInputs.hint_weights`. It advances the direct hint."""
        fitted, parts = self._fitted, [self._no_hints]
        if fitted.direct_hint_model and self._direct_state:
            direct = fitted.direct_hint_model.compute_hint(
                self._direct_state, observation, control, elapsed
            )
            parts.append((direct.moments, direct.compute_weights(fitted.direct_hint_weight)))
        if hint is not None:
            points, weights = self._weigh_targets(hint, observation)
            parts.append((np.stack(np.broadcast_arrays(points, fitted.hint_variances), 1), weights))
        moments, hint_weights = map(np.concatenate, zip(*parts, strict=True))
        return moments, hint_weights

    def _weigh_targets(self, hint: Array | Hints, observation: Array) -> tuple[Array, Array]:
        """A hint at another observation x' counts as one at x, with its μ times k(x', x)²."""
        fitted = self._fitted
        if not isinstance(hint, Hints):
            return hint[None], np.array([fitted.hint_weight])
        targets, rows, weights = hint.resolve_targets(
            fitted.layout.states.width, len(observation), fitted.hint_weight
        )
        rows = np.where(np.isnan(rows), observation, rows)
        sample = KernelSample(fitted.rule.observations_.kernel, rows)
        weights = weights * np.square(sample.compute_kernel_vector(observation))
        shares = [weight * target.shares for weight, target in zip(weights, targets, strict=True)]
        return np.vstack([target.points for target in targets]), np.concatenate(shares)


def _derive_gap_calibrator(calibrator: InflationCalibrator) -> InflationCalibrator:
    """A factor below 1 corrects a multimodal or tempered update, and does not apply without one."""
    return replace(calibrator, factors=calibrator.factors.clip(1))


def _calibrate_rows(calibrator: InflationCalibrator, covariances: Array, is_gap: Mask) -> Array:
    result = calibrator.calibrate_covariances(covariances)
    result[is_gap] = _derive_gap_calibrator(calibrator).calibrate_covariances(covariances[is_gap])
    return result


@compiled
def _advance_state(
    box: Box,
    channels: Array,
    features: Array,
    control: Array,
    elapsed: float,
    hints: Array,
    hint_weights: Array,
) -> tuple[Array, Array, bool, bool, bool]:
    """The fields of one row's `Estimates`, and whether it has no channel, in one call."""
    tables, rows, state, (floors, factors, gap_factors, ceilings) = box.contents
    mean, covariance, is_unfamiliar, is_lost, squares = filter_row(
        tables, rows, state, channels, features, control, elapsed, hints, hint_weights
    )
    is_gap = np.isnan(squares)
    inflate_covariance(covariance, 1.0, floors, gap_factors if is_gap else factors, ceilings)
    return mean, covariance, is_unfamiliar, is_lost, is_gap
