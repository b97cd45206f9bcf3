"""The types that a data source returns to the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.tables import group_rows
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Hints

type HintRule = Callable[[int, Array, Estimates | None], Hints | Array | None]
"""Computes a hint during filtering, from the row index, its observation and the previous
estimate."""


@dataclass(frozen=True)
class Recording:
    """Rows in input order. Each table has one row per time step and a default `RangeIndex`.

    Attributes:
        observations: floats, with NaN where missing. Images have one column per pixel.
        states: the ground truth, with NaN where unknown; None if it was not recorded.
        hints: named after their state columns.
        labels: the sequence and time columns as in the input, to be copied to the estimates.
        sequence: each row's sequence ID; the rows with one ID form a sequence, in row order.
        seconds: the time column as numbers.
        initial: the first row's state, if it is given to the filters that use the true equations.
        initial_for_all: whether `initial` is also given to the learned filters.
        hint_rule: replaces `hints` where a hint depends on the filter's output.
    """

    observations: pd.DataFrame
    states: pd.DataFrame | None = None
    controls: pd.DataFrame | None = None
    hints: pd.DataFrame | None = None
    labels: pd.DataFrame | None = None
    sequence: NDArray[np.intp] | None = None
    seconds: Array | None = None
    initial: Array | None = None
    hint_rule: HintRule | None = None
    initial_for_all: bool = False

    def __len__(self) -> int:
        return len(self.observations)

    def sequences(self) -> list[NDArray[np.intp]]:
        """Return the row indices of each sequence."""
        if self.sequence is None:
            return [np.arange(len(self))]
        return group_rows(self.sequence)

    def take(self, row_indices: NDArray[np.intp]) -> Recording:
        """Select rows. `initial` and `hint_rule` are relative to row 0, so they are dropped."""

        def select_rows(values: Any) -> Any:
            if isinstance(values, pd.DataFrame):
                return values.iloc[row_indices].reset_index(drop=True)
            return None if values is None else values[row_indices]

        names = ("observations", "states", "controls", "hints", "labels", "sequence", "seconds")
        return Recording(**{name: select_rows(getattr(self, name)) for name in names})


@dataclass(frozen=True)
class Files:
    """What was read of the user's files.

    Attributes:
        options: the data set's keys that a saved model needs to read new files alike.
        sentinels, missing_values: the numbers that mean missing, by column and in any column.
    """

    paths: list[str]
    ignored_columns: list[str]
    options: dict[str, Any]
    sentinels: dict[str, list[float]]
    missing_values: Sequence[float]


@dataclass(frozen=True)
class Dataset:
    """The input of a job. A split that the job's stage does not need may be None.

    Attributes:
        validation: rows disjoint from `train`; if None, the pipeline holds out some of `train`.
        periods: the period of each state column that is an angle, by name.
        bounds: the (lower, upper) bounds of state columns, by name; None is an open side.
        system: the true equations, for the filters that need them; None for a table.
        frame_shape: the (height, width) of an image, if the observations are images.
        digests: the SHA-256 of each input, by file path or another name to show to users.
        quaternions: the four state columns of each rotation, by name; None for the evident ones.
        files: None for simulated data.
    """

    train: Recording | None
    test: Recording | None
    validation: Recording | None = None
    periods: dict[str, float] = field(default_factory=dict)
    system: Any = None
    frame_shape: tuple[int, int] | None = None
    digests: dict[str, str] = field(default_factory=dict)
    bounds: dict[str, Sequence[float | None]] = field(default_factory=dict)
    quaternions: list[list[str]] | None = None
    files: Files | None = None


class Source(Protocol):
    """The `_target_` of a `conf/dataset/` file: a dataclass whose fields are that file's keys."""

    def load(self, seed: int, *, train: bool = True, test: bool = True) -> Dataset:
        """Read or simulate the requested splits."""
