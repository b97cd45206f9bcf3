"""The preprocessed training rows in one table, with their blocked folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices, find_complete_rows
from kregbayes.models.folds import assign_folds, compute_support_weights
from kregbayes.models.inputs.preprocessor import Features, Preprocessor
from kregbayes.models.inputs.temporal_features import compute_sequence_features, select_span_ratio
from kregbayes.models.regression.heteroscedastic import RegressionData
from kregbayes.models.state_scaler import StateScaler

# Simulated sequence starts: their number in each sequence, and the bounds of their spacing in rows.
_RESTART_COUNT, _RESTART_SPACING_BOUNDS = 12, (23, 200)


class LabelledSequence(NamedTuple):
    """One sequence's arrays; `states` has NaN where the true state is unknown."""

    observations: Array
    controls: Array
    elapsed: Array
    states: Array


class AugmentedTrainingSet(NamedTuple):
    """The training rows, then some again as short sequences. `rows` indexes the `TrainingSet`."""

    rows: Indices
    is_start: Mask
    elapsed: Array
    history: Float32Array
    folds: Indices


@dataclass(frozen=True)
class TrainingSet:
    """Scaled training rows of concatenated sequences.

    Attributes:
        states: all NaN in a row whose true state is incomplete.
        is_start: marks each sequence's first row.
    """

    scaler: StateScaler
    preprocessor: Preprocessor
    features: Features
    states: Array
    is_start: Mask
    folds: Indices

    @classmethod
    def from_sequences(
        cls, sequences: Sequence[LabelledSequence], periods: Array, rng: np.random.Generator
    ) -> Self:
        observations, controls, elapsed, states = map(np.concatenate, zip(*sequences, strict=True))
        preprocessor = Preprocessor.fit(observations, controls, elapsed, states, rng)
        states = states[find_complete_rows(states)]
        scaler = StateScaler.fit(states, periods)
        targets = scaler.encode_targets(scaler.transform(states))
        span_ratio = select_span_ratio(targets, len(elapsed) / len(sequences))
        return cls.from_transforms(scaler, replace(preprocessor, span_ratio=span_ratio), sequences)

    @classmethod
    def from_transforms(
        cls, scaler: StateScaler, preprocessor: Preprocessor, sequences: Sequence[LabelledSequence]
    ) -> Self:
        """With a `scaler` and a `preprocessor` that are already fitted."""
        per_sequence = [
            preprocessor.transform(*sequence[:3], preprocessor.create_state())
            for sequence in sequences
        ]
        states = np.concatenate([sequence.states for sequence in sequences])
        is_labelled = find_complete_rows(states)
        states[~is_labelled] = np.nan
        is_start = np.concatenate([np.arange(len(sequence.states)) == 0 for sequence in sequences])
        features = Features(*map(np.concatenate, zip(*per_sequence, strict=True)))
        folds = assign_folds(is_labelled)
        return cls(scaler, preprocessor, features, scaler.transform(states), is_start, folds)

    @cached_property
    def is_labelled(self) -> Mask:
        return np.isfinite(self.states[:, 0])

    @cached_property
    def exogenous_inputs(self) -> Float32Array:
        return self.preprocessor.select_exogenous_inputs(self.features.history)

    @cached_property
    def rates(self) -> Array:
        """The state's change into each row, per training step; NaN across a long gap."""
        elapsed, max_step = self.features.elapsed[:, None], self.preprocessor.time_step_range[1]
        changes = self.scaler.subtract(self.states, np.roll(self.states, 1, axis=0))
        is_transition = ~self.is_start[:, None] & (elapsed > 1e-3) & (elapsed <= 2 * max_step)
        return changes / np.where(is_transition, elapsed, np.nan)

    def compute_support_weights(self, rows: Indices) -> Array:
        points = self.scaler.encode_targets(self.states)
        return compute_support_weights(points, self.folds, np.flatnonzero(self.is_labelled), rows)

    def build_regression_data(
        self, smoothing_factors: tuple[float, ...], targets: Array, *, uses_warmup: bool = False
    ) -> RegressionData:
        """Pair `targets` with each row's state and its velocities at `smoothing_factors`.

        Without `uses_warmup`, the targets are taken as independent of the sequence's age.
        """
        exogenous = self.exogenous_inputs.copy()
        exogenous[:, -1] *= uses_warmup
        states = self.scaler.append_angle_features(self.states)
        velocities = [_smooth_rates(self.rates, self.is_start, f) for f in smoothing_factors]
        points = np.hstack([states, *velocities])
        indices = np.r_[self.scaler.continuous_indices, np.arange(states.shape[1], points.shape[1])]
        control_count, weights = self.preprocessor.control_count, np.ones(len(points))
        return RegressionData(
            points, indices, exogenous, control_count, targets, weights, self.folds
        )

    def build_transition_data(self, smoothing_factors: tuple[float, ...]) -> RegressionData:
        """Pair each row's rate with the previous row's point, weighted by the elapsed time."""
        data = self.build_regression_data(smoothing_factors, self.rates)
        return data._replace(points=np.roll(data.points, 1, axis=0), weights=self.features.elapsed)

    def augment_with_restarts(self) -> AugmentedTrainingSet:
        """Add simulated sequence starts, so that a regression also learns from short histories."""
        row_count, sequence_numbers = len(self.is_start), np.cumsum(self.is_start)
        mean_length = row_count // sequence_numbers[-1]
        spacing = np.clip(mean_length // _RESTART_COUNT, *_RESTART_SPACING_BOUNDS)
        ages = np.arange(row_count) % spacing
        repeated = np.flatnonzero(ages < 3 + spacing // 20)
        repeated = repeated[
            sequence_numbers[repeated] == sequence_numbers[repeated - ages[repeated]]
        ]
        rows = np.r_[np.arange(row_count), repeated]
        is_start, elapsed = np.r_[self.is_start, ages[repeated] == 0], self.features.elapsed[rows]
        history = compute_sequence_features(
            self.features.signals[rows], elapsed, is_start, self.preprocessor.span_ratio
        )
        return AugmentedTrainingSet(rows, is_start, elapsed, history, self.folds[rows])


@compiled
def _smooth_rates(rates: Array, is_start: Mask, smoothing_factor: float) -> Array:
    """The exponential moving average of `rates` (n, d); NaN until a sequence's first rate."""
    velocities = rates.copy()
    for row in range(1, len(rates)):
        for j in range(rates.shape[1]):
            previous, rate = velocities[row - 1, j], rates[row, j]
            if not is_start[row] and not np.isnan(previous):
                updated = previous + smoothing_factor * (rate - previous)
                velocities[row, j] = previous if np.isnan(rate) else updated
    return velocities
