"""The update step: importance weighting, completed by an ensemble square-root update."""

import numpy as np

from kregbayes.filters.particles.nudging import nudge_particles
from kregbayes.filters.particles.predict import RESAMPLING_THRESHOLD
from kregbayes.filters.particles.state import (
    INJECTION_RATIO,
    OBSERVATION_COUNT,
    STEP_COUNT,
    ParticleHyperparameters,
    ParticleSet,
)
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices
from kregbayes.inference.particles import (
    apply_square_root_update,
    compute_dot,
    compute_sum,
    rescale_weights,
    reweight_particles,
    unwrap_angles,
    update_angle_features,
)
from kregbayes.models.dynamics.observation import Biases, add_log_likelihoods
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_space import (
    StateSpaceModel,
    add_hint_log_likelihoods,
    compute_exponents,
)

# The injected weight's largest growth factor in one step, which bounds an outlier's effect, and the
# factor above which the filter reports that it was lost.
_MAX_INJECTED_GROWTH, _LOST_GROWTH = 400.0, 50.0


@compiled
def update_particles(
    model: StateSpaceModel,
    parameters: ParticleHyperparameters,
    fallback_exponent: float,
    particles: ParticleSet,
    biases: tuple[Biases, Biases],
    inputs: FilterInputs,
    row: int,
    periods: Array,
) -> bool:
    """Return whether the filter was lost."""
    values, weights, is_lost = particles.values, particles.weights, False
    if parameters.nudging_gain > 0 and not np.isnan(inputs.encoded_estimates[row, 0]):
        is_lost = nudge_particles(model, parameters.nudging_gain, particles, inputs, row, periods)
    exponents = compute_exponents(
        parameters.observation_exponent, parameters.estimate_exponent, fallback_exponent,
        inputs.completeness[row], particles.counters[OBSERVATION_COUNT],
    )  # fmt: skip
    dimension, log_likelihoods, count = (
        len(model.estimate_errors),
        np.zeros(len(weights), np.float32),
        0,
    )
    residuals = np.empty((inputs.channels.shape[1] + 3 * dimension, len(weights)), np.float32)
    for k in range(2):
        count += add_log_likelihoods(
            model.estimate_model if k else model.observation_model, inputs.folds[row], values,
            biases[k], inputs.encoded_estimates[row] if k else inputs.channels[row],
            inputs.exogenous[row], exponents[k], log_likelihoods, residuals[count:],
        )  # fmt: skip
    count += add_hint_log_likelihoods(
        values, periods, inputs.hints[row], log_likelihoods, residuals[count:]
    )
    injected = weights[: len(weights) // INJECTION_RATIO]
    threshold = max(RESAMPLING_THRESHOLD, _LOST_GROWTH * compute_sum(injected))
    if count:
        _apply_likelihoods(
            particles, log_likelihoods, residuals[:count], parameters.min_ess_ratio,
            model.transition_model.angle_indices, dimension,
        )  # fmt: skip
    return is_lost or (particles.counters[STEP_COUNT] > 0 and compute_sum(injected) > threshold)


@compiled
def _apply_likelihoods(
    particles: ParticleSet,
    log_likelihoods: Float32Array,
    residuals: Float32Array,
    min_ess_ratio: float,
    angle_indices: Indices,
    dimension: int,
) -> None:
    """Halve the likelihood's exponent until reweighting keeps `min_ess_ratio` of the sample size.

    An ensemble square-root update applies the remaining exponent.
    """
    values, weights = particles.values, particles.weights
    start = len(weights) // INJECTION_RATIO if particles.counters[STEP_COUNT] else 0
    injected = reweight_particles(weights, log_likelihoods, 1.0)[:start]
    injected_weight = min(
        compute_sum(injected), _MAX_INJECTED_GROWTH * compute_sum(weights[:start])
    )
    prior = weights[start:]
    max_inverse_ess = compute_dot(prior, prior) / compute_sum(prior) ** 2 / min_ess_ratio
    exponent, posterior = 1.0, reweight_particles(prior, log_likelihoods[start:], 1.0)
    while exponent > 0 and compute_dot(posterior, posterior) > max_inverse_ess:
        exponent = exponent / 2 if exponent > 0.01 else 0.0
        posterior = reweight_particles(prior, log_likelihoods[start:], exponent)
    for i in range(len(weights)):
        weights[i] = 0 if i < start else posterior[i - start]
    if exponent < 1:
        unwrap_angles(values, weights, angle_indices, dimension)
        apply_square_root_update(values, weights, residuals, 1 - exponent)
        update_angle_features(values, angle_indices, dimension)
    rescale_weights(weights, max(1 - injected_weight, 1e-6))
    rescale_weights(injected, injected_weight)
    for i in range(start):
        weights[i] = injected[i]
