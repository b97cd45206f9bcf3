"""A particle filter on a learned state-space model, as a member of an ensemble."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kregbayes.filters.ensemble.member import Choices, Member
from kregbayes.filters.particles.predict import predict_particles
from kregbayes.filters.particles.smoothing import smooth_joint_moments
from kregbayes.filters.particles.state import (
    HAS_BOUNDS,
    OBSERVATION_COUNT,
    STEP_COUNT,
    ParticleHyperparameters,
    ParticleSet,
    clip_particles,
    create_particles,
    get_biases,
)
from kregbayes.filters.particles.update import update_particles
from kregbayes.filters.regularization.bounds import is_near_bound
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Indices
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.moments import compute_moments
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_space import StateSpaceModel
from kregbayes.storage import stored_as

_BOUND_MARGIN = 1e-4
"""In standard deviations of the states."""
_SQUARE_ROOT_UPDATE_COST = 0.1
"""Nanoseconds for a particle and a pair of channels."""


@dataclass(frozen=True)
class StateSpaceMember(Member):
    """A member on one of the shared state-space models."""

    model: StateSpaceModel

    @property
    def is_markov(self) -> bool:
        return not len(self.model.transition_model.smoothing_factors)

    def get_choices(self) -> Choices:
        factors = self.model.transition_model.smoothing_factors
        return {"smoothing_factors": ",".join(f"{factor:g}" for factor in factors) or "none"}

    def drop_fold_fits(self) -> Self:
        return replace(self, model=self.model.drop_fold_fits())

    @cached_property
    def _periods(self) -> Array:
        return self.model.periods

    @cached_property
    def _state_indices(self) -> Indices:
        """The coordinates that `compute_moments` needs: the states and the angle features."""
        return np.arange(len(self._periods) + 2 * np.count_nonzero(self._periods))


@stored_as("particle_member")
@dataclass(frozen=True)
class ParticleMember(StateSpaceMember):
    """`fallback_exponent` tempers the channels' likelihood when the history is incomplete."""

    hyperparameters: ParticleHyperparameters
    fallback_exponent: float

    def estimate_particle_cost(self) -> float:
        cost = self.model.estimate_particle_cost(
            uses_estimates=self.hyperparameters.estimate_exponent > 0
        )
        return cost + _SQUARE_ROOT_UPDATE_COST * len(self.model.observation_model.shapes) ** 2

    def get_choices(self) -> Choices:
        return super().get_choices() | self.hyperparameters._asdict()

    def create_state(
        self, point_count: int, fold: int, states: Array | None = None, *, smooths: bool = False
    ) -> ParticleSet:
        return create_particles(self.model, point_count, fold, states, keeps_previous=smooths)

    def set_bounds(self, state: ParticleSet, bounds: Array) -> None:
        limit = np.finfo(np.float32).max
        state.bounds[:], state.counters[HAS_BOUNDS] = bounds.clip(-limit, limit), 1

    def filter_rows(self, state: ParticleSet, inputs: FilterInputs) -> tuple[Moments, Mask]:
        return self._filter_coordinates(state, inputs, self._state_indices, self._periods)

    def smooth_rows(self, state: ParticleSet, inputs: FilterInputs) -> Moments:
        """A Rauch-Tung-Striebel pass on the joint moments of each row and the previous one."""
        dimension, count = len(self._periods), len(self.model.transition_model.residual_tree.metric)
        angle_features = self._state_indices[dimension:]
        others, lag = np.setdiff1d(np.arange(count), angle_features), len(state.values) - count
        periods = np.r_[self._periods, np.zeros(len(others) - dimension)]
        indices = np.r_[others, others + lag, angle_features, angle_features + lag]
        means, covariances = self._filter_coordinates(state, inputs, indices, np.tile(periods, 2))[
            0
        ]
        if state.counters[HAS_BOUNDS]:
            moments = means[:, :dimension], covariances[:, :dimension, :dimension]
            # A collapsed belief is at the bound only to the rounding of its mean.
            inner_bounds = state.bounds + _BOUND_MARGIN * np.array([[1], [-1]])
            covariances[is_near_bound(*moments, inner_bounds), : len(periods), len(periods) :] = 0
        smooth_joint_moments(means, covariances, periods)
        return Moments(means[:, :dimension].copy(), covariances[:, :dimension, :dimension].copy())

    def get_sample(self, state: ParticleSet) -> tuple[Array, Array]:
        return state.values[: len(self._periods)].T.astype(float), state.weights.astype(float)

    def _filter_coordinates(
        self, state: ParticleSet, inputs: FilterInputs, indices: Indices, periods: Array
    ) -> tuple[Moments, Mask]:
        means, covariances, is_lost = run_particle_filter(
            self.model,
            self.hyperparameters,
            self.fallback_exponent,
            state,
            inputs,
            indices,
            periods,
        )
        return Moments(means, covariances), is_lost


@compiled
def run_particle_filter(
    model: StateSpaceModel,
    parameters: ParticleHyperparameters,
    fallback_exponent: float,
    particles: ParticleSet,
    inputs: FilterInputs,
    indices: Indices,
    periods: Array,
) -> tuple[Array, Array, Mask]:
    """Each row's moments of the coordinates `indices`, and whether the filter was lost."""
    row_count, size, biases = len(inputs.elapsed), len(periods), get_biases(model, particles)
    means, covariances = np.empty((row_count, size)), np.empty((row_count, size, size))
    is_lost, lower_bounds = np.zeros(row_count, np.bool_), -periods / 2
    table = np.empty((len(indices), len(particles.weights)), np.float32)
    if parameters.attachment_rate == 0:
        particles.trajectory_rows[:] = -1
    for row in range(row_count):
        has_observation = False
        for value in inputs.channels[row]:
            has_observation |= not np.isnan(value)
        if particles.counters[STEP_COUNT] > 0:
            predict_particles(model, parameters, particles, biases, inputs, row, has_observation)
        if particles.counters[HAS_BOUNDS]:
            clip_particles(particles)
        is_lost[row] = update_particles(
            model, parameters, fallback_exponent, particles, biases, inputs, row, periods
        )
        particles.counters[STEP_COUNT] += 1
        particles.counters[OBSERVATION_COUNT] += has_observation
        for k in range(len(indices)):
            for i in range(table.shape[1]):
                table[k, i] = particles.values[indices[k], i]
        mean, covariance = compute_moments(table, particles.weights, periods, lower_bounds)  # type: ignore[arg-type]
        for j in range(size):
            means[row, j] = mean[j]
            for k in range(size):
                covariances[row, j, k] = covariance[j, k]
    return means, covariances, is_lost
