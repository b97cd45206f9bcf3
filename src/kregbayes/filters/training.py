"""Validate the arguments of `fit`, and estimate the layout that later input must match."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.alignment.frames import FrameAligner
from kregbayes.filters.alignment.sparse_states import (
    fill_sparse_states,
    move_states_to_observed_rows,
)
from kregbayes.filters.column_roles import DATA_ARGUMENTS, LABEL_NAMES
from kregbayes.filters.layout import Layout
from kregbayes.filters.quaternions.columns import (
    Quaternions,
    find_quaternions,
    normalize_quaternions,
)
from kregbayes.filters.quaternions.encoding import QuaternionEncoding
from kregbayes.filters.row_lists import stack_row_lists
from kregbayes.filters.sentinels import (
    find_sentinels,
    mask_sentinels,
    pad_sentinels,
    report_sentinels,
)
from kregbayes.filters.sequences import (
    Arguments,
    SequenceData,
    build_sequences,
    fill_controls,
    is_sequence_list,
    prefix_errors,
    split_arguments,
)
from kregbayes.filters.training_tables import DataTables, read_training_tables
from kregbayes.inference.angles import compute_angle_origins
from kregbayes.inference.arrays import Array, Periods, build_period_array
from kregbayes.inference.columns import Columns

# With less data, no rows can be held out for validation.
MIN_TRAINING_ROWS = 10
MIN_TRANSITIONS = 5

MAX_STATE_COLUMNS = 100
"""Each estimate has a (d, d) covariance, and a wider table is usually a transposed one."""

_INLIER_QUANTILES = (0.01, 0.99)
"""The range of a state column, which up to 1% of outliers on each side do not affect."""
_OUTLIER_RANGES = 10
"""In multiples of that range: far enough that heavy tails are kept."""

_TRANSPOSE_SUGGESTION = " Are the arrays transposed? Each row is one step."

_log = logging.getLogger(__name__)


def read_training_data(
    periods: Periods | None,
    quaternions: Quaternions | None,
    arguments: Arguments,
    *,
    use_hints: bool,
) -> tuple[Layout, list[SequenceData]]:
    """Return the layout and the sequences of the training data, from the arguments of `fit`."""
    items = _read_items(arguments, use_hints, FrameAligner(LABEL_NAMES, periods, quaternions))
    has_times = items[0]["times"] is not None
    columns = {argument: _read_columns(items, argument) for argument in DATA_ARGUMENTS}
    state_periods = build_period_array(periods, columns["states"].width, columns["states"].names)
    # This provisional layout leaves the times unscaled and the controls unfilled.
    layout = Layout(
        columns["states"],
        columns["observations"],
        columns["controls"],
        periods=state_periods,
        angle_lower_bounds=np.zeros_like(state_periods),
        time_step=1.0 if has_times else None,
        mean_control=np.full(columns["controls"].width, np.nan),
    )
    sequences = build_sequences(layout, items)
    if not isinstance(arguments["observations"], DataTables):
        layout, sequences = _remove_sentinels(layout, sequences)
    states = _mask_outliers(_stack_states(sequences), state_periods)
    groups = find_quaternions(quaternions, states, layout.states.names, state_periods)
    controls = np.vstack([sequence.controls for sequence in sequences])
    layout = replace(
        layout, mean_control=np.ma.masked_invalid(controls).mean(0).filled(0), quaternions=groups
    )
    state_arrays = _split_rows(normalize_quaternions(states, groups), sequences)
    sequences = [
        replace(item, states=states, controls=fill_controls(item.controls, layout.mean_control))
        for item, states in zip(sequences, state_arrays, strict=True)
    ]
    if has_times:
        sequences = move_states_to_observed_rows(sequences, layout)
        layout = replace(layout, time_step=_compute_median_time_step(sequences))
        sequences = [
            replace(sequence, elapsed=np.r_[1.0, layout.convert_to_steps(sequence.elapsed[1:])])
            for sequence in sequences
        ]
    sequences = fill_sparse_states(sequences, layout)
    _check_sample_size([sequence.get_states() for sequence in sequences], sequences)
    states = _stack_states(sequences)
    if groups:
        encoding = QuaternionEncoding(groups, layout.states.width)
        layout = replace(layout, reference_state=encoding.compute_mean_state(states))
    origins = compute_angle_origins(states, state_periods)
    return replace(layout, angle_lower_bounds=origins), sequences


def _stack_states(sequences: list[SequenceData]) -> Array:
    return np.vstack([sequence.get_states() for sequence in sequences])


def _split_rows(table: Array, sequences: list[SequenceData]) -> list[Array]:
    return np.split(table, np.cumsum(list(map(len, sequences)))[:-1])


def _remove_sentinels(
    layout: Layout, sequences: list[SequenceData]
) -> tuple[Layout, list[SequenceData]]:
    """The returned layout has the sentinels, so that later input is masked too."""
    table = np.block([[getattr(item, name) for name in DATA_ARGUMENTS] for item in sequences])
    sentinels, start = find_sentinels(table, slice(table.shape[1] - layout.controls.width, None)), 0
    for name in DATA_ARGUMENTS:
        columns = getattr(layout, name)
        indices = slice(start, start := start + columns.width)
        if not any(found := sentinels[indices]):
            continue
        report_sentinels(table[:, indices], found, columns.list_names(), name)
        changes: Any = {name: replace(columns, sentinels=pad_sentinels(found))}
        layout = replace(layout, **changes)
        parts = _split_rows(mask_sentinels(table[:, indices], found), sequences)
        sequences = [replace(item, **{name: x}) for item, x in zip(sequences, parts, strict=True)]
    return layout, sequences


def _read_items(arguments: Arguments, use_hints: bool, aligner: FrameAligner) -> list[Arguments]:
    arguments = stack_row_lists(arguments)
    observations = arguments["observations"]
    items = [] if observations is None else split_arguments(**arguments)
    if all(item["states"] is None for item in items):
        raise InputError("fit needs both states and observations.")
    if not isinstance(observations, DataTables):
        is_list = is_sequence_list(observations)
        for index, item in enumerate(items):
            with prefix_errors(index, len(items)):
                items[index] = aligner.align_arguments(item)
        items = read_training_tables(items, use_hints=use_hints, is_list=is_list)
    for argument in "times", "controls":
        indices = {item[argument] is not None: index for index, item in enumerate(items)}
        if len(indices) > 1:
            raise InputError(
                f"Table {indices[True]} has {argument}, but table {indices[False]} has none. "
                "Give all tables the same columns."
            )
    for item in items:
        _check_state_dimension(getattr(item["states"], "shape", ()))
    return items


def _read_columns(items: list[Arguments], argument: str) -> Columns:
    table = next((item[argument] for item in items if item[argument] is not None), None)
    return Columns(0) if table is None else Columns.from_table(table, argument)


def _mask_outliers(states: Array, periods: Array) -> Array:
    """Set the outliers in `states` to NaN, since they would bias every estimate.

    An outlier is a single row that is `_OUTLIER_RANGES` ranges away from the range of its column,
    and from both adjacent rows.
    """
    if np.isnan(states).all(axis=0).any():  # `_check_sample_size` rejects this
        return states
    lower, upper = np.nanquantile(states, _INLIER_QUANTILES, axis=0, method="nearest")
    threshold = np.where(
        (upper > lower) & (periods == 0), _OUTLIER_RANGES * (upper - lower), np.inf
    )
    is_out_of_range = (states < lower - threshold) | (states > upper + threshold)
    if not is_out_of_range.any():
        return states
    is_jump = ~(np.abs(np.diff(states, axis=0, prepend=np.nan, append=np.nan)) <= threshold)
    outlier_rows = np.flatnonzero((is_out_of_range & is_jump[:-1] & is_jump[1:]).any(axis=1))
    if len(outlier_rows):
        _log.warning(
            "states has %d outlier rows (first: row %d, %s); they are treated as missing.",
            *(len(outlier_rows), outlier_rows[0], states[outlier_rows[0]].tolist()),
        )
        states[outlier_rows] = np.nan
    return states


def _compute_median_time_step(sequences: list[SequenceData]) -> float:
    time_deltas = np.concatenate([sequence.elapsed[1:] for sequence in sequences])
    if not time_deltas.any():
        raise InputError("times never increases. Omit it if the rows are evenly spaced.")
    return float(np.median(time_deltas[time_deltas > 0]))


def _check_state_dimension(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and shape[1] > MAX_STATE_COLUMNS:
        suggestion = _TRANSPOSE_SUGGESTION if shape[1] > shape[0] else ""
        raise InputError(
            f"states has {shape[1]} columns; the limit is {MAX_STATE_COLUMNS}.{suggestion}"
        )


def _check_sample_size(state_arrays: list[Array], sequences: list[SequenceData]) -> None:
    masks: list[Any] = [~np.isnan(states).any(axis=1) for states in state_arrays]
    row_count, dimension = sum(int(mask.sum()) for mask in masks), state_arrays[0].shape[1]
    transition_count = sum(int((mask[1:] & mask[:-1]).sum()) for mask in masks)
    _check_state_dimension((row_count, dimension))
    min_row_count = max(MIN_TRAINING_ROWS, dimension)
    if row_count < min_row_count or transition_count < MIN_TRANSITIONS:
        suggestion = _TRANSPOSE_SUGGESTION if dimension > row_count else ""
        raise InputError(
            f"Too little training data: {row_count} rows have a complete state, with "
            f"{transition_count} transitions between consecutive ones. At least {min_row_count} "
            f"rows and {MIN_TRANSITIONS} transitions are required.{suggestion}"
        )
    pairs = zip(sequences, masks, strict=True)
    if all(np.isnan(sequence.observations[mask]).all() for sequence, mask in pairs):
        raise InputError("No training row has both a true state and an observation.")
