"""A linear-Gaussian model, fitted by least squares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array, Mask
from kregbayes.storage import stored_as

NOISE_FLOOR = 1e-10
"""The minimum variance, in standardised units. It prevents division by zero on noise-free data."""

_MAX_TRAINING_STEP = 3.0
"""Over more training steps than this, a state's change is no longer proportional to the time."""
_MAX_ELAPSED_STEPS = 1e6
"""Longer time steps are clipped, so that repeated squaring cannot overflow."""
_RESET_THRESHOLD = 10.0
"""In training standard deviations. A prediction this uncertain resets to the training prior."""
_CONSTANT_TOLERANCE = 1e-13
"""A column whose relative variation is smaller differs only by rounding error."""


@stored_as("standardizer")
@dataclass(frozen=True)
class Standardizer:
    """Scales columns to mean 0 and variance 1. A constant or empty column becomes 0."""

    mean: Array
    std: Array

    @classmethod
    def fit(cls, table: Array) -> Standardizer:
        masked = np.ma.masked_invalid(table)
        mean, std = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
        return cls(mean, np.where(std > _CONSTANT_TOLERANCE * np.abs(mean), std, 0.0))

    def transform(self, values: Array) -> Array:
        return (values - self.mean) / self._divisor

    @cached_property
    def _divisor(self) -> Array:
        return np.where(self.std > 0, self.std, np.inf)


@stored_as("linear_transition_model")
@dataclass(frozen=True)
class LinearTransitionModel:
    """In one step, next = F state + B inputs + noise of covariance Q."""

    transition_matrix: Array
    input_matrix: Array
    noise_covariance: Array

    @classmethod
    def fit(cls, states: Array, inputs: Array, elapsed: Array) -> LinearTransitionModel:
        """Regress each change on the state before it. `elapsed` is NaN where a sequence begins."""
        state_dimension = states.shape[1]
        changes, elapsed = np.diff(states, axis=0), elapsed[1:]
        is_usable = ~np.isnan(changes).any(axis=1) & (elapsed > 0)
        if not is_usable.any():
            raise InputError("No two rows with a true state follow each other at different times.")
        is_usable &= elapsed <= max(_MAX_TRAINING_STEP, float(np.median(elapsed[is_usable])))
        design = elapsed[is_usable, None] * np.hstack([states[:-1], inputs[1:]])[is_usable]
        rates, residuals = _fit_least_squares(design, changes[is_usable])
        transition_matrix = np.eye(state_dimension) + rates[:, :state_dimension]
        # An unstable transition matrix would overflow over a long time step.
        transition_matrix /= max(1.0, np.abs(np.linalg.eigvals(transition_matrix)).max())
        noise_covariance = residuals.T @ residuals / elapsed[is_usable].sum()
        noise_covariance += NOISE_FLOOR * np.eye(state_dimension)
        return cls(transition_matrix, rates[:, state_dimension:], noise_covariance)

    def scale_time_step(self, elapsed: float) -> LinearTransitionModel:
        """Return the model of `elapsed` steps, by repeated squaring and linear interpolation."""
        if elapsed == 1:
            return self
        whole_count, fraction = divmod(min(elapsed, _MAX_ELAPSED_STEPS), 1)
        identity = np.eye(len(self.transition_matrix))
        total = LinearTransitionModel(
            identity + fraction * (self.transition_matrix - identity),
            fraction * self.input_matrix,
            fraction * self.noise_covariance,
        )
        power, remaining_count = self, int(whole_count)
        while remaining_count:
            total = total._compose_with(power) if remaining_count % 2 else total
            power, remaining_count = power._compose_with(power), remaining_count // 2
        growth = max(np.abs(total.transition_matrix).max(), total.noise_covariance.max() ** 0.5)
        if whole_count > 1 and growth > _RESET_THRESHOLD:
            return LinearTransitionModel(0 * identity, 0 * self.input_matrix, identity)
        return total

    def _compose_with(self, later: LinearTransitionModel) -> LinearTransitionModel:
        return LinearTransitionModel(
            later.transition_matrix @ self.transition_matrix,
            later.transition_matrix @ self.input_matrix + later.input_matrix,
            later.transition_matrix @ self.noise_covariance @ later.transition_matrix.T
            + later.noise_covariance,
        )


@stored_as("linear_observation_model")
@dataclass(frozen=True)
class LinearObservationModel:
    """observation = H state + D inputs + noise of covariance R, for informative channels."""

    is_informative: Mask
    observation_matrix: Array
    input_matrix: Array
    noise_covariance: Array

    @classmethod
    def fit(cls, states: Array, inputs: Array, observations: Array) -> LinearObservationModel:
        """Regress each channel on the rows that have it and a true state."""
        is_labelled = ~np.isnan(states).any(axis=1)
        design, observations = np.hstack([states, inputs])[is_labelled], observations[is_labelled]
        is_observed = ~np.isnan(observations)
        is_varying = np.fmax.reduce(observations) > np.fmin.reduce(observations)
        is_informative = is_varying & (is_observed.sum(axis=0) > design.shape[1] + 1)
        observations, is_observed = observations[:, is_informative], is_observed[:, is_informative]
        row_counts, channel_count = is_observed.sum(axis=0), observations.shape[1]
        coefficients = np.zeros((channel_count, design.shape[1]))
        residuals = np.zeros_like(observations)
        is_complete = is_observed.all(axis=0)
        coefficients[is_complete], residuals[:, is_complete] = _fit_least_squares(
            design, observations[:, is_complete]
        )
        for channel in np.flatnonzero(~is_complete):
            rows = is_observed[:, channel]
            coefficients[channel], residuals[rows, channel] = _fit_least_squares(
                design[rows], observations[rows, channel]
            )
        residuals /= np.sqrt(row_counts - design.shape[1])
        sample_covariance = residuals.T @ residuals
        # Correlations among many channels need many rows; with few they shrink towards zero.
        noise_covariance = sample_covariance * len(design) / (len(design) + channel_count)
        np.fill_diagonal(noise_covariance, sample_covariance.diagonal() + NOISE_FLOOR)
        return cls(
            is_informative,
            coefficients[:, : states.shape[1]],
            coefficients[:, states.shape[1] :],
            noise_covariance,
        )

    def whiten_observation(self, observation: Array, inputs: Array) -> tuple[Array, Array]:
        """Return z and H such that z = H state + white noise is a sufficient statistic.

        They have no more rows than the state has columns, however many channels there are.
        """
        residuals = observation[self.is_informative] - self.input_matrix @ inputs
        is_observed = ~np.isnan(residuals)
        whitening, matrix = (
            self._complete_whitening if is_observed.all() else self._compute_whitening(is_observed)
        )
        return whitening @ residuals[is_observed], matrix

    @cached_property
    def _complete_whitening(self) -> tuple[Array, Array]:
        return self._compute_whitening(np.ones(len(self.noise_covariance), dtype=bool))

    def _compute_whitening(self, is_observed: Mask) -> tuple[Array, Array]:
        cholesky_factor = np.linalg.cholesky(
            self.noise_covariance[np.ix_(is_observed, is_observed)]
        )
        basis, matrix = np.linalg.qr(
            np.linalg.solve(cholesky_factor, self.observation_matrix[is_observed])
        )
        return np.linalg.solve(cholesky_factor.T, basis).T, matrix


def _fit_least_squares(design: Array, targets: Array) -> tuple[Array, Array]:
    """Return the minimum-norm coefficients, one row per target, and the residuals."""
    coefficients = np.linalg.pinv(design, rtol=NOISE_FLOOR**0.5) @ targets
    return coefficients.T, targets - design @ coefficients
