"""The transition model: a regression of the state's rate, plus a bootstrapped residual."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import (
    Float32Array,
    Indices,
    as_float32,
    clip,
    exp,
    find_complete_rows,
    wrap_angle,
)
from kregbayes.inference.particles import update_angle_features
from kregbayes.models.dynamics.residual_tree import (
    ResidualTree,
    build_residual_tree,
    find_leaves,
    find_neighbours,
    sample_rows,
)
from kregbayes.models.dynamics.trajectories import Trajectories
from kregbayes.models.regression.heteroscedastic import (
    HeteroscedasticRegression,
    RegressionData,
    evaluate_regression,
)
from kregbayes.models.regression.heteroscedastic_fitting import fit_heteroscedastic_regression
from kregbayes.storage import stored_as

_INDUCING_COUNT = 96
_VELOCITY_WEIGHT = 0.4
"""In distances, relative to the state's coordinates: velocities are noisier."""
_SHRINKAGE_DECAY = 4.0
"""Per mean squared distance, so that a state far from all training rows is not shrunk."""
_MAX_STATE = float32(1e4)
"""In standard deviations. It keeps a long forecast finite."""


@stored_as("regression_transition_model")
class RegressionTransitionModel(NamedTuple):
    """A particle's coordinates are the d states, each angle's cosine and sine, and velocities.

    Attributes:
        regression: of the state's change in one training step.
        smoothing_factors: of the moving average in each block of d velocities.
        max_rates: (d,), a bound on the predicted change.
        max_time_step: a longer interval is divided into substeps.
    """

    regression: HeteroscedasticRegression
    residual_tree: ResidualTree
    trajectories: Trajectories
    angle_indices: Indices
    smoothing_factors: Float32Array
    max_rates: Float32Array
    max_time_step: float

    def drop_fold_fits(self) -> RegressionTransitionModel:
        return self._replace(
            regression=self.regression.drop_fold_fits(),
            residual_tree=self.residual_tree.drop_fold_fits(),
            trajectories=self.trajectories.drop_fold_fits(),
        )


def fit_transition_model(
    data: RegressionData,
    angle_indices: Indices,
    smoothing_factors: tuple[float, ...],
    rng: np.random.Generator,
    blocks: Iterable[RegressionData] | None = None,
) -> tuple[RegressionTransitionModel, Array]:
    """The model, and each row's absolute out-of-fold errors, with NaN for an unused row.

    `data`, and any `blocks` of which it is a sample, come from `TrainingSet.build_transition_data`.
    """
    dimension, elapsed = data.targets.shape[1], data.weights
    is_count = np.zeros(dimension, bool)
    regression, means, scales = fit_heteroscedastic_regression(
        data, is_count, _INDUCING_COUNT, rng, blocks
    )
    residuals = (data.targets - means) * np.sqrt(elapsed)[:, None] / scales
    is_complete, metric = find_complete_rows(residuals), np.zeros(data.points.shape[1])
    metric[data.coordinate_indices] = regression.inverse_scales[: len(data.coordinate_indices)]
    metric[dimension + 2 * len(angle_indices) :] *= _VELOCITY_WEIGHT
    segment_ids = np.where(is_complete, np.cumsum(~is_complete), -1)
    model = RegressionTransitionModel(
        regression,
        build_residual_tree(data.points, residuals, data.folds, metric, rng),
        Trajectories(as_float32(data.points), segment_ids, data.folds),
        angle_indices,
        as_float32(smoothing_factors),
        max_rates=as_float32(3 * np.nanmax(np.abs(data.targets), axis=0)),
        max_time_step=max(1.0, float(np.quantile(elapsed[is_complete], 0.98))),
    )
    return model, np.abs(data.targets - means)


@compiled
def propagate_particles(
    model: RegressionTransitionModel,
    fold: int,
    particles: Float32Array,
    exogenous: Float32Array,
    elapsed: float,
    noise_scale: float,
    shrinkage_rate: float,
    residual_locality: float,
    uniform: Float32Array,
) -> None:
    """Advance `particles` in place. `uniform` has 2 samples for each particle."""
    tree, dimension, count = model.residual_tree, len(model.max_rates), particles.shape[1]
    leaves = np.zeros(count, np.int64)
    if shrinkage_rate > 0 or residual_locality > 0:
        leaves = find_leaves(tree, fold, particles)
    if shrinkage_rate > 0:
        fraction = min(shrinkage_rate * elapsed, 1.0)
        _shrink_particles(
            tree, fold, particles, leaves, model.angle_indices, fraction, uniform[count:]
        )
    residuals, rows = tree.residuals[fold], sample_rows(tree, leaves, residual_locality, uniform)
    results = evaluate_regression(model.regression, fold, particles, exogenous)
    gain, duration = float32(noise_scale / np.sqrt(elapsed)), float32(elapsed)
    for j in range(dimension):
        rates, log_scales = results[j], results[dimension + j]
        states, max_rate = particles[j], model.max_rates[j]
        for i in range(count):
            rates[i] = clip(rates[i], max_rate) + gain * exp(log_scales[i]) * residuals[rows[i], j]
            states[i] = clip(states[i] + duration * rates[i], _MAX_STATE)
        for k in range(len(model.smoothing_factors)):
            velocities = particles[dimension * (k + 1) + 2 * len(model.angle_indices) + j]
            factor = model.smoothing_factors[k]
            for i in range(count):
                velocities[i] += factor * (rates[i] - velocities[i])
    update_angle_features(particles, model.angle_indices, dimension)


@compiled
def _shrink_particles(
    tree: ResidualTree,
    fold: int,
    particles: Float32Array,
    leaves: Indices,
    angle_indices: Indices,
    fraction: float,
    uniform: Float32Array,
) -> None:
    """Move each particle up to `fraction` of the distance to a nearby training row."""
    points, dimension = tree.points[fold], tree.residuals.shape[2]
    neighbours, gains = find_neighbours(tree, fold, particles, leaves, uniform)
    for i in range(len(gains)):
        gains[i] = float32(fraction) * exp(-gains[i] * float32(_SHRINKAGE_DECAY / dimension))
    for k in range(len(tree.metric)):
        is_angle = False
        for index in angle_indices:
            is_angle |= index == k
        for i in range(len(gains)):
            delta = points[neighbours[i], k] - particles[k, i]
            particles[k, i] += gains[i] * (wrap_angle(delta) if is_angle else delta)
    update_angle_features(particles, angle_indices, dimension)
