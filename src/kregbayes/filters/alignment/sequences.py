"""Resample a table's values separately in each sequence."""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy import pandas as pd

from kregbayes.errors import InputError
from kregbayes.filters.alignment.resampling import interpolate_states
from kregbayes.filters.quaternions.columns import Quaternions, find_quaternions
from kregbayes.filters.tables import compute_sequence_indices, group_rows
from kregbayes.inference.arrays import Array, Periods, build_period_array
from kregbayes.inference.float32 import Indices

type Resampler = Callable[[Array, Array, Array], Array]
"""From the samples' times, their values and the rows' times, to the values at the rows."""


def pair_sequences(
    labels: pd.Series | None, row_labels: pd.Series | None, sample_count: int, row_count: int
) -> list[tuple[Indices, Indices]]:
    """The samples and the rows of each sequence. Samples without labels serve all sequences."""
    if row_labels is None:
        return [(np.arange(sample_count), np.arange(row_count))]
    if labels is None:
        samples = np.arange(sample_count)
        return [(samples, rows) for rows in group_rows(compute_sequence_indices(row_labels))]
    ids = compute_sequence_indices(pd.concat([row_labels, labels], ignore_index=True))
    groups = ((x[x >= row_count] - row_count, x[x < row_count]) for x in group_rows(ids))
    return [(samples, rows) for samples, rows in groups if len(samples) and len(rows)]


def resample_sequences(
    resample: Resampler,
    times: Array,
    values: Array,
    row_times: Array,
    pairs: list[tuple[Indices, Indices]],
    result: Array,
    name: str,
) -> None:
    """Fill `result` with the `values` of the table `name`, for each of the sequences `pairs`."""
    if not pairs:
        raise InputError(f"No sequence label of {name} is among those of the observations.")
    for samples, rows in pairs:
        if (np.diff(row_times[rows]) < 0).any() or (np.diff(times[samples]) < 0).any():
            raise InputError(
                f"{name} is joined with the observations by time, but the times of one of them "
                "decrease. Sort the rows, or give both a sequence column."
            )
        result[rows] = resample(times[samples], values[samples], row_times[rows])


def create_interpolator(
    states: Array, names: list[str], periods: Periods | None, quaternions: Quaternions | None
) -> Resampler:
    period_array = build_period_array(periods, len(names), names)
    groups = find_quaternions(quaternions, states, names, period_array)
    return partial(interpolate_states, periods=period_array, quaternions=groups)
