"""Score the distance of the channels' moving averages from those of training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.neighbours import (
    compute_held_out_squared_distances,
    compute_nearest_squared_distances,
)
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inputs.temporal_features import MEANS, WARMUP_FRACTION
from kregbayes.storage import stored_as

_REFERENCE_COUNT = 512
_BASELINE_QUANTILE = 0.7
"""This fraction of the held-out training rows scores 1."""
_MAX_DRIFT_SCORE = 100.0
MAX_RATIO = 1.5
"""Of a test statistic, to its largest held-out value. Beyond it, a row is unfamiliar."""


@stored_as("drift_scorer")
@dataclass(frozen=True)
class DriftScorer:
    """The squared distance to the nearest reference over `baseline_distance`; at least 1.

    Attributes:
        references: (features, count), moving averages of training rows times `inverse_scales`.
    """

    inverse_scales: Array
    references: Float32Array
    baseline_distance: float

    @classmethod
    def fit(
        cls, history: Float32Array, folds: Indices, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        """The scorer, and each training row's out-of-fold score."""
        means = _select_moving_averages(history)
        inverse_scales = 1 / np.maximum(means.std(axis=0), 0.05)
        means, rows = means * inverse_scales, rng.permutation(len(means))[:_REFERENCE_COUNT]
        references = [as_float32(means[rows[folds[rows] != fold]].T) for fold in range(FOLD_COUNT)]
        distances = compute_held_out_squared_distances(means, folds, references)
        baseline = float(np.quantile(distances, _BASELINE_QUANTILE)) + 0.01
        scorer = cls(inverse_scales, as_float32(means[rows].T), baseline)
        return scorer, scorer._normalize_distances(distances, history)

    def compute_scores(self, history: Float32Array) -> Array:
        means = _select_moving_averages(history) * self.inverse_scales
        distances = compute_nearest_squared_distances(means, self.references)
        return self._normalize_distances(distances, history)

    def _normalize_distances(self, distances: Array, history: Float32Array) -> Array:
        # In a sequence's first rows the slow averages are noisy, which is not drift.
        warmup = np.square(history[:, WARMUP_FRACTION, -1], dtype=float).clip(0, 1)
        return np.minimum(
            np.maximum(distances / self.baseline_distance * warmup**2, 1), _MAX_DRIFT_SCORE
        )


def raise_drift_scores(scores: Array, ratios: Array) -> Array:
    """Where the `ratios` of a test statistic to its largest held-out value exceed 1."""
    return np.maximum(scores, np.minimum(ratios**2, _MAX_DRIFT_SCORE))


def _select_moving_averages(history: Float32Array) -> Array:
    return history[:, MEANS[0] : MEANS[-1] + 1 : 2, :-1].reshape(len(history), -1).astype(float)
