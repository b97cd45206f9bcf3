"""Detection of a state outside the range of the training states.

The posterior is supported on the training states, so its mean stops at their boundary. A linear
regression of the state on the observation extrapolates beyond it.
"""

from dataclasses import dataclass

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.ridge import solve_ridge_path
from kregbayes.inference.signed_weights import is_outside

_MAX_REGRESSION_ROWS = 1000
"""Half of them fit the regression, whose cost is cubic in rows, and half validate it."""
_RIDGE = 1e-2
"""Per row, on standardised channels. It keeps collinear channels from amplifying noise."""
_MAX_UNEXPLAINED_FRACTION = 0.75
"""Of a column's variance. A regression that explains less does not follow the state."""
_RANGE_MARGIN = 0.02
"""Of the training range, which a new sample of the same distribution exceeds slightly."""
_ERROR_MARGIN = 0.5
"""In standard deviations of the regression's error, so that noise at the boundary is no alarm."""


@dataclass(frozen=True)
class RangeDetector:
    """A linear estimate of the state, and the bounds for it and for the posterior mean.

    Attributes:
        observations: (n, m), of the training rows.
        coefficients: (d, m), with zeros for a column that the observation does not predict.
        constants: (3, d): the intercepts, and the lower and upper bounds, infinite for an angle.
    """

    observations: Array
    coefficients: Array
    constants: Array

    @classmethod
    def fit(cls, states: Array, observations: Array, periods: Array) -> RangeDetector:
        stride = -(-len(states) // _MAX_REGRESSION_ROWS)
        coefficients, intercepts = _fit_regression(
            states[:: 2 * stride], observations[:: 2 * stride]
        )
        estimates = observations @ coefficients.T + intercepts
        squared_errors = np.mean((estimates - states)[stride :: 2 * stride] ** 2, axis=0)
        is_predicted = squared_errors < _MAX_UNEXPLAINED_FRACTION * states.var(axis=0)
        coefficients[~is_predicted] = 0.0
        intercepts = np.where(is_predicted, intercepts, states[0])
        values = np.vstack([states, np.where(is_predicted, estimates, states)])
        ranges = np.ptp(states, axis=0)
        margins = _RANGE_MARGIN * ranges + _ERROR_MARGIN * np.sqrt(squared_errors) * is_predicted
        margins[(periods > 0) | (ranges == 0)] = np.inf
        constants = np.array(
            [intercepts, values.min(axis=0) - margins, values.max(axis=0) + margins]
        )
        return cls(observations, coefficients, constants)

    def is_out_of_range(self, observation: Array, weights: Array, mean: Array) -> bool:
        """Whether the linear estimate, or the `mean` under `weights`, is out of range."""
        return _is_out_of_range(
            self.observations, self.coefficients, self.constants, observation, weights, mean
        )


def _fit_regression(states: Array, observations: Array) -> tuple[Array, Array]:
    """Return the coefficients (d, m) and intercepts (d,) of a ridge regression."""
    observation_mean, state_mean = observations.mean(axis=0), states.mean(axis=0)
    scales = np.where(np.ptp(observations, axis=0) > 0, observations.std(axis=0), np.inf)
    scales[scales == 0] = np.inf  # the variance underflowed
    inputs = (observations - observation_mean) / scales
    # The dual form, since an image has more channels than there are rows.
    identity, ridges = np.eye(len(inputs)), np.array([_RIDGE * len(inputs)])
    duals = solve_ridge_path(inputs @ inputs.T, states - state_mean, identity, ridges)[0]
    coefficients = duals.T @ inputs / scales
    return coefficients, state_mean - coefficients @ observation_mean


@compiled
def _is_out_of_range(
    observations: Array,
    coefficients: Array,
    constants: Array,
    observation: Array,
    weights: Array,
    mean: Array,
) -> bool:
    estimate = constants[0].copy()
    for channel in range(len(observation)):
        value = observation[channel]
        if np.isnan(value):  # a missing channel takes its posterior expectation
            value = total = 0.0
            for i in range(len(weights)):
                value += max(weights[i], 0.0) * observations[i, channel]
                total += max(weights[i], 0.0)
            value /= total
        for j in range(len(estimate)):
            estimate[j] += coefficients[j, channel] * value
    lower, upper = constants[1], constants[2]
    return is_outside(estimate, lower, upper) or is_outside(mean, lower, upper)
