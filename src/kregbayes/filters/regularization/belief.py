"""A filter's belief, with the hint model and the bounds applied to its results."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.layout import Layout
from kregbayes.filters.regularization.hint_filter import HintState, Row
from kregbayes.filters.regularization.regularizer import HintRegularizer
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.moments import match_moments


class RegularizedBelief(Belief):
    """Wraps the `belief` of a filter that has `bounds` (2, d), a `regularizer` or both.

    Attributes:
        hint_state: the hint filter's state after the last row.
    """

    def __init__(
        self,
        belief: Belief,
        layout: Layout,
        bounds: Array | None,
        regularizer: HintRegularizer | None,
    ) -> None:
        self._belief, self._layout = belief, layout
        self._bounds, self._regularizer = bounds, regularizer
        self.hint_state: HintState | None = None
        self._estimate: Estimates | None = None
        if bounds is not None:
            belief.set_bounds(bounds)

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        estimate = self._belief.advance(observation, control, elapsed, hint)
        estimate = apply_bounds(estimate, self._bounds)
        if self._regularizer is None:
            return estimate
        row = Row(observation, control, elapsed, estimate, hint)
        self.hint_state = self._regularizer.hint_filter.advance(self.hint_state, row)
        estimate = self._regularizer.regularize_row(self._estimate, self.hint_state, row)
        self._estimate = apply_bounds(estimate, self._bounds)
        # The next row reads these arrays, and the caller may modify its result.
        return replace(
            self._estimate, mean=self._estimate.mean.copy(), covariance=estimate.covariance.copy()
        )

    @property
    def posterior(self) -> Embedding:
        """The filter's points, moved to the regularized moments and clipped to the bounds."""
        posterior = self._belief.posterior
        points = posterior.points
        if self._estimate is not None:
            source = Moments(posterior.mean(), posterior.covariance())
            target = Moments(self._estimate.mean, self._estimate.covariance)
            points = match_moments(points, source, target, self._layout.periods)
        if self._bounds is not None:
            points = np.clip(points, *self._bounds)
        return self._layout.build_embedding(points, posterior.weights)

    @property
    def prior(self) -> Embedding | None:
        return self._belief.prior

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate._belief = self._belief.copy()
        return duplicate


def apply_bounds(estimates: Estimates, bounds: Array | None) -> Estimates:
    """Clip the means and the intervals.

    Truncating the distribution instead would move the estimate away from a state at the bound.
    """
    if bounds is None:
        return estimates
    return replace(estimates, mean=estimates.mean.clip(*bounds), bounds=bounds)
