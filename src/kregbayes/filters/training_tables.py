"""Extract the arguments of `fit` from DataFrames, whose columns are data by default."""

import logging
from typing import Any

lazy import pandas as pd

from kregbayes.filters.column_roles import (
    DATA_ARGUMENTS,
    LABEL_NAMES,
    find_hints,
    find_labels,
    find_prefixed,
)
from kregbayes.filters.sequences import Arguments
from kregbayes.filters.table_reader import select_columns
from kregbayes.filters.tables import Labels, apply_labels, is_dataframe

_log = logging.getLogger(__name__)


class DataTables(list[Any]):
    """A list of sequences whose columns the caller has selected already.

    If `observations` has this type, `fit` takes every column of every argument as data, and
    searches for no sentinels.
    """


def read_training_tables(
    items: list[Arguments], *, use_hints: bool, is_list: bool
) -> list[Arguments]:
    """Return `items` with the data, times and row groups that their DataFrames hold."""
    ambiguous_columns: list[str] = []
    items = [_read_item(arguments, use_hints, is_list, ambiguous_columns) for arguments in items]
    if ambiguous_columns:
        _log.warning(
            "%s is used as data. If it is a label, drop it, and pass sequences as a list of "
            "tables and times as times=.",
            "The column " + ", and the column ".join(dict.fromkeys(ambiguous_columns)),
        )
    return items


def _read_item(
    arguments: Arguments, use_hints: bool, is_list: bool, ambiguous_columns: list[str]
) -> Arguments:
    """Read one item, and append its data columns with a label's name to `ambiguous_columns`."""
    tables = {name: arguments[name] for name in DATA_ARGUMENTS if is_dataframe(arguments[name])}
    shared_names, is_combined = _compare_headers(tables)
    selected, hints = dict(arguments), arguments["hints"]
    if is_combined and arguments["controls"] is None:
        tables["controls"] = tables["observations"]
    if is_combined and hints is None and use_hints:
        hints = tables["observations"]
    labels: Labels = {}
    for argument, table in tables.items():
        names = _get_names(table)
        data_indices, prefixed_indices = list(range(len(names))), find_prefixed(names, argument)
        for role, index in find_labels(names, LABEL_NAMES).items():
            # A list separates the sequences already. Among columns without the prefix, a time
            # may be a feature, such as the time of day.
            is_conventional = not is_list and (role == "sequence" or prefixed_indices)
            if is_conventional or names[index] in shared_names:
                labels.setdefault(role, []).append(table.iloc[:, index])
                data_indices.remove(index)
            elif role == "sequence" or arguments["times"] is None:
                ambiguous_columns.append(f"{names[index]!r} of {argument}")
        if is_combined and set(names) == shared_names:
            selected[argument] = (
                select_columns(table, prefixed_indices) if prefixed_indices else None
            )
        else:
            selected[argument] = select_columns(table, data_indices)
    if "states" in tables and is_dataframe(hints):
        hint_columns = _select_hints(hints, _get_names(selected["states"]))
        selected["hints"] = arguments["hints"] if hint_columns is None else hint_columns
    return apply_labels(selected, labels, LABEL_NAMES["time"])


def _compare_headers(tables: dict[str, pd.DataFrame]) -> tuple[set[str], bool]:
    """Return the names that states and observations share, and whether they are one table.

    One combined table has the same columns in both, among them `state_*` and `obs_*` columns.
    """
    if "states" not in tables or "observations" not in tables:
        return set(), False
    names, observation_names = _get_names(tables["states"]), set(_get_names(tables["observations"]))
    is_combined = set(names) == observation_names and all(
        find_prefixed(names, argument) for argument in ("states", "observations")
    )
    return observation_names.intersection(names), is_combined


def _select_hints(table: pd.DataFrame, state_names: list[str]) -> pd.DataFrame | None:
    """Return the `hint_*` columns of `table` under their states' names, or None without any."""
    names = _get_names(table)
    candidate_indices = [index for index, name in enumerate(names) if name not in state_names]
    indices = find_hints(names, candidate_indices, state_names)
    if indices is None:
        return None
    return select_columns(table, indices).set_axis(state_names, axis=1)


def _get_names(table: pd.DataFrame) -> list[str]:
    return list(map(str, table.columns))
