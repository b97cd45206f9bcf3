"""Causal features of each channel's history: a bank of exponential moving averages."""

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.autocorrelation import compute_correlation_times
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array

DEFAULT_SPAN_RATIO = 3.0
"""The means' time constants are the powers 0 to 4 of such a ratio, in training steps."""
_DEVIATION_SPANS = 3.0, 20.0
_MAX_SPAN_FRACTION = 1 / 8
"""Of a sequence's length. A longer average would mostly tell the time."""

# The indices of a channel's features.
LAST, MEANS, ABSOLUTE_DEVIATIONS = 0, (1, 2, 3, 4, 5), (6, 7)
DIFFERENCE, TREND, PREVIOUS, RECENCY, WARMUP_FRACTION = 8, 9, 10, 11, 12
FEATURE_COUNT, _SPAN_COUNT = 13, 7


def select_span_ratio(states: Array, sequence_length: float) -> float:
    """A ratio at which the longest span is half of the labelled `states`' correlation time."""
    duration = float(np.median(compute_correlation_times(states - states.mean(axis=0))))
    longest = min(duration / 2, _MAX_SPAN_FRACTION * sequence_length)
    return max(round(longest**0.25 * 2) / 2, DEFAULT_SPAN_RATIO)


def create_state(channel_count: int) -> Array:
    """The state before a sequence: the features, then each moving average's total weight."""
    return np.zeros((FEATURE_COUNT + _SPAN_COUNT, channel_count))


def compute_sequence_features(
    values: Array, elapsed: Array, is_start: Mask, span_ratio: float = DEFAULT_SPAN_RATIO
) -> Float32Array:
    """The features of several concatenated sequences; `is_start` marks their first rows."""
    boundaries = np.flatnonzero(is_start)[1:]
    sequences = zip(np.split(values, boundaries), np.split(elapsed, boundaries), strict=True)
    return np.concatenate(
        [
            compute_features(*sequence, create_state(values.shape[1]), span_ratio)
            for sequence in sequences
        ]
    )


@compiled
def compute_features(values: Array, elapsed: Array, state: Array, ratio: float) -> Float32Array:
    """Return (rows, FEATURE_COUNT, channels) for `values` with NaN where missing; update `state`.

    DIFFERENCE is the last value minus the fastest mean, and TREND the fastest mean minus the next.
    RECENCY is 1 / (1 + the time since the last value). WARMUP_FRACTION is the square root of the
    fourth mean's total weight over its steady-state weight.
    """
    features = np.empty((len(values), FEATURE_COUNT, values.shape[1]), np.float32)
    spans = (1.0, ratio, ratio**2, ratio**3, ratio**4, *_DEVIATION_SPANS)
    for row in range(len(values)):
        for k in range(_SPAN_COUNT):
            decay = (spans[k] / (1 + spans[k])) ** elapsed[row]
            for j in range(values.shape[1]):
                state[FEATURE_COUNT + k, j] *= decay
        for j in range(values.shape[1]):
            value = values[row, j]
            state[RECENCY, j] /= 1 + state[RECENCY, j] * elapsed[row]
            if np.isnan(value):
                continue
            state[PREVIOUS, j] = state[LAST, j] if state[WARMUP_FRACTION, j] else value
            state[LAST, j], state[RECENCY, j] = value, 1
            for k in range(_SPAN_COUNT):
                sample = value if k < len(MEANS) else abs(value - state[MEANS[0], j])
                state[FEATURE_COUNT + k, j] += 1
                state[1 + k, j] += (sample - state[1 + k, j]) / state[FEATURE_COUNT + k, j]
            state[DIFFERENCE, j] = value - state[MEANS[0], j]
            state[TREND, j] = state[MEANS[0], j] - state[MEANS[1], j]
            state[WARMUP_FRACTION, j] = np.sqrt(state[FEATURE_COUNT + 3, j] / (1 + spans[3]))
        for k in range(FEATURE_COUNT):
            for j in range(values.shape[1]):
                features[row, k, j] = state[k, j]
    return features
