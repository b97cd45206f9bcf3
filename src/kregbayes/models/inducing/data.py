"""The training rows in one table, and the coordinates in which their distances are measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices, find_complete_rows
from kregbayes.inference.moments import append_angle_features
from kregbayes.models.folds import FOLD_COUNT, assign_folds
from kregbayes.models.state_scaler import StateScaler
from kregbayes.models.training_set import LabelledSequence, TrainingSet

ALL_FOLDS = FOLD_COUNT
"""The fold index of the fit that excludes no row."""


@dataclass(frozen=True)
class CoordinateSystem:
    """Maps states to coordinates of unit variance, whose order does not depend on the user's."""

    scaler: StateScaler

    @cached_property
    def periods(self) -> Array:
        """Of the coordinates."""
        return self.scaler.periods / self._scaled_stds

    @property
    def stds(self) -> Array:
        return self.scaler.stds

    def transform(self, states: Array) -> Array:
        return self.scaler.transform(states) / self._scaled_stds

    def inverse_transform(self, coordinates: Array) -> Array:
        return self.scaler.inverse_transform(coordinates * self._scaled_stds)

    def subtract(self, first: Array, second: Array) -> Array:
        return compute_difference(first, second, self.periods)

    def embed_angles(self, coordinates: Array) -> Array:
        """Points in a Euclidean space, in which each angle lies on a circle of its period."""
        radii = np.repeat(self.periods[self.periods > 0], 2) / (2 * np.pi)
        features = append_angle_features(coordinates, self.periods).T
        features[:, len(self.periods) :] *= radii
        return features[:, self.scaler.continuous_indices]

    @cached_property
    def _scaled_stds(self) -> Array:
        return np.sqrt(self.scaler.variances)


@dataclass(frozen=True)
class TrainingTable:
    """Concatenated sequences. `states` has NaN where unknown, and `is_start` marks first rows."""

    states: Array
    observations: Array
    controls: Array
    elapsed: Array
    is_start: Mask
    folds: Indices
    periods: Array

    @classmethod
    def from_training_sets(cls, parts: Iterable[TrainingSet], *, keeps_events: bool) -> Self:
        """In scaled units. For `keeps_events`, see `Features.event_signals`."""
        arrays = []
        for part in parts:
            features, periods = part.features, part.scaler.periods
            exogenous = part.exogenous_inputs[:, : part.preprocessor.control_count]
            signals = (
                features.event_signals if keeps_events else np.c_[features.channels, exogenous]
            )
            inputs = np.hsplit(signals, [features.channels.shape[1]])
            arrays.append((part.states, *inputs, features.elapsed, part.is_start))
        states, channels, controls, elapsed, is_start = map(
            np.concatenate, zip(*arrays, strict=True)
        )
        folds = assign_folds(find_complete_rows(states))
        return cls(states, channels, controls, elapsed, is_start, folds, periods)

    @cached_property
    def is_labelled(self) -> Mask:
        return find_complete_rows(self.states)

    @cached_property
    def labelled_rows(self) -> Indices:
        return np.flatnonzero(self.is_labelled)

    @cached_property
    def successor_rows(self) -> Indices:
        """The labelled rows that follow a labelled row of their sequence, after some time."""
        has_predecessor = np.roll(self.is_labelled, 1) & ~self.is_start
        return np.flatnonzero(self.is_labelled & has_predecessor & (self.elapsed > 0))

    @cached_property
    def sequence_rows(self) -> list[Indices]:
        return np.split(np.arange(len(self.states)), np.flatnonzero(self.is_start)[1:])

    @cached_property
    def geometry(self) -> CoordinateSystem:
        return CoordinateSystem(StateScaler.fit(self.states[self.labelled_rows], self.periods))

    @cached_property
    def coordinates(self) -> Array:
        return self.geometry.transform(self.states)

    def select_sequence(self, rows: Indices) -> LabelledSequence:
        arrays = self.observations, self.controls, self.elapsed, self.states
        return LabelledSequence(*(array[rows] for array in arrays))

    def list_sequences(self) -> list[LabelledSequence]:
        return list(map(self.select_sequence, self.sequence_rows))

    def exclude_fold(self, rows: Indices, fold: int) -> Indices:
        """The `rows` of the other folds; all of them if that leaves none."""
        remaining = rows[self.folds[rows] != fold]
        return remaining if len(remaining) else rows


def sample_rows(rows: Indices, count: int) -> Indices:
    """At most `count` of `rows`. They are random, since a stride can alias with a pattern."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
