"""The likelihood of a row's channels at each inducing state, from a table."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import inlined
from kregbayes.inference.float32 import ONE, Float32Array, Indices, exp, log
from kregbayes.models.dynamics.observation import limit_outlier_cost
from kregbayes.storage import stored_as

_MAX_VALUE = 1e6
"""In standard deviations. It keeps a squared residual finite in single precision."""
OFFSET, SCALE, IS_COUNT = range(3)


@stored_as("likelihood_table")
class LikelihoodTable(NamedTuple):
    """Independent channels: Student's t for a continuous one, and Poisson for a count.

    Attributes:
        columns: each channel's index in a row.
        encoding: (3, channels): the OFFSET and SCALE of its values, and IS_COUNT.
        parameters: (channels, 3, m): its mean, inverse scale and log scale at each inducing state.
            For a count, the last is the logarithm of the mean.
        exponent: tempers the likelihood, since the errors of adjacent rows are correlated.
    """

    columns: Indices
    encoding: Array
    parameters: Float32Array
    degrees_of_freedom: float
    exponent: float


@inlined
def compute_likelihoods(table: LikelihoodTable, row: Array) -> tuple[Float32Array, float]:
    """The likelihoods (m,), whose maximum is 1, and the sum of squared residuals at that maximum.

    The sum is NaN if `row` has no channel.
    """
    costs, is_observed = np.zeros(table.parameters.shape[2], np.float32), False
    power = float32((table.degrees_of_freedom + 1) / 2)
    precision = float32(1 / table.degrees_of_freedom)
    for j in range(len(table.columns)):
        value = _encode_value(table, row, j)
        if np.isnan(value):
            continue
        is_observed, means = True, table.parameters[j, 0]
        inverse_scales, log_scales = table.parameters[j, 1], table.parameters[j, 2]
        if table.encoding[IS_COUNT, j]:
            saturated = value * (log(max(value, ONE)) - ONE)
            for i in range(len(costs)):
                costs[i] += limit_outlier_cost(means[i] - value * log_scales[i] + saturated)
        else:
            for i in range(len(costs)):
                residual = (value - means[i]) * inverse_scales[i]
                cost = power * log(ONE + precision * residual * residual)
                costs[i] += limit_outlier_cost(cost) + log_scales[i]
    best = 0
    for i in range(len(costs)):
        best = i if costs[i] < costs[best] else best
    min_cost, exponent, squares = costs[best], float32(table.exponent), 0.0
    for i in range(len(costs)):
        costs[i] = exp(exponent * (min_cost - costs[i]))
    for j in range(len(table.columns)):
        residual = _encode_value(table, row, j) - table.parameters[j, 0, best]
        squares += 0.0 if np.isnan(residual) else (residual * table.parameters[j, 1, best]) ** 2
    return costs, squares if is_observed else np.nan


@inlined
def _encode_value(table: LikelihoodTable, row: Array, channel: int) -> float32:
    encoding = table.encoding
    value = (row[table.columns[channel]] - encoding[OFFSET, channel]) / encoding[SCALE, channel]
    return float32(value if not abs(value) > _MAX_VALUE else _MAX_VALUE)
