"""The Gaussian belief, and the base class of the three Kalman filters."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from kregbayes.filters.base import Filter
from kregbayes.filters.baselines.clock import StepClock
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.gaussian import sample_gaussian

type Moments = tuple[Array, Array]
"""A mean and a covariance."""


@dataclass(kw_only=True, eq=False)
class GaussianFilter[Step](Filter):
    """The equations that a `GaussianBelief` applies. A `Step` is the model of one prediction."""

    def _begin(self, initial: Embedding | None) -> GaussianBelief:
        return GaussianBelief(self, self._compute_initial_moments(initial))

    @abstractmethod
    def _compute_initial_moments(self, initial: Embedding | None) -> Moments:
        """Return the moments of `initial` or, for None, of the training states."""

    @abstractmethod
    def _plan_steps(self, elapsed: float, clock: StepClock) -> tuple[list[Step], StepClock]:
        """Return the predictions that cover `elapsed` training steps, and the clock after them."""

    @abstractmethod
    def _predict(self, step: Step, moments: Moments, inputs: Array) -> Moments:
        """Return the moments after `step`."""

    @abstractmethod
    def _update(self, moments: Moments, observation: Array, inputs: Array) -> tuple[Moments, bool]:
        """Return the moments given `observation`, and whether the observation is unfamiliar."""

    def _encode_controls(self, controls: Array) -> Array:
        """Return the `inputs` of `_predict` and `_update`."""
        return controls

    def _clip_mean(self, mean: Array, bounds: Array) -> Array:
        """Return `mean` within `bounds` (2, d), which are in the units of the user's states."""
        return mean.clip(*bounds)

    def _decode_moments(self, mean: Array, covariance: Array) -> Moments:
        """Return new arrays in the coordinates of the user's states."""
        return mean.copy(), covariance.copy()


@dataclass
class GaussianBelief(Belief):
    """A Gaussian over the state, in the internal coordinates of `model`."""

    model: GaussianFilter[Any]
    moments: Moments
    is_initialized: bool = False
    clock: StepClock = field(default_factory=StepClock)
    bounds: Array | None = None

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        inputs = self.model._encode_controls(control)
        prior = self.predict(inputs, elapsed)
        return self.update(prior, observation, inputs)

    def predict(self, inputs: Array, elapsed: float) -> Moments:
        """Return the prior of the next row; at the first row, the initial moments."""
        moments = self.moments
        if self.is_initialized:
            steps, self.clock = self.model._plan_steps(elapsed, self.clock)
            for step in steps:
                moments = self.model._predict(step, moments, inputs)
        return moments

    def update(self, prior: Moments, observation: Array, inputs: Array) -> Estimates:
        """Condition `prior` on `observation`."""
        self.moments, unfamiliar = self.model._update(prior, observation, inputs)
        if self.bounds is not None:
            self.moments = self.model._clip_mean(self.moments[0], self.bounds), self.moments[1]
        self.is_initialized = True
        return Estimates(*self.model._decode_moments(*self.moments), unfamiliar=unfamiliar)

    def set_bounds(self, bounds: Array) -> None:
        self.bounds = bounds

    @property
    def posterior(self) -> Embedding:
        points = sample_gaussian(*self.model._decode_moments(*self.moments))
        return self.model.layout_.build_embedding(points)
