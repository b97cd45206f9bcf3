"""The predict step: resample, propagate, and inject particles.

Injected particles, as in Monte Carlo localisation, have a small weight. It grows while they explain
the observations better than the others, so that a lost filter recovers.
"""

from kregbayes.filters.particles.state import (
    INJECTION_RATIO,
    INJECTION_STREAM,
    MAX_SUBSTEP_COUNT,
    RESAMPLING_STREAM,
    STEP_COUNT,
    SUBSTEP_STREAM,
    TRAJECTORY_STREAM,
    ParticleHyperparameters,
    ParticleSet,
    get_uniform_samples,
)
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.inference.particles import (
    compute_dot,
    compute_sum,
    resample_particles,
    rescale_weights,
    unwrap_angles,
    update_angle_features,
)
from kregbayes.models.dynamics.observation import Biases, predict_biases
from kregbayes.models.dynamics.trajectories import follow_trajectories
from kregbayes.models.dynamics.transition import propagate_particles
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_space import StateSpaceModel

RESAMPLING_THRESHOLD = 0.01
"""Injected particles with this total weight trigger resampling, which duplicates them."""
_RETAINED_FRACTION = 0.03
"""Of the injected weight after such a resampling."""
_MAX_COUNT_OVER_ESS = 1.6
"""Resample when the particle count exceeds this multiple of the effective sample size."""


@compiled
def predict_particles(
    model: StateSpaceModel,
    parameters: ParticleHyperparameters,
    particles: ParticleSet,
    biases: tuple[Biases, Biases],
    inputs: FilterInputs,
    row: int,
    has_observation: bool,
) -> None:
    transition, tree = model.transition_model, model.transition_model.residual_tree
    values, weights, table = particles.values, particles.weights, model.uniform_samples
    step, fold, elapsed = particles.counters[STEP_COUNT], inputs.folds[row], inputs.elapsed[row]
    angle_indices, injected_count = transition.angle_indices, len(weights) // INJECTION_RATIO
    uniform = get_uniform_samples(table, step, RESAMPLING_STREAM)
    dimension, jitter_scale = len(transition.max_rates), parameters.jitter_scale
    injected_weight = _resample_if_degenerate(
        particles, angle_indices, dimension, jitter_scale, uniform
    )
    end = len(tree.metric) + len(biases[0].means) + len(biases[1].means)
    for k in range(len(values) - end):  # the previous coordinates, for smoothing
        for i in range(len(weights)):
            values[end + k, i] = values[k, i]
    substep_count = max(round(elapsed / transition.max_time_step), 1) if elapsed > 1e-6 else 0
    for substep in range(min(substep_count, MAX_SUBSTEP_COUNT)):
        propagate_particles(
            transition, fold, values, inputs.exogenous[row], elapsed / substep_count,
            parameters.process_noise_scale, parameters.shrinkage_rate, parameters.residual_locality,
            get_uniform_samples(table, step, SUBSTEP_STREAM + substep),
        )  # fmt: skip
    if parameters.attachment_rate > 0:
        follow_trajectories(
            transition.trajectories, tree, fold, values, particles.trajectory_rows, elapsed,
            parameters.attachment_rate, get_uniform_samples(table, step, TRAJECTORY_STREAM),
        )  # fmt: skip
    predict_biases(model.observation_model, biases[0], elapsed)
    predict_biases(model.estimate_model, biases[1], elapsed)
    uniform = get_uniform_samples(table, step, INJECTION_STREAM)
    _inject_particles(tree.points[fold], values[:end], inputs.direct_estimates[row], uniform)
    update_angle_features(values, angle_indices, dimension)
    injected_weight += parameters.injection_probability * has_observation
    injected_weight = max(injected_weight, 1 - MAX_SUBSTEP_COUNT / (substep_count + 1e-9))
    for i in range(injected_count):
        weights[i], particles.trajectory_rows[i] = injected_weight / injected_count, -1
    rescale_weights(weights[injected_count:], 1 - injected_weight)


@compiled
def _resample_if_degenerate(
    particles: ParticleSet,
    angle_indices: Indices,
    dimension: int,
    jitter_scale: float,
    uniform: Float32Array,
) -> float:
    """Return the weight that remains for the injected particles."""
    values, weights, is_first = (
        particles.values,
        particles.weights,
        particles.counters[STEP_COUNT] == 1,
    )
    injected_count = len(weights) // INJECTION_RATIO
    injected_weight = compute_sum(weights[:injected_count])
    exceeds_threshold = injected_weight > RESAMPLING_THRESHOLD
    unwrap_angles(values, weights, angle_indices, dimension)
    if (
        is_first
        or exceeds_threshold
        or compute_dot(weights, weights) * len(weights) > _MAX_COUNT_OVER_ESS
    ):
        resample_particles(
            values, particles.trajectory_rows, weights, injected_count, jitter_scale, uniform
        )
        update_angle_features(values, angle_indices, dimension)
    return 0.0 if is_first else injected_weight * (_RETAINED_FRACTION if exceeds_threshold else 1)


@compiled
def _inject_particles(
    points: Float32Array, values: Float32Array, direct_estimate: Array, uniform: Float32Array
) -> None:
    """Set the injected particles to training `points`, and every fourth to the estimate."""
    for i in range(values.shape[1] // INJECTION_RATIO):
        point = points[int(uniform[i] * (len(points) - 1))]
        for k in range(len(values)):
            values[k, i] = point[k] if k < len(point) else 0
        if i % 4 == 0:
            for k in range(len(direct_estimate)):
                values[k, i] = direct_estimate[k]
