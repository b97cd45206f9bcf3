"""Parsing of dates, times of day and durations to seconds.

pandas parses each format. Its format inference is not used, because it returns one format, and so
cannot report that the order of day and month is ambiguous.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kregbayes.datasets.tables.column import Column
from kregbayes.datasets.tables.numeric import DECIMAL_SEPARATORS, match_numbers
from kregbayes.errors import InputError
from kregbayes.filters.tables import COMPACT_DATE_PATTERN, RELATIVE_TIME_PATTERN, ZONE_PATTERN
from kregbayes.filters.times import subtract_times
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices

# The candidate formats are all pairs of a date and a time of day, one of which may be empty.
_DATE_FORMATS = (
    *("", "%d.%m.%Y", "%d.%m.%y", "%Y.%m.%d", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%Y", "%m/%d/%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"),
)
_TIME_FORMATS = (
    *("%H:%M:%S", "%H:%M:%S.%f", "%H:%M"),
    *("%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p", "%H.%M.%S", "%H:%M:%S%z", "%H:%M:%S.%f%z", ""),
)
_DURATION_PATTERN = r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?"
"""The text form of a `pandas.Timedelta`, which includes times of day with seconds."""

DAY_SECONDS = 86_400
_DAY_END = r"[ T]24:00(?::00)?$"
"""As Campbell loggers can write midnight."""
_INVALID_PATTERNS = {
    RELATIVE_TIME_PATTERN: "is a word, not a time. Write the date and the time.",
    r"\d:[6-9]\d(?:\D|$)": "has minutes or seconds above 59. Correct it, or write numbers.",
}

_RANGE_ERRORS = OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta
"""What pandas raises if a time or a difference does not fit in 64 bits at its resolution."""


def contains_dates(column: Column) -> bool:
    """Return whether a time column contains dates or times of day, rather than numbers."""
    if pa.types.is_temporal(column.cells.type):
        return True
    first_cell = column.normalized_text.drop_null()[:1]
    if not any(match_numbers(first_cell, separator).all() for separator in DECIMAL_SEPARATORS):
        return True
    return all(
        pc.all(pc.match_substring_regex(cells, COMPACT_DATE_PATTERN)).as_py()
        for cells in (first_cell, column.normalized_text)  # the first cell nearly always decides
    )


class Times(NamedTuple):
    """`seconds` count from the first row's time.

    Attributes:
        origins: that time under each date format that fits, since 1970 in UTC or since midnight.
        utc_offset: of the local time in the first row, in seconds.
    """

    seconds: Array
    origins: dict[str, float]
    is_time_of_day: bool = False
    has_zone: bool | None = None
    utc_offset: float = 0.0


@dataclass(frozen=True)
class DateParser:
    """The settings `dataset.time_format` and `dataset.time_zone`."""

    time_format: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        if self.time_format is not None:
            _check_time_format(self.time_format)
        try:
            ZoneInfo(self.time_zone or "UTC")
        except KeyError, ValueError, OSError, TypeError:
            raise InputError(
                f"dataset.time_zone={self.time_zone} is not a time zone's name, such as "
                "Europe/Berlin or UTC."
            ) from None

    def adapt_to_column(self, column: Column) -> DateParser:
        """Without `time_format` if it does not fit, since it may be meant for another file."""
        if self.time_format is None:
            return self
        candidates = _parse_candidates(column.text[:1].to_pandas().fillna(""), self.time_format)
        is_match = any(times.notna().all() for times in candidates.values())
        return self if is_match else replace(self, time_format=None)

    def parse_column(self, column: Column, sequence_ids: Indices) -> Times:
        """All formats that match every cell must agree on the time steps."""
        try:
            candidates, has_zone = self._read_times(column)
            times = local = next(iter(candidates.values()))
            if times.dtype.kind == "m":
                return _unwrap_midnight(times.dt.total_seconds().to_numpy(), sequence_ids)
            if self.time_zone:
                times = times.where(
                    has_zone, self._localize_times(column, times, has_zone, sequence_ids)
                )
            else:
                column.reject_cells(
                    has_zone != has_zone[0],
                    f"has {'no' if has_zone[0] else 'a'} time zone, unlike the first row. Name the "
                    "zone of the times without one, as in dataset.time_zone=Europe/Berlin.",
                )
            offset = (local.iloc[0] - times.iloc[0]).total_seconds()
            origins = {key: x.iloc[0].timestamp() - offset for key, x in candidates.items()}
            has_any_zone = bool(has_zone[0] or self.time_zone)
            return Times(_count_seconds(times), origins, False, has_any_zone, offset)
        except _RANGE_ERRORS as error:
            cause = f"the times from this row on are out of range ({error}). Check their years."
            raise column.create_error(0, cause) from None

    def _read_times(self, column: Column) -> tuple[dict[str, pd.Series], Mask]:
        """Durations or UTC times by format, and which had a zone. The others are taken as UTC."""
        cell_type = column.cells.type
        if pa.types.is_temporal(cell_type) and not pa.types.is_time(cell_type):
            times = _convert_temporal_cells(column)
            column.reject_cells(times.isna().to_numpy(), "has no time. Every row needs one.")
            has_zone = np.full(len(times), getattr(cell_type, "tz", None) is not None)
            return {
                "": times if times.dtype.kind == "m" else pd.to_datetime(times, utc=True)
            }, has_zone
        text = column.text.to_pandas().fillna("").str.replace(r"(:\d\d),", r"\1.", regex=True)
        for pattern, cause in _INVALID_PATTERNS.items():
            column.reject_cells(text.str.contains(pattern).to_numpy(bool), cause)
        has_zone = text.str.contains(ZONE_PATTERN).to_numpy(bool)
        day_ends = pd.to_timedelta(text.str.contains(_DAY_END).astype(int), "D").dt.as_unit("s")
        text = text.str.replace(_DAY_END, " 00:00", regex=True)
        candidates = {
            key: times + day_ends
            for key, times in _parse_candidates(text, self.time_format).items()
        }
        column.reject_cells(
            min(candidates.values(), key=lambda times: times.isna().sum()).isna().to_numpy(),
            "is not a time in a known format. Write all times in one format, as numbers or as in "
            "2024-03-31 14:30:00, or give their strptime format, as in "
            "dataset.time_format=%d/%m/%Y-%H:%M:%S.",
        )
        valid = {key: times for key, times in candidates.items() if times.notna().all()}
        seconds, *alternatives = map(_count_seconds, valid.values())
        if not all(np.array_equal(seconds, alternative) for alternative in alternatives):
            raise column.create_error(
                0,
                f"in dates like {text[0]!r}, the order of day, month and year is ambiguous. Add "
                f"{' or '.join(f'dataset.time_format={key}' for key in valid)}.",
            )
        key, times = next(iter(valid.items()))
        # pandas gives a time of day the date 1900-01-01.
        has_date = key in ("ISO8601", "duration") or re.search("%[djyYbBmcx]", key)
        return valid if has_date else {key: times - times.dt.normalize()}, has_zone

    def _localize_times(
        self, column: Column, times: pd.Series, has_zone: Mask, sequence_ids: Indices
    ) -> pd.Series:
        """In the repeated hour, the second pass begins where the times decrease, or else repeat."""
        local = times.dt.tz_localize(None).mask(has_zone)
        is_first_pass = np.ones(len(local), bool)
        repeated = local[
            local.dt.tz_localize(self.time_zone, "NaT", "shift_forward").isna()
        ].dropna()
        for _, hour in repeated.groupby([sequence_ids[repeated.index], repeated.dt.round("D")]):
            steps = hour.diff().dt.total_seconds()
            is_first_pass[hour.index] = ~((steps < 0) if (steps < 0).any() else steps == 0).cummax()
        result = local.dt.tz_localize(self.time_zone, is_first_pass, "NaT").dt.tz_convert("UTC")
        column.reject_cells(
            result.isna().to_numpy() & ~has_zone,
            f"does not exist in dataset.time_zone={self.time_zone}, whose clocks skip that hour. "
            "For a clock without daylight saving time, use dataset.time_zone=UTC.",
        )
        return result


def _count_seconds(times: pd.Series) -> Array:
    return (times - times.iloc[0]).dt.total_seconds().to_numpy()


def _unwrap_midnight(seconds: Array, sequence_ids: Indices) -> Times:
    """A time of day that falls by 12 hours or more is on the next day."""
    is_time_of_day = bool(seconds.max() <= DAY_SECONDS)
    if is_time_of_day:
        is_next_day = pd.Series(seconds).groupby(sequence_ids).diff() <= -DAY_SECONDS / 2
        seconds = seconds + DAY_SECONDS * is_next_day.groupby(sequence_ids).cumsum().to_numpy()
    return Times(subtract_times(seconds, seconds[0]), {"": seconds[0]}, is_time_of_day)


def _parse_candidates(text: pd.Series, time_format: str | None) -> dict[str, pd.Series]:
    """Return the times under each date format that matches the first cell; NaT where none does."""
    if time_format and (times := _parse_formats(text, [time_format])).notna().all():
        return {time_format: times}
    text = text.str.replace(r" (UTC|GMT)$", "", regex=True)
    first_cell = text.iloc[:1]

    def matches_first_cell(time_format: str) -> bool:
        return bool(_parse_formats(first_cell, [time_format]).notna().all())

    if time_format is None:
        if first_cell.str.fullmatch(_DURATION_PATTERN).all():
            durations = text.where(text.str.fullmatch(_DURATION_PATTERN)).str.replace(",", "")
            return {"duration": pd.to_timedelta(durations, errors="coerce")}
        if (
            matches_first_cell("ISO8601")
            and (times := _parse_formats(text, ["ISO8601"])).notna().all()
        ):
            return {"ISO8601": times}
        if first_cell.str.fullmatch(COMPACT_DATE_PATTERN).all():
            return {"%Y%m%d%H%M%S": _parse_formats(text, ["%Y%m%d%H%M%S"])}
    # Loggers also join the date and the time with one of these characters.
    text = text.str.replace(r"^([^:]*\d)(?:[-/_T]|, )(\d\d?:)", r"\1 \2", regex=True)
    first_cell, candidates = text.iloc[:1], {}
    for date in [re.split(r"[-/_T, ]*%[HI]", time_format)[0]] if time_format else _DATE_FORMATS:
        # Exports often omit a zero fraction or midnight, so the time format may vary by row.
        formats = [f"{date} {time}".strip() for time in _TIME_FORMATS if date or time]
        if matching_formats := list(filter(matches_first_cell, formats)):
            candidates[date] = _parse_formats(text, [*matching_formats, *formats])
    return candidates or {"": _parse_formats(text, [time_format or "ISO8601"])}


def _convert_temporal_cells(column: Column) -> pd.Series:
    try:
        return column.cells.to_pandas(date_as_object=False)
    except (pa.ArrowException, KeyError) as error:  # zoneinfo raises KeyError for an unknown zone
        cause = f"cells of type {column.cells.type} cannot be converted to times: {error}"
        raise column.create_error(0, cause) from None


def _check_time_format(time_format: str) -> None:
    try:
        pd.to_datetime(["0"], format=time_format, errors="coerce")
    except (ValueError, re.PatternError) as error:  # with "coerce", only the format causes these
        raise InputError(
            f"dataset.time_format={time_format} is not a valid strptime format: {error}"
        ) from None


def _parse_formats(text: pd.Series, formats: Sequence[str]) -> pd.Series:
    """Parse each cell with the first of `formats` that matches it."""
    times = pd.to_datetime(text, format=formats[0], errors="coerce", utc=True)
    if len(formats) > 1 and times.isna().any():
        return times.combine_first(_parse_formats(text[times.isna()], formats[1:]))
    return times
