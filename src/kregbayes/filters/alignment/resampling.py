"""Resample true states, controls and hints at the rows' times. All times are in ascending order."""

from functools import reduce

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.quaternions.columns import align_signs, normalize_quaternions
from kregbayes.filters.times import compute_median_step
from kregbayes.inference.angles import compute_angle_origins, compute_difference, wrap_angles
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Indices, find_complete_rows

MAX_GAP_RATIO = 2.5
"""Of a gap between true states to the median one. A longer gap is a dropout."""
_LOCAL_GAP_RATIO, _LOCAL_GAP_COUNT = 1.5, 5
"""A gap is no dropout either if this many gaps on each side include a similar one."""
_MIN_SPARSE_RATIO = 1.5
"""Of the true states' median time step to the rows'."""
_TIME_TOLERANCE = 1e-3
"""In time steps. Closer times differ only by rounding."""
_MAX_DURATION_RATIO = 50
"""Just under 60, the smallest common factor between time units above seconds."""
_MIN_CHECKED_ROW_COUNT, _MAX_RATE_RATIO = 10, 20


def interpolate_states(
    times: Array, states: Array, row_times: Array, periods: Array, quaternions: list[list[int]]
) -> Array:
    """Return `states` at `row_times`; NaN in a dropout, and before the first or after the last.

    Of a column that is sparser than the rows, only the row nearest to each value gets one. The
    others would be too smooth to score or to train on; `sparse_states` fills them for training.
    """
    result = np.full((len(row_times), states.shape[1]), np.nan)
    states, row_step = normalize_quaternions(states, quaternions), compute_median_step(row_times)
    for columns in list_column_groups(len(periods), quaternions):
        is_known = find_complete_rows(np.ascontiguousarray(states[:, columns]))
        if not is_known.any():
            continue
        known_times, values = times[is_known], states[:, columns][is_known]
        step, rows = compute_median_step(known_times), np.arange(len(row_times))
        if step > _MIN_SPARSE_RATIO * row_step:
            rows = np.searchsorted((row_times[1:] + row_times[:-1]) / 2, known_times)
        lower, fractions = _locate_times(known_times, row_times[rows], step, row_step)
        is_valid = ~np.isnan(fractions)
        rows, lower, fractions = rows[is_valid], lower[is_valid], fractions[is_valid]
        pairs = values[lower], values[np.minimum(lower + 1, len(values) - 1)]
        interpolated = interpolate_pairs(*pairs, fractions, periods[columns])
        origins = compute_angle_origins(values, periods[columns])
        result[np.ix_(rows, columns)] = wrap_angles(interpolated, periods[columns], origins)
    return result


def list_column_groups(width: int, quaternions: list[list[int]]) -> list[list[int]]:
    """Each quaternion's columns, and each other column alone."""
    return quaternions + [[j] for j in range(width) if not any(j in x for x in quaternions)]


def interpolate_pairs(first: Array, second: Array, fractions: Array, periods: Array) -> Array:
    """Of one column group, (n, 1) or (n, 4), along the shortest arc."""
    fractions = fractions[:, None]
    if first.shape[1] == 1:
        differences = compute_difference(second, first, periods)
        return np.where(fractions == 1, second, first + fractions * differences)
    second = align_signs(second, first, [[0, 1, 2, 3]])
    turns = np.arccos(np.vecdot(first, second).clip(max=1))[:, None] / np.pi
    weights = [x * np.sinc(x * turns) / np.sinc(turns) for x in (1 - fractions, fractions)]
    return weights[0] * first + weights[1] * second


def average_controls(times: Array, controls: Array, row_times: Array) -> Array:
    """Return the mean of the samples since the previous row, or NaN to hold the previous value.

    The first row gets the last sample up to its time. No row gets a later sample.
    """
    rows, count = np.searchsorted(row_times, times), len(row_times)
    result = select_last_samples(times, controls, row_times)
    for output, column in zip(result.T, controls.T, strict=True):
        is_known = ~np.isnan(column)
        sums, counts = (np.bincount(rows[is_known], x, count) for x in (column[is_known], None))
        np.divide(sums[1:count], counts[1:count], out=output[1:], where=counts[1:count] > 0)
    return result


def select_last_samples(times: Array, values: Array, row_times: Array) -> Array:
    """Return each column's last sample since the previous row, or NaN."""
    rows, result = (
        np.searchsorted(row_times, times),
        np.full((len(row_times), values.shape[1]), np.nan),
    )
    for output, column in zip(result.T, values.T, strict=True):
        samples = np.flatnonzero(~np.isnan(column) & (rows < len(row_times)))
        samples = samples[_is_last(rows[samples])]
        output[rows[samples]] = column[samples]
    return result


def check_same_clock(times: Array, row_times: Array, name: str, row_name: str) -> None:
    """Reject times that do not overlap, or whose duration suggests another unit."""
    durations = sorted(np.ptp(values) for values in (times, row_times))
    overlaps = times.min() <= row_times.max() and row_times.min() <= times.max()
    steps = sorted(compute_median_step(np.sort(values[:1000])) for values in (times, row_times))
    has_other_unit = (
        min(len(times), len(row_times)) >= _MIN_CHECKED_ROW_COUNT
        and durations[1] > _MAX_DURATION_RATIO * durations[0]
        and steps[1] > _MAX_RATE_RATIO * steps[0]
    )
    is_setpoint = len(times) == 1 and times[0] <= row_times.min()
    if has_other_unit or not (overlaps or is_setpoint):
        raise InputError(
            f"The times of {name} run from {times.min():.13g} to {times.max():.13g}, but those of "
            f"{row_name} from {row_times.min():.13g} to {row_times.max():.13g}. They are joined by "
            "time, so give them the same origin, unit and time zone."
        )


def _is_last(rows: Indices) -> Mask:
    return np.diff(rows, append=-1) != 0


def _locate_times(
    times: Array, queries: Array, step: float, row_step: float
) -> tuple[Indices, Array]:
    """Each query's previous sample, and its fraction of the interval to the next one, or NaN."""
    tolerance = _TIME_TOLERANCE * min(step, row_step)
    lower = (np.searchsorted(times, queries + tolerance, "right") - 1).clip(0)
    offsets, gaps = queries - times[lower], np.diff(times, append=np.inf)
    max_gaps = np.maximum(
        _LOCAL_GAP_RATIO * _compute_local_gaps(gaps), max(MAX_GAP_RATIO * step, row_step)
    )
    is_inside = (offsets > 0) & (gaps <= max_gaps)[lower]
    fractions = np.where(is_inside, offsets / np.where(is_inside, gaps[lower], 1), np.nan)
    if step > _MIN_SPARSE_RATIO * row_step:  # no sparse sample is lost beside a dropout
        is_next = gaps[lower] - offsets <= row_step / 2
        nearest = np.where(np.abs(offsets) <= row_step / 2, 0, np.where(is_next, 1, np.nan))
        fractions = np.where(is_inside, fractions, nearest)
    return lower, np.where(np.abs(offsets) <= tolerance, 0, fractions)


def _compute_local_gaps(gaps: Array) -> Array:
    """The lower of the longest gaps just before and just after each, as in bursts of samples."""
    padded = np.pad(gaps[:-1], (_LOCAL_GAP_COUNT, _LOCAL_GAP_COUNT + 1))
    maxima = reduce(
        np.maximum,
        (padded[k : len(padded) - _LOCAL_GAP_COUNT + 1 + k] for k in range(_LOCAL_GAP_COUNT)),
    )
    return np.minimum(maxima[: len(gaps)], maxima[_LOCAL_GAP_COUNT + 1 :])
