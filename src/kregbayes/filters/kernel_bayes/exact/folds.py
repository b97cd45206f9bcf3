"""Blocked folds of a training sample: the rows to fit on, and held-out segments to filter."""

from dataclasses import dataclass, replace

import numpy as np

from kregbayes.filters.base import filter_sequence
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact.belief import KernelBayesBelief
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.float32 import Indices
from kregbayes.models.folds import assign_folds, select_segments

_FOLD_COUNT = 3
"""Each fold costs one fit per candidate of the search."""
_SEGMENT_COUNT = 12
"""Of held-out rows: few, since a segment's first estimates lack the history."""
_TRAINING_SEGMENT_COUNT = 60
"""Of a training subsample: many, so that it covers the states of the whole sample."""
_MARGIN_FRACTION = 0.01
"""Of the rows. Those next to a held-out block are correlated with it, so they are not fitted."""
_MAX_MARGIN_ROWS = 24


@dataclass(frozen=True)
class Fold:
    """Training rows, and segments with true states that share no row or transition with them."""

    training: TrainingSample
    segments: list[SequenceData]

    def filter_segments(
        self, model: KernelBayesModel, *, use_hints: bool, checks_range: bool = False
    ) -> list[tuple[SequenceData, Estimates]]:
        """Return each segment with the estimates of `model`, which was fitted on `training`."""
        results = []
        for segment in self.segments:
            belief = KernelBayesBelief(model, None, checks_range=checks_range)
            rows = replace(segment, states=None, hints=segment.hints if use_hints else None)
            results.append((segment, filter_sequence(belief, rows, model.layout.states.width)))
        return results


def split_folds(sample: TrainingSample, held_out_rows: Indices, max_row_count: int) -> list[Fold]:
    """Return the folds that have held-out rows and training transitions.

    Args:
        held_out_rows: the ascending indices of the rows to filter.
        max_row_count: the folds' training rows come from a subsample of at most this many.
    """
    row_count = len(sample.states)
    margin = min(int(_MARGIN_FRACTION * row_count), _MAX_MARGIN_ROWS)
    row_folds = assign_folds(np.ones(row_count, bool), _FOLD_COUNT)
    rows = _select_even_segments(row_count, max_row_count, _TRAINING_SEGMENT_COUNT)
    nearby_folds = row_folds.take(rows + np.array([[-margin], [0], [margin]]), mode="clip")
    labelled, folds = replace(sample.rows, states=sample.states), []
    for index in range(_FOLD_COUNT):
        training = sample.select_rows(rows[(nearby_folds != index).all(axis=0)])
        runs = sample.split_into_runs(held_out_rows[row_folds[held_out_rows] == index])
        if runs and len(training.successor_indices):
            folds.append(Fold(training, [labelled[run] for run in runs]))
    return folds


def select_held_out_rows(sample: TrainingSample, max_row_count: int) -> Indices:
    """Return the rows of evenly spaced segments."""
    return _select_even_segments(len(sample.states), max_row_count, _SEGMENT_COUNT)


def select_hinted_rows(sample: TrainingSample, max_row_count: int) -> Indices:
    """Return the rows of segments that each contain a hint, since hints may be sparse."""
    assert sample.rows.hints is not None
    hinted_rows = np.flatnonzero(~np.isnan(sample.rows.hints).all(axis=1))
    anchor_rows = hinted_rows[np.linspace(0, len(hinted_rows) - 1, _SEGMENT_COUNT).astype(int)]
    length = max_row_count // _SEGMENT_COUNT
    # Most rows follow the hint, since it affects only the later estimates.
    rows = anchor_rows[:, None] + np.arange(length) - length // 4
    return np.unique(rows.clip(0, len(sample.states) - 1))


def _select_even_segments(row_count: int, max_row_count: int, segment_count: int) -> Indices:
    masks = [np.ones(row_count, bool)]
    segments = select_segments(masks, max_row_count, max(max_row_count // segment_count, 1))
    return np.r_[*(rows for _, rows in segments)]
