"""Validate the arguments of a batch call, and convert them to one `SequenceData` per sequence."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.layout import Layout
from kregbayes.filters.times import compute_time_deltas, read_times, spread_repeated_times
from kregbayes.inference.arrays import Array
from kregbayes.storage import stored_as

# Input limits, so that an oversized argument raises an error before it exhausts memory.
MAX_COLUMNS = 1_000_000
MAX_ROWS = 20_000_000
MAX_CELLS = 500_000_000

_UNIT_MISMATCH_RATIO = 50
"""Just under 60, the smallest common factor between time units above seconds."""
_MIN_UNIT_CHECK_STEPS = 10
"""Fewer time steps may all be missing intervals."""
_MAX_TRANSPOSED_ROWS = 9
"""A table with so few rows may be a transposed one, whose rows are channels."""
_OPTIONAL_ARGUMENTS = ("states", "hints")
"""These may be None for some of the sequences in a list."""

type Arguments = dict[str, Any]
"""The arguments of a call by name, for one list item. An absent one is None or has no key.

If the item is a table of several sequences, "row_groups" holds the row indices of each.
"""

_log = logging.getLogger(__name__)


@stored_as("sequence_data")
@dataclass(frozen=True)
class SequenceData:
    """One validated sequence of T rows. The arrays may be the caller's: never modify them.

    Attributes:
        observations: (T, m), with NaN where missing.
        controls: (T, c), without NaN; c may be 0. Row t acted between rows t − 1 and t.
        elapsed: (T,), the time since the previous row in training steps; 1 without times.
        hints: (T, d), with NaN where missing; or None.
        states: (T, d), with NaN where missing; None outside training.
    """

    observations: Array
    controls: Array
    elapsed: Array
    hints: Array | None = None
    states: Array | None = None

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: Any) -> SequenceData:
        arrays: list[Any] = [
            None if array is None else array[rows] for array in vars(self).values()
        ]
        return SequenceData(*arrays)

    @classmethod
    def concatenate(cls, sequences: list[SequenceData]) -> SequenceData:
        """Join the rows of `sequences`, which have the same optional arrays."""
        groups = zip(*(vars(sequence).values() for sequence in sequences), strict=True)
        arrays: list[Any] = [
            None if group[0] is None else np.concatenate(group) for group in groups
        ]
        return cls(*arrays)

    def get_states(self) -> Array:
        """Return the true states of a training sequence."""
        assert self.states is not None
        return self.states

    def get_step_arguments(self, row: int) -> tuple[Array, Array, float, Array | None]:
        """Return the arguments of `Belief.advance` for `row`."""
        return self.observations[row], self.controls[row], self.elapsed[row], self.get_hint(row)

    def get_hint(self, row: int) -> Array | None:
        """Return the hint of `row`, which may be partly NaN, or None if it has none."""
        if self.hints is None or np.isnan(self.hints[row]).all():
            return None
        return self.hints[row]


def is_sequence_list(values: Any) -> bool:
    """Return whether `values` is a list of sequences. A list of lists of numbers is one table."""

    def is_sequence(item: Any) -> bool:
        if isinstance(item, list | tuple):
            return len(item) > 0 and isinstance(item[0], list | tuple | np.ndarray)
        return getattr(item, "ndim", 0) > 0

    return isinstance(values, list | tuple) and any(map(is_sequence, values))


def split_arguments(**arguments: Any) -> list[Arguments]:
    """Return the `Arguments` of each list item; arguments that are not lists are one item."""
    observations = arguments["observations"]
    if observations is None:
        raise InputError("observations is None; write NaN for missing observations.")
    item_count = len(observations) if is_sequence_list(observations) else 1
    lists = {name: _split_argument(name, values, item_count) for name, values in arguments.items()}
    for name, tables in lists.items():
        _check_size(name, tables)
    return [{name: lists[name][index] for name in lists} for index in range(item_count)]


def build_sequences(layout: Layout, items: list[Arguments]) -> list[SequenceData]:
    """Return one sequence per item or row group. If any has states or hints, all get them."""
    for arguments in items:
        layout.check_controls(arguments.get("controls") is not None)
    _warn_of_single_row_sequences(items)
    sequence_arrays = []
    for index, arguments in enumerate(items):
        with prefix_errors(index, len(items)):
            arrays = _read_arrays(layout, arguments)
        for rows in arguments.get("row_groups", [slice(None)]):
            sequence_arrays.append({name: array[rows] for name, array in arrays.items()})
    optional_names = [
        name for name in _OPTIONAL_ARGUMENTS if any(name in arrays for arrays in sequence_arrays)
    ]
    sequences = []
    for index, arrays in enumerate(sequence_arrays):
        with prefix_errors(index, len(sequence_arrays)):
            sequence = _build_sequence(layout, arrays)
        for name in optional_names:
            if name not in arrays:
                missing = np.full((len(sequence), layout.states.width), np.nan)
                sequence = replace(sequence, **{name: missing})
        sequences.append(sequence)
    return sequences


@contextmanager
def prefix_errors(index: int, sequence_count: int) -> Iterator[None]:
    """Name the sequence `index` in an `InputError`, if there are several sequences."""
    try:
        yield
    except InputError as error:
        if sequence_count == 1:
            raise
        raise InputError(f"Sequence {index}: {error}") from None


def fill_controls(controls: Array, default: Array) -> Array:
    """Forward-fill the NaN in `controls` (T, c), starting from `default` (c,)."""
    if not np.isnan(controls).any():
        return controls
    padded = np.vstack([default, controls])
    known_rows = np.where(np.isnan(padded), 0, np.arange(len(padded))[:, None])
    return np.take_along_axis(padded, np.maximum.accumulate(known_rows), axis=0)[1:]


def warn_of_time_unit_mismatch(sequences: list[SequenceData]) -> None:
    """Log a warning if all time steps are far longer, or far shorter, than the training step."""
    steps = np.concatenate([sequence.elapsed[1:] for sequence in sequences])
    steps = steps[steps > 0]
    if len(steps) < _MIN_UNIT_CHECK_STEPS:
        return
    if steps.min() > _UNIT_MISMATCH_RATIO or steps.max() < 1 / _UNIT_MISMATCH_RATIO:
        _log.warning(
            "The rows are %.3g training steps apart. Check that times has the unit used in "
            "training; dates are converted to seconds.",
            np.median(steps),
        )


def _warn_of_single_row_sequences(items: list[Arguments]) -> None:
    groups = [rows for arguments in items for rows in arguments.get("row_groups", [])]
    if groups and all(len(rows) == 1 for rows in groups):
        _log.warning(
            "The sequence column has a different label in each of %d rows, so each row is a "
            "separate sequence. If the column is a row counter, drop or rename it.",
            len(groups),
        )


def _split_argument(name: str, values: Any, item_count: int) -> Any:
    if values is None:
        return [None] * item_count
    # If observations is a list of sequences, a list of as many plain lists is one too.
    has_item_count = item_count > 1 and isinstance(values, list) and len(values) == item_count
    is_list = is_sequence_list(values) or (has_item_count and not any(map(np.isscalar, values)))
    tables = values if is_list else [values]
    if len(tables) != item_count:
        raise InputError(f"{name} has {len(tables)} sequences, but observations has {item_count}.")
    for index, table in enumerate(tables):
        if table is None and name not in _OPTIONAL_ARGUMENTS:
            raise InputError(f"{name} is None for sequence {index}, but every sequence needs it.")
    return tables


def _check_size(name: str, tables: list[Any]) -> None:
    """Reject input above the limits from its shape, before anything is copied."""
    shapes: list[Any] = [getattr(table, "shape", None) or (0,) for table in tables]
    sizes = {
        "rows": (sum(shape[0] for shape in shapes), MAX_ROWS),
        "columns": (max(shape[1] if len(shape) > 1 else 1 for shape in shapes), MAX_COLUMNS),
        "values": (sum(map(math.prod, shapes)), MAX_CELLS),
    }
    for unit, (size, limit) in sizes.items():
        if size > limit:
            raise InputError(f"{name} has {size:,} {unit}; the limit is {limit:,}.")


def _read_arrays(layout: Layout, arguments: Arguments) -> dict[str, Array]:
    """Return the arguments that are present, as validated arrays with equal row counts."""
    states, controls, hints, times = map(arguments.get, ("states", "controls", "hints", "times"))
    arrays = {
        "observations": layout.observations.validate_table(
            arguments["observations"], "observations"
        )
    }
    if states is not None:
        arrays["states"] = layout.states.validate_table(states, "states")
    if controls is not None:
        arrays["controls"] = layout.controls.validate_table(controls, "controls")
    if hints is not None:
        arrays["hints"] = layout.states.validate_table(hints, "hints", partial=True)
    if times is not None:
        arrays["times"] = read_times(times, "times")
    row_count = len(arrays["observations"])
    for name, array in arrays.items():
        if len(array) != row_count:
            may_be_transposed = array.shape[1] > len(array) or row_count <= _MAX_TRANSPOSED_ROWS
            suggestion = " Is one transposed?" if may_be_transposed else ""
            raise InputError(
                f"{name} has {len(array)} rows, but observations has {row_count}.{suggestion}"
            )
    return arrays


def _build_sequence(layout: Layout, arrays: dict[str, Array]) -> SequenceData:
    row_count = len(arrays["observations"])
    elapsed = np.ones(row_count)
    if "times" in arrays:
        deltas = compute_time_deltas(arrays["times"])
        if not deltas.all():
            times = np.r_[0, np.cumsum(deltas)]
            spread = spread_repeated_times(times, arrays["observations"], arrays.get("states"))
            deltas = deltas if spread is times else compute_time_deltas(spread[:, None])
        elapsed[1:] = layout.convert_to_steps(deltas)
    controls = fill_controls(arrays.get("controls", np.empty((row_count, 0))), layout.mean_control)
    return SequenceData(
        arrays["observations"], controls, elapsed, arrays.get("hints"), arrays.get("states")
    )
