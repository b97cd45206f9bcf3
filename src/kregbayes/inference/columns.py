"""The columns of a fitted table, and how later input is matched to them."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import (
    MAX_MAGNITUDE,
    Array,
    check_values,
    convert_to_floats,
    validate_table,
)
from kregbayes.inference.compiled import compiled
from kregbayes.storage import stored_as

_MAX_LISTED_NAMES = 10
"""Keeps an error message short when a table has thousands of columns."""


@stored_as("columns")
@dataclass(frozen=True)
class Columns:
    """The column count of one input table, and its column names if it was a DataFrame.

    Attributes:
        sentinels: (k, width), padded with NaN: the values that mean missing in each column.
    """

    width: int
    names: list[str] | None = None
    sentinels: Array | None = field(default=None, compare=False)

    @classmethod
    def from_table(cls, values: Any, role: str) -> Columns:
        if not hasattr(values, "columns"):
            return cls(validate_table(values, role, allow_missing=True).shape[1])
        names = [str(name) for name in values.columns]
        _check_unique_names(names, role)
        return cls(len(names), names)

    def list_names(self) -> list[str]:
        """For messages."""
        return self.names or [f"column {index}" for index in range(self.width)]

    def validate_table(self, values: Any, role: str, *, partial: bool = False) -> Array:
        """Return `values` as (T, width). With `partial`, a DataFrame may lack some columns."""
        if self.names and hasattr(values, "columns"):
            values = values.rename(columns=str)
            self._check_names(list(values.columns), role, partial)
            values = values.loc[:, values.columns.isin(self.names)]
            _check_unique_names(list(values.columns), role)
            values = values.reindex(columns=self.names)
        table = validate_table(values, role, allow_missing=True)
        if table.shape[1] != self.width:
            suggestion = " Is it transposed?" if len(table) == self.width else ""
            raise InputError(
                f"{role} has shape {table.shape}, but the model takes one row per step, with "
                f"{self.width} columns.{suggestion}"
            )
        return self._mask_sentinels(table)

    def reorder_table(self, table: Array, names: list[str] | None, role: str) -> Array:
        """Validate `table`, whose columns are `names`, and return it in the fitted column order."""
        if self.names and names:
            self._check_names(names, role, partial=False)
            table = table[:, [names.index(name) for name in self.names]]
        return self.validate_table(table, role)

    def validate_row(self, values: Any, role: str, *, partial: bool = False) -> Array:
        """Return one step's `values` as (width,); a Series or dict is matched by name."""
        if type(values) is not np.ndarray or values.dtype.kind != "f":
            if hasattr(values, "columns"):
                values = self.validate_table(values, role, partial=partial)
            elif self.names and hasattr(values, "keys"):
                if getattr(values, "hasnans", False):  # which may be pandas' NA
                    values = values.astype(object).where(values.notna(), np.nan)
                by_name = {str(name): value for name, value in values.items()}
                self._check_names(list(by_name), role, partial)
                values = [by_name.get(name) for name in self.names]
            values = convert_to_floats(values, role)
        row = np.array(values, dtype=float, order="C").ravel()
        if len(row) != self.width:
            raise InputError(f"{role} has {len(row)} values, but the model takes {self.width}.")
        if _is_too_large(row):
            check_values(row[None], role, allow_missing=True)
        return self._mask_sentinels(row)

    def _mask_sentinels(self, values: Array) -> Array:
        for sentinels in () if self.sentinels is None else self.sentinels:
            values = np.where(values == sentinels, np.nan, values)
        return values

    def _check_names(self, given_names: list[str], role: str, partial: bool) -> None:
        present_names = set(given_names)
        absent_names = [name for name in self.names or [] if name not in present_names]
        # If an unknown column is present too, the absent one is probably misspelt.
        is_subset = 0 < len(present_names) == self.width - len(absent_names)
        if absent_names and not (partial and is_subset):
            raise InputError(
                f"{role} lacks the columns {absent_names[:_MAX_LISTED_NAMES]}, which the model was "
                f"fitted on; it has {given_names[:_MAX_LISTED_NAMES]}."
            )


def _check_unique_names(names: list[str], role: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{role} has two columns named {name!r}.")


@compiled
def _is_too_large(row: Array) -> bool:
    """Compiled, because the NumPy equivalent would add microseconds to every step."""
    found = False
    for value in row:
        found |= math.fabs(value) > MAX_MAGNITUDE
    return found


@compiled
def count_missing(row: Array) -> int:
    count = 0
    for value in row:
        count += math.isnan(value)
    return count
