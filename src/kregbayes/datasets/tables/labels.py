"""The sequence and time columns, which identify a row and are copied to the estimates."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kregbayes.datasets.tables.column import Column
from kregbayes.filters.column_names import normalize_name
from kregbayes.filters.tables import compute_sequence_indices
from kregbayes.inference.arrays import Array

_MIDNIGHT = r" 00:00:00(\.0*)?"
"""The time that a date has in a workbook."""
_DATE, _TIME_OF_DAY = rf"^[^:]*\d[^:]*?({_MIDNIGHT})?$", r"^\d\d?(:\d|\.\d\d\.\d\d$)"


def parse_sequence_ids(column: Column) -> NDArray[np.intp]:
    column.reject_cells(
        column.text.is_null().to_numpy(), "has no sequence label. Every row needs one."
    )
    return compute_sequence_indices(column.text.to_pandas())


def select_time_column(columns: list[Column], *, is_named: bool) -> Column | None:
    """Join a date and a time of day.

    A column `date` that the user did not name is ignored, unless it completes a time of day or
    has another date in each row.
    """
    if (
        columns
        and normalize_name(columns[0].name) == "date"
        and not (is_named and len(columns) == 1)
    ):
        dates = columns[0].text
        if len(columns) == 1:
            is_used = _matches_all(dates, r"\d") and pc.count_distinct(dates).as_py() == len(dates)
        else:
            is_used = _matches_all(dates, _DATE) and _matches_all(columns[1].text[:1], _TIME_OF_DAY)
        columns = columns if is_used or len(columns) > 2 else columns[1:]
    if len(columns) < 2:
        return next(iter(columns), None)
    date = pc.replace_substring_regex(columns[0].text, f"{_MIDNIGHT}$", "")
    text = pc.binary_join_element_wise(date, *(column.text for column in columns[1:]), " ")
    return Column(" ".join(column.name for column in columns), text, columns[0].format_location)


def _matches_all(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern).fill_null(False)).as_py())


def create_numeric_time_labels(column: Column, times: Array) -> pd.Series:
    """Return `times` with integers exact: a float cannot represent a timestamp in nanoseconds."""
    try:
        return column.text.cast(pa.int64()).to_pandas()
    except pa.ArrowInvalid:
        return pd.to_numeric(pd.Series(times), downcast="integer")


def check_times(column: Column, times: Array, sequence_ids: NDArray[np.intp]) -> None:
    """Reject `times` that are missing, or that decrease within a sequence."""
    column.reject_cells(~np.isfinite(times), "has no time. Every row needs one.")
    column.reject_cells(
        (pd.Series(times).groupby(sequence_ids).diff() < 0).to_numpy(),
        "is earlier than the time in the previous row: times must not decrease. Sort the rows, or "
        "label separate recordings in a column named sequence. At the end of daylight saving "
        "time, add the zone, as in dataset.time_zone=Europe/Berlin.",
    )
