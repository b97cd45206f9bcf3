"""Distinguish a list of rows from a list of sequences, which can both be lists of 1-D arrays."""

from typing import Any

import numpy as np
lazy import pandas as pd

from kregbayes.errors import InputError
from kregbayes.filters.sequences import Arguments, is_sequence_list

_MAX_ROW_LENGTH, _MIN_ROW_COUNT_RATIO = 32, 8
"""So many short arrays, in relation to their length, are more likely rows than sequences."""


def stack_row_lists(arguments: Arguments, observation_width: int | None = None) -> Arguments:
    """Return `arguments` with each list of rows as one table, in which None is a missing row.

    `observation_width` is that of a fitted model.
    """
    lengths = {name: _get_row_length(values) for name, values in arguments.items()}
    observations = arguments["observations"]
    if is_sequence_list(observations) and not _are_rows(arguments, lengths, observation_width):
        return arguments
    return arguments | {
        name: _stack_rows(arguments[name], length) for name, length in lengths.items() if length
    }


def _get_row_length(values: Any) -> int | None:
    """The common length of the 1-D items of a list, if it has several items and needs stacking."""
    if type(values) not in (list, tuple) or len(values) < 2:
        return None
    rows = [row for row in values if row is not None]
    if len(rows) == len(values) and not is_sequence_list(values):
        return None
    if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in rows):
        return None
    lengths = set(map(len, rows))
    is_nested = len(lengths) == 1 and is_sequence_list([list(rows[0])])
    return lengths.pop() if len(lengths) == 1 and not is_nested else None


def _are_rows(arguments: Arguments, lengths: dict[str, int | None], width: int | None) -> bool:
    length, count = lengths["observations"], len(arguments["observations"])
    if length is None or width is not None:
        return length == width and length is not None
    others = [name for name, values in arguments.items() if values is not None]
    if length == 1 or any(_is_table(arguments[name], count) for name in others):
        return True
    if any(lengths[name] is None for name in others):
        return False
    is_numerous = length <= _MAX_ROW_LENGTH and count >= _MIN_ROW_COUNT_RATIO * length
    is_numerous |= length <= _MIN_ROW_COUNT_RATIO and count > length
    if is_numerous and all(lengths[name] == length for name in others):
        raise InputError(
            f"observations is a list of {count:,} arrays of length {length}, which may be rows or "
            "sequences. Stack rows with np.array(rows), or give each sequence the shape (T, 1)."
        )
    return is_numerous


def _is_table(values: Any, row_count: int) -> bool:
    if isinstance(values, list | tuple):
        return len(values) == row_count and all(map(np.isscalar, values))
    return getattr(values, "shape", ())[:1] == (row_count,)


def _stack_rows(rows: Any, length: int) -> Any:
    if all(row is None or hasattr(row, "iloc") for row in rows):
        table = pd.DataFrame([{} if row is None else row.to_dict() for row in rows])
        return table if table.columns.dtype.kind == "O" else table.to_numpy()
    return [[np.nan] * length if row is None else list(row) for row in rows]
