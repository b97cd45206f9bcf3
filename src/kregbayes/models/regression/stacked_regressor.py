"""A second-stage direct estimate, from the history of learned intermediate features.

Moving averages of raw channels lose their nonlinear functions. So a first regression predicts, for
each row, kernel PCA scores of a window of states, and a second uses the history of those.
"""

from dataclasses import dataclass

import numpy as np

from kregbayes.inference import ridge
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Float32Array, as_float32, find_complete_rows
from kregbayes.inference.mixtures import fit_stacking_weights
from kregbayes.inference.svd import compute_randomized_svd
from kregbayes.models.inputs import temporal_features
from kregbayes.models.inputs.temporal_features import (
    DEFAULT_SPAN_RATIO,
    DIFFERENCE,
    LAST,
    MEANS,
    PREVIOUS,
    TREND,
)
from kregbayes.models.regression.state_regressor import (
    FEATURE_SUBSETS,
    FeatureSubset,
    StateRegressor,
    fit_state_regressor,
)
from kregbayes.models.training_set import AugmentedTrainingSet
from kregbayes.storage import stored_as

_FIRST_STAGE_SUBSETS = {"short": FEATURE_SUBSETS["short"]}
_SECOND_STAGE_SUBSETS = _FIRST_STAGE_SUBSETS | {
    "medium": FeatureSubset((LAST, PREVIOUS, *MEANS[:4], DIFFERENCE, TREND), 1.0)
}
_WINDOW_OFFSETS = np.array([-4, 0, 2, 6])
_INDUCING_COUNT, _COMPONENT_COUNT = 200, 12
_MAX_ERROR_RATIO = 0.97
"""A smaller gain does not justify the time that it adds to a step."""


@stored_as("stacked_regressor")
@dataclass(frozen=True)
class StackedRegressor:
    """`weight` is that of the second stage in the result."""

    first_stage: StateRegressor
    second_stage: StateRegressor
    weight: float

    def create_state(self) -> Array:
        return temporal_features.create_state(len(self.second_stage.importance))

    def refine_estimates(
        self,
        history: Float32Array,
        estimates: Array,
        completeness: Array,
        elapsed: Array,
        state: Array,
    ) -> Array:
        """Combine the encoded direct `estimates` with the second stage's; update `state`."""
        signals = _build_signals(self.first_stage.predict(history), estimates, completeness)
        refined = self.second_stage.predict(
            temporal_features.compute_features(signals, elapsed, state, DEFAULT_SPAN_RATIO)
        )
        return estimates + self.weight * (refined - estimates)

    def compute_history(
        self, data: AugmentedTrainingSet, estimates: Array, completeness: Array
    ) -> Float32Array:
        """The second stage's inputs."""
        return _compute_history(
            self.first_stage.predict(data.history), data, estimates, completeness
        )


def fit_stacked_regressor(
    data: AugmentedTrainingSet,
    targets: Array,
    estimates: Array,
    completeness: Array,
    rng: np.random.Generator,
) -> tuple[StackedRegressor | None, Array]:
    """The regressor if it improves the out-of-fold `estimates`, and the resulting estimates."""
    windows = np.hstack([targets, _compute_window_scores(targets, data.is_start, rng)])
    if find_complete_rows(windows).sum() < _INDUCING_COUNT:
        return None, estimates
    first, features = fit_state_regressor(
        data.history, windows, data.folds, _FIRST_STAGE_SUBSETS, rng
    )
    history = _compute_history(features, data, estimates, completeness)
    second, refined = fit_state_regressor(history, targets, data.folds, _SECOND_STAGE_SUBSETS, rng)
    errors = (np.array([estimates, refined]) - targets)[:, find_complete_rows(targets)]
    weights = fit_stacking_weights(errors)
    loss, initial_loss = (
        np.square(np.tensordot(weights, errors, 1)).sum(),
        np.square(errors[0]).sum(),
    )
    if loss > _MAX_ERROR_RATIO * initial_loss:
        return None, estimates
    regressor = StackedRegressor(first, second, float(weights[1]))
    return regressor, estimates + weights[1] * (refined - estimates)


def _compute_history(
    features: Array, data: AugmentedTrainingSet, estimates: Array, completeness: Array
) -> Float32Array:
    signals = _build_signals(features, estimates, completeness)
    return temporal_features.compute_sequence_features(signals, data.elapsed, data.is_start)


def _build_signals(features: Array, estimates: Array, completeness: Array) -> Array:
    return np.where(
        completeness[:, None] > 0, np.concatenate([features, estimates], axis=1), np.nan
    )


def _compute_window_scores(targets: Array, is_start: Mask, rng: np.random.Generator) -> Array:
    """The leading kernel PCA scores of the states at `_WINDOW_OFFSETS` from each row."""
    rows, sequence_numbers = np.arange(len(targets)), np.cumsum(is_start)
    indices = (rows[:, None] + _WINDOW_OFFSETS).clip(0, rows[-1])
    is_same_sequence = sequence_numbers[indices] == sequence_numbers[:, None]
    is_usable = is_same_sequence & find_complete_rows(targets)[indices]
    states = np.nan_to_num(targets[np.where(is_usable, indices, rows[:, None])])
    windows = as_float32(states.reshape(len(rows), -1) / np.sqrt(targets.shape[1]))
    inducing_points = windows[ridge.select_inducing_points(windows, _INDUCING_COUNT, rng)]
    features = ridge.compute_kernel_features(windows, inducing_points)
    features -= features.mean(axis=0)
    values, directions = compute_randomized_svd(features, _COMPONENT_COUNT, rng)
    return features @ directions * np.sqrt(len(rows) / (values * values[0] + 1e-12))
