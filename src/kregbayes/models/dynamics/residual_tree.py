"""Out-of-fold transition residuals in a k-d tree, for a local residual bootstrap."""

from typing import Any, NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ZERO, Float32Array, Indices, as_float32, find_complete_rows
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.storage import stored_as

_MAX_ROW_COUNT, _LEAF_SIZE = 8192, 8
_CANDIDATE_COUNT = 4
"""The rows of its leaf among which a particle's approximate nearest neighbour is found."""


@stored_as("residual_tree")
class ResidualTree(NamedTuple):
    """Training rows in the order of a balanced tree's leaves. The first axis is the fold.

    Attributes:
        points: (folds, rows, coordinates).
        residuals: (folds, rows, d), of the next transition, in units of its predicted scale.
        row_indices: (folds, rows), each row's index in the training set.
        split_axes, split_values: (folds, leaves). Node k has the children 2k and 2k + 1.
        metric: each coordinate's weight in distances.
    """

    points: Float32Array
    residuals: Float32Array
    row_indices: Indices
    split_axes: Indices
    split_values: Float32Array
    metric: Float32Array

    def drop_fold_fits(self) -> ResidualTree:
        fields: dict[str, Any] = {name: array[-1:].copy() for name, array in self._asdict().items()}
        return ResidualTree(**fields)._replace(metric=self.metric)


def build_residual_tree(
    points: Array, residuals: Array, folds: Indices, metric: Array, rng: np.random.Generator
) -> ResidualTree:
    """Rows with a NaN residual are excluded."""
    usable = rng.permutation(np.flatnonzero(find_complete_rows(residuals)))
    trees = []
    for fold in range(FOLD_COUNT + 1):
        rows = usable[folds[usable] != fold]
        rows = np.resize(rows if len(rows) else usable, min(len(usable), _MAX_ROW_COUNT))
        order, axes, values = _split_points(points[rows], metric)
        trees.append((rows[order], axes, values))
    rows, axes, values = map(np.array, zip(*trees, strict=True))
    arrays = as_float32(points[rows]), as_float32(residuals[rows]), rows, axes, as_float32(values)
    return ResidualTree(*arrays, as_float32(metric))


def _split_points(points: Array, metric: Array) -> tuple[Indices, Indices, Array]:
    """Split each node at the median of its coordinate with the largest variance."""
    count, order = len(points), np.arange(len(points))
    depth = max(int(np.log2(count / _LEAF_SIZE)), 0)
    axes, values = np.zeros(2**depth, np.int64), np.zeros(2**depth)
    for node_count in 2 ** np.arange(depth):
        boundaries = np.arange(2 * node_count + 1) * count // (2 * node_count)
        starts, medians, sizes = boundaries[:-1:2], boundaries[1::2], np.diff(boundaries[::2])
        scaled = points[order] * metric
        sums, squares = np.add.reduceat(scaled, starts), np.add.reduceat(scaled**2, starts)
        level_axes = np.argmax(squares - sums**2 / sizes[:, None], axis=1)
        nodes = np.repeat(np.arange(node_count), sizes)
        order = order[np.lexsort((points[order, level_axes[nodes]], nodes))]
        below, above = points[order[medians - 1], level_axes], points[order[medians], level_axes]
        axes[node_count : 2 * node_count] = level_axes
        values[node_count : 2 * node_count] = (below + above) / 2
    return order, axes, values


@compiled
def find_leaves(tree: ResidualTree, fold: int, particles: Float32Array) -> Indices:
    """Each particle's leaf, counted from 0."""
    axes, values = tree.split_axes[fold], tree.split_values[fold]
    nodes = np.ones(particles.shape[1], np.int64)
    while nodes[0] < len(values):
        for i in range(len(nodes)):
            node = np.uint64(nodes[i])  # an unsigned index needs no check for wraparound
            nodes[i] = 2 * nodes[i] + (particles[np.uint64(axes[node]), i] > values[node])
    for i in range(len(nodes)):
        nodes[i] -= len(values)
    return nodes


@compiled
def find_neighbours(
    tree: ResidualTree, fold: int, particles: Float32Array, leaves: Indices, uniform: Float32Array
) -> tuple[Indices, Float32Array]:
    """Each particle's nearest of a few rows of its leaf, and the squared distance."""
    points, count = tree.points[fold], particles.shape[1]
    leaf_size = len(points) / tree.split_values.shape[1]
    distances, neighbours = np.full(count, np.inf, np.float32), np.zeros(count, np.uint32)
    candidates, squares = np.empty(count, np.uint32), np.empty(count, np.float32)
    for candidate in range(_CANDIDATE_COUNT):
        for i in range(count):
            position = leaves[i] + (candidate + uniform[i]) / _CANDIDATE_COUNT
            candidates[i], squares[i] = min(int(position * leaf_size), len(points) - 1), ZERO
        for k in range(len(tree.metric)):
            for i in range(count):
                squares[i] += (tree.metric[k] * (points[candidates[i], k] - particles[k, i])) ** 2
        for i in range(count):
            neighbours[i] = candidates[i] if squares[i] < distances[i] else neighbours[i]
            distances[i] = min(distances[i], squares[i])
    return neighbours, distances  # type: ignore[return-value]


@compiled
def sample_rows(
    tree: ResidualTree, leaves: Indices, locality: float, uniform: Float32Array
) -> Indices:
    """A row for each leaf, from its ancestor at the fraction `locality` of the tree's depth."""
    row_count, leaf_count = tree.residuals.shape[1], tree.split_values.shape[1]
    level_count = round((1 - locality) * np.log2(leaf_count))
    node_size = row_count / (leaf_count >> level_count)
    rows = np.empty(len(leaves), np.uint32)
    for i in range(len(leaves)):
        rows[i] = min(int(((leaves[i] >> level_count) + uniform[i]) * node_size), row_count - 1)
    return rows  # type: ignore[return-value]
