"""Nearest-neighbour distances, which score how far a row is from the training rows."""

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ZERO, Float32Array, Indices


@compiled
def compute_nearest_squared_distances(rows: Array, references: Float32Array) -> Array:
    """From each of `rows` (n, p) to the nearest of `references` (p, m), skipping NaN columns."""
    result = np.empty(len(rows))
    for row in range(len(rows)):
        squares = np.zeros(references.shape[1], np.float32)
        for j in range(len(references)):
            if not np.isnan(rows[row, j]):
                for i in range(len(squares)):
                    squares[i] += (references[j, i] - float32(rows[row, j])) ** 2
        result[row] = max(squares.min(), ZERO)
    return result


def compute_held_out_squared_distances(
    rows: Array, groups: Indices, references: list[Float32Array]
) -> Array:
    """As above, with the rows of group k compared with `references[k]`, which excludes them."""
    result = np.empty(len(rows))
    for group, group_references in enumerate(references):
        is_held_out = groups == group
        result[is_held_out] = compute_nearest_squared_distances(rows[is_held_out], group_references)
    return result
