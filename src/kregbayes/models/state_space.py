"""State-space models: a transition model with likelihoods of the channels and direct estimates."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array, find_saturated
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import (
    HALF,
    Float32Array,
    as_float32,
    find_complete_rows,
    wrap_angle,
)
from kregbayes.models.dynamics.observation import ObservationModel
from kregbayes.models.dynamics.observation_fitting import fit_observation_model
from kregbayes.models.dynamics.transition import RegressionTransitionModel, fit_transition_model
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.regression.heteroscedastic import RegressionData
from kregbayes.models.training_blocks import TrainingBlocks, map_blocks
from kregbayes.models.training_set import TrainingSet
from kregbayes.storage import stored_as

SAMPLE_TABLE_SIZE = 2**14
_SMOOTHING_FACTORS = ((), (1.0,), (0.25,))
"""The candidates for a particle's velocities: none, the last rate, and a moving average."""
_OBSERVATION_INDUCING_COUNT, _ESTIMATE_INDUCING_COUNT = 112, 24
_MIN_TRANSITION_COUNT = 50
_MAX_ERROR_RATIO = 0.98
"""Velocities are used only if they reduce some column's transition errors to this fraction."""
_PARTICLE_OVERHEAD = 30
"""In nanoseconds, beside the regressions."""


@stored_as("state_space_model")
class StateSpaceModel(NamedTuple):
    """The learned parameters that members share.

    Attributes:
        estimate_model: the likelihood of the encoded direct estimate, as a pseudo-measurement.
        estimate_errors: (d,), the direct estimate's out-of-fold RMSE.
        uniform_samples: a fixed table, indexed by the step count, so that a stream is reproducible.
    """

    transition_model: RegressionTransitionModel
    observation_model: ObservationModel
    estimate_model: ObservationModel
    estimate_errors: Array
    uniform_samples: Float32Array

    @property
    def periods(self) -> Array:
        """(d,), 2π for an angle, otherwise 0."""
        periods = np.zeros(len(self.estimate_errors))
        periods[self.transition_model.angle_indices] = 2 * np.pi
        return periods

    def drop_fold_fits(self) -> StateSpaceModel:
        return self._replace(
            transition_model=self.transition_model.drop_fold_fits(),
            observation_model=self.observation_model.drop_fold_fits(),
            estimate_model=self.estimate_model.drop_fold_fits(),
        )

    def estimate_particle_cost(self, *, uses_estimates: bool = False) -> float:
        """Approximate nanoseconds for one particle in one step."""
        models = self[:3] if uses_estimates else self[:2]
        return _PARTICLE_OVERHEAD + sum(
            model.regression.estimate_particle_cost() for model in models
        )


def fit_state_space_models(
    training: TrainingSet,
    inputs: FilterInputs,
    estimate_errors: Array,
    rng: np.random.Generator,
    blocks: TrainingBlocks | None,
) -> list[StateSpaceModel]:
    """A model without velocities, then one for each kind of velocity that improves the dynamics.

    `blocks` has all rows if `training` is a sample.
    """
    uniform_samples = as_float32(rng.random(2 * SAMPLE_TABLE_SIZE, dtype=np.float32))
    continuous = (np.zeros(inputs.encoded_estimates.shape[1]),) * 2
    models = []
    for factors in _SMOOTHING_FACTORS:
        build_transitions = partial(TrainingSet.build_transition_data, smoothing_factors=factors)
        data = build_transitions(training)
        rows = find_complete_rows(np.hstack([data.points, data.targets]))
        if factors and rows.sum() < _MIN_TRANSITION_COUNT:
            continue
        transition, errors = fit_transition_model(
            data, training.scaler.angle_indices, factors, rng, map_blocks(build_transitions, blocks)
        )
        if not factors:
            markov_errors = errors
        elif (errors[rows].sum(axis=0) > _MAX_ERROR_RATIO * markov_errors[rows].sum(axis=0)).all():
            continue
        observation = fit_observation_model(
            _build_observation_data(factors, training),
            training.preprocessor.count_encoding,
            _OBSERVATION_INDUCING_COUNT,
            rng,
            map_blocks(partial(_build_observation_data, factors), blocks),
        )
        data = training.build_regression_data(factors, inputs.encoded_estimates, uses_warmup=True)
        estimate = fit_observation_model(data, continuous, _ESTIMATE_INDUCING_COUNT, rng)
        models.append(
            StateSpaceModel(transition, observation, estimate, estimate_errors, uniform_samples)
        )
    return models


def _build_observation_data(factors: tuple[float, ...], training: TrainingSet) -> RegressionData:
    return training.build_regression_data(factors, training.features.channels)


def fit_censored_models(
    models: list[StateSpaceModel],
    training: TrainingSet,
    bounds: Array,
    rng: np.random.Generator,
    blocks: TrainingBlocks | None,
) -> list[StateSpaceModel]:
    """Refit each model's transition without the steps into a state at the scaled `bounds` (2, d).

    A bound truncates those steps, so a regression on them stops the state short of the bound.
    Omitting them biases a noisy state away from it, so validation must compare both models.
    """

    def build_data(block: TrainingSet, factors: tuple[float, ...]) -> RegressionData:
        data = block.build_transition_data(factors)
        is_saturated = find_saturated(block.states, bounds).any(axis=1, keepdims=True)
        return data._replace(targets=np.where(is_saturated, np.nan, data.targets))

    censored = []
    for model in models if find_saturated(training.states, bounds).any() else []:
        factors = tuple(model.transition_model.smoothing_factors.tolist())
        data = build_data(training, factors)
        folds = data.folds[find_complete_rows(np.hstack([data.points, data.targets]))]
        if len(folds) - np.bincount(folds).max(initial=0) >= _MIN_TRANSITION_COUNT:
            all_rows = map_blocks(partial(build_data, factors=factors), blocks)
            transition, _ = fit_transition_model(
                data, training.scaler.angle_indices, factors, rng, all_rows
            )
            censored.append(model._replace(transition_model=transition))
    return censored


@compiled
def compute_exponents(
    observation_exponent: float,
    estimate_exponent: float,
    fallback_exponent: float,
    completeness: float,
    observation_count: int,
) -> tuple[float, float]:
    """This row's exponents of the two likelihoods.

    As `completeness` falls to 0, they go to `fallback_exponent` and to 0.
    """
    # A low exponent discounts correlated rows, and the first rows have no predecessors.
    minimum = 1 / (1 + observation_count) ** 1.5
    observation = max(observation_exponent, minimum * (observation_exponent > 0))
    estimate = max(estimate_exponent, minimum * (estimate_exponent > 0))
    return completeness * observation + (
        1 - completeness
    ) * fallback_exponent, completeness * estimate


@compiled
def add_hint_log_likelihoods(
    particles: Float32Array,
    periods: Array,
    hints: Array,
    log_likelihoods: Float32Array,
    residuals: Float32Array,
) -> int:
    """As `add_log_likelihoods`, for one row's Gaussian `hints` (2, d)."""
    count = 0
    for j in range(hints.shape[1]):
        if not np.isnan(hints[0, j]):
            for i in range(len(log_likelihoods)):
                delta = float32(hints[0, j]) - particles[j, i]
                residual = (wrap_angle(delta) if periods[j] > 0 else delta) / float32(hints[1, j])
                residuals[count, i] = residual
                log_likelihoods[i] -= HALF * residual * residual
            count += 1
    return count
