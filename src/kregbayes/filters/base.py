"""The protocol that every filter implements.

To add a filter, write a `@stored @dataclass(kw_only=True, eq=False)` subclass of `Filter`, whose
fields are its parameters, and a `Belief`. `_fit` keeps what it learns in attributes that end in
an underscore; `save` writes those.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kregbayes import storage
from kregbayes.errors import InputError
from kregbayes.filters.alignment.frames import FrameAligner
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.layout import Layout
from kregbayes.filters.quaternions.columns import Quaternions
from kregbayes.filters.row_lists import stack_row_lists
from kregbayes.filters.scoring import compute_nmse
from kregbayes.filters.sentinels import find_sentinels, mask_sentinels, report_sentinels
from kregbayes.filters.sequences import (
    Arguments,
    SequenceData,
    build_sequences,
    is_sequence_list,
    prefix_errors,
    split_arguments,
    warn_of_time_unit_mismatch,
)
from kregbayes.filters.stream import Belief, Stream
from kregbayes.filters.table_reader import TableReader
from kregbayes.filters.training import read_training_data
from kregbayes.inference.arrays import Periods
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.estimator import Estimator

type Progress = Callable[[int], object]
"""A callback that receives the number of rows completed since its previous call."""

_PROGRESS_INTERVAL = 256
"""In rows: enough that the callback's cost is negligible beside the steps'."""


@dataclass(kw_only=True, eq=False)
class Filter(Estimator, ABC):
    """A Bayesian filter.

    Arrays have one row per step, a 1-D array is one column, and NaN means missing. A list of arrays
    is several sequences. DataFrames are matched by column name, and their `sequence`, `time` and
    `hint_*` columns are used as the command uses them.

    Attributes:
        periods: the period of each state column that is an angle, by index or name.
    """

    periods: Periods | None = None

    def fit(
        self,
        states: Any,
        observations: Any,
        controls: Any = None,
        times: Any = None,
        hints: Any = None,
    ) -> Self:
        """Learn from sequences in which the true state is known.

        Args:
            states: (T, d); rows may be NaN where the state was not recorded.
            observations: (T, m).
            controls: (T, c); row t is what acted between rows t − 1 and t.
            times: (T,), numbers or dates. Only the differences between rows matter.
            hints: (T, d), distributed like those that `filter` will get, with NaN where missing.
        """
        self.check_parameters()
        self._check_hints(hints)
        arguments = {
            "observations": observations,
            "states": states,
            "controls": controls,
            "times": times,
            "hints": hints,
        }
        layout, sequences = read_training_data(
            self.periods, self._get_quaternions(), arguments, use_hints=not self.hint_refusal
        )
        previous_attributes = self.__dict__
        self._discard_fit()
        self.layout_: Layout = layout
        try:
            self._run_fit(sequences)
        except BaseException:
            self.__dict__ = previous_attributes
            raise
        return self

    def filter(
        self,
        observations: Any,
        controls: Any = None,
        times: Any = None,
        hints: Any = None,
        initial: Any = None,
        *,
        progress: Progress | None = None,
    ) -> Any:
        """Return `Estimates` for each row from the rows up to it; a list for a list of sequences.

        A table with a `sequence` column gives one `Estimates`, in the table's row order.
        `initial`, a state or an `Embedding`, is the prior of each sequence's first row.
        """
        arguments = observations, controls, times, hints, initial
        return self._estimate(self._run_filter, *arguments, progress)

    def smooth(
        self,
        observations: Any,
        controls: Any = None,
        times: Any = None,
        hints: Any = None,
        initial: Any = None,
        *,
        progress: Progress | None = None,
    ) -> Any:
        """As `filter`, but each estimate uses the later rows of its sequence too."""
        arguments = observations, controls, times, hints, initial
        return self._estimate(self._run_smoother, *arguments, progress)

    def score(
        self,
        states: Any,
        observations: Any,
        controls: Any = None,
        times: Any = None,
        hints: Any = None,
        initial: Any = None,
    ) -> float:
        """Return minus the nmse of `filter` against the true `states`, so that higher is better.

        The rows of all sequences are pooled, and NaN in `states` is skipped.
        """
        *_, sequences = self._read_sequences(
            observations=observations, controls=controls, times=times, hints=hints, states=states
        )
        true_states = [sequence.states for sequence in sequences if sequence.states is not None]
        if not true_states:
            raise InputError("states is None, but score needs the true states.")
        prior = self.layout_.build_prior(initial)
        means = [
            self._run_filter(replace(sequence, states=None), prior, ignore_progress).mean
            for sequence in sequences
        ]
        states, mean = np.vstack(true_states), np.vstack(means)
        sentinels = find_sentinels(states)
        report_sentinels(states, sentinels, self.layout_.states.list_names(), "states")
        states = self.layout_.align_true_states(mask_sentinels(states, sentinels), mean)
        nmse = compute_nmse(mean, states, self.layout_.periods)
        if nmse is None:
            raise InputError("The nmse is undefined: every column of states is constant or NaN.")
        return -nmse

    def start(self, initial: Any = None) -> Stream:
        """Start a sequence online. `initial`, a state or an `Embedding`, is its first prior."""
        layout = self._get_fitted_layout()
        belief = self._create_belief(layout.build_prior(initial))
        return Stream(belief, self._build_table_reader(), self.hint_refusal)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the fitted filter to `folder`, for `load`, replacing any model there."""
        self._get_fitted_layout()
        storage.write_model(self, folder)

    def check_parameters(self) -> None:
        """Raise `InputError` for an invalid parameter. This needs no data, and `fit` calls it."""

    @property
    def hint_refusal(self) -> str | None:
        """The error message for hints, or None if this filter accepts them."""
        return f"{type(self).__name__} cannot use hints."

    @abstractmethod
    def _fit(self, sequences: list[SequenceData], /) -> None:
        """Learn from `sequences`, copying any array that is kept. `layout_` is set already."""

    @abstractmethod
    def _begin(self, initial: Embedding | None) -> Belief:
        """Return the belief before a sequence's first row."""

    def _filter(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress, /
    ) -> Estimates:
        return filter_sequence(self._begin(initial), sequence, self.layout_.states.width, progress)

    def _smooth(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress, /
    ) -> Estimates:
        raise InputError(f"{type(self).__name__} cannot smooth.")

    def _get_quaternions(self) -> Quaternions | None:
        """The state columns that `fit` treats as rotations; None for the evident ones."""
        return []

    # The public methods call these four, so that a base class can wrap its subclasses' methods.
    def _run_fit(self, sequences: list[SequenceData], /) -> None:
        self._fit(sequences)

    def _create_belief(self, initial: Embedding | None, /) -> Belief:
        return self._begin(initial)

    def _run_filter(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress, /
    ) -> Estimates:
        return self._filter(sequence, initial, progress)

    def _run_smoother(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress, /
    ) -> Estimates:
        return self._smooth(sequence, initial, progress)

    def _estimate(
        self,
        method: Callable[[SequenceData, Embedding | None, Progress], Estimates],
        observations: Any,
        controls: Any,
        times: Any,
        hints: Any,
        initial: Any,
        progress: Progress | None,
    ) -> Estimates | list[Estimates]:
        is_list, items, sequences = self._read_sequences(
            observations=observations, controls=controls, times=times, hints=hints
        )
        prior, progress = self.layout_.build_prior(initial), progress or ignore_progress
        sequence_estimates = (method(sequence, prior, progress) for sequence in sequences)
        results = []
        for arguments in items:
            if row_groups := arguments.get("row_groups"):
                estimates = Estimates.allocate(sum(map(len, row_groups)), self.layout_.states.width)
                for rows in row_groups:
                    estimates[rows] = next(sequence_estimates)
                results.append(estimates)
            else:
                results.append(next(sequence_estimates))
        return results if is_list else results[0]

    def _read_sequences(self, **arguments: Any) -> tuple[bool, list[Arguments], list[SequenceData]]:
        """Return whether `arguments` are lists of sequences, their items, and the sequences."""
        layout = self._get_fitted_layout()
        self._check_hints(arguments["hints"])
        arguments = stack_row_lists(arguments, layout.observations.width)
        reader, items = self._build_table_reader(), split_arguments(**arguments)
        aligner = FrameAligner(reader.label_names, self.periods, self._get_quaternions())
        for index, item in enumerate(items):
            with prefix_errors(index, len(items)):
                items[index] = reader.read_tables(aligner.align_arguments(item))
        sequences = build_sequences(layout, items)
        warn_of_time_unit_mismatch(sequences)
        return is_sequence_list(arguments["observations"]), items, sequences

    def _build_table_reader(self) -> TableReader:
        # The command saves the column names and `use_hints` of its training run in `origin_`.
        origin = getattr(self, "origin_", {})
        use_hints = not self.hint_refusal and origin.get("use_hints", True)
        return TableReader(self.layout_, use_hints, origin.get("roles", {}))

    def _check_hints(self, hints: Any) -> None:
        if hints is not None and self.hint_refusal:
            raise InputError(self.hint_refusal)

    def _is_fitted(self) -> bool:
        return "layout_" in vars(self)

    def _get_fitted_layout(self) -> Layout:
        self._check_fitted()
        return self.layout_


def ignore_progress(row_count: int) -> None:
    """The `Progress` callback that does nothing."""


def filter_sequence(
    belief: Belief,
    sequence: SequenceData,
    state_dimension: int,
    progress: Progress = ignore_progress,
) -> Estimates:
    """Filter `sequence` by calling `belief.advance`, the online step, for each row."""
    estimates = Estimates.allocate(len(sequence), state_dimension)
    observations, controls, elapsed = sequence.observations, sequence.controls, sequence.elapsed
    for start in range(0, len(sequence), _PROGRESS_INTERVAL):
        rows = range(start, min(start + _PROGRESS_INTERVAL, len(sequence)))
        for row in rows:
            estimates[row] = belief.advance(
                observations[row], controls[row], elapsed[row], sequence.get_hint(row)
            )
        progress(len(rows))
    return estimates


def load(folder: str | os.PathLike[str]) -> Filter:
    """Return the filter that `save` wrote to the directory `folder`. No code in it is run."""
    model = storage.read_model(folder)
    if not isinstance(model, Filter):
        raise InputError(f"{folder} holds a {type(model).__name__}, not a filter.")
    return model
