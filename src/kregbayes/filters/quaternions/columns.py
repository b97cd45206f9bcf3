"""Decide which state columns are quaternions: those that the user names, or evident ones."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array, find_column_index

type Quaternions = Sequence[Sequence[Any]]
"""The four columns of each quaternion, by index or name, in any order."""

_NORM_TOLERANCE, _MIN_UNIT_SHARE = 0.02, 0.9
"""The tolerance allows for two decimals, and the share for dropouts that are logged as zeros."""
_MIN_NORM = 0.5
_MAX_FLIP_PRODUCT, _MIN_STEP_PRODUCT = -0.95, 0.8
_SAMPLE_SIZE = 100_000
_COMPONENT_NAME = re.compile(
    r"quat|orientation|(^|[^a-z])(q|rot(ation)?|att(itude)?)[^a-z]*(rs_)?[wxyz0-4]([^a-z]|$)",
    re.IGNORECASE,
)


def check_quaternions(quaternions: Any) -> None:
    def is_list(value: Any) -> bool:
        return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)

    if quaternions is not None and not (
        is_list(quaternions) and all(is_list(group) and len(group) == 4 for group in quaternions)
    ):
        raise InputError(
            "quaternions must be a list of groups of four columns, as in [[qw, qx, qy, qz]], not "
            f"{quaternions!r}."
        )


def find_quaternions(
    quaternions: Quaternions | None, states: Array, names: list[str] | None, periods: Array
) -> list[list[int]]:
    """Return the column indices of `quaternions` or, for None, of the evident ones in `states`."""
    if quaternions is None:
        return _detect_quaternions(states[:_SAMPLE_SIZE], names, periods)
    groups = [
        [find_column_index(column, len(periods), names, "quaternions") for column in group]
        for group in quaternions
    ]
    indices = [index for group in groups for index in group]
    if len(set(indices)) < len(indices) or periods[indices].any():
        raise InputError("quaternions names a column twice, or one that periods marks as an angle.")
    for group, columns in zip(groups, quaternions, strict=True):
        norms = np.linalg.norm(states[:, group], axis=1)
        norms = norms[norms > 0]
        if len(norms) and abs(np.median(norms) - 1) > 5 * _NORM_TOLERANCE:
            raise InputError(
                f"quaternions names the columns {list(columns)}, whose median norm is "
                f"{np.median(norms):.3g} instead of 1."
            )
    return groups


def normalize_quaternions(states: Array, groups: list[list[int]]) -> Array:
    """Return `states` with unit quaternions. One near 0 is a dropout, and becomes NaN."""
    states = states.copy() if groups else states
    for group in groups:
        norms = np.linalg.norm(states[:, group], axis=1, keepdims=True)
        states[:, group] /= np.where(norms > _MIN_NORM, norms, np.nan)
    return states


def align_signs(states: Array, references: Array, groups: list[list[int]]) -> Array:
    """Return `states` with each quaternion in the hemisphere of its reference."""
    states = states.copy() if groups else states
    for group in groups:
        products = np.vecdot(states[..., group], references[..., group])
        states[..., group] *= np.where(products < 0, -1, 1)[..., None]
    return states


def _detect_quaternions(states: Array, names: list[str] | None, periods: Array) -> list[list[int]]:
    """Among groups of four adjacent columns, without overlaps; the most evident are first."""
    candidates = []
    for start in range(len(periods) - 3):
        group = slice(start, start + 4)
        is_named = bool(names and all(map(_COMPONENT_NAME.search, names[group])))
        if not periods[group].any() and (evidence := _measure_evidence(states[:, group], is_named)):
            candidates.append((-evidence, start))
    starts: list[int] = []
    for _, start in sorted(candidates):
        if all(abs(start - other) >= 4 for other in starts):
            starts.append(start)
    return [list(range(start, start + 4)) for start in sorted(starts)]


def _measure_evidence(values: Array, is_named: bool) -> int:
    """0 for none. A unit norm is not enough: a direction or a one-hot code has one too."""
    values = values[np.isfinite(values).all(axis=1)]
    squares = np.square(values)
    is_unit = np.abs(np.sqrt(squares.sum(axis=1)) - 1) < _NORM_TOLERANCE
    if not is_unit.any() or is_unit.mean() < _MIN_UNIT_SHARE:
        return 0
    if is_named:
        return 3
    values, squares = values[is_unit], squares[is_unit]
    if np.mean(values == np.rint(values)) > _MIN_UNIT_SHARE:
        return 0
    excess = squares.sum(axis=1, keepdims=True) - 1
    # Otherwise three of the columns have a unit norm of their own.
    if np.all(np.mean(np.abs(excess - squares), axis=0) > 3 * np.mean(np.abs(excess)) + 1e-9):
        return 2
    products = np.vecdot(values[1:], values[:-1])
    is_flip = products < _MAX_FLIP_PRODUCT
    return int(is_flip.any() and np.mean(np.abs(products) > _MIN_STEP_PRODUCT) > _MIN_UNIT_SHARE)
