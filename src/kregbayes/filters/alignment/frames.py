"""Align the pandas arguments of one call whose time indexes or time columns differ."""

import logging
import re
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
lazy import pandas as pd

from kregbayes.errors import InputError
from kregbayes.filters.alignment.resampling import (
    average_controls,
    check_same_clock,
    select_last_samples,
)
from kregbayes.filters.alignment.sequences import (
    Resampler,
    create_interpolator,
    pair_sequences,
    resample_sequences,
)
from kregbayes.filters.column_names import is_time_name
from kregbayes.filters.column_roles import find_labels
from kregbayes.filters.quaternions.columns import Quaternions
from kregbayes.filters.sentinels import find_sentinels, mask_sentinels, report_sentinels
from kregbayes.filters.sequences import Arguments
from kregbayes.filters.tables import read_time_column
from kregbayes.inference.arrays import Array, Periods, validate_table

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LABEL_TYPES = "string", "categorical", "datetime64", "datetime", "date"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrameAligner:
    """Resamples the states, controls and hints at the rows of the observations.

    Attributes:
        label_names: of the "sequence" and "time" columns.
        periods, quaternions: of the states.
    """

    label_names: dict[str, str]
    periods: Periods | None
    quaternions: Quaternions | None

    def align_arguments(self, arguments: Arguments) -> Arguments:
        """Tables without times, or with equal ones, stay paired by position."""
        observations, arguments = arguments["observations"], dict(arguments)
        for name in "states", "controls", "hints":
            values: Any = arguments.get(name)
            if values is observations or not all(
                hasattr(x, "iloc") for x in (values, observations)
            ):
                continue
            frames = [_reset_time_levels(x) for x in (values, observations)]
            times, row_times = map(self._get_times, frames)
            if times is None or row_times is None:
                _warn_of_different_indexes(name, values.index, observations.index)
                continue
            are_columns = all("time" in self._find_labels(frame) for frame in frames)
            is_renamed = are_columns and times.name != row_times.name
            if times.array.equals(row_times.array) and not is_renamed:
                continue
            if _has_zone(times) != _has_zone(row_times):
                raise InputError(
                    f"Of {name} and observations, only one has times with a time zone. Give the "
                    "other its zone, with tz_localize."
                )
            seconds = read_time_column(times), read_time_column(row_times)
            if is_renamed or not np.array_equal(*seconds):
                check_same_clock(*seconds, name, "observations")
                table = self._align_table(name, pd.DataFrame(frames[0]), frames[1], *seconds)
                if name == "states":  # a column that both tables have is a label, not data
                    for index in self._find_labels(observations).values():
                        table[observations.columns[index]] = observations.iloc[:, index].array
                arguments[name] = table.iloc[:, 0] if values.ndim == 1 else table
        return arguments

    def _find_labels(self, table: Any) -> dict[str, int]:
        return find_labels(list(map(str, getattr(table, "columns", []))), self.label_names)

    def _get_times(self, table: Any) -> pd.Series | None:
        if (index := self._find_labels(table).get("time")) is not None:
            return table.iloc[:, index]
        index, kind = table.index, table.index.dtype.kind
        is_time = (
            kind in "mMf" or isinstance(index, pd.PeriodIndex) or is_time_name(str(index.name))
        )
        if kind == "O" and len(index):
            is_time |= isinstance(index[0], date) or bool(_ISO_DATE.match(str(index[0])))
        return index.to_series(name="index") if is_time else None

    def _align_table(
        self, name: str, table: pd.DataFrame, observations: Any, times: Array, row_times: Array
    ) -> pd.DataFrame:
        labels, row_labels = self._find_labels(table), self._find_labels(observations)
        data = table.iloc[:, np.setdiff1d(np.arange(table.shape[1]), list(labels.values()))]
        is_text = [pd.api.types.infer_dtype(column) in _LABEL_TYPES for _, column in data.items()]
        data = data.loc[:, np.logical_not(is_text)]
        values = validate_table(data, name, allow_missing=True)
        resample: Any = average_controls if name == "controls" else select_last_samples
        if name == "states":
            values, resample = self._prepare_states(values, list(map(str, data.columns)))
        result = np.full((len(row_times), values.shape[1]), np.nan)
        columns = [
            frame.iloc[:, indices["sequence"]] if "sequence" in indices else None
            for frame, indices in ((table, labels), (observations, row_labels))
        ]
        pairs = pair_sequences(columns[0], columns[1], len(times), len(row_times))
        resample_sequences(resample, times, values, row_times, pairs, result, name)
        return pd.DataFrame(result, columns=data.columns)

    def _prepare_states(self, states: Array, names: list[str]) -> tuple[Array, Resampler]:
        """Return `states` without sentinels, and the function that interpolates them."""
        sentinels = find_sentinels(states)
        report_sentinels(states, sentinels, names, "states")
        states = mask_sentinels(states, sentinels)
        return states, create_interpolator(states, names, self.periods, self.quaternions)


def _reset_time_levels(table: Any) -> Any:
    """Return `table` with a MultiIndex that has a time level as columns."""
    names = list(map(str, table.index.names))
    return table.reset_index() if len(names) > 1 and any(map(is_time_name, names)) else table


def _warn_of_different_indexes(name: str, index: pd.Index, row_index: pd.Index) -> None:
    has_range = isinstance(index, pd.RangeIndex) or isinstance(row_index, pd.RangeIndex)
    if not has_range and len(index) == len(row_index) and not index.equals(row_index):
        _log.warning(
            "%s and observations have different indexes, but are paired by position. To join "
            "them by time, name both indexes time.",
            name,
        )


def _has_zone(times: pd.Series) -> bool:
    return getattr(times.dtype, "tz", None) is not None
