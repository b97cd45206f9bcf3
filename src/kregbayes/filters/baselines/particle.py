"""A bootstrap particle filter on the true equations, alone or with RegBayes' constraints."""

import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.baselines.clock import StepClock
from kregbayes.filters.baselines.system import SystemFilter
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array, check_positive, check_seed
from kregbayes.inference.embedding import Embedding, Hints
from kregbayes.inference.moments import append_angle_features, compute_moments
from kregbayes.inference.particles import sample_systematically
from kregbayes.inference.regbayes import normalize_log_weights, regbayes
from kregbayes.storage import stored_as

MAX_PARTICLES = 10_000_000
"""80 MB per state column, in each of a step's arrays."""
_UNFAMILIAR_STDS = 6.0
"""A root mean square residual that Gaussian observation noise practically never reaches."""


@stored_as("particle_filter")
@dataclass(kw_only=True, eq=False)
class ParticleFilter(SystemFilter):
    """With enough `particles`, it approaches the optimal filter."""

    particles: int = 2000
    seed: int = 0

    def check_parameters(self) -> None:
        particle_count = self.particles
        if (
            not isinstance(particle_count, Integral)
            or not 2 <= int(particle_count) <= MAX_PARTICLES
        ):
            raise InputError(
                f"particles must be a whole number from 2 to {MAX_PARTICLES:,}, "
                f"not {particle_count!r}."
            )
        check_seed(self.seed)

    def _fit(self, sequences: list[SequenceData]) -> None:
        super()._fit(sequences)
        self._check_observation_noise()

    def _begin(self, initial: Embedding | None) -> Belief:
        prior = Embedding(self.prior_samples_) if initial is None else initial
        weights = np.maximum(prior.shares, 0)
        return _ParticleBelief(self, prior.points, weights, np.random.default_rng(self.seed))

    def _compute_weights(self, points: Array, log_likelihood: Array, hint: Hint) -> Array:
        """Return the posterior weights of equally weighted `points`."""
        return normalize_log_weights(log_likelihood)[0]


@stored_as("regbayes_filter")
@dataclass(kw_only=True, eq=False)
class RegBayesFilter(ParticleFilter):
    """The particle filter with each hint t as a constraint: E‖state − t‖² ≤ bound + ξ.

    A hint refers to its row's state, so its observation and weight are ignored.

    Attributes:
        bound: the mean squared distance from the hint that is not penalised.
        penalty: C, the cost of each unit of ξ. It bounds the influence of a wrong hint.
    """

    bound: float = 0.5
    penalty: float = 0.1

    @property
    def hint_refusal(self) -> None:
        return None

    def check_parameters(self) -> None:
        check_positive(self.bound, "bound", allow_zero=True)
        check_positive(self.penalty, "penalty", allow_zero=True)
        super().check_parameters()

    def _compute_weights(self, points: Array, log_likelihood: Array, hint: Hint) -> Array:
        if hint is None or self.penalty == 0:
            return super()._compute_weights(points, log_likelihood, hint)
        layout = self.layout_
        if isinstance(hint, Hints):
            samples = hint.resolve_targets(layout.states.width, layout.observations.width, 1.0)[0]
            targets = np.array(
                [layout.build_embedding(sample.points, sample.weights).mean() for sample in samples]
            )
        else:
            targets = hint[None]
        squared_distances = np.nansum(
            compute_difference(points[:, None], targets, layout.periods) ** 2, axis=2
        )
        bounds = np.full(len(targets), float(self.bound))
        posterior = regbayes(
            Embedding(points), log_likelihood, squared_distances, bounds, self.penalty
        )
        return posterior.shares


@dataclass
class _ParticleBelief(Belief):
    model: ParticleFilter
    points: Array
    weights: Array
    rng: np.random.Generator
    is_initialized: bool = False
    clock: StepClock = field(default_factory=StepClock)

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        points = self.predict(elapsed)
        return self.update(points, observation, hint)

    def predict(self, elapsed: float) -> Array:
        """Return equally weighted samples of the next row's prior."""
        steps, self.clock = self.clock.plan_steps(self.model, elapsed if self.is_initialized else 0)
        points = self._resample()
        for step in steps:
            points = step.move(points) + self.rng.multivariate_normal(
                np.zeros(points.shape[1]), step.motion_noise, len(points), method="eigh"
            )
        return points

    def update(self, points: Array, observation: Array, hint: Hint) -> Estimates:
        """Weight `points` by the likelihood of `observation`."""
        system, layout = self.model.equations, self.model.layout_
        is_observed = ~np.isnan(observation)
        cholesky_factor = np.linalg.cholesky(
            system.observation_noise[np.ix_(is_observed, is_observed)]
        )
        residuals = (observation - system.observe(points))[:, is_observed]
        whitened_residuals = residuals @ np.linalg.inv(cholesky_factor).T
        squared_distances = np.einsum("ij,ij->i", whitened_residuals, whitened_residuals)
        self.points, self.is_initialized = layout.wrap_angles(points), True
        self.weights = self.model._compute_weights(self.points, -squared_distances / 2, hint)
        features = append_angle_features(self.points, layout.periods)
        return Estimates(
            *compute_moments(features, self.weights, layout.periods, layout.angle_lower_bounds),
            unfamiliar=bool(squared_distances.min() > _UNFAMILIAR_STDS**2 * is_observed.sum()),
        )

    @property
    def posterior(self) -> Embedding:
        return self.model.layout_.build_embedding(self.points, self.weights)

    def copy(self) -> Self:
        result = copy.copy(self)
        result.rng = copy.deepcopy(self.rng)
        return result

    def _resample(self) -> Array:
        """Systematic resampling. filterpy's version would use NumPy's global generator."""
        offset = 1 - self.rng.uniform()
        return self.points[sample_systematically(self.weights, self.model.particles, offset)]
