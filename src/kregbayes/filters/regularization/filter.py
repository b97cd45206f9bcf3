"""The base of the filters that accept `bounds` and a `hint_model`."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kregbayes.filters.base import Filter, Progress, filter_sequence
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.regularization.belief import RegularizedBelief, apply_bounds
from kregbayes.filters.regularization.bounds import (
    StateBounds,
    build_bound_array,
    check_training_states,
    read_bounds,
)
from kregbayes.filters.regularization.held_out import HeldOutRows, HeldOutSegment
from kregbayes.filters.regularization.hint_model import HintModel, check_hint_model
from kregbayes.filters.regularization.regularizer import HintRegularizer
from kregbayes.filters.regularization.selection import select_regularizer
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding


@dataclass(kw_only=True, eq=False)
class RegularizedFilter(Filter):
    """Applies side knowledge to the results of a subclass's `_begin`, `_filter` and `_smooth`.

    If `hint_model` is set, the subclass's `_fit` ends with a call of `_fit_hint_model`. Its belief
    may override `Belief.set_bounds`.

    Attributes:
        bounds: (lower, upper) of state columns, by index or name, with None for an open side.
        hint_model: approximate dynamics, which `fit` copies and weights by cross-validation.
        bounds_: (2, d), with infinities for the open sides; None without bounds.
        regularizer_: None without a hint model, or if cross-validation rejected it.
    """

    bounds: StateBounds | None = None
    hint_model: HintModel | None = None

    # Not annotated, which would make them parameters. Models of earlier formats use these defaults.
    bounds_ = cast("Array | None", None)
    regularizer_ = cast("HintRegularizer | None", None)

    def check_parameters(self) -> None:
        super().check_parameters()
        read_bounds(self.bounds)
        check_hint_model(self.hint_model)

    def _fit_hint_model(self, segments: list[HeldOutSegment]) -> dict[str, Any]:
        """Weight `hint_model` on the filter's held-out `segments`; return entries of `choices_`."""
        assert self.hint_model is not None
        self.regularizer_, choices = select_regularizer(
            self.hint_model, self.layout_, self.bounds_, HeldOutRows.from_segments(segments)
        )
        return {f"hint_model.{name}": value for name, value in choices.items()}

    def _run_fit(self, sequences: list[SequenceData]) -> None:
        if (bounds := build_bound_array(self.bounds, self.layout_)) is not None:
            states = np.vstack([sequence.get_states() for sequence in sequences])
            check_training_states(states, bounds, self.layout_.states.names)
            self.bounds_ = bounds
        self._fit(sequences)

    def _create_belief(self, initial: Embedding | None) -> Belief:
        return self._wrap_belief(initial) if self._is_regularized else self._begin(initial)

    def _run_filter(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        if not self._is_regularized:
            return self._filter(sequence, initial, progress)
        belief = self._wrap_belief(initial)
        return filter_sequence(belief, sequence, self.layout_.states.width, progress)

    def _run_smoother(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        estimates = self._smooth(sequence, initial, progress)
        if regularizer := self.regularizer_:
            belief, states = self._wrap_belief(initial), []
            for row in range(len(sequence)):
                last_estimate = belief.advance(*sequence.get_step_arguments(row))
                assert belief.hint_state is not None
                states.append(belief.hint_state._replace(particles=None))
            for row, state in enumerate(regularizer.hint_filter.smooth_states(states)):
                estimates[row] = regularizer.interpolate_estimate(estimates[row], state)
            # The last row has no later rows, so it keeps its filtered estimate.
            estimates[-1] = last_estimate
        return apply_bounds(estimates, self.bounds_)

    @property
    def _is_regularized(self) -> bool:
        return self.bounds_ is not None or self.regularizer_ is not None

    def _wrap_belief(self, initial: Embedding | None) -> RegularizedBelief:
        belief = self._begin(initial)
        return RegularizedBelief(belief, self.layout_, self.bounds_, self.regularizer_)
