"""Compare a row with the training rows: its values, and how stale each channel is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.neighbours import (
    compute_held_out_squared_distances,
    compute_nearest_squared_distances,
)
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.models.inputs.preprocessor import Features
from kregbayes.models.inputs.temporal_features import LAST, RECENCY
from kregbayes.storage import stored_as

_REFERENCE_COUNT = 256
# The threshold is this multiple of that quantile of the held-out squared distances.
_THRESHOLD_FACTOR, _THRESHOLD_QUANTILE = 2.0, 0.995
_MIN_THRESHOLD = 0.05
"""For training rows that repeat exactly."""
_STALENESS_PENALTY = 10.0
"""The history's completeness is 1/e when a tenth of the feature importance is stale."""


@stored_as("out_of_distribution_detector")
@dataclass(frozen=True)
class OutOfDistributionDetector:
    """A nearest-neighbour test of one row.

    Attributes:
        references: (channels, count), each channel's last value at selected training rows.
        distance_threshold: on the squared distance to the nearest reference.
        max_ages: a channel whose last value is older than this is stale.
        staleness_rates: the fraction of each channel's variance that changes in one step.
    """

    references: Float32Array
    distance_threshold: float
    reconstruction_threshold: float
    max_ages: Array
    staleness_rates: Array

    @classmethod
    def fit(cls, features: Features, folds: Indices, rng: np.random.Generator) -> Self:
        channel_count, groups = features.channels.shape[1], folds % 2
        latest = features.history[:, LAST, :channel_count]
        references = [
            as_float32(rows[select_inducing_points(rows, _REFERENCE_COUNT // 2, rng)].T)
            for rows in (latest[groups == group] for group in range(2))
        ]
        distances = compute_held_out_squared_distances(features.channels, groups, references[::-1])
        recency = features.history[:, RECENCY, :channel_count].astype(float)
        squared_changes = np.square(np.diff(latest, axis=0), dtype=float).mean(axis=0)
        return cls(
            as_float32(np.hstack(references)),
            _THRESHOLD_FACTOR * float(np.quantile(distances, _THRESHOLD_QUANTILE)) + _MIN_THRESHOLD,
            _THRESHOLD_FACTOR**2 * float(features.reconstruction_errors.max()) + _MIN_THRESHOLD,
            # Twice the 90th percentile of the age, which is 1 / recency − 1.
            2 / np.maximum(np.quantile(recency, 0.1, axis=0), 1e-3) - 2,
            np.clip(5 * squared_changes, 0.02, 1),
        )

    def detect_outliers(self, features: Features) -> Mask:
        distances = compute_nearest_squared_distances(features.channels, self.references)
        is_distant = distances > self.distance_threshold
        is_unexplained = features.reconstruction_errors > self.reconstruction_threshold
        return features.has_outlier | is_distant | is_unexplained

    def compute_completeness(self, history: Float32Array, importance: Array) -> Array:
        """1 for a history as complete as in training, down to 0 when all channels are stale."""
        return _compute_completeness(history, self.max_ages, self.staleness_rates, importance)


@compiled
def _compute_completeness(
    history: Float32Array, max_ages: Array, staleness_rates: Array, importance: Array
) -> Array:
    completeness = np.zeros(len(history))
    for row in range(len(history)):
        staleness, has_recent_channel = 0.0, False
        for j in range(len(max_ages)):
            excess_age = 1 / history[row, RECENCY, j] - 1 - max_ages[j]
            has_recent_channel |= excess_age < 1e-3
            staleness += importance[j] * min(max(excess_age, 0.0) * staleness_rates[j], 1.0)
        completeness[row] = np.exp(-_STALENESS_PENALTY * staleness) * has_recent_channel
    return completeness
