"""Particles that replay a training trajectory."""

from typing import NamedTuple

import numpy as np

from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.models.dynamics.residual_tree import ResidualTree
from kregbayes.storage import stored_as

_SPEED_HALF_WIDTH = 0.7
"""Of the uniform noise on the rows that a particle advances in one step."""
_DETACHMENT_RATE = 0.003


@stored_as("trajectories")
class Trajectories(NamedTuple):
    """The training points in order. Consecutive rows with one `segment_ids` value are connected."""

    points: Float32Array
    segment_ids: Indices
    folds: Indices

    def drop_fold_fits(self) -> Trajectories:
        return self._replace(folds=np.full_like(self.folds, -1))


@compiled
def follow_trajectories(
    trajectories: Trajectories,
    tree: ResidualTree,
    fold: int,
    particles: Float32Array,
    row_indices: Float32Array,
    elapsed: float,
    attachment_rate: float,
    uniform: Float32Array,
) -> None:
    """Advance each particle with a row index along its trajectory; −1 marks the others.

    Particles detach at random, and others attach to a row of their leaf. `uniform` has 3 samples
    for each particle.
    """
    segment_ids, count = trajectories.segment_ids, len(row_indices)
    leaf_count, tree_row_count = tree.split_values.shape[1], tree.row_indices.shape[1]
    for i in range(count):
        row, sample = int(row_indices[i]), uniform[count + i]
        if row >= 0:
            noise = _SPEED_HALF_WIDTH * np.sqrt(elapsed) * (2 * sample - 1)
            target = row + int(max(elapsed + noise, 0.0) + uniform[i])
            stays = target < len(segment_ids) and segment_ids[target] == segment_ids[row]
            stays = stays and trajectories.folds[target] != fold
            row = target if stays and uniform[2 * count + i] > _DETACHMENT_RATE * elapsed else -1
        elif sample < attachment_rate * elapsed:
            node = 1
            while node < leaf_count:
                value = particles[tree.split_axes[fold, node], i]
                node = 2 * node + (value > tree.split_values[fold, node])
            position = (node - leaf_count + uniform[i]) / leaf_count
            row = tree.row_indices[fold, min(int(position * tree_row_count), tree_row_count - 1)]
        row_indices[i] = row
        if row >= 0:
            for k in range(trajectories.points.shape[1]):
                particles[k, i] = trajectories.points[row, k]
