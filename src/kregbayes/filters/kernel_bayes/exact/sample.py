"""The training rows and transitions that the paper's filter learns from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array
from kregbayes.inference.kernels import KernelSample
from kregbayes.inference.rules import check_sample_size


@dataclass(frozen=True)
class TrainingSample:
    """The n rows with a complete true state, in order.

    Attributes:
        rows: all of them as one sequence, without imputation.
        states: (n, d).
        successor_indices: the rows that directly follow the previous row in their sequence.
    """

    rows: SequenceData
    states: Array
    successor_indices: NDArray[np.intp]

    @classmethod
    def from_sequences(cls, sequences: list[SequenceData]) -> TrainingSample:
        states = np.vstack(
            [sequence.states for sequence in sequences if sequence.states is not None]
        )
        is_labelled = np.isnan(states).sum(axis=1) == 0
        check_sample_size(int(is_labelled.sum()))
        has_predecessor = np.r_[False, is_labelled[:-1]]
        has_predecessor[np.cumsum([len(sequence) for sequence in sequences[:-1]], dtype=int)] = (
            False
        )
        sequence_hints = [sequence.hints for sequence in sequences if sequence.hints is not None]
        hints = np.vstack(sequence_hints)[is_labelled] if sequence_hints else None
        rows = SequenceData(
            np.vstack([sequence.observations for sequence in sequences])[is_labelled],
            np.vstack([sequence.controls for sequence in sequences])[is_labelled],
            np.concatenate([sequence.elapsed for sequence in sequences])[is_labelled],
            hints if hints is not None and not np.isnan(hints).all() else None,
        )
        return cls(rows, states[is_labelled], np.flatnonzero(has_predecessor[is_labelled]))

    def select_rows(self, indices: NDArray[np.intp]) -> TrainingSample:
        """Return the rows at the ascending `indices`, with the transitions between them."""
        successor_indices = np.flatnonzero(self._find_successors(indices))
        return TrainingSample(self.rows[indices], self.states[indices], successor_indices)

    def split_into_runs(self, indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        """Split the ascending `indices` into runs of consecutive rows of one sequence."""
        return np.split(indices, np.flatnonzero(~self._find_successors(indices)))[1:]

    def _find_successors(self, indices: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Return whether each row of `indices` directly follows the previous one."""
        is_adjacent = np.diff(indices, prepend=indices[:1]) == 1
        return is_adjacent & np.isin(indices, self.successor_indices)


def impute_observations(observations: Array, states: KernelSample) -> Array:
    """Replace each missing value by that channel's value at the nearest training state.

    Unlike a mean, that is a sample from the observation's conditional distribution. A channel that
    is always missing becomes constant.
    """
    missing = np.isnan(observations)
    if not missing.any():
        return observations
    imputed, coordinates = np.where(missing, 0.0, observations), states.coordinates
    for channel in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        missing_rows = np.flatnonzero(missing[:, channel])
        observed_rows = np.flatnonzero(~missing[:, channel])
        nearest = KDTree(coordinates[observed_rows]).query(coordinates[missing_rows])[1]
        imputed[missing_rows, channel] = observations[observed_rows[nearest], channel]
    return imputed
