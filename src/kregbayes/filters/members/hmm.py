"""The forward algorithm on a hidden Markov model of the training trajectories."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import MemberFilter
from kregbayes.filters.ensemble.member import Choices
from kregbayes.filters.particles.member import StateSpaceMember
from kregbayes.filters.particles.state import MAX_SUBSTEP_COUNT, OBSERVATION_COUNT, STEP_COUNT
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.mixtures import Moments, concatenate_moments
from kregbayes.inference.moments import compute_row_moments
from kregbayes.inference.particles import reweight_particles
from kregbayes.models.dynamics.observation import Biases, ObservationModel, add_log_likelihoods
from kregbayes.models.dynamics.trajectory_hmm import (
    RESTART_RATE,
    TrajectoryHmm,
    fit_trajectory_hmm,
    predict_row_weights,
    sum_by_cluster,
)
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_space import add_hint_log_likelihoods, compute_exponents
from kregbayes.storage import stored_as

_FALLBACK_EXPONENT, _MIN_LOG_LIKELIHOOD = 0.5, -1e30
# Smoothing works in blocks, so that its memory does not grow with the sequence.
_BLOCK_LENGTH, _LOOKAHEAD = 2000, 500


@stored_as("hmm_filter")
@dataclass(kw_only=True, eq=False)
class HmmFilter(MemberFilter):
    """Its belief stays on the training rows. It samples nothing, so no hypothesis is lost."""

    def fit_member(self, context: TrainingContext) -> HmmMember:
        models, validation, candidates = context.state_space_models, context.search_validation, []
        for model, exponents in [
            (models[0], [(0.5, 0.0), (1.0, 0.0)]),
            (models[-1], [(0.25, 0.5)]),
        ]:
            hmm = fit_trajectory_hmm(context.training, model.transition_model, context.rng)
            candidates += [HmmMember(model, *pair, _FALLBACK_EXPONENT, hmm) for pair in exponents]

        def compute_loss(member: HmmMember) -> float:
            moments = validation.filter_segments(member, member.fixed_point_count)
            return validation.compute_loss(moments.means)

        return min(candidates, key=compute_loss)


class HmmState(NamedTuple):
    """Updated in place. `counters` is indexed by STEP_COUNT and OBSERVATION_COUNT."""

    row_weights: Float32Array
    cluster_weights: Float32Array
    counters: Indices

    def copy(self) -> HmmState:
        return HmmState(self.row_weights.copy(), self.cluster_weights.copy(), self.counters.copy())


@stored_as("hmm_member")
@dataclass(frozen=True)
class HmmMember(StateSpaceMember):
    """The exponents are those of `compute_exponents`."""

    observation_exponent: float
    estimate_exponent: float
    fallback_exponent: float
    hmm: TrajectoryHmm

    @property
    def is_confined(self) -> bool:
        return True

    @property
    def fixed_point_count(self) -> int:
        return self.hmm.centroids.shape[1]

    def get_choices(self) -> Choices:
        names = "observation_exponent", "estimate_exponent"
        return super().get_choices() | {name: getattr(self, name) for name in names}

    def drop_fold_fits(self) -> Self:
        return replace(super().drop_fold_fits(), hmm=self.hmm.drop_fold_fits())

    def create_state(
        self, point_count: int, fold: int, states: Array | None = None, *, smooths: bool = False
    ) -> HmmState:
        weights = self.hmm.priors[fold]
        if states is not None:
            deltas = compute_difference(states[:, None], self._get_centroids(), self._periods)
            nearest = np.square(deltas).sum(axis=2).argmin(axis=1)
            weights = as_float32(np.bincount(nearest, minlength=len(weights)) / len(states))
        return _create_state(self.hmm, fold, weights)

    def filter_rows(self, state: HmmState, inputs: FilterInputs) -> tuple[Moments, Mask]:
        _, posteriors = self._run_forward(self.hmm, state, inputs)
        return self._compute_moments(posteriors), np.zeros(len(posteriors), bool)

    def smooth_rows(self, state: HmmState, inputs: FilterInputs) -> Moments:
        """The two-filter formula: each posterior times the prior of a time-reversed filter."""
        reverse, row_count, blocks = self.hmm.reverse_time(), len(inputs.elapsed), []
        for start in range(0, row_count, _BLOCK_LENGTH):
            block = inputs.select_rows(slice(start, start + _BLOCK_LENGTH))
            _, weights = self._run_forward(self.hmm, state, block)
            end = min(start + _BLOCK_LENGTH + _LOOKAHEAD, row_count)
            backward = inputs.select_rows(np.arange(start, end)[::-1])
            backward, fold = (
                backward._replace(elapsed=np.roll(backward.elapsed, 1)),
                backward.folds[0],
            )
            initial = _create_state(reverse, fold, reverse.marginals[fold])
            priors = self._run_forward(reverse, initial, backward)[0][::-1][: len(weights)]
            weights *= priors / reverse.marginals[block.folds].clip(1e-9) + RESTART_RATE
            blocks.append(self._compute_moments(weights / weights.sum(axis=1, keepdims=True)))
        return concatenate_moments(blocks)

    def get_sample(self, state: HmmState) -> tuple[Array, Array]:
        return self._get_centroids(), state.cluster_weights.astype(float)

    def _get_centroids(self) -> Array:
        return self.hmm.centroids[: len(self._periods)].T.astype(float)

    def _run_forward(
        self, hmm: TrajectoryHmm, state: HmmState, inputs: FilterInputs
    ) -> tuple[Float32Array, Float32Array]:
        models = self.model.observation_model, self.model.estimate_model
        exponents = self.observation_exponent, self.estimate_exponent, self.fallback_exponent
        return _run_forward(hmm, models, exponents, state, inputs, self._periods)

    def _compute_moments(self, weights: Float32Array) -> Moments:
        table = self.hmm.centroids[: len(self._state_indices)]
        return Moments(*compute_row_moments(table, weights, self._periods))


def _create_state(hmm: TrajectoryHmm, fold: int, cluster_weights: Float32Array) -> HmmState:
    row_weights = cluster_weights[hmm.clusters] * hmm.row_fractions[fold]
    return HmmState(row_weights, cluster_weights.copy(), np.zeros(2, np.int64))


@compiled
def _run_forward(
    hmm: TrajectoryHmm,
    models: tuple[ObservationModel, ObservationModel],
    exponents: tuple[float, float, float],
    state: HmmState,
    inputs: FilterInputs,
    periods: Array,
) -> tuple[Float32Array, Float32Array]:
    """Predict and update for each row. Returns the clusters' priors and posteriors."""
    shape, weights = (len(inputs.elapsed), len(state.cluster_weights)), state.row_weights
    priors, posteriors = np.empty(shape, np.float32), np.empty(shape, np.float32)
    for row in range(len(inputs.elapsed)):
        elapsed, is_started = inputs.elapsed[row], state.counters[STEP_COUNT] > 0
        substep_count = min(int(np.ceil(elapsed - 1e-3)), MAX_SUBSTEP_COUNT) * is_started
        for _ in range(substep_count):
            predict_row_weights(hmm, inputs.folds[row], weights, min(elapsed / substep_count, 1.0))
        row_exponents = compute_exponents(
            exponents[0], exponents[1], exponents[2], inputs.completeness[row],
            state.counters[OBSERVATION_COUNT],
        )  # fmt: skip
        log_likelihoods = _compute_log_likelihoods(
            hmm.centroids, models, row_exponents, inputs, row, periods
        )
        for k in range(len(log_likelihoods)):  # a held-out cluster must not explain its own row
            if not hmm.marginals[inputs.folds[row], k]:
                log_likelihoods[k] = _MIN_LOG_LIKELIHOOD
        _update_state(hmm, state, log_likelihoods, priors[row], posteriors[row])
        state.counters[STEP_COUNT] += 1
        state.counters[OBSERVATION_COUNT] += not np.isnan(inputs.encoded_estimates[row, 0])
    return priors, posteriors


@compiled
def _update_state(
    hmm: TrajectoryHmm,
    state: HmmState,
    log_likelihoods: Float32Array,
    prior: Float32Array,
    posterior: Float32Array,
) -> None:
    """Apply Bayes' rule to the clusters, and write their weights to `prior` and `posterior`."""
    sums = sum_by_cluster(hmm, state.row_weights)
    ratios = reweight_particles(sums, log_likelihoods, 1.0)
    for k in range(len(sums)):
        prior[k], posterior[k], state.cluster_weights[k] = sums[k], ratios[k], ratios[k]
        ratios[k] = ratios[k] / max(sums[k], 1e-12)
    for i in range(len(state.row_weights)):
        state.row_weights[i] *= ratios[np.uint64(hmm.clusters[i])]


@compiled
def _compute_log_likelihoods(
    centroids: Float32Array,
    models: tuple[ObservationModel, ObservationModel],
    exponents: tuple[float, float],
    inputs: FilterInputs,
    row: int,
    periods: Array,
) -> Float32Array:
    count, size = (
        centroids.shape[1],
        max(inputs.channels.shape[1], inputs.encoded_estimates.shape[1]),
    )
    log_likelihoods, residuals = np.zeros(count, np.float32), np.empty((size, count), np.float32)
    for k in range(2):
        # A cluster has no history, so every row starts from the biases' stationary distribution.
        biases = Biases(np.zeros((size, count), np.float32), np.zeros(size), count)
        add_log_likelihoods(
            models[k], inputs.folds[row], centroids, biases,
            inputs.encoded_estimates[row] if k else inputs.channels[row], inputs.exogenous[row],
            exponents[k], log_likelihoods, residuals,
        )  # fmt: skip
    add_hint_log_likelihoods(centroids, periods, inputs.hints[row], log_likelihoods, residuals)
    return log_likelihoods
