"""Everything that is computed from the observations alone, before any filter sees a row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.models.inputs.agreement import AgreementTest
from kregbayes.models.inputs.drift import MAX_RATIO, DriftScorer, raise_drift_scores
from kregbayes.models.inputs.out_of_distribution import OutOfDistributionDetector
from kregbayes.models.inputs.preprocessor import Features, Preprocessor, PreprocessorState
from kregbayes.models.regression.stacked_regressor import StackedRegressor, fit_stacked_regressor
from kregbayes.models.regression.state_regressor import (
    FEATURE_SUBSETS,
    StateRegressor,
    fit_state_regressor,
)
from kregbayes.models.state_scaler import StateScaler
from kregbayes.models.training_blocks import TrainingBlocks
from kregbayes.models.training_set import AugmentedTrainingSet, TrainingSet
from kregbayes.storage import stored_as

_GAP_LENGTH = 10


class FilterInputs(NamedTuple):
    """The inputs of an ensemble's members, with one entry a row, in scaled units.

    Attributes:
        encoded_estimates: the state regression's output; NaN in a row without an observation.
        direct_estimates: the same as states, in every row.
        completeness: of the history behind each direct estimate, from 0 to 1.
        drift_scores: 1 or more; see `DriftScorer`.
        exogenous: see `Preprocessor.select_exogenous_inputs`.
        hints: (rows, 2, d), a pseudo-measurement of the state or NaN, and its standard deviation.
        folds: the index of the fit to use.
        signals: see `Features.event_signals`.
    """

    channels: Array
    encoded_estimates: Array
    direct_estimates: Array
    completeness: Array
    drift_scores: Array
    exogenous: Float32Array
    elapsed: Array
    hints: Array
    folds: Indices
    signals: Array

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self

    @property
    def confidence(self) -> Array:
        """In the direct estimate as a hint: its completeness, or 0 without an observation."""
        return np.where(np.isnan(self.encoded_estimates[:, 0]), 0.0, self.completeness)

    @property
    def has_hint(self) -> Mask:
        return np.isfinite(self.hints[:, 0]).any(axis=1)

    @property
    def is_event(self) -> Mask:
        """(rows, channels): marks the values that only `signals` has."""
        return np.isnan(self.channels) & ~np.isnan(self.split_signals()[0])

    def split_signals(self) -> tuple[Array, Array]:
        """Views of the channels and of the controls in `signals`."""
        return self.signals[:, : self.channels.shape[1]], self.signals[:, self.channels.shape[1] :]

    def select_rows(self, rows: slice | Indices) -> FilterInputs:
        return FilterInputs(*(array[rows] for array in self.arrays))

    def iterate_folds(self) -> Iterator[tuple[int, slice]]:
        """Each run of rows in one fold, with that fold."""
        starts = (np.flatnonzero(np.diff(self.folds)) + 1).tolist()
        for start, stop in pairwise([0, *starts, len(self.folds)]):
            yield int(self.folds[start]), slice(start, stop)

    def insert_gaps(self, is_allowed: Mask | bool = True) -> FilterInputs:
        """A copy in which a third of the allowed rows have no observation, as in a forecast."""
        is_gap = is_allowed & (np.arange(len(self.elapsed)) % (3 * _GAP_LENGTH) >= 2 * _GAP_LENGTH)
        signals = self.signals.copy()
        signals[is_gap, : self.channels.shape[1]] = np.nan
        return self._replace(
            channels=np.where(is_gap[:, None], np.nan, self.channels),
            encoded_estimates=np.where(is_gap[:, None], np.nan, self.encoded_estimates),
            completeness=self.completeness * ~is_gap,
            signals=signals,
        )


class InputState(NamedTuple):
    """Updated in place by `InputModel.transform`."""

    preprocessor: PreprocessorState
    second_stage: Array

    def copy(self) -> InputState:
        return InputState(self.preprocessor.copy(), self.second_stage.copy())


@stored_as("input_model")
@dataclass(frozen=True)
class InputModel:
    """Maps raw rows to `FilterInputs`."""

    scaler: StateScaler
    preprocessor: Preprocessor
    detector: OutOfDistributionDetector
    drift_scorer: DriftScorer
    regressor: StateRegressor
    stacked_regressor: StackedRegressor | None
    agreement_test: AgreementTest | None = None

    @classmethod
    def fit(cls, training: TrainingSet, rng: np.random.Generator) -> tuple[Self, FilterInputs]:
        """The model, and the out-of-fold inputs of the training rows."""
        detector = OutOfDistributionDetector.fit(training.features, training.folds, rng)
        scorer, drift_scores = DriftScorer.fit(training.features.history, training.folds, rng)
        (data, targets), original = _build_examples(training, detector), slice(len(training.states))
        regressor, estimates = fit_state_regressor(
            data.history, targets, data.folds, FEATURE_SUBSETS, rng
        )
        completeness = detector.compute_completeness(data.history, regressor.importance)
        stacked, estimates = fit_stacked_regressor(data, targets, estimates, completeness, rng)
        preprocessor, history = training.preprocessor, training.features.history
        agreement = AgreementTest.fit(history, preprocessor.channel_count, training.folds)
        model = cls(training.scaler, preprocessor, detector, scorer, regressor, stacked, agreement)
        arrays = estimates[original], completeness[original], drift_scores
        return model, model._build_inputs(training.features, *arrays)._replace(folds=training.folds)

    def refit(self, blocks: TrainingBlocks) -> Self:
        """With the same settings, and with the regressions' weights from all `blocks`."""
        examples = (_build_examples(block, self.detector) for block in blocks)
        regressor = self.regressor.refit((data.history, targets) for data, targets in examples)
        if (stacked := self.stacked_regressor) is None:
            return replace(self, regressor=regressor)

        def build_second_examples(block: TrainingSet) -> tuple[Float32Array, Array]:
            data, targets = _build_examples(block, self.detector)
            completeness = self.detector.compute_completeness(data.history, regressor.importance)
            estimates = regressor.predict(data.history)
            return stacked.compute_history(data, estimates, completeness), targets

        second_stage = stacked.second_stage.refit(map(build_second_examples, blocks))
        return replace(
            self, regressor=regressor, stacked_regressor=replace(stacked, second_stage=second_stage)
        )

    def create_state(self) -> InputState:
        stacked = self.stacked_regressor
        second_stage = stacked.create_state() if stacked else np.empty(0)
        return InputState(self.preprocessor.create_state(), second_stage)

    def transform(
        self, observations: Array, controls: Array, elapsed: Array, state: InputState
    ) -> tuple[Features, FilterInputs]:
        """The inputs have no hints, and select the fit at fold index 0."""
        features = self.preprocessor.transform(observations, controls, elapsed, state.preprocessor)
        completeness = self.detector.compute_completeness(
            features.history, self.regressor.importance
        )
        estimates = self.regressor.predict(features.history)
        if self.stacked_regressor:
            estimates = self.stacked_regressor.refine_estimates(
                features.history, estimates, completeness, features.elapsed, state.second_stage
            )
        drift_scores = self.drift_scorer.compute_scores(features.history)
        if self.agreement_test:
            ratios = self.agreement_test.compute_ratios(features.history)
            features.has_outlier[ratios > MAX_RATIO] = True
            drift_scores = raise_drift_scores(drift_scores, ratios)
        return features, self._build_inputs(features, estimates, completeness, drift_scores)

    def _build_inputs(
        self, features: Features, estimates: Array, completeness: Array, drift_scores: Array
    ) -> FilterInputs:
        is_unobserved = np.isnan(features.channels).all(axis=1) | (completeness == 0)
        return FilterInputs(
            channels=features.channels,
            encoded_estimates=np.where(is_unobserved[:, None], np.nan, estimates),
            direct_estimates=self.scaler.decode_targets(estimates),
            completeness=completeness,
            drift_scores=drift_scores,
            exogenous=self.preprocessor.select_exogenous_inputs(features.history),
            elapsed=features.elapsed,
            hints=np.full((len(estimates), 2, len(self.scaler.periods)), np.nan),
            folds=np.zeros(len(estimates), np.int64),
            signals=features.event_signals,
        )


def _build_examples(
    training: TrainingSet, detector: OutOfDistributionDetector
) -> tuple[AugmentedTrainingSet, Array]:
    """The rows of the direct estimate, and their targets, which are NaN without an observation."""
    data = training.augment_with_restarts()
    targets = training.scaler.encode_targets(training.states)[data.rows]
    no_importance = np.zeros(data.history.shape[2])
    targets[detector.compute_completeness(data.history, no_importance) == 0] = np.nan
    return data, targets
