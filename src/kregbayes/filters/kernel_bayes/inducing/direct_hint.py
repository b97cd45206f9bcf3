"""The automatic hint: a direct estimate of the state from the history of the observations.

It stacks a kernel regression, a linear regression on lags, and a linear Kalman filter. Only the
last extrapolates, so it replaces the others beyond the training states.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.linear_hint import LinearHintModel, LinearState
from kregbayes.filters.kernel_bayes.inducing.validation import DirectHints
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding
from kregbayes.models.history_regressors import HistoryEstimates, HistoryRegressors, HistoryState
from kregbayes.storage import stored_as

_INITIAL_ROW_COUNT = 3
"""After a given prior, which the regressions ignore, the hint has half its weight at this row."""


@dataclass
class DirectHintState:
    """`row_count` is infinite without a given prior."""

    history: HistoryState | None
    linear: LinearState | None
    row_count: float

    def copy(self) -> Self:
        history, linear = self.history and self.history.copy(), self.linear and self.linear.copy()
        return replace(self, history=history, linear=linear)


@stored_as("direct_hint_model")
@dataclass(frozen=True)
class DirectHintModel:
    """Without `regressors`, there are hints only beyond the limits of `linear_model`.

    Attributes:
        weights: (3,), of the two regressions and of the linear model.
        variances: (d,), the stack's held-out mean squared errors.
        fills_gaps: whether the linear model replaces regressions whose history is incomplete.
    """

    regressors: HistoryRegressors | None
    linear_model: LinearHintModel | None
    periods: Array
    weights: Array
    variances: Array
    fills_gaps: bool

    def create_state(self, initial: Embedding | None) -> DirectHintState:
        state = DirectHintState(None, None, 0 if initial else np.inf)
        if self.regressors:
            state.history = self.regressors.create_state()
        if linear := self.linear_model:
            state.linear = LinearState(
                linear.kalman_filter._begin(initial), linear.gate.create_state()
            )
        return state

    def compute_hint(
        self, state: DirectHintState, observation: Array, control: Array, elapsed: float
    ) -> DirectHints:
        """The hint of one row, with a leading axis of size 1. It updates `state`."""
        history, linear, row = None, None, (observation, control, elapsed)
        if self.regressors and state.history:
            history = self.regressors.predict_row(state.history, *row)
        if self.linear_model and state.linear:
            linear = self.linear_model.predict_row(state.linear, *row)
        hints = self.combine_estimates(history, linear)
        hints.confidence[:] *= 1 - _INITIAL_ROW_COUNT / (_INITIAL_ROW_COUNT + state.row_count)
        state.row_count += 1
        return hints

    def combine_estimates(
        self, history: HistoryEstimates | None, linear: Estimates | None
    ) -> DirectHints:
        means = stack_estimates(list_estimates(history, linear), self.weights, self.periods)
        confidence = history.confidence if history else np.zeros(len(means))
        moments = np.empty((len(means), 2, len(self.periods)))
        moments[:, 0], moments[:, 1] = means, self.variances
        if self.linear_model is None or linear is None:
            return DirectHints(moments, confidence.copy(), np.zeros(len(means)))
        override = self.linear_model.compute_override(linear.mean)
        stack_shares = (1 - override) * confidence
        totals = np.ones(len(means)) if self.fills_gaps else stack_shares + override
        shares = (1 - stack_shares / np.maximum(totals, 1e-300))[:, None]
        variances = np.maximum(linear.covariance.diagonal(0, 1, 2), self.linear_model.errors**2)
        moments[:, 0] += shares * compute_difference(linear.mean, means, self.periods)
        moments[:, 1] += shares * (variances - self.variances)
        return DirectHints(moments, totals, override)


def list_estimates(history: HistoryEstimates | None, linear: Estimates | None) -> Array:
    """(3, rows, d). An absent source repeats another."""
    if history is None:
        assert linear is not None
        return np.array([linear.mean] * 3)
    return np.array([*history.means, history.means[0] if linear is None else linear.mean])


def stack_estimates(estimates: Array, weights: Array, periods: Array) -> Array:
    reference = estimates[weights.argmax()]
    deltas = compute_difference(estimates, reference, periods)
    return reference + (weights[:, None, None] * deltas).sum(axis=0)
