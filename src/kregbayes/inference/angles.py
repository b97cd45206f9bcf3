"""Arithmetic on columns that may be angles. A period of 0 marks a non-periodic column."""

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

_RANGE_TOLERANCE = 1e-3
"""As a fraction of the period, because data files round π and 2π upwards."""


def wrap_angles(values: Array, periods: Array, origins: Array) -> Array:
    """Return `values` (..., d) with each angle wrapped into [origin, origin + period)."""
    period_counts = np.floor((values - origins) / np.where(periods > 0, periods, np.inf))
    return values - period_counts * periods


def compute_difference(first: Array, second: Array, periods: Array) -> Array:
    """Return first − second, with each angle wrapped into [−period / 2, period / 2)."""
    return wrap_angles(first - second, periods, -periods / 2)


@compiled
def wrap_difference(difference: float, period: float) -> float:
    """Return one `difference` along the shorter arc, for use in a compiled loop."""
    return difference - period * np.rint(difference / period) if period else difference


def compute_angle_origins(values: Array, periods: Array) -> Array:
    """Return the lower bound of each angle's range: 0, −period / 2, or centred on `values`."""
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    tolerance = _RANGE_TOLERANCE * periods
    is_nonnegative = (low >= 0) & (high <= periods + tolerance)
    is_centred = np.maximum(-low, high) <= periods / 2 + tolerance
    spans_one_period = high - low <= periods
    midrange_origins = np.where(spans_one_period, (low + high - periods) / 2, 0.0)
    return np.where(is_nonnegative, 0.0, np.where(is_centred, -periods / 2, midrange_origins))
