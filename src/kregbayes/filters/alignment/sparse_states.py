"""Complete the training states where they were recorded less often than the observations.

A transition model needs adjacent labelled rows, so the rows between two labels get imputed states.
"""

from dataclasses import replace

import numpy as np

from kregbayes.filters.alignment.bridges import Bridges, sample_column
from kregbayes.filters.alignment.resampling import (
    interpolate_pairs,
    interpolate_states,
    list_column_groups,
)
from kregbayes.filters.layout import Layout
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.angles import compute_angle_origins, wrap_angles

_MIN_LABEL_COUNT = 10
_SEED = 7_340_033
"""Not a small number, which may also have seeded simulated data."""


def move_states_to_observed_rows(
    sequences: list[SequenceData], layout: Layout
) -> list[SequenceData]:
    """If most true states are on rows of their own, replace those rows by interpolated states."""
    masks = [
        (~np.isnan(item.get_states()).all(axis=1), ~np.isnan(item.observations).all(axis=1))
        for item in sequences
    ]
    is_labelled, is_observed = map(np.concatenate, zip(*masks, strict=True))
    if 2 * np.sum(is_labelled & is_observed) >= min(is_labelled.sum(), is_observed.sum()):
        return sequences
    results = []
    for sequence, (is_labelled, is_observed) in zip(sequences, masks, strict=True):
        if (rows := np.flatnonzero(is_observed | ~is_labelled)).size:
            times = np.cumsum(sequence.elapsed)
            states = interpolate_states(
                times, sequence.get_states(), times[rows], layout.periods, layout.quaternions
            )
            elapsed = np.diff(times[rows], prepend=times[rows[0]] - 1)
            results.append(replace(sequence[rows], states=states, elapsed=elapsed))
    return results


def fill_sparse_states(sequences: list[SequenceData], layout: Layout) -> list[SequenceData]:
    """Fill each state column whose median gap between labels is over one row."""
    states = np.vstack([sequence.get_states() for sequence in sequences])
    if not np.isnan(states).any():
        return sequences
    lengths, data, rng = list(map(len, sequences)), None, np.random.default_rng(_SEED)
    sequence_ids = np.repeat(np.arange(len(lengths)), lengths)
    for columns in list_column_groups(layout.states.width, layout.quaternions):
        labels = np.flatnonzero(np.isfinite(states[:, columns]).all(axis=1))
        gaps = np.where(np.diff(sequence_ids[labels]) == 0, np.diff(labels), np.nan)
        if np.isfinite(gaps).sum() < _MIN_LABEL_COUNT - 1 or np.nanmedian(gaps) <= 1:
            continue
        data = data or SequenceData.concatenate(sequences)
        bridges = Bridges(data.elapsed, labels, np.isfinite(gaps))
        values, periods = states[np.ix_(labels, columns)], layout.periods[columns]
        if len(columns) > 1:
            pairs = values[bridges.indices], values[bridges.indices + 1]
            filled = interpolate_pairs(*pairs, bridges.fractions, periods)
        else:
            filled = sample_column(bridges, values[:, 0], periods[0], data, rng)[:, None]
            filled = wrap_angles(filled, periods, compute_angle_origins(values, periods))
        states[np.ix_(bridges.rows, columns)] = filled
    parts = np.split(states, np.cumsum(lengths)[:-1])
    return [replace(item, states=part) for item, part in zip(sequences, parts, strict=True)]
