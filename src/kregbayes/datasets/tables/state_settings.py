"""The settings that name state columns: `periods`, `bounds` and `quaternions`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from kregbayes.errors import InputError
from kregbayes.filters.alignment.sequences import Resampler, create_interpolator
from kregbayes.filters.column_names import HeaderIndex
from kregbayes.filters.quaternions.columns import check_quaternions
from kregbayes.filters.regularization.bounds import read_bounds
from kregbayes.inference.arrays import check_positive


@dataclass(frozen=True)
class StateSettings:
    """Each `resolve_` method returns its setting, validated and with the exact `state_names`."""

    periods: Mapping[str, float] | None
    bounds: Mapping[str | int, Sequence[float | None]] | None
    quaternions: Sequence[Sequence[str | int]] | None

    def __post_init__(self) -> None:
        for name, period in (self.periods or {}).items():
            check_positive(period, f"dataset.periods.{name}")
        try:
            read_bounds(self.bounds)
            check_quaternions(self.quaternions)
        except InputError as error:
            raise InputError(f"dataset.{error}") from None

    def resolve_periods(self, state_names: Sequence[str]) -> dict[str, float]:
        periods = (self.periods or {}).items()
        return {_find_name(str(name), state_names, "periods"): float(x) for name, x in periods}

    def resolve_bounds(self, state_names: Sequence[str]) -> dict[str, Sequence[float | None]]:
        bounds = (self.bounds or {}).items()
        return {_find_name(column, state_names, "bounds"): pair for column, pair in bounds}

    def resolve_quaternions(self, state_names: Sequence[str]) -> list[list[str]] | None:
        if self.quaternions is None:
            return None
        return [
            [_find_name(x, state_names, "quaternions") for x in group] for group in self.quaternions
        ]

    def create_interpolator(self, states: pd.DataFrame) -> Resampler:
        """For one file's `states`, which may be only some of the columns."""
        names = list(states.columns)
        header = HeaderIndex(names, "The state")

        def find_index(column: str | int) -> int | None:
            return (
                header.find_index(column)
                if isinstance(column, str)
                else column
                if column < len(names)
                else None
            )

        periods = {
            k: x
            for name, x in (self.periods or {}).items()
            if (k := find_index(str(name))) is not None
        }
        groups = [list(map(find_index, group)) for group in self.quaternions or []]
        present = None if self.quaternions is None else [x for x in groups if None not in x]
        return create_interpolator(states.to_numpy(), names, periods, present)


def _find_name(column: str | int, state_names: Sequence[str], key: str) -> str:
    """Return the item of `state_names` that `column`, from the setting `key`, refers to."""
    if isinstance(column, int) and 0 <= column < len(state_names):
        return state_names[column]
    header = HeaderIndex(state_names, "The state")
    index = header.find_index(str(column))
    if index is None and state_names:
        raise header.build_missing_error(f"column {str(column)!r}", f"Correct dataset.{key}.")
    return str(column) if index is None else state_names[index]
