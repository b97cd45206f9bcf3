"""A linear Kalman filter as a source of hints. Unlike a kernel model, it extrapolates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.filters.base import filter_sequence
from kregbayes.filters.baselines.kalman import KalmanFilter
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.fold_fits import fit_fold
from kregbayes.filters.kernel_bayes.inducing.validation import Validation
from kregbayes.filters.layout import Layout
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.models.extrapolation import ExtrapolationLimits
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inducing.data import ALL_FOLDS, TrainingTable
from kregbayes.models.inputs.channels import ChannelScaler
from kregbayes.storage import stored_as

_MAX_CHANNEL_COUNT = 128
"""The Kalman filter's step is cubic in the channels."""
_WARMUP_ROW_COUNT = 50
"""Before a validation segment, since the competing regressions know its history too."""


@dataclass
class LinearState:
    """The Kalman filter's belief, and the state of the outlier gate."""

    belief: Belief
    gate: Array

    def copy(self) -> Self:
        return replace(self, belief=self.belief.copy(), gate=self.gate.copy())


@stored_as("linear_hint_model")
@dataclass(frozen=True)
class LinearHintModel(ExtrapolationLimits):
    """`gate` rejects outliers, which would persist in a linear filter."""

    kalman_filter: KalmanFilter
    gate: ChannelScaler

    @classmethod
    def fit(
        cls, validation: Validation, segments: list[Indices], layout: Layout
    ) -> tuple[Self, Estimates] | None:
        """The model of all rows, and the held-out estimates of fits on `segments`."""
        table = validation.trainer.table
        if layout.observations.width > _MAX_CHANNEL_COUNT:
            return None
        gate = ChannelScaler.fit(table.observations)
        table = replace(
            table, observations=_reject_outliers(gate, table.observations, gate.create_state())
        )
        filters = [
            fit_fold(KalmanFilter(), layout, table, segments, fold) for fold in range(FOLD_COUNT)
        ]
        estimates = Estimates.concatenate(
            [
                _filter_segment(filters[table.folds[rows[0]]], table, rows)
                for rows in validation.segments
            ]
        )
        errors = validation.compute_errors(estimates.mean)
        ranges = cls.measure_ranges(errors, table.states, table.periods)
        model = fit_fold(KalmanFilter(), layout, table, table.sequence_rows, ALL_FOLDS)
        return cls(*ranges, model, gate), estimates

    def predict_row(
        self, state: LinearState, observation: Array, control: Array, elapsed: float
    ) -> Estimates:
        """The estimate, with a leading axis of size 1."""
        row = _reject_outliers(self.gate, observation[None], state.gate)[0]
        estimate = state.belief.advance(row, control, elapsed, None)
        return Estimates(estimate.mean[None], estimate.covariance[None])


def _reject_outliers(gate: ChannelScaler, observations: Array, state: Array) -> Array:
    return np.where(gate.transform(observations, state)[1][:, None], np.nan, observations)


def _filter_segment(model: KalmanFilter, table: TrainingTable, rows: Indices) -> Estimates:
    earlier = np.arange(max(rows[0] - _WARMUP_ROW_COUNT, 0), rows[0] + 1)
    first = max(earlier[table.is_start[earlier]], default=earlier[0])
    sequence = SequenceData(*table.select_sequence(np.arange(first, rows[-1] + 1))[:3])
    return filter_sequence(model._begin(None), sequence, len(table.periods))[-len(rows) :]
