"""Online use of a fitted filter."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from numbers import Integral
from typing import Any, Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.sequences import MAX_ROWS, fill_controls
from kregbayes.filters.table_reader import TableReader
from kregbayes.filters.tables import check_not_compact_dates
from kregbayes.filters.times import read_time, subtract_times
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding, Hints

type Hint = Array | Hints | None
"""A state (d,), possibly partly NaN, that is paired with its row's observation; or `Hints`."""


class Belief(ABC):
    """A filter's state distribution along one sequence. Its arguments are validated already."""

    @abstractmethod
    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        """Predict over `elapsed` training steps, except at the first row; then update.

        Angles in the result are in the range that `Layout.wrap_angles` returns.
        """

    @property
    @abstractmethod
    def posterior(self) -> Embedding:
        """The belief after the last step, or the first prior before any."""

    @property
    def prior(self) -> Embedding | None:
        """The last step's β weights before thresholding, or None if this filter has none."""
        return None

    def set_bounds(self, bounds: Array) -> None:
        """Keep the belief within `bounds` (2, d), if it can. This is called before the first row.

        The results of `advance` and `posterior` are clipped by the caller in any case.
        """
        return

    def copy(self) -> Self:
        """Return an independent belief. Override this if `advance` mutates an attribute."""
        return copy.copy(self)


class Stream:
    """A filter running online, from `model.start()`.

    Attributes:
        events: the number of steps that were "unfamiliar" or "lost", as `Estimates` defines them.
    """

    def __init__(self, belief: Belief, reader: TableReader, hint_refusal: str | None) -> None:
        self._belief, self._reader, self._hint_refusal = belief, reader, hint_refusal
        self._layout = reader.layout
        self._control = reader.layout.mean_control
        self._sequence_label: str | None = None
        self._time: float | None = None
        self.events: Counter[str] = Counter()

    @property
    def posterior(self) -> Embedding:
        """The posterior distribution of the current state."""
        return self._belief.posterior

    @property
    def prior(self) -> Embedding | None:
        """The last step's β weights before thresholding; None for a filter that has none."""
        return self._belief.prior

    def step(
        self, observation: Any, control: Any = None, time: Any = None, hint: Any = None
    ) -> Estimates:
        """Filter one row. An `observation` of None or NaN is missing.

        Rows with column names follow the rules of the tables in `Filter.filter`.
        """
        layout, label = self._layout, None
        if hasattr(observation, "keys") or hasattr(control, "keys") or hasattr(hint, "keys"):
            is_first_implicit_time = time is None and self._time is None
            observation, control, time, hint, label = self._reader.read_row(
                observation, control, time, hint
            )
            _check_same_sequence(self._sequence_label, label)
            if is_first_implicit_time and time is not None:
                check_not_compact_dates([read_time(time)], "The time column")
        if observation is None:
            observation = np.full(layout.observations.width, np.nan)
        observation = layout.observations.validate_row(observation, "observation")
        layout.check_controls(control is not None)
        if control is None:
            control = self._control
        else:
            control = fill_controls(
                layout.controls.validate_row(control, "control")[None], self._control
            )[0]
        now, elapsed = self._read_time(time)
        estimate = self._belief.advance(
            observation, control, elapsed, None if hint is None else self._read_hint(hint)
        )
        self._control, self._time = control, now
        if label is not None:
            self._sequence_label = label
        if estimate.unfamiliar:
            self.events["unfamiliar"] += 1
        if estimate.lost:
            self.events["lost"] += 1
        return estimate

    def forecast(self, steps: int, controls: Any = None) -> Estimates:
        """Return estimates for the next `steps` rows, without changing the stream.

        The rows are one training step apart, even if `controls` has a time column.
        """
        if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= steps <= MAX_ROWS:
            raise InputError(f"steps must be an integer from 1 to {MAX_ROWS:,}, not {steps!r}.")
        layout = self._layout
        layout.check_controls(controls is not None)
        planned_controls = np.empty((steps, 0))
        if controls is not None:
            controls, labels = self._reader.read_controls(controls)
            for label in labels:
                _check_same_sequence(self._sequence_label or labels[0], label)
            planned_controls = fill_controls(
                layout.controls.validate_table(controls, "controls"), self._control
            )
        if len(planned_controls) != steps:
            raise InputError(f"controls has {len(planned_controls)} rows for {steps} steps.")
        belief = self._belief.copy()
        missing_observation = np.full(layout.observations.width, np.nan)
        estimates = Estimates.allocate(steps, layout.states.width)
        for row, control in enumerate(planned_controls):
            estimates[row] = belief.advance(missing_observation, control, 1.0, None)
        return estimates

    def _read_time(self, time: Any) -> tuple[float | None, float]:
        """Return this row's time and the training steps since the last row, 1 without `time`."""
        layout, previous = self._layout, self._time
        if time is None:
            step = layout.time_step
            return (None if previous is None or step is None else previous + step), 1.0
        now = read_time(time)
        elapsed = layout.convert_to_steps(
            0.0 if previous is None else subtract_times(now, previous)
        )
        if elapsed < 0:
            raise InputError(f"time decreases, from {previous} to {now}.")
        return now, 1.0 if previous is None else elapsed

    def _read_hint(self, hint: Any) -> Hint:
        if self._hint_refusal:
            raise InputError(self._hint_refusal)
        if isinstance(hint, Hints):
            # Validated here, so that an invalid hint leaves the belief unchanged.
            return hint.reorder_columns(self._layout.states, self._layout.observations)
        state = self._layout.states.validate_row(hint, "hint", partial=True)
        return None if np.isnan(state).all() else state


def _check_same_sequence(previous: str | None, label: str | None) -> None:
    if previous is not None and label is not None and label != previous:
        raise InputError(
            f"The sequence label changes from {previous!r} to {label!r}, but a stream filters one "
            "sequence. Call model.start() for each sequence, or pass the table to model.filter."
        )
