"""Filter segments of the training rows, each row with the fit that excludes its fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kregbayes.filters.ensemble.member import Member
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices
from kregbayes.inference.mixtures import Moments, concatenate_moments
from kregbayes.models.folds import BLOCK_LENGTH, compute_block_loss, select_segments
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.training_set import TrainingSet

_MAX_WARMUP_ROW_COUNT = 3000


@dataclass(frozen=True)
class CrossValidation:
    """`inputs` has the out-of-fold inputs of all training rows; `segments` are those evaluated.

    Attributes:
        bounds: (2, d), of the scaled states; None without any.
    """

    training: TrainingSet
    inputs: FilterInputs
    segments: list[slice]
    bounds: Array | None = None

    @classmethod
    def from_training_set(
        cls, training: TrainingSet, inputs: FilterInputs, row_count: int, bounds: Array | None
    ) -> Self:
        """Evaluate about `row_count` rows."""
        starts = np.flatnonzero(training.is_start)
        selected = select_segments(
            np.split(training.is_labelled, starts[1:]), row_count, row_count // 4
        )
        segments = [slice(starts[k] + rows.start, starts[k] + rows.stop) for k, rows in selected]
        return cls(training, inputs, segments, bounds)

    @cached_property
    def rows(self) -> Indices:
        return np.concatenate([np.arange(rows.start, rows.stop) for rows in self.segments])

    @cached_property
    def is_labelled(self) -> Mask:
        return self.training.is_labelled[self.rows]

    def start_segments(
        self, member: Member, point_count: int, *, smooths: bool = False
    ) -> Iterator[tuple[Any, FilterInputs]]:
        """A new state of `member` for each segment, and the segment's inputs."""
        for rows in self.segments:
            state = member.create_state(point_count, self.inputs.folds[rows.start], smooths=smooths)
            if self.bounds is not None:
                member.set_bounds(state, self.bounds)
            if member.needs_warmup and not self.training.is_start[rows.start]:
                start = np.flatnonzero(self.training.is_start[: rows.start])[-1]
                earlier = slice(max(start, rows.start - _MAX_WARMUP_ROW_COUNT), rows.start)
                member.filter_rows(state, self.inputs.select_rows(earlier))
            yield state, self.inputs.select_rows(rows)

    def filter_segments(self, member: Member, point_count: int) -> Moments:
        """The moments at `rows`."""
        starts = self.start_segments(member, point_count)
        return concatenate_moments([member.filter_rows(*start)[0] for start in starts])

    def insert_gaps(self) -> Self:
        return replace(self, inputs=self.inputs.insert_gaps())

    def compute_errors(self, means: Array) -> Array:
        """Of the labelled rows among `rows`."""
        return self.training.scaler.subtract(means, self.training.states[self.rows])[
            self.is_labelled
        ]

    def compute_nmse(self, means: Array) -> float:
        return float(
            np.mean(np.square(self.compute_errors(means)) / self.training.scaler.variances)
        )

    def compute_weighted_errors(self, means: Array) -> Array:
        """In standard deviations, times the square root of each row's support weight."""
        return self.compute_errors(means) * self.error_weights

    def compute_loss(self, means: Array) -> float:
        return float(np.mean(np.square(self.compute_weighted_errors(means))))

    def compute_block_losses(self, member: Member, point_count: int) -> Iterator[float]:
        """The loss of each block of rows, computed when it is requested."""
        training, starts = self.training, self.start_segments(member, point_count)
        for segment, (state, inputs) in zip(self.segments, starts, strict=True):
            for start in range(0, len(inputs.elapsed), BLOCK_LENGTH):
                rows = slice(start, start + BLOCK_LENGTH)
                means = member.filter_rows(state, inputs.select_rows(rows))[0].means
                errors = training.scaler.subtract(means, training.states[segment][rows])
                squares = np.square(errors[training.is_labelled[segment][rows]])
                yield compute_block_loss(squares / training.scaler.variances)

    @cached_property
    def error_weights(self) -> Array:
        """(labelled rows, d); see `compute_weighted_errors`."""
        weights = self.training.compute_support_weights(self.rows[self.is_labelled])
        return np.sqrt(weights[:, None] / weights.mean() / self.training.scaler.variances)
