"""Convert timestamps to seconds and to time deltas."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import MAX_MAGNITUDE, Array, validate_table

_EPOCH = date(1970, 1, 1)
_MIN_MAGNITUDE = 1e-200
"""Keeps the decimal scale of the rounding finite when both times are 0."""
_MIN_TICK_SHARE = 0.8
"""Of the positive time steps. A coarse clock advances by one tick, except across a gap."""
_MAX_STAMP_ERROR = 1.1
"""In ticks: the range of the differences between even times and their truncated stamps."""
_MIN_REPEAT_COUNT, _MIN_REPEAT_SHARE = 10, 0.05
"""Fewer equal times are duplicated rows, and not a clock that is coarser than the rows."""


def read_times(times: Any, name: str) -> Array:
    """Return `times` as a validated (T, k) array: numbers unchanged, dates in seconds."""
    try:
        values = np.asarray(times)
    except ValueError:  # NumPy's error for nested lists of unequal lengths
        raise InputError(f"{name} must hold one number or date for each row.") from None
    if values.dtype.kind in "mM":
        values = _convert_numpy_times(values)
    elif values.dtype == object:
        if len({time.tzinfo is None for time in values.flat if _is_datetime(time)}) > 1:
            raise InputError(f"{name} has a time zone in only some rows. Give all a zone.")
        values = np.frompyfunc(_convert_to_seconds, 1, 1)(values)
    return validate_table(values, name)


def read_time(time: Any) -> float:
    """Return one row's `time` as `read_times` would."""
    # Array validation would add about a third to the duration of a step.
    if isinstance(time, (float, int)) and abs(time) <= MAX_MAGNITUDE:
        return float(time)
    times = read_times(time, "time")
    if times.size != 1:
        raise InputError(f"time must be one number or date, but has {times.size} values.")
    return times.item()


def subtract_times(later: Any, earlier: Any) -> Any:
    """Return `later` − `earlier`, rounded to the decimals that both resolve.

    The rounding makes the result independent of the time origin.
    """
    resolution = np.spacing(abs(earlier) + abs(later) + _MIN_MAGNITUDE)
    scale = 10.0 ** np.floor(-np.log10(2 * resolution))
    return np.rint((later - earlier) * scale) / scale


def compute_time_deltas(times: Array) -> Array:
    """Return the (T − 1,) differences of `times` (T, 1), which must not decrease."""
    if times.shape[1] != 1:
        raise InputError(f"times must be one column, but has shape {times.shape}.")
    time_deltas = subtract_times(times[1:, 0], times[:-1, 0])
    if (time_deltas < 0).any():
        row = int(np.argmax(time_deltas < 0)) + 1
        raise InputError(
            f"times decreases at row {row}, from {times[row - 1, 0]} to {times[row, 0]}. "
            "Sort the rows, or pass separate sequences as a list or with a sequence column."
        )
    return time_deltas


def compute_median_step(times: Array) -> float:
    """Return the median positive difference of the ascending `times`, or 0 if they have none."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def spread_repeated_times(times: Array, observations: Array, states: Array | None) -> Array:
    """Return the ascending `times` with those that a coarse clock repeats spread over its tick.

    Rows with one time that have different sensors, or only `states`, are simultaneous, and stay so.
    """
    repeats = np.flatnonzero(np.diff(times) == 0)
    if not max(_MIN_REPEAT_COUNT, _MIN_REPEAT_SHARE * len(times)) <= len(repeats) < len(times) - 1:
        return times
    for table in (
        observations,
        observations if states is None else np.hstack([observations, states]),
    ):
        previous, current = ~np.isnan(table[repeats]), ~np.isnan(table[repeats + 1])
        if np.mean(previous.any(1) & current.any(1) & ~(previous & current).any(1)) > 0.5:
            return times
    starts, rows = np.flatnonzero(np.diff(times, prepend=np.nan) != 0), np.arange(len(times))
    stamps, counts = times[starts], np.diff(starts, append=len(times))
    tick = compute_median_step(stamps)
    if np.mean(np.isclose(np.diff(stamps), tick, rtol=0.01, atol=0)) < _MIN_TICK_SHARE:
        return times
    # The first row may be anywhere in its tick, so only the later ticks' starts tell the rate.
    if len(starts) > 2:
        step, origin = np.polyfit(starts[1:], stamps[1:] - stamps[0], 1)
        even = stamps[0] + origin + step * rows
        if np.ptp(even - times) <= _MAX_STAMP_ERROR * tick:
            return even
    full_count = np.median(counts[1:-1]) if len(counts) > 2 else counts.max()
    slots = counts.astype(float)
    slots[[0, -1]] = np.maximum(slots[[0, -1]], full_count)
    offsets = rows - np.repeat(starts, counts) + (rows < counts[0]) * (slots[0] - counts[0])
    steps = np.minimum(np.diff(stamps, append=np.inf), tick) / slots
    return times + offsets * np.repeat(steps, counts)


def _is_datetime(time: Any) -> bool:
    return isinstance(time, datetime) and time == time  # pandas.NaT is one too


def _convert_numpy_times(times: Any) -> Any:
    """Return `datetime64` or `timedelta64` values in seconds."""
    if times.dtype.kind == "m" and np.datetime_data(times.dtype)[0] in ("Y", "M"):
        raise InputError(f"times has dtype {times.dtype}, whose unit has no fixed duration.")
    return (times - np.zeros((), f"{times.dtype.kind}8[s]")) / np.timedelta64(1, "s")


def _convert_to_seconds(time: Any) -> Any:
    if isinstance(time, np.datetime64 | np.timedelta64):
        return _convert_numpy_times(time)
    time = getattr(time, "start_time", time)  # of a pandas.Period
    if isinstance(time, datetime):
        is_valid = _is_datetime(time)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if is_valid else np.nan
    if isinstance(time, date):
        time -= _EPOCH
    return time.total_seconds() if isinstance(time, timedelta) else time
