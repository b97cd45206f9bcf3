"""The rows on which a latent system is fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices
from kregbayes.models.folded_ridge import FoldedFit, fit_folded_ridge
from kregbayes.models.folds import select_segments
from kregbayes.models.inducing.data import TrainingTable
from kregbayes.models.state_scaler import StateScaler

_RIDGES = 10.0 ** np.arange(-3.0, 5.0)
_SEGMENT_COUNT = 8


@dataclass(frozen=True)
class LatentData:
    """`inputs` end with a constant. `elapsed` is NaN at a start, and `targets` where unknown."""

    inputs: Array
    targets: Array
    elapsed: Array
    folds: Indices

    @classmethod
    def from_table(cls, table: TrainingTable, scaler: StateScaler) -> Self:
        """Its inputs are the signals, with NaN where missing and without the constant."""
        signals = np.hstack([table.observations, table.controls])
        elapsed = np.where(table.is_start, np.nan, table.elapsed)
        return cls(signals, scaler.encode_targets(table.states), elapsed, table.folds)

    @cached_property
    def is_labelled(self) -> Mask:
        return np.isfinite(self.targets[:, 0])

    @cached_property
    def ages(self) -> Indices:
        """The rows since each sequence's start."""
        rows = np.arange(len(self.elapsed))
        return rows - np.maximum.accumulate(rows * np.isnan(self.elapsed))

    @cached_property
    def age_bins(self) -> Indices:
        """Octaves of the age. The last has most labelled rows, and little of the transient."""
        max_age = max(np.median(self.ages[self.is_labelled]) / 2, 1)
        return np.log2(np.minimum(self.ages + 1, max_age)).astype(np.int64)

    @cached_property
    def is_settled(self) -> Mask:
        return self.is_labelled & (self.age_bins == self.age_bins.max())

    def sample_segments(self, max_row_count: int) -> Self:
        """Evenly spaced segments, each of which starts a sequence."""
        starts = np.flatnonzero(self.ages == 0)
        masks, length = np.split(self.is_labelled, starts[1:]), max_row_count // _SEGMENT_COUNT
        segments = select_segments(masks, max_row_count, length)
        rows = np.concatenate([starts[k] + np.r_[part] for k, part in segments])
        elapsed = np.where(np.diff(rows, prepend=rows[0]) == 1, self.elapsed[rows], np.nan)
        return type(self)(self.inputs[rows], self.targets[rows], elapsed, self.folds[rows])

    def fit_ridge(self, features: Array) -> FoldedFit:
        """Regress the targets on `features`, whose last column is the constant."""
        penalty: Array = np.diag(np.r_[np.ones(features.shape[1] - 1), 1e-6])
        getters, rows = (
            (features.__getitem__, self.targets.__getitem__),
            np.flatnonzero(self.is_labelled),
        )
        return fit_folded_ridge(*getters, rows, self.folds, penalty, _RIDGES)
