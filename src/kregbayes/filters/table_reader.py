"""Extract a fitted model's arguments from DataFrames and from rows with column names."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from kregbayes.errors import InputError
from kregbayes.filters.column_roles import ABSENT, LABEL_NAMES, ColumnRoles, resolve_roles
from kregbayes.filters.layout import Layout
from kregbayes.filters.sequences import Arguments
from kregbayes.filters.tables import (
    Labels,
    apply_labels,
    get_common_label,
    is_dataframe,
    normalize_label,
    read_time_column,
)
from kregbayes.inference.arrays import Array, convert_to_floats

_MAX_CACHED_ROLES = 256
"""Bounds the memory of a stream whose rows keep changing their keys."""


class TableReader:
    """Applies `resolve_roles` to tables and to rows, so that both follow the same rules.

    Attributes:
        use_hints: whether `hint_*` columns are used without a `hints` argument.
        label_names: the names of the "sequence" and "time" columns.
    """

    def __init__(self, layout: Layout, use_hints: bool, label_names: Mapping[str, str]) -> None:
        self.layout, self.use_hints = layout, use_hints
        self.label_names = {role: label_names.get(role, name) for role, name in LABEL_NAMES.items()}
        self._roles: dict[tuple[str, tuple[Any, ...]], ColumnRoles] = {}

    def read_tables(self, arguments: Arguments) -> Arguments:
        """Return `arguments` with the data, times and row groups that their DataFrames hold."""
        tables = {name: values for name, values in arguments.items() if name != "times"}
        selected, labels = self._select_columns(tables, _create_table_view)
        return apply_labels(arguments | selected, labels, self.label_names["time"])

    def read_row(
        self, observation: Any, control: Any, time: Any, hint: Any
    ) -> tuple[Any, Any, Any, Any, str | None]:
        """Return the arguments of `Stream.step` that named rows hold, and their sequence label."""
        rows = {"observations": observation, "controls": control, "hints": hint}
        selected, labels = self._select_columns(rows, _create_row_view)
        label = None
        if time is None and "time" in labels:
            time = get_common_label(labels, "time", _are_values_equal)
            if isinstance(time, str):
                time = read_time_column(pd.Series([time], name=self.label_names["time"]))[0]
        if "sequence" in labels:
            label = get_common_label(labels, "sequence", _are_values_equal)
            if label is np.nan:
                name = self.label_names["sequence"]
                raise InputError(f"The column {name!r} has no label in this row.")
            label = normalize_label(label)
        return selected["observations"], selected["controls"], time, selected["hints"], label

    def read_controls(self, controls: Any) -> tuple[Any, list[str]]:
        """Return the data of a table of `controls`, and its distinct sequence labels."""
        selected, labels = self._select_columns({"controls": controls}, _create_table_view)
        distinct = labels["sequence"][0].dropna().unique() if "sequence" in labels else []
        return selected["controls"], list(map(normalize_label, distinct))

    def _select_columns(
        self, arguments: Arguments, create_view: Callable[[Any], _TableView | _RowView | None]
    ) -> tuple[Arguments, Labels]:
        """Return each argument's data, and the labels. An explicit argument takes precedence."""
        selected = dict(arguments)
        labels: Labels = {}
        for argument, values in arguments.items():
            if values is None or (view := create_view(values)) is None:
                continue
            roles = self._get_roles(argument, view.keys)
            selected[argument] = values if roles.data is None else view.select(roles.data, argument)
            for implied in roles.implied_arguments:
                if arguments[implied] is None and (implied != "hints" or self.use_hints):
                    indices = self._get_roles(implied, view.keys).data
                    selected[implied] = values if indices is None else view.select(indices, implied)
            for role, index in roles.labels.items():
                labels.setdefault(role, []).append(view.get_label(index))
        return selected, labels

    def _get_roles(self, argument: str, keys: tuple[Any, ...]) -> ColumnRoles:
        roles = self._roles.get((argument, keys))
        if roles is None:
            if len(self._roles) >= _MAX_CACHED_ROLES:
                self._roles.clear()
            roles = resolve_roles(list(map(str, keys)), argument, self.layout, self.label_names)
            self._roles[argument, keys] = roles
        return roles


def select_columns(table: pd.DataFrame, indices: list[int]) -> pd.DataFrame:
    """Return the columns `indices` of `table`, with NaN for an index that is `ABSENT`."""
    all_indices = list(range(table.shape[1]))
    if ABSENT in indices:
        return table.set_axis(all_indices, axis=1).reindex(columns=indices)
    return table if indices == all_indices else table.take(indices, axis=1)


class _TableView:
    """Access to the columns of a DataFrame by index."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.keys, self._table = tuple(table.columns.tolist()), table

    def select(self, indices: list[int], argument: str) -> Array:
        return convert_to_floats(select_columns(self._table, indices), argument)

    def get_label(self, index: int) -> pd.Series:
        return self._table[self.keys[index]]


class _RowView:
    """Access to the values of a dict, a Series or a one-row DataFrame by index."""

    def __init__(self, keys: Any, values: Any) -> None:
        # The last value is the one at the index `ABSENT`.
        self.keys, self._values = tuple(keys), [*values, np.nan]

    def select(self, indices: list[int], argument: str) -> Array:
        values = [self._values[index] for index in indices]
        try:
            return np.array(values, dtype=float)
        except TypeError, ValueError, OverflowError:  # pandas.NA, or a value that is no number
            return convert_to_floats(list(map(_replace_missing, values)), argument)

    def get_label(self, index: int) -> Any:
        return _replace_missing(self._values[index])


def _create_table_view(values: Any) -> _TableView | None:
    return _TableView(values) if is_dataframe(values) else None


def _create_row_view(row: Any) -> _RowView | None:
    if isinstance(row, (dict, Mapping)):  # dict first, which avoids the slow ABC check
        return _RowView(row, row.values())
    if not hasattr(row, "iloc"):
        return None
    if row.ndim == 1:
        return _RowView(row.index.tolist(), row.tolist())
    return _RowView(row.columns.tolist(), row.to_numpy(dtype=object)[0]) if len(row) == 1 else None


def _replace_missing(value: Any) -> Any:
    """Return the object `np.nan` for any of pandas' missing values."""
    if isinstance(value, (float, int, str)):
        return value if value == value else np.nan
    return np.nan if pd.isna(value) is True else value


def _are_values_equal(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second)
