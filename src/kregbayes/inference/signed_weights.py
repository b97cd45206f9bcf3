"""The checks of a kernel Bayes rule's weights, which may cancel or move the mean out of range."""

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

MIN_NET_WEIGHT_FRACTION = 0.05
"""Signed weights that cancel to a smaller fraction of the positive ones are numerical noise."""


@compiled
def sum_weights(weights: Array) -> tuple[float, float]:
    """Return the sum of all weights, and of the positive ones."""
    total = positive_total = 0.0
    for i in range(len(weights)):
        total += weights[i]
        positive_total += max(weights[i], 0.0)
    return total, positive_total


@compiled
def is_outside(state: Array, lower: Array, upper: Array) -> bool:
    """Whether a column of `state` is NaN, or not within its limits."""
    result = False
    for j in range(len(state)):
        result |= not lower[j] <= state[j] <= upper[j]
    return result
