"""Two direct estimates of the state from the history of the observations and controls."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array
from kregbayes.models.input_model import FilterInputs, InputModel, InputState
from kregbayes.models.regression.lag_regressor import LagRegressor
from kregbayes.models.training_blocks import TrainingBlocks
from kregbayes.models.training_set import LabelledSequence, TrainingSet
from kregbayes.storage import stored_as


class HistoryEstimates(NamedTuple):
    """`means` (2, rows, d) are in the user's units; see `FilterInputs.confidence`."""

    means: Array
    confidence: Array


@dataclass
class HistoryState:
    """Updated in place. `lags` is None before the first row."""

    inputs: InputState
    lags: Float32Array | None = None

    def copy(self) -> Self:
        return replace(self, inputs=self.inputs.copy())


@stored_as("history_regressors")
@dataclass(frozen=True)
class HistoryRegressors:
    """The kernel regression on moving averages, and the linear one on lags."""

    input_model: InputModel
    lag_regressor: LagRegressor

    @classmethod
    def fit(cls, training: TrainingSet, rng: np.random.Generator) -> tuple[Self, HistoryEstimates]:
        """The regressors, and their held-out estimates of the training rows."""
        input_model, inputs = InputModel.fit(training, rng)
        lag_regressor, lag_estimates = LagRegressor.fit(training)
        model = cls(replace(input_model, agreement_test=None), lag_regressor)  # nothing reads it
        return model, model._restore_units(inputs, lag_estimates)

    def refit(self, sequences: list[LabelledSequence]) -> Self:
        """With the same settings, on all of `sequences`."""
        blocks = TrainingBlocks(self.input_model.scaler, self.input_model.preprocessor, sequences)
        return type(self)(self.input_model.refit(blocks), self.lag_regressor.refit(blocks))

    def create_state(self) -> HistoryState:
        return HistoryState(self.input_model.create_state())

    def predict_row(
        self, state: HistoryState, observation: Array, control: Array, elapsed: float
    ) -> HistoryEstimates:
        features, inputs = self.input_model.transform(
            observation[None], control[None], np.array([elapsed]), state.inputs
        )
        state.lags = self.lag_regressor.push_row(state.lags, features.history)
        return self._restore_units(inputs, self.lag_regressor.predict(state.lags, features.history))

    def _restore_units(self, inputs: FilterInputs, lag_estimates: Array) -> HistoryEstimates:
        scaler = self.input_model.scaler
        scaled = inputs.direct_estimates, scaler.decode_targets(lag_estimates)
        return HistoryEstimates(
            np.array(list(map(scaler.inverse_transform, scaled))), inputs.confidence
        )
