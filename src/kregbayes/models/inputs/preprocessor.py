"""From raw rows to standardised channels, their temporal features, and exogenous inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Float32Array, Indices, as_float32, quantize
from kregbayes.models.inputs import temporal_features
from kregbayes.models.inputs.channels import LAST_VALUE, ChannelScaler, PrincipalComponents
from kregbayes.models.inputs.events import Evidence, find_events
from kregbayes.models.inputs.temporal_features import (
    FEATURE_COUNT,
    LAST,
    MEANS,
    PREVIOUS,
    WARMUP_FRACTION,
)
from kregbayes.storage import stored_as

_MAX_LAGGED_CONTROL_COUNT = 8
"""With more controls, each gets two exogenous inputs instead of four."""
_TIME_STEP_QUANTILES = (0.02, 0.98)
_MAX_REGULAR_STEP_RATIO = 1.05


class Features(NamedTuple):
    """Each array has one entry a row.

    Attributes:
        channels: the standardised observations.
        signals: the channels, the standardised controls and the logarithm of the time step.
        history: the temporal features of the signals.
        reconstruction_errors: of the PCA; 0 without one.
        event_signals: the channels and the controls, with the outliers that may be real events.
    """

    channels: Array
    signals: Array
    elapsed: Array
    history: Float32Array
    has_outlier: Mask
    reconstruction_errors: Array
    event_signals: Array


class PreprocessorState(NamedTuple):
    """Updated in place by `Preprocessor.transform`."""

    observations: Array
    controls: Array
    history: Array

    def copy(self) -> PreprocessorState:
        return PreprocessorState(*(array.copy() for array in self))


@stored_as("preprocessor")
@dataclass(frozen=True)
class Preprocessor:
    """Causal scaling, PCA and temporal features.

    Attributes:
        time_step_range: of training. The time step is clipped to it as a regression's input.
    """

    observation_scaler: ChannelScaler
    components: PrincipalComponents | None
    control_scaler: ChannelScaler
    time_step_range: tuple[float, float]
    span_ratio: float = temporal_features.DEFAULT_SPAN_RATIO

    @classmethod
    def fit(
        cls,
        observations: Array,
        controls: Array,
        elapsed: Array,
        states: Array,
        rng: np.random.Generator,
    ) -> Self:
        is_event = find_events(states)
        scaler = ChannelScaler.fit(observations, is_event)
        if not len(scaler.columns):
            raise InputError("Every observation column is constant, so none depends on the state.")
        scaled, _ = scaler.transform(observations, scaler.create_state())
        low, high = quantize(np.quantile(elapsed, _TIME_STEP_QUANTILES))
        step_range = (1, 1) if high < _MAX_REGULAR_STEP_RATIO * low else (max(low, 0.01), high)
        return cls(
            scaler,
            PrincipalComponents.fit(scaled, rng),
            ChannelScaler.fit(controls, is_event),
            step_range,
        )

    @property
    def channel_count(self) -> int:
        return len(self.components.scales if self.components else self.observation_scaler.columns)

    @property
    def control_count(self) -> int:
        return len(self.control_scaler.columns)

    @property
    def count_encoding(self) -> tuple[Array, Array]:
        """Each channel's size of one count (0 if it is continuous), and its value at count 0."""
        if self.components:
            return np.zeros(self.channel_count), np.zeros(self.channel_count)
        return self.observation_scaler.count_increments, self.observation_scaler.lower_bounds

    def create_state(self) -> PreprocessorState:
        history = temporal_features.create_state(self._signal_count)
        scalers = self.observation_scaler, self.control_scaler
        return PreprocessorState(scalers[0].create_state(), scalers[1].create_state(), history)

    def transform(
        self, observations: Array, controls: Array, elapsed: Array, state: PreprocessorState
    ) -> Features:
        previous = state.observations[LAST_VALUE].copy(), state.controls[LAST_VALUE].copy()
        channels, has_outlier = self.observation_scaler.transform(observations, state.observations)
        gated = self.control_scaler.transform(controls, state.controls)
        if (has_cause := has_outlier & gated[1]).any():  # unless both have one error code
            peaks = [np.fmax.reduce(np.abs(table), axis=1) for table in (observations, controls)]
            has_cause &= peaks[0] != peaks[1]
        evidence = [Evidence(values, has_cause) for values in previous]
        events = self.observation_scaler.restore_events(
            observations, channels, has_outlier, evidence[0]
        )
        errors = np.zeros(len(channels))
        if self.components:
            channels, errors = self.components.transform(channels)
            events = channels
        elapsed, (low, high) = quantize(elapsed), self.time_step_range
        log_steps = np.log(np.minimum(np.maximum(elapsed, low), high))
        signals = np.concatenate([channels, gated[0], log_steps[:, None]], axis=1)
        history = temporal_features.compute_features(
            signals, elapsed, state.history, self.span_ratio
        )
        controls = self.control_scaler.restore_events(controls, *gated, evidence[1])
        controls = np.where(np.isnan(controls), history[:, LAST, channels.shape[1] : -1], controls)
        events = np.concatenate([events, controls], axis=1)
        return Features(channels, signals, elapsed, history, has_outlier, errors, events)

    def select_exogenous_inputs(self, history: Float32Array) -> Float32Array:
        """The controls, their history, the log time step and, last, the warm-up fraction."""
        return as_float32(history.reshape(len(history), -1)[:, self._exogenous_indices])

    @property
    def _signal_count(self) -> int:
        return self.channel_count + self.control_count + 1

    @cached_property
    def _exogenous_indices(self) -> Indices:
        indices = np.arange(FEATURE_COUNT * self._signal_count).reshape(FEATURE_COUNT, -1)
        features = [LAST, MEANS[1]]
        if self.control_count <= _MAX_LAGGED_CONTROL_COUNT:
            features += [PREVIOUS, MEANS[3]]
        controls = indices[features, self.channel_count : -1]
        return np.r_[controls.ravel(), indices[[LAST, WARMUP_FRACTION], -1]]
