"""Parse the label columns of a DataFrame, `sequence` and `time`, as the command parses a file's."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from kregbayes.errors import InputError
from kregbayes.filters.column_names import normalize_name
from kregbayes.filters.column_roles import find_labels
from kregbayes.filters.sequences import Arguments
from kregbayes.filters.times import read_times
from kregbayes.inference.arrays import Array

type Indices = NDArray[np.intp]
type Labels = dict[str, list[Any]]
"""For "sequence" and "time", that column (or a row's value) from each argument that has it."""

COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){2})?$"
"""A date without separators, such as 20240331 or 202403311430."""
ZONE_PATTERN = r":\d\d(?:[.,]\d+)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
"""The end of a time with a zone."""
RELATIVE_TIME_PATTERN = r"(?i)^\s*(?:now|today)\s*$"
"""pandas reads these words as the current time, in any format."""


def is_dataframe(values: Any) -> bool:
    """Return whether `values` is a pandas DataFrame, without importing pandas."""
    return hasattr(values, "columns") and hasattr(values, "iloc")


def apply_labels(arguments: Arguments, labels: Labels, time_name: str) -> Arguments:
    """Return `arguments` with the "times" and "row_groups" that the label columns define.

    An explicit `times` takes precedence. If it is a table, its column `time_name` is used.
    """
    arguments, times, time_column = dict(arguments), arguments["times"], None
    if times is None:
        time_column = get_common_label(labels, "time", _are_columns_equal)
    elif is_dataframe(times) and times.shape[1] > 1:
        indices = find_labels(list(map(str, times.columns)), {"time": time_name})
        time_column = times.iloc[:, indices["time"]] if indices else None
    if time_column is not None:
        arguments["times"] = read_time_column(time_column)
        check_not_compact_dates(arguments["times"], f"The column {time_column.name!r}")
    sequence_column = get_common_label(labels, "sequence", _are_columns_equal)
    if sequence_column is not None:
        _check_complete(sequence_column)
        if (sequence_numbers := compute_sequence_indices(sequence_column)).any():
            arguments["row_groups"] = group_rows(sequence_numbers)
    return arguments


def get_common_label(labels: Labels, role: str, are_equal: Callable[[Any, Any], bool]) -> Any:
    """Return the `role` label, on which all arguments must agree, or None if none has it."""
    first, *others = labels.get(role, [None])
    for other in others:
        if not are_equal(first, other):
            raise InputError(
                f"The arguments have different {role!r} columns. Pass the same rows in the same "
                "order in each argument."
            )
    return first


def compute_sequence_indices(labels: pd.Series) -> Indices:
    """Return each row's sequence index, by first appearance of its normalised label."""
    try:
        codes, distinct_labels = pd.factorize(labels.array, use_na_sentinel=False)
    except TypeError as error:  # an unhashable label
        raise InputError(f"The column {labels.name!r} must hold text or numbers: {error}") from None
    indices: dict[str, int] = {}
    merged = [indices.setdefault(normalize_label(label), len(indices)) for label in distinct_labels]
    return np.array(merged, dtype=np.intp)[codes]


def group_rows(sequence_numbers: Indices) -> list[Indices]:
    """Return the row indices of each sequence, in the table's order."""
    order = np.argsort(sequence_numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(sequence_numbers[order])) + 1)


def normalize_label(label: Any) -> str:
    """Return the text by which sequence labels are compared."""
    # A row of a numeric table holds an integer label as a float.
    return normalize_name(
        str(int(label) if isinstance(label, float) and label.is_integer() else label)
    )


def read_time_column(column: pd.Series) -> Array:
    """Return `column` as numbers, with dates in seconds. Text must be numbers or ISO 8601 dates."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if pd.api.types.infer_dtype(column) == "string":
        column = _parse_time_text(column)
    return read_times(column.array, f"The column {column.name!r}")[:, 0]


def check_not_compact_dates(times: Any, name: str) -> None:
    """Reject `times` such as 20240331, which the command reads as dates but may be numbers."""
    if all(time % 1 == 0 and re.match(COMPACT_DATE_PATTERN, f"{time:.0f}") for time in times):
        raise InputError(
            f"{name} holds values such as {times[0]:.0f}, which may be dates or numbers. Convert "
            "dates with pandas.to_datetime, or pass numbers explicitly as times= (time= in step)."
        )


def _parse_time_text(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.count() == column.count():
        return numbers
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if column.str.contains(RELATIVE_TIME_PATTERN).any():
        raise InputError(f"The column {column.name!r} holds the word now or today, not a date.")
    if dates.count() == column.count():
        if column.dropna().str.contains(ZONE_PATTERN).nunique() > 1:
            raise InputError(
                f"The column {column.name!r} has a time zone in only some rows. Give all a zone."
            )
        return dates.dt.tz_localize(None)
    raise InputError(
        f"The column {column.name!r} holds text that is neither numbers nor ISO 8601 dates. "
        "Convert it with pandas.to_datetime or pandas.to_numeric, and pass it as times=."
    )


def _check_complete(labels: pd.Series) -> None:
    if (is_missing := pd.isna(labels.array)).any():
        raise InputError(
            f"The column {labels.name!r} has no label in row {is_missing.argmax()}. "
            "Every row needs one."
        )


def _are_columns_equal(first: pd.Series, second: pd.Series) -> bool:
    """Compare by position, and ignore the dtype."""
    if first.array.equals(second.array):
        return True
    return first.astype(object).array.equals(second.astype(object).array)
