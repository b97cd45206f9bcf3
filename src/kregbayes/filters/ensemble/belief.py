"""An ensemble's belief along one sequence."""

import copy
from typing import Any, Self

import numpy as np

from kregbayes.filters.ensemble.model import EnsembleModel
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.layout import Layout
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding, Hints
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.moments import append_angle_features, compute_moments, match_moments
from kregbayes.models.hint_errors import update_mean_squared_residuals
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.inputs.drift import MAX_RATIO, raise_drift_scores

_HINT_BANDWIDTH = 0.4
"""Of the kernel between a hint's observation and the row's, in standard deviations."""


class EnsembleBelief(Belief):
    """The members' states, and the history of the channels.

    Attributes:
        inputs, member_moments, mixture: of the last row, scaled and before calibration.
        has_retracted: whether the last row showed that the one before it had a spike.
        override: (1,), how far the fallback member took over in the last row.
    """

    inputs: FilterInputs
    member_moments: list[Moments]
    mixture: Moments

    def __init__(self, model: EnsembleModel, layout: Layout, initial: Embedding | None) -> None:
        self._model, self._layout, self._scaler = model, layout, model.input_model.scaler
        self._input_state = model.input_model.create_state()
        self._states = model.create_states(initial)
        self._mean_squared_residuals = np.zeros(layout.states.width)
        self._innovations = np.zeros(model.input_model.preprocessor.channel_count)
        self._calibrated: Moments | None = None
        self._checkpoint: tuple[list[Any], FilterInputs] | None = None
        self.has_retracted, self.override = False, np.zeros(1)

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        model = self._model
        features, inputs = model.input_model.transform(
            observation[None], control[None], np.array([elapsed]), self._input_state
        )
        is_unfamiliar = bool(model.input_model.detector.detect_outliers(features)[0])
        if hint is not None:
            inputs.hints[0] = self._scale_hint(hint, inputs, is_unfamiliar)
        self._retract_spike(inputs)
        if is_event := inputs.is_event.any():
            self._checkpoint = [state.copy() for state in self._states], inputs
        # Each member predicts, then updates.
        results = [
            member.filter_rows(state, inputs)
            for member, state in zip(model.members, self._states, strict=True)
        ]
        self.inputs, self.member_moments = inputs, [moments for moments, _ in results]
        self.mixture, self._weights, self.override = model.mixture_weights.mix_moments(
            self.member_moments, inputs, self._scaler.periods, self.override
        )
        is_unfamiliar |= self._test_innovations()
        covariances = model.calibrator.calibrate_covariances(
            self.mixture.covariances, inputs.drift_scores
        )
        if is_event:  # until the next row, the jump may as well be an outlier
            previous = self._calibrated.means if self._calibrated else np.zeros(1)
            jump = self._scaler.subtract(self.mixture.means, previous)[0]
            covariances = covariances + np.outer(jump, jump)
        self._calibrated = Moments(self.mixture.means, covariances)
        mean, covariance = self.restore_units(self._calibrated)
        # A confined member is never lost, so the flag is the first other member's.
        is_lost = results[model.mixture_weights.is_confined.argmin()][1][0]
        return Estimates(mean[0], covariance[0], is_unfamiliar, bool(is_lost))

    @property
    def posterior(self) -> Embedding:
        """The mixture's points, shifted and scaled to the estimate's mean and variances."""
        scaler, pairs = self._scaler, zip(self._model.members, self._states, strict=True)
        samples, weights = zip(*(member.get_sample(state) for member, state in pairs), strict=True)
        if self._calibrated is None:
            return self._layout.build_embedding(scaler.inverse_transform(samples[0]), weights[0])
        terms = zip(self._weights[:, 0], weights, strict=True)
        joint = np.concatenate([total * weight / weight.sum() for total, weight in terms])
        points, periods = np.vstack(samples)[joint > 0], scaler.periods
        features = append_angle_features(points, periods)
        moments = compute_moments(features, joint[joint > 0], periods, -periods / 2)
        target = self._calibrated.means[0], self._calibrated.covariances[0]
        points = match_moments(points, moments, target, periods)
        return self._layout.build_embedding(scaler.inverse_transform(points), joint[joint > 0])

    @property
    def prior(self) -> Embedding | None:
        for member, state in zip(self._model.members, self._states, strict=True):
            if beta := member.get_beta(state):
                return self._layout.build_embedding(
                    self._scaler.inverse_transform(beta[0]), beta[1]
                )
        return None

    def set_bounds(self, bounds: Array) -> None:
        self._model.set_bounds(self._states, bounds)

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate._input_state = self._input_state.copy()
        duplicate._innovations = self._innovations.copy()
        duplicate._states = [state.copy() for state in self._states]
        return duplicate

    def restore_units(self, moments: Moments) -> Moments:
        means, covariances = self._scaler.inverse_transform_moments(moments)
        return Moments(
            self._layout.wrap_angles(means) if self._layout.angle_columns else means, covariances
        )

    def _test_innovations(self) -> bool:
        """Whether the last row fails the test, which also raises its drift score."""
        if (test := self._model.innovation_test) is None:
            return False
        points = self._scaler.append_angle_features(self.mixture.means)
        ratios = test.compute_ratios(points, self.inputs, self._innovations)
        self.inputs.drift_scores[:] = raise_drift_scores(self.inputs.drift_scores, ratios)
        return bool(ratios[0] > MAX_RATIO)

    def _retract_spike(self, inputs: FilterInputs) -> None:
        """Filter the previous row again without its extreme values, if they did not persist."""
        checkpoint, self._checkpoint, self.has_retracted = self._checkpoint, None, False
        if checkpoint is None:
            return
        states, previous = checkpoint
        before, after = (
            np.abs(x.split_signals()[0][previous.is_event]) for x in (previous, inputs)
        )
        if np.any(after > before / 2):
            return
        signals = np.hstack([previous.channels, previous.split_signals()[1]])
        self._states, self.has_retracted = [state.copy() for state in states], True
        for member, state in zip(self._model.members, self._states, strict=True):
            member.filter_rows(state, previous._replace(signals=signals))

    def _scale_hint(self, hint: Array | Hints, inputs: FilterInputs, is_unfamiliar: bool) -> Array:
        """(2, d): the scaled pseudo-measurement or NaN, and its standard deviation."""
        error_model, weight, extra_variances = self._model.hint_error_model, 1.0, np.zeros(1)
        if isinstance(hint, Hints):
            hint, weight, extra_variances = self._merge_hints(hint, inputs.channels)
        target = self._scaler.transform(hint) - error_model.biases
        self._mean_squared_residuals = update_mean_squared_residuals(
            self._mean_squared_residuals,
            self._scaler.subtract(target, inputs.direct_estimates[0]),
            0.0 if is_unfamiliar else inputs.completeness[0],
        )
        variances = (
            error_model.compute_variances(self._mean_squared_residuals) / weight + extra_variances
        )
        # The members' variances are not yet calibrated, so the hint's must not be either.
        return np.array([target, np.sqrt(variances / self._model.calibrator.median_inflation)])

    def _merge_hints(self, hints: Hints, channels: Array) -> tuple[Array, float, Array]:
        """The targets' mean, total weight and scaled variances, by their observations' kernel."""
        layout, scaler = self._layout, self._scaler
        targets, rows, weights = hints.resolve_targets(
            layout.states.width, layout.observations.width, 1.0
        )
        controls = np.full((len(weights), layout.controls.width), np.nan)
        features = self._model.input_model.preprocessor.transform(
            rows, controls, np.ones(len(weights)), self._input_state.preprocessor.copy()
        )
        squares = np.mean(np.nan_to_num(features.channels - channels) ** 2, axis=1)
        weights = weights * np.exp(-squares / (2 * _HINT_BANDWIDTH**2))
        if weights.sum() < 1e-12:
            return np.full(layout.states.width, np.nan), 1.0, np.zeros(1)
        merged = layout.build_embedding(
            np.vstack([target.points for target in targets]),
            np.concatenate([w * target.shares for w, target in zip(weights, targets, strict=True)]),
        )
        variances = merged.covariance().diagonal()[scaler.order] / np.square(scaler.scales)
        return merged.mean(), float(weights.sum()), variances
