"""The out-of-fold estimates on which a hint model is evaluated."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices, find_complete_rows
from kregbayes.models.folds import assign_folds, select_segments

_MAX_ROW_COUNT, _SEGMENT_LENGTH = 8000, 1000
"""Each row calls the user's Python code for each candidate, so more rows are subsampled."""


class HeldOutSegment(NamedTuple):
    """Consecutive training rows with their states, and calibrated out-of-fold estimates of them."""

    sequence: SequenceData
    estimates: Estimates


@dataclass(frozen=True)
class HeldOutRows:
    """Concatenated segments. `states` is all NaN in a row whose true state is incomplete."""

    sequence: SequenceData
    estimates: Estimates
    states: Array
    is_start: Mask
    folds: Indices

    @classmethod
    def from_segments(cls, segments: list[HeldOutSegment]) -> Self:
        masks = [find_complete_rows(sequence.get_states()) for sequence, _ in segments]
        selected = select_segments(masks, _MAX_ROW_COUNT, _SEGMENT_LENGTH)
        sequence = SequenceData.concatenate([segments[k].sequence[rows] for k, rows in selected])
        estimates = Estimates.allocate(*sequence.get_states().shape)
        estimates.mean[:] = np.vstack([segments[k].estimates.mean[rows] for k, rows in selected])
        estimates.covariance[:] = np.vstack(
            [segments[k].estimates.covariance[rows] for k, rows in selected]
        )
        is_start = np.concatenate([np.arange(rows.stop - rows.start) == 0 for _, rows in selected])
        is_labelled = find_complete_rows(sequence.get_states())
        states = np.where(is_labelled[:, None], sequence.get_states(), np.nan)
        return cls(sequence, estimates, states, is_start, assign_folds(is_labelled))

    @property
    def is_labelled(self) -> Mask:
        return find_complete_rows(self.states)
