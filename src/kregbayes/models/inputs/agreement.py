"""Test whether redundant channels still agree as they did in training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inputs.temporal_features import MEANS, RECENCY, WARMUP_FRACTION
from kregbayes.storage import stored_as

_MAX_UNEXPLAINED_FRACTION = 0.2
"""Of the variance of a channel's moving average. With more, the channel is not redundant."""
_RIDGE, _MIN_PRESENCE = 1e-6, 0.95
_AGE_SCALE = 27.0
"""In training steps: the shortest time constant that the average can have."""
_MIN_ROW_COUNT = 200
"""Fewer rows have too few independent moving averages to bound the residuals."""


@stored_as("agreement_test")
@dataclass(frozen=True)
class AgreementTest:
    """Regresses each redundant channel's moving average on those of the others.

    The average removes the noise that hides a small offset in single rows.

    Attributes:
        weights: (channels + 1, tests), give each residual over its largest held-out magnitude.
        min_presence: (channels,), of the weight in a channel's average. With less, it is stale.
    """

    weights: Array
    min_presence: Array

    @classmethod
    def fit(cls, history: Float32Array, channel_count: int, folds: Indices) -> Self | None:
        """None if no channel is redundant."""
        if channel_count < 2 or len(history) < _MIN_ROW_COUNT:
            return None
        inputs = _build_inputs(history, channel_count)
        residuals = np.vstack(
            [inputs[folds == k] @ _fit_weights(inputs[folds != k]) for k in range(FOLD_COUNT)]
        )
        variances = inputs[:, :-1].var(axis=0)
        is_redundant = np.mean(np.square(residuals), axis=0) < _MAX_UNEXPLAINED_FRACTION * variances
        weights = _fit_weights(inputs) / (np.abs(residuals).max(axis=0) + np.sqrt(_RIDGE))
        presence = _MIN_PRESENCE * np.median(_measure_presence(history, channel_count), axis=0)
        return cls(weights[:, is_redundant], presence) if is_redundant.any() else None

    def compute_ratios(self, history: Float32Array) -> Array:
        """Each row's largest residual, relative to those of training; 0 if a channel is stale."""
        count = len(self.min_presence)
        is_fresh = (_measure_presence(history, count) >= self.min_presence).all(axis=1)
        return np.abs(_build_inputs(history, count) @ self.weights).max(axis=1) * is_fresh


def _measure_presence(history: Float32Array, channel_count: int) -> Array:
    """The weight in each channel's average, over that of a channel without missing values."""
    weights = np.square(history[:, WARMUP_FRACTION], dtype=float)
    # The stored weight is that of the channel's last value, so it is decayed by the age.
    ages = 1 / np.maximum(history[:, RECENCY, :channel_count], 1e-6) - 1
    return weights[:, :channel_count] * np.exp(-ages / _AGE_SCALE) / weights[:, -1:]


def _build_inputs(history: Float32Array, channel_count: int) -> Array:
    """The averages and a constant, scaled down in a sequence's first rows, which are noisy."""
    inputs = np.ones((len(history), channel_count + 1))
    inputs[:, :-1] = history[:, MEANS[3], :channel_count]
    return inputs * np.minimum(history[:, WARMUP_FRACTION, -1:], 1) ** 2


def _fit_weights(inputs: Array) -> Array:
    """Column j gives the residual of input j, given the others."""
    precision = np.linalg.inv(inputs.T @ inputs / len(inputs) + _RIDGE * np.eye(inputs.shape[1]))
    return (precision / precision.diagonal())[:, :-1]
