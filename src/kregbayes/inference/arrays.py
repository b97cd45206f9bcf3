"""Conversion of user input to validated float arrays."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kregbayes.errors import InputError

type Array = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Periods = Mapping[Any, float]
"""The period of each angle column, by the column's index or name."""

MAX_MAGNITUDE = 1e100
"""The maximum magnitude of an input value, so that sums of squares stay finite."""


def convert_to_floats(values: Any, name: str) -> Array:
    """Return `values` as floats, with NaN for missing values. The result may be a view."""
    is_pandas = hasattr(values, "iloc")
    types = values.dtypes if is_pandas and values.ndim == 2 else [getattr(values, "dtype", None)]
    kinds = {getattr(kind, "kind", None) for kind in set(types)}
    if kinds & {"c", "m", "M"}:  # NumPy would cast these silently
        description = (
            "complex numbers" if "c" in kinds else "dates or durations, which belong in times"
        )
        raise InputError(f"{name} must be a table of real numbers, but contains {description}.")
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        elif is_pandas:
            values = values.to_numpy(dtype=object if "O" in kinds else float, na_value=np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a table of numbers: {error}") from None


def validate_table(values: Any, name: str, *, allow_missing: bool = False) -> Array:
    """Return a validated 2-D array; a 1-D input is one column. `allow_missing` allows NaN."""
    table = convert_to_floats(values, name)
    if table.ndim > 2:
        raise InputError(
            f"{name} has shape {table.shape}, but needs one row per step and one column per "
            "channel. Flatten each row, or pass several sequences as a list of arrays."
        )
    table = np.require(table if table.ndim == 2 else table.reshape(-1, 1), requirements=["C", "W"])
    if table.size == 0:
        raise InputError(f"{name} is empty: its shape is {table.shape}.")
    check_values(table, name, allow_missing=allow_missing)
    return table


def check_values(table: Array, name: str, *, allow_missing: bool) -> None:
    """Reject magnitudes above `MAX_MAGNITUDE`, and NaN unless `allow_missing` is true."""
    if max(np.fmax.reduce(table, None), -np.fmin.reduce(table, None)) > MAX_MAGNITUDE:
        row, column = np.argwhere(np.abs(table) > MAX_MAGNITUDE)[0]
        raise InputError(
            f"{name} contains {table[row, column]} in row {row}, column {column}. Values must be "
            f"finite and at most {MAX_MAGNITUDE:g} in magnitude; use NaN for a missing value."
        )
    if not allow_missing and np.isnan(table).any():
        row, column = np.argwhere(np.isnan(table))[0]
        raise InputError(f"{name} must be complete, but row {row}, column {column} is NaN.")


def check_positive(value: Any, name: str, *, allow_zero: bool = False) -> float:
    """Return `value` as a float. Reject anything but a finite positive number."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value <= sys.float_info.max or (value == 0 and not allow_zero):
        expected = "zero or a positive number" if allow_zero else "a positive number"
        raise InputError(f"{name} must be {expected}, not {value!r}.")
    return float(value)


def check_seed(seed: Any) -> None:
    """Reject a `seed` that `numpy.random.default_rng` does not accept."""
    try:
        np.random.default_rng(seed)
    except TypeError, ValueError:
        raise InputError(
            "seed must be a non-negative integer, or another seed that numpy.random.default_rng "
            f"accepts, not {seed!r}."
        ) from None


def build_period_array(
    periods: Periods | None, width: int, names: Sequence[str] | None = None
) -> Array:
    """Return each column's period, (width,), with 0 for a non-periodic column."""
    if periods is not None and not isinstance(periods, Mapping):
        raise InputError(f"periods must map columns to periods, as in {{0: 360}}, not {periods!r}.")
    result = np.zeros(width)
    for column, period in (periods or {}).items():
        index = find_column_index(column, width, names, "periods")
        result[index] = check_positive(period, f"The period of column {column!r}")
    return result


def find_column_index(column: Any, width: int, names: Sequence[str] | None, parameter: str) -> int:
    """Return the index of `column`, an index or a name, which is a key of `parameter`."""
    index = names.index(column) if names and column in names else column
    if not isinstance(index, Integral) or not 0 <= int(index) < width:
        known = ", ".join(names) if names else f"0 to {width - 1}"
        raise InputError(f"{parameter} names column {column!r}, but the columns are {known}.")
    return int(index)


def find_saturated(states: Array, bounds: Array | None) -> Mask:
    """Mark the values of `states` that are at or beyond one of `bounds` (2, d)."""
    if bounds is None:
        return np.zeros(states.shape, bool)
    return (states <= bounds[0]) | (states >= bounds[1])
