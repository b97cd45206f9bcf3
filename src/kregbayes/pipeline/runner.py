"""Fit a filter to a `Recording`, and run it over one."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kregbayes.datasets.recording import Recording
from kregbayes.errors import InputError
from kregbayes.filters.base import Filter, Progress, ignore_progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.stream import Stream
from kregbayes.filters.training_tables import DataTables
from kregbayes.inference.arrays import Array
from kregbayes.inference.columns import Columns

type RowIndices = NDArray[np.intp]


def fit_filter(model: Filter, recording: Recording, *, use_hints: bool) -> FilterRunner:
    if recording.states is None:
        raise InputError(
            "The training data has no true states. Name their columns state_*, or list them as "
            "in dataset.states=[x,y]."
        )
    use_hints = use_hints and model.hint_refusal is None
    hints = None
    if use_hints and recording.hints is not None:
        hints = recording.hints.reindex(columns=recording.states.columns)
    tables = recording.states, recording.observations, recording.controls, recording.seconds, hints
    sequences = recording.sequences()
    states, observations, *others = (_split_by_sequence(table, sequences) for table in tables)
    # The data set has assigned every column its role, whatever its name.
    return FilterRunner(model.fit(states, DataTables(observations or []), *others), use_hints)


def _split_by_sequence(table: Any, sequences: list[RowIndices]) -> list[Any] | None:
    """Return one table per sequence. Only the first has column names, since arrays are faster."""
    if table is None:
        return None
    if len(sequences) == 1:
        return [table]
    values = np.asarray(table)
    return [table.take(sequences[0], axis=0), *(values[rows] for rows in sequences[1:])]


@dataclass(frozen=True)
class FilterRunner:
    """A fitted filter, and whether it receives a recording's hints."""

    model: Filter
    use_hints: bool

    def get_state_names(self, recording: Recording) -> list[str]:
        """Return the model's state names, or the recording's if it was fitted on arrays."""
        states = self.model.layout_.states
        if states.names is None and recording.states is not None:
            states.validate_table(recording.states[:1], "states")
            return list(recording.states.columns)
        return states.names or [f"state_{column}" for column in range(states.width)]

    def get_true_states(self, recording: Recording) -> Array | None:
        """Return the true states in the model's column order, or None if no row has one."""
        if recording.states is None or recording.states.isna().to_numpy().all():
            return None
        return self.model.layout_.states.validate_table(
            recording.states, "The test data", partial=True
        )

    def estimate(
        self, recording: Recording, *, smooth: bool = False, progress: Progress = ignore_progress
    ) -> Estimates:
        """Return an estimate for each row, in the recording's order."""
        estimates = Estimates.allocate(len(recording), self.model.layout_.states.width)
        if self.use_hints and recording.hint_rule and smooth:
            warnings.warn("smooth=true ignores the hints that are generated online.", stacklevel=1)
        elif self.use_hints and recording.hint_rule:
            for row, _, estimate in self.iterate_steps(recording):
                estimates[row] = estimate
                progress(1)
            return estimates
        method = self.model.smooth if smooth else self.model.filter
        sequences, initial = recording.sequences(), self._get_initial_state(recording)
        observations, controls, times, hints = (
            _split_by_sequence(table, sequences) for table in self._select_inputs(recording)
        )
        results = method(observations, controls, times, hints, initial, progress=progress)
        for rows, result in zip(sequences, results, strict=True):
            estimates[rows] = result
        return estimates

    def iterate_steps(
        self, recording: Recording, before_step: Callable[[Stream, Any, Any], object] | None = None
    ) -> Iterator[tuple[int, Stream, Estimates]]:
        """Filter online, and yield each row's index, the updated stream and the estimate.

        `before_step` is called before each step with the stream, the control and the time.
        """
        inputs = self._select_inputs(recording)
        for rows in recording.sequences():
            stream, estimate = self.model.start(self._get_initial_state(recording)), None
            for row in rows.tolist():
                observation, control, time, hint = (
                    None if values is None else values[row] for values in inputs
                )
                if self.use_hints and recording.hint_rule:
                    hint = recording.hint_rule(row, np.asarray(observation), estimate)
                if before_step:
                    before_step(stream, control, time)
                estimate = stream.step(observation, control, time, hint)
                yield row, stream, estimate

    def forecast(self, recording: Recording, steps: int) -> Iterator[tuple[int, Estimates]]:
        """Yield each sequence's last row index, and a forecast with its last controls held."""
        last_rows = {int(rows[-1]) for rows in recording.sequences()}
        width = self.model.layout_.controls.width
        held_controls = np.full((steps, width), np.nan) if width else None
        for row, stream, _ in self.iterate_steps(recording):
            if row in last_rows:
                yield row, stream.forecast(steps, held_controls)

    def _select_inputs(self, recording: Recording) -> list[Any]:
        """Return observations, controls, times and hints, in the model's column order."""
        layout = self.model.layout_
        layout.check_controls(recording.controls is not None)

        def order_columns(columns: Columns, table: pd.DataFrame | None, role: str) -> Array | None:
            return (
                None
                if table is None
                else columns.validate_table(table, role, partial=role == "hints")
            )

        return [
            order_columns(layout.observations, recording.observations, "observations"),
            order_columns(layout.controls, recording.controls, "controls"),
            None if layout.time_step is None else recording.seconds,
            order_columns(layout.states, recording.hints if self.use_hints else None, "hints"),
        ]

    def _get_initial_state(self, recording: Recording) -> Array | None:
        has_system = "system" in self.model.get_params(deep=False)
        return recording.initial if recording.initial_for_all or has_system else None
