"""The components that an ensemble's members share, each fitted once."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from kregbayes.filters.ensemble.cross_validation import CrossValidation
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import find_complete_rows, quantize
from kregbayes.models.folds import select_diverse_segments
from kregbayes.models.inducing.data import TrainingTable
from kregbayes.models.input_model import InputModel
from kregbayes.models.state_space import (
    StateSpaceModel,
    fit_censored_models,
    fit_state_space_models,
)
from kregbayes.models.training_blocks import TrainingBlocks
from kregbayes.models.training_set import LabelledSequence, TrainingSet

MAX_SELECTION_ROW_COUNT = 40_000
"""The settings for a longer recording are selected on a sample of segments."""
_SEGMENT_COUNT = 20
# One pass of a hyperparameter search has at most these rows, and these nanoseconds a particle.
_MAX_SEARCH_ROWS, _SEARCH_BUDGET = 5000, 1.2e6
_DEFAULT_SEARCH_ROWS = 2000
"""Without state-space models, whose cost otherwise sets the row count."""


class TrainingContext:
    """What a member is fitted from.

    Attributes:
        sequences: the training rows in the user's units; of a long recording, a sample.
        blocks: all rows, for the last fit of each component; None unless `sequences` is a sample.
        inputs: the out-of-fold `FilterInputs` of the training rows.
        hint_errors: each training row's hint minus its true state, scaled; NaN without one.
        estimate_errors: (d,), the direct estimate's out-of-fold RMSE.
        state_space_models: empty unless `fits_state_space` is true.
        particle_models: those and, if training states are at `bounds`, their censored versions.
        search_validation: for selecting a member's hyperparameters.
        stacking_validation: more rows, for the ensemble's weights and calibration.
    """

    def __init__(
        self,
        sequences: list[SequenceData],
        periods: Array,
        seed: int,
        *,
        bounds: Array | None = None,
        fits_state_space: bool = True,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self._initial_rng = copy.deepcopy(self.rng)
        self.row_count = sum(map(len, sequences))
        all_sequences = list(map(_get_labelled, sequences))
        self.sequences = sequences = _sample_sequences(sequences)
        self.training = TrainingSet.from_sequences(
            list(map(_get_labelled, sequences)), periods, self.rng
        )
        self.input_model, self.inputs = InputModel.fit(self.training, self.rng)
        hints, scaler = np.vstack(list(map(_get_hints, sequences))), self.training.scaler
        self.blocks = None
        if self.row_count > MAX_SELECTION_ROW_COUNT:
            self.blocks = TrainingBlocks(scaler, self.training.preprocessor, all_sequences)
            self.input_model = self.input_model.refit(self.blocks)
        self.hint_errors = scaler.subtract(scaler.transform(hints), self.training.states)
        errors = scaler.subtract(self.inputs.direct_estimates, self.training.states)
        self.estimate_errors = np.sqrt(np.nanmean(np.square(errors), axis=0))
        self.state_space_models: list[StateSpaceModel] = []
        row_count = _DEFAULT_SEARCH_ROWS
        if fits_state_space:
            self.state_space_models = fit_state_space_models(
                self.training, self.inputs, self.estimate_errors, self.rng, self.blocks
            )
            cost = max(model.estimate_particle_cost() for model in self.state_space_models)
            row_count = min(_MAX_SEARCH_ROWS, round(_SEARCH_BUDGET / cost))
        self.particle_models = list(self.state_space_models)
        scaled_bounds = None if bounds is None else scaler.transform_bounds(bounds)
        if scaled_bounds is not None:
            self.particle_models += fit_censored_models(
                self.state_space_models,
                self.training,
                quantize(scaled_bounds),
                self.rng,
                self.blocks,
            )
        self.search_validation, self.stacking_validation = (
            CrossValidation.from_training_set(self.training, self.inputs, count, scaled_bounds)
            for count in (row_count, row_count * 3 // 2)
        )
        self._shared: dict[object, Any] = {}

    @property
    def is_markov(self) -> bool:
        """Whether state-space models were fitted, and no velocity improved their dynamics."""
        return len(self.state_space_models) == 1

    @cached_property
    def tables(self) -> tuple[TrainingTable, TrainingTable]:
        """The scaled rows of `training`, and all rows. They are one object without a sample."""
        return self._build_tables(keeps_events=False)

    @cached_property
    def event_tables(self) -> tuple[TrainingTable, TrainingTable]:
        """As `tables`, with the outliers that may be real events."""
        return self._build_tables(keeps_events=True)

    def _build_tables(self, *, keeps_events: bool) -> tuple[TrainingTable, TrainingTable]:
        table = TrainingTable.from_training_sets([self.training], keeps_events=keeps_events)
        if self.blocks is None:
            return table, table
        return table, TrainingTable.from_training_sets(self.blocks, keeps_events=keeps_events)

    def create_generator(self) -> np.random.Generator:
        """A new one, whose samples do not depend on which members were fitted before."""
        return copy.deepcopy(self._initial_rng).spawn(1)[0]

    def fit_once[Component](self, fit: Callable[[TrainingContext], Component]) -> Component:
        """`fit(self)`, cached for the other members that need it."""
        if fit not in self._shared:
            self._shared[fit] = fit(self)
        return self._shared[fit]


def _sample_sequences(sequences: list[SequenceData]) -> list[SequenceData]:
    masks = [find_complete_rows(sequence.get_states()) for sequence in sequences]

    def describe_segment(index: int, rows: slice) -> Array:
        part = sequences[index][rows]
        values = np.ma.masked_invalid(
            np.hstack([part.get_states(), part.observations, part.controls])
        )
        return np.ma.filled(np.ma.hstack([values.mean(axis=0), values.std(axis=0)]), np.nan)

    length = MAX_SELECTION_ROW_COUNT // _SEGMENT_COUNT
    segments = select_diverse_segments(masks, MAX_SELECTION_ROW_COUNT, length, describe_segment)
    return [sequences[index][rows] for index, rows in segments]


def _get_labelled(sequence: SequenceData) -> LabelledSequence:
    return LabelledSequence(
        sequence.observations, sequence.controls, sequence.elapsed, sequence.get_states()
    )


def _get_hints(sequence: SequenceData) -> Array:
    return np.nan * _get_labelled(sequence).states if sequence.hints is None else sequence.hints
