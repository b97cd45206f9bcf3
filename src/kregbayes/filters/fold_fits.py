"""Fit a filter without one fold of a table."""

import copy

import numpy as np

from kregbayes.filters.base import Filter
from kregbayes.filters.layout import Layout
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.float32 import Indices
from kregbayes.models.inducing.data import TrainingTable


def fit_fold[Model: Filter](
    template: Model, layout: Layout, table: TrainingTable, segments: list[Indices], fold: int
) -> Model:
    """A copy of `template`, fitted on `segments` without the states of `fold`.

    It takes `layout` as given, since `fit` would reject the fewer rows of a small fold.
    """
    sequences = [table.select_sequence(rows) for rows in segments]
    for sequence, rows in zip(sequences, segments, strict=True):
        sequence.states[table.folds[rows] == fold] = np.nan
    model = copy.deepcopy(template).set_params(periods=layout.angle_columns or None)
    model.layout_ = layout
    model._run_fit([SequenceData(**sequence._asdict()) for sequence in sequences])
    return model
