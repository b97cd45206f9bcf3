"""Validate the `bounds` parameter, and convert it to an array."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.layout import Layout
from kregbayes.inference.arrays import Array, Mask, find_column_index, find_saturated

type StateBounds = Mapping[Any, Sequence[float | None]]
"""(lower, upper) by a state column's index or name, with None for an open side."""

_SATURATION_MARGIN = 3.0
"""In standard deviations."""
_MAX_OVERSHOOT = 0.1
"""As a fraction of a column's range: above noisy ground truth, and below an error of unit."""


def read_bounds(bounds: Any) -> dict[Any, tuple[float, float]]:
    """Return the validated `bounds` parameter, with an infinity for each open side."""
    if bounds is not None and not isinstance(bounds, Mapping):
        raise InputError(
            f"bounds must map columns to (lower, upper), as in {{0: (0, 1)}}, not {bounds!r}."
        )
    return {column: _read_pair(column, pair) for column, pair in (bounds or {}).items()}


def build_bound_array(bounds: StateBounds | None, layout: Layout) -> Array | None:
    """Return the lower and upper bounds (2, d), or None if none is finite."""
    result, indices = np.repeat([[-np.inf], [np.inf]], layout.states.width, axis=1), set()
    for column, pair in read_bounds(bounds).items():
        index = find_column_index(column, layout.states.width, layout.states.names, "bounds")
        if layout.periods[index]:
            raise InputError(f"bounds names column {column!r}, which periods marks as an angle.")
        if index in indices:
            raise InputError(f"bounds names column {column!r} twice, by index and by name.")
        indices.add(index)
        result[:, index] = pair
    return result if np.isfinite(result).any() else None


def check_training_states(states: Array, bounds: Array, names: list[str] | None) -> None:
    """Reject `states` (n, d) that exceed `bounds` by more than `_MAX_OVERSHOOT`."""
    low, high = np.nanmin(states, axis=0), np.nanmax(states, axis=0)
    tolerances = _MAX_OVERSHOOT * np.minimum(high - low, bounds[1] - bounds[0])
    for index in np.flatnonzero((low < bounds[0] - tolerances) | (high > bounds[1] + tolerances)):
        raise InputError(
            f"bounds of column {names[index] if names else int(index)!r} are "
            f"({bounds[0, index]:g}, {bounds[1, index]:g}), but its training states range from "
            f"{low[index]:g} to {high[index]:g}."
        )


def is_near_bound(means: Array, covariances: Array, bounds: Array | None) -> Mask:
    """Whether each Gaussian may be saturated.

    Saturation erases the previous state, so a smoother's linear gain would extrapolate there.
    """
    margins = _SATURATION_MARGIN * np.sqrt(covariances.diagonal(0, -2, -1).clip(0))
    return np.any(find_saturated(np.array([means - margins, means + margins]), bounds), (0, -1))


def _read_pair(column: Any, pair: Any) -> tuple[float, float]:
    sides = pair.tolist() if isinstance(pair, np.ndarray) else pair
    is_pair = isinstance(sides, Sequence) and len(sides) == 2
    if not is_pair or not all(side is None or _is_number(side) for side in sides):
        raise InputError(
            f"bounds of column {column!r} must be (lower, upper), each a number or None for an "
            f"open side, not {pair!r}."
        )
    lower = -math.inf if sides[0] is None else float(sides[0])
    upper = math.inf if sides[1] is None else float(sides[1])
    if lower >= upper:
        raise InputError(f"bounds of column {column!r} must have lower < upper, not {pair!r}.")
    return lower, upper


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
