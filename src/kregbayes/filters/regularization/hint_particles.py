"""A particle filter on the hint model, for a posterior that is far from Gaussian."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.spatial.distance import cdist

from kregbayes.filters.regularization.hint_filter import HintFilter, HintState, Prediction, Row
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import as_float32
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.moments import append_angle_features, compute_moments
from kregbayes.inference.particles import sample_systematically
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.storage import stored_as

MAX_DIMENSION = 4
"""Of the state. With more columns, the particles and the interpolation are too sparse."""
_PARTICLE_COUNT = 512
_NODE_COUNTS = 10, 4
"""The calls of the hint model in one row: this many, and this many more for each column."""
_RESTART_COUNT, _RESTART_WEIGHT = 32, 1e-3
"""The particles from the learned estimate, with which a lost filter recovers, and their weight."""
_MAX_RESTART_SHARE = 0.05
"""With more of those in a posterior, the backward pass does not cross its row."""
_DEGREES_OF_FREEDOM = 10.0
"""Of the Student likelihood, since the sensor regression errs where training rows are sparse."""
_MAX_SPREAD = 3.0
"""In standard deviations of the training states. Particles that spread further have diverged."""
_SMOOTHING = 1e-6
"""Keeps the interpolation solvable where the nodes coincide in a column, as at a bound."""


@stored_as("particle_hint_filter")
@dataclass(frozen=True)
class ParticleHintFilter(HintFilter):
    """It needs `sensors`. Forecasts and smoothing use its moments, as for a `HintFilter`."""

    def advance(self, state: HintState | None, row: Row) -> HintState:
        geometry, estimate = self.dynamics.geometry, row.estimate
        count = state.update_count + 1 if state else 0
        # A generator for each row, so that `state` is immutable and a copy continues identically.
        rng = np.random.default_rng(count)
        fresh = estimate.mean + estimate.std * _sample_antithetic(rng, len(estimate.mean))
        if state is None or state.particles is None:
            particles = geometry.clip(fresh)
            return HintState(*self._compute_moments(particles), particles=particles)
        particles, prediction = self._predict_particles(state.particles, fresh, row, rng)
        state = state._replace(prediction=prediction, update_count=count)
        if row.is_gap:
            mean, covariance = prediction.mean, prediction.covariance
            return state._replace(mean=mean, covariance=covariance, particles=particles)
        particles = np.vstack([particles, geometry.clip(fresh[:_RESTART_COUNT])])
        weights = self._compute_likelihoods(particles, row)
        weights[_PARTICLE_COUNT:] *= _RESTART_WEIGHT * _PARTICLE_COUNT / _RESTART_COUNT
        indices = sample_systematically(weights, _PARTICLE_COUNT, rng.random())
        if np.mean(indices >= _PARTICLE_COUNT) > _MAX_RESTART_SHARE:
            prediction = prediction._replace(cross_covariance=0 * prediction.cross_covariance)
        # After resampling, so that the next row's cross-covariance is consistent with them.
        mean, covariance = self._compute_moments(particles[indices])
        disagreements = self._update_disagreements(state, mean, row)
        return HintState(
            mean, covariance, prediction, 0.0, count, disagreements, particles[indices]
        )

    def _predict_particles(
        self, previous: Array, fresh: Array, row: Row, rng: np.random.Generator
    ) -> tuple[Array, Prediction]:
        """A column without a hint takes its values from `fresh`."""
        dynamics, geometry = self.dynamics, self.dynamics.geometry
        offsets = self._centre_particles(previous)
        points = offsets / np.sqrt(offsets.var(axis=0) + geometry.min_variances)
        count = _NODE_COUNTS[0] + _NODE_COUNTS[1] * points.shape[1]
        spread = select_inducing_points(as_float32(points), count, rng)
        nodes = np.unique([*spread, *points.argmin(axis=0), *points.argmax(axis=0)])
        changes = dynamics.predict_changes(previous[nodes], row.control, row.elapsed, row.fold)
        root = geometry.compute_root(dynamics.compute_noise_covariance(row.elapsed))
        moved = previous + _interpolate_values(points[nodes], changes, points)
        moved += _sample_antithetic(rng, len(root)) @ root
        is_hinted = self._centre_particles(moved).std(axis=0) <= _MAX_SPREAD * geometry.stds
        particles = geometry.clip(np.where(is_hinted, moved, fresh))
        prior = self._compute_moments(particles)
        cross_covariance = offsets.T @ self._centre_particles(particles) / len(particles)
        return particles, Prediction(*prior, cross_covariance * is_hinted, is_hinted)

    def _centre_particles(self, particles: Array) -> Array:
        offsets = self.dynamics.geometry.subtract(particles, particles[0])
        return offsets - offsets.mean(axis=0)

    def _compute_likelihoods(self, particles: Array, row: Row) -> Array:
        """Of the observation, the learned estimate and the hint. The largest is 1."""
        geometry, sensors = self.dynamics.geometry, self.sensors
        assert sensors is not None
        measured, variances = self._build_measurement(row)
        costs = np.square(geometry.subtract(particles, measured)) @ (0.5 / variances)
        if (present := np.isfinite(values := row.observation[sensors.channels])).any():
            inputs = geometry.build_inputs(particles, row.control)
            residuals = (values - sensors.regression.predict(inputs, row.fold))[:, present]
            precision = np.linalg.inv(sensors.noise_covariance[present][:, present])
            squares = np.sum(residuals @ precision * residuals, axis=1)
            costs += (
                (_DEGREES_OF_FREEDOM + present.sum()) / 2 * np.log1p(squares / _DEGREES_OF_FREEDOM)
            )
        return np.exp(costs.min() - costs)

    def _compute_moments(self, particles: Array) -> Moments:
        layout, weights = self.dynamics.layout, np.ones(len(particles))
        features = append_angle_features(particles, layout.periods)
        mean, covariance = compute_moments(
            features, weights, layout.periods, layout.angle_lower_bounds
        )
        return Moments(mean, covariance + np.diag(self.dynamics.geometry.min_variances))


def _interpolate_values(nodes: Array, values: Array, points: Array) -> Array:
    """A cubic polyharmonic spline at `points`, or NaN in a column that most `values` lack.

    A call of the user's model at each particle would take milliseconds. SciPy's interpolator
    rejects nodes that are collinear.
    """
    is_used = np.isfinite(values).mean(axis=0) > 0.5
    is_complete = np.isfinite(values[:, is_used]).all(axis=1)
    nodes, values = nodes[is_complete], np.nan_to_num(values[is_complete])
    rows, count = np.vstack([nodes, points]), len(nodes)
    distances = cdist(rows, nodes)
    basis = np.hstack([distances * distances * distances, np.ones((len(rows), 1)), rows])
    system = _SMOOTHING * np.diag(np.where(np.arange(basis.shape[1]) < count, 1.0, -1.0))
    system[:count] += basis[:count]
    system[count:, :count] = basis[:count, count:].T
    right_side = np.vstack([values, np.zeros((len(system) - count, values.shape[1]))])
    return np.where(is_used, basis[count:] @ np.linalg.solve(system, right_side), np.nan)


def _sample_antithetic(rng: np.random.Generator, dimension: int) -> Array:
    """Standard normal rows. Adjacent ones, often copies of one particle, are opposite."""
    samples = rng.standard_normal((_PARTICLE_COUNT // 2, 1, dimension))
    return np.hstack([samples, -samples]).reshape(_PARTICLE_COUNT, dimension)
