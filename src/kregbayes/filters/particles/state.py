"""The particle filter's hyperparameters and state."""

from typing import NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.particles import update_angle_features
from kregbayes.models.dynamics.observation import Biases
from kregbayes.models.state_space import SAMPLE_TABLE_SIZE, StateSpaceModel
from kregbayes.storage import stored_as

INJECTION_RATIO = 16
"""The first 1/16 of the particles are injected: redrawn from the training states at each step."""
MAX_SUBSTEP_COUNT = 200
"""Beyond this many substeps, the rest of a gap transfers weight to the injected particles."""
RESAMPLING_STREAM, INJECTION_STREAM, SUBSTEP_STREAM = 0, 1, 2
TRAJECTORY_STREAM, NUDGING_STREAM = MAX_SUBSTEP_COUNT + 2, MAX_SUBSTEP_COUNT + 3
STEP_COUNT, OBSERVATION_COUNT, HAS_INITIAL_PRIOR, HAS_BOUNDS = range(4)


@stored_as("particle_hyperparameters")
class ParticleHyperparameters(NamedTuple):
    """What cross-validation selects. Rates are per training step.

    Attributes:
        observation_exponent, estimate_exponent: temper the likelihoods of the channels and of the
            direct estimate.
        process_noise_scale: multiplies the transition residuals.
        shrinkage_rate: the fraction of the distance to a nearby training state that is removed.
        residual_locality: how near the row of a bootstrapped residual is, from 0 (any) to 1.
        jitter_scale: see `resample_particles`.
        injection_probability: the weight that is transferred to the injected particles.
        min_ess_ratio: reweighting keeps this fraction of the effective sample size. An ensemble
            square-root update applies the rest of the likelihood.
        attachment_rate: the fraction of the particles that start to replay a training trajectory.
        nudging_gain: the fraction of the distance to the direct estimate that is removed.
    """

    observation_exponent: float = 1.0
    estimate_exponent: float = 0.0
    process_noise_scale: float = 1.0
    shrinkage_rate: float = 0.0
    residual_locality: float = 0.0
    jitter_scale: float = 0.1
    injection_probability: float = 1e-5
    min_ess_ratio: float = 0.1
    attachment_rate: float = 0.003
    nudging_gain: float = 0.0


class ParticleSet(NamedTuple):
    """Updated in place.

    Attributes:
        values: (rows, particle_count): the coordinates, the biases of both observation models and,
            for smoothing, the previous step's coordinates.
        trajectory_rows: each particle's row on the training trajectories, or −1.
        bias_variances: for each channel, then for each encoded direct estimate.
        counters: indexed by STEP_COUNT, OBSERVATION_COUNT, HAS_INITIAL_PRIOR and HAS_BOUNDS.
        mean_precision: one value, the moving average of the direct estimates' relative precision.
        bounds: (2, d), the lower and upper bound of each state, if HAS_BOUNDS is set.
    """

    values: Float32Array
    trajectory_rows: Float32Array
    weights: Float32Array
    bias_variances: Array
    counters: Indices
    mean_precision: Array
    bounds: Float32Array

    def copy(self) -> ParticleSet:
        return ParticleSet(*(array.copy() for array in self))  # type: ignore[arg-type]


def create_particles(
    model: StateSpaceModel, count: int, fold: int, states: Array | None, *, keeps_previous: bool
) -> ParticleSet:
    """A stratified sample of the training states, or `states` (count, d)."""
    tree = model.transition_model.residual_tree
    points, coordinate_count = tree.points[fold], len(tree.metric)
    variances = np.r_[model.observation_model.bias_fractions, model.estimate_model.bias_fractions]
    row_count = coordinate_count * (1 + keeps_previous) + np.count_nonzero(variances)
    order = np.argsort(model.uniform_samples[:count], kind="stable")
    rows = (2 * order + 1) * len(points) // (2 * count)
    particles = ParticleSet(
        np.zeros((row_count, count), np.float32),
        as_float32(np.where(order % 2, tree.row_indices[fold, rows], -1)),
        np.full(count, 1 / count, np.float32),
        variances,
        np.zeros(4, np.int64),
        np.ones(1),
        np.zeros((2, len(model.transition_model.max_rates)), np.float32),
    )
    particles.values[:coordinate_count] = points[rows].T
    if states is not None:
        particles.values[: states.shape[1]] = states.T
        particles.trajectory_rows[:], particles.counters[HAS_INITIAL_PRIOR] = -1, 1
        update_angle_features(
            particles.values, model.transition_model.angle_indices, states.shape[1]
        )
    return particles


@compiled
def clip_particles(particles: ParticleSet) -> None:
    """Project onto the bounds. Unlike rejection, this keeps the probability of a state at one."""
    for k in range(particles.bounds.shape[1]):
        values, lower, upper = particles.values[k], particles.bounds[0, k], particles.bounds[1, k]
        for i in range(len(values)):
            values[i] = min(max(values[i], lower), upper)


@compiled
def get_biases(model: StateSpaceModel, particles: ParticleSet) -> tuple[Biases, Biases]:
    """Views of the biases of the observation model and of the estimate model."""
    start = len(model.transition_model.residual_tree.metric)
    middle = start + model.observation_model.bias_indices.max() + 1
    end = middle + model.estimate_model.bias_indices.max() + 1
    split, injected_count = (
        len(model.observation_model.shapes),
        len(particles.weights) // INJECTION_RATIO,
    )
    return (
        Biases(particles.values[start:middle], particles.bias_variances[:split], injected_count),
        Biases(particles.values[middle:end], particles.bias_variances[split:], injected_count),
    )


@compiled
def get_uniform_samples(table: Float32Array, step: int, stream: int) -> Float32Array:
    """At least SAMPLE_TABLE_SIZE samples, from an offset that hashes `step` and `stream`."""
    hashed = (step * 2654435761 + stream * 40503) % 2147483647
    return table[(hashed * hashed) % 2147483647 % SAMPLE_TABLE_SIZE :]
