"""Find the values that a logger writes in place of a missing one, such as −9999."""

import logging
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from kregbayes.inference.arrays import Array

_NINES = [round(10.0**n - fraction, 3) for n in range(2, 10) for fraction in (1, 0.1, 0.01, 0.001)]
_MAGNITUDES = [*_NINES[1:], 888, 6999, 7999, 8888, 9990, 32767, 2**31 - 1, 1e30, 1e37, 9.9e37]
_ONE_SIDED = [-99, -127, -200, -32768, -(2**31), 65535, 2**32 - 1]
CODES = np.unique([*_MAGNITUDES, *np.negative(_MAGNITUDES), *_ONE_SIDED])
"""Conventional sentinels, which need less evidence than other values."""

# The distance from all other values, in widths of their range.
_MIN_DISTANCE, _MIN_CODE_DISTANCE = 2.0, 1.0
_MIN_NEGATIVE_CODE_DISTANCE = 0.05
"""In a column that is otherwise not negative."""
_MIN_SINGLE_CODE_DISTANCE = 10.0
_RANGE_QUANTILES = 0.01, 0.99
_CANDIDATE_COUNT = 3
"""Of the lowest and of the highest distinct values, since a file may have several sentinels."""
_MIN_DISTINCT_COUNT = 10
"""A column with fewer other values is discrete, so their range says little."""
_MAX_SEARCHED_WIDTH = 100
"""A wider table holds pixels or spectra, which saturate. Only `CODES` are searched in it."""
_MIN_Z_SCORE = 5.0
_MAX_SHARE, _MAX_ZERO_RUN_LENGTH = 0.1, 10
"""A more frequent value that is no code, or a longer run of zeros, is a mode such as "off"."""
_MIN_CONTROL_CODE = 999
"""In magnitude. Controls repeat exactly by design, so no other value is a sentinel in them."""

_log = logging.getLogger(__name__)


def find_sentinels(table: Array, controls: slice = slice(0)) -> list[list[float]]:
    """Return the sentinels of each column of `table`, whose rows are in time order.

    `controls` selects the columns that are controls.

    A sentinel is an exactly repeated value far from all others. Unless it is one of `CODES`, it is
    a real event, such as a heater that is off, if another column changes with it.
    """
    sentinels: list[list[float]] = [[] for _ in table.T]
    is_wide = len(sentinels) > _MAX_SEARCHED_WIDTH
    is_searched = np.ones(len(sentinels), bool)
    if is_wide:
        is_searched = np.isin([np.fmin.reduce(table), np.fmax.reduce(table)], CODES).any(axis=0)
    for index in np.flatnonzero(is_searched).tolist():
        sentinels[index] = _find_isolated_values(table[:, index])
    if not any(sentinels):
        return sentinels
    cleaned = mask_sentinels(table, sentinels)
    for index, values in enumerate(sentinels):
        values[:] = [
            value
            for value in values
            if value in CODES or not (is_wide or _is_real(table[:, index], value, cleaned))
        ]
    _keep_large_codes(sentinels[controls])
    # A logger uses the same code in all columns, some of which have it only once, or not yet.
    for code in {value for values in sentinels for value in values if value in CODES}:
        others = np.where(cleaned == code, np.nan, cleaned)
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        is_far = np.maximum(low - code, code - high) > _MIN_CODE_DISTANCE * (high - low)
        for index in np.flatnonzero(is_far | np.isnan(low) | ((code < 0) & (low >= 0))).tolist():
            sentinels[index] = sorted({*sentinels[index], code})
    _keep_large_codes(sentinels[controls])
    return sentinels


def pad_sentinels(sentinels: Sequence[Sequence[float]]) -> Array | None:
    """Return each column's `sentinels` in the form of `Columns.sentinels`."""
    return (
        np.array(list(zip_longest(*sentinels, fillvalue=np.nan)), float) if any(sentinels) else None
    )


def mask_sentinels(table: Array, sentinels: Sequence[Sequence[float]]) -> Array:
    """Return `table` with NaN for each column's `sentinels`."""
    table = table.copy() if any(sentinels) else table
    for index, values in enumerate(sentinels):
        if values:
            table[np.isin(table[:, index], values), index] = np.nan
    return table


def report_sentinels(
    table: Array, sentinels: list[list[float]], names: Sequence[str], source: str, remedy: str = ""
) -> None:
    """Log one warning that lists the `sentinels` that occur in `table`, if any do."""
    counts = [
        f"{value:g} in {name} ({len(rows):,}× from row {rows[0]})"
        for name, column, values in zip(names, table.T, sentinels, strict=True)
        for value in values
        if len(rows := np.flatnonzero(column == value))
    ]
    if counts:
        listed = ", ".join(counts[:10]) + (", …" if counts[10:] else "")
        _log.warning(
            "%s: far from all other values, so treated as missing: %s.%s", source, listed, remedy
        )


def _keep_large_codes(sentinels: list[list[float]]) -> None:
    for values in sentinels:
        values[:] = [x for x in values if x in CODES and abs(x) >= _MIN_CONTROL_CODE]


def _find_isolated_values(column: Array) -> list[float]:
    values, counts = np.unique_counts(column[~np.isnan(column)])
    is_code, is_candidate = np.isin(values, CODES), np.zeros(len(values), bool)
    is_candidate[:_CANDIDATE_COUNT] = is_candidate[-_CANDIDATE_COUNT:] = True
    is_candidate &= is_code | ((counts > 1) & (len(values) > _MIN_DISTINCT_COUNT))
    others = values[~is_candidate]
    if len(values) == 1 and counts[0] > 1:  # a dead sensor
        return values[is_code & (values <= -_MIN_CONTROL_CODE)].tolist()
    if not is_candidate.any() or len(others) < 2:
        return []
    # A discrete column has no extremes to trim.
    low, high = np.quantile(others, _RANGE_QUANTILES, method="nearest")
    candidates, is_code, counts = values[is_candidate], is_code[is_candidate], counts[is_candidate]
    distances = np.array([np.abs(others - value).min() for value in candidates]) / (high - low)
    limits = np.select(
        [~is_code, (candidates < 0) & (low >= 0), counts > 1],
        [_MIN_DISTANCE, _MIN_NEGATIVE_CODE_DISTANCE, _MIN_CODE_DISTANCE],
        _MIN_SINGLE_CODE_DISTANCE,
    )
    if len(others) < _MIN_DISTINCT_COUNT:
        limits = np.maximum(limits, 50 * _MIN_SINGLE_CODE_DISTANCE / len(others) ** 0.5)
    return candidates[distances > limits].tolist()


def _is_real(column: Array, value: float, table: Array) -> bool:
    """Whether `value` is frequent, or another column or its change differs in the same rows."""
    is_value = column == value
    count, run_count = is_value.sum(), np.sum(np.diff(is_value, prepend=False) & is_value)
    if count > _MAX_SHARE * len(column) or (not value and count > _MAX_ZERO_RUN_LENGTH * run_count):
        return True
    changes = np.diff(table, axis=0, prepend=np.nan, append=np.nan)
    for values in *table.T, *changes[1:].T, *changes[:-1].T:
        inside, outside = (values[rows & ~np.isnan(values)] for rows in (is_value, ~is_value))
        if len(inside) >= count / 2 and len(outside):
            error = outside.std() / np.sqrt(run_count)
            if abs(np.median(inside) - np.median(outside)) > _MIN_Z_SCORE * error:
                return True
    return False
