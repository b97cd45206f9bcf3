"""A Markov chain of velocities, for a state that keeps its direction over many rows."""

from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.models.inducing.data import TrainingTable, sample_rows
from kregbayes.models.inducing.grid import InducingGrid
from kregbayes.models.inducing.regression import SEARCH_ROW_COUNT
from kregbayes.models.inducing.transition import MIN_NOISE_STD

_MODE_COUNT = 8
_PSEUDOCOUNT = 0.1
"""Of each switch, so that none is impossible."""


class VelocityModes(NamedTuple):
    """The k-means centres of the increments, as the fields of an `InducingTransition`."""

    velocities: Array
    switch_probabilities: Array
    noise_stds: Array

    @classmethod
    def fit(cls, table: TrainingTable, rows: Indices) -> Self:
        """From the transitions into `rows`."""
        geometry, coordinates = table.geometry, table.coordinates
        rates = (
            geometry.subtract(coordinates[rows], coordinates[rows - 1]) / table.elapsed[rows, None]
        )
        sample = rates[sample_rows(np.arange(len(rows)), SEARCH_ROW_COUNT)]
        centres = InducingGrid.fit(geometry, sample, _MODE_COUNT, spread=0.0)
        modes, is_adjacent = centres.find_nearest(rates), np.diff(rows) == 1
        counts = np.full((len(centres.prior),) * 2, _PSEUDOCOUNT)
        np.add.at(counts, (modes[:-1][is_adjacent], modes[1:][is_adjacent]), 1)
        stds = geometry.subtract(rates, centres.coordinates[modes]).std(axis=0) + MIN_NOISE_STD
        return cls(centres.coordinates, counts / counts.sum(axis=1, keepdims=True), stds)

    @property
    def persistence(self) -> float:
        """The mean probability of keeping a mode."""
        return float(self.switch_probabilities.diagonal().mean())
