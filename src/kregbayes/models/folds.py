"""Blocked cross-validation folds, and evenly spaced segments of long recordings.

An array with a fold axis has the fit without each fold, then the fit on all rows. Once training
ends, only the last is kept, at index 0.
"""

from collections.abc import Callable
from itertools import pairwise, starmap

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.spatial.distance import cdist

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices

FOLD_COUNT = 4
_BLOCKS_PER_FOLD = 2
"""With one, a slow drift would put a whole fold outside the training range."""
BLOCK_LENGTH, LOSS_EXPONENT = 100, 0.75
"""A loss sums this power of the nmse of runs of this many rows, so that one divergence does not
decide a comparison."""
_DIVERSE_FRACTION = 0.3
# The minimum bandwidth, and the minimum value, of the support weights.
_MIN_SUPPORT_BANDWIDTH, _MIN_SUPPORT_WEIGHT = 0.1, 0.05


def assign_folds(is_labelled: Mask, fold_count: int = FOLD_COUNT) -> Indices:
    """Each row's fold. Its contiguous blocks have equally many labelled rows."""
    ranks = np.cumsum(is_labelled) - is_labelled
    return ranks * _BLOCKS_PER_FOLD * fold_count // (is_labelled.sum() + 1) % fold_count


def select_segments(
    label_masks: list[Mask], max_row_count: int, segment_length: int
) -> list[tuple[int, slice]]:
    """(sequence index, rows) of all sequences, or of segments with about `max_row_count` rows.

    `label_masks` marks each sequence's rows that have a true state.
    """
    segments = _split_segments(label_masks, max_row_count, segment_length)
    return [segments[k] for k in _space_evenly(segments, max_row_count)]


def select_diverse_segments(
    label_masks: list[Mask],
    max_row_count: int,
    segment_length: int,
    describe_segment: Callable[[int, slice], Array],
) -> list[tuple[int, slice]]:
    """As `select_segments`, but some are selected for descriptions that are unlike the others.

    Evenly spaced segments alone would miss a rare regime.
    """
    segments = _split_segments(label_masks, max_row_count, segment_length)
    count = len(_space_evenly(segments, max_row_count))
    if count == len(segments):
        return segments
    selected = _space_evenly(segments, round((1 - _DIVERSE_FRACTION) * max_row_count))
    values = np.ma.masked_invalid(list(starmap(describe_segment, segments)))
    points = np.ma.filled((values - values.mean(axis=0)) / values.std(axis=0), 0)
    distances = cdist(points, points[selected], "chebyshev").min(axis=1)
    for _ in range(count - len(selected)):
        distances[selected] = -1
        selected.append(int(distances.argmax()))
        # Similar segments keep half of their distance, so a regime can get several.
        nearest = cdist(points, points[selected[-1:]], "chebyshev")[:, 0]
        distances = np.minimum(distances, (distances + nearest) / 2)
    return [segments[k] for k in sorted(selected)]


def _split_segments(
    label_masks: list[Mask], max_row_count: int, segment_length: int
) -> list[tuple[int, slice]]:
    keeps_all = sum(map(len, label_masks)) <= max_row_count
    segments = []
    for index, mask in enumerate(label_masks):
        segment_count = 1 if keeps_all else -(-len(mask) // segment_length)
        boundaries = (np.arange(segment_count + 1) * len(mask) // segment_count).tolist()
        slices = starmap(slice, pairwise(boundaries))
        segments += [(index, rows) for rows in slices if mask[rows].any()]
    return segments


def _space_evenly(segments: list[tuple[int, slice]], max_row_count: int) -> list[int]:
    row_count = sum(rows.stop - rows.start for _, rows in segments)
    count = min(len(segments), max(round(len(segments) * max_row_count / row_count), 1))
    return [(2 * k + 1) * len(segments) // (2 * count) for k in range(count)]


def compute_block_loss(squares: Array) -> float:
    """The loss of one block of rows, in proportion to their count, from their squared errors."""
    return float(squares.sum() ** LOSS_EXPONENT * len(squares) ** (1 - LOSS_EXPONENT))


def compute_support_weights(
    points: Array, folds: Indices, references: Indices, rows: Indices
) -> Array:
    """Weights of held-out `rows`, which are low if no reference row of another fold is near.

    Such a row tests extrapolation, which the fit on all rows does not need there. `points` are the
    standardised states.
    """
    distances = np.zeros(len(rows))
    for fold in range(FOLD_COUNT):
        is_held_out = folds[rows] == fold
        tree = KDTree(points[references[folds[references] != fold]])
        distances[is_held_out] = tree.query(points[rows[is_held_out]], eps=1)[0]
    bandwidth = max(_MIN_SUPPORT_BANDWIDTH, 2 * np.median(distances))
    return np.exp(-np.square(distances / bandwidth)) + _MIN_SUPPORT_WEIGHT
