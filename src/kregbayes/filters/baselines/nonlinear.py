"""filterpy's extended and unscented Kalman filters, on a system's true equations.

Angles stay unwrapped inside a step. Sigma points then never straddle the discontinuity, and their
arithmetic mean is correct at any variance, which a circular mean is not.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from filterpy import kalman

from kregbayes.filters.baselines.clock import StepClock
from kregbayes.filters.baselines.gaussian import GaussianFilter, Moments
from kregbayes.filters.baselines.system import System, SystemFilter
from kregbayes.inference.arrays import Array, check_positive
from kregbayes.inference.embedding import Embedding
from kregbayes.storage import stored_as

type Function = Callable[[Array], Array]

_MIN_VARIANCE_FRACTION = 1e-12
"""Of the training variance. It keeps the covariance of a known first state positive definite."""
_DERIVATIVE_STEP = 1e-5
"""In standard deviations. About ∛ε, which minimises the error of a central difference."""


@dataclass(kw_only=True, eq=False)
class _NonlinearKalmanFilter(SystemFilter, GaussianFilter[System]):
    def _compute_initial_moments(self, initial: Embedding | None) -> Moments:
        prior = self.layout_.build_embedding(self.prior_samples_) if initial is None else initial
        return prior.mean(), prior.covariance() + np.diag(
            _MIN_VARIANCE_FRACTION * self._compute_state_scales() ** 2
        )

    def _plan_steps(self, elapsed: float, clock: StepClock) -> tuple[list[System], StepClock]:
        return clock.plan_steps(self, elapsed)

    def _update(self, moments: Moments, observation: Array, inputs: Array) -> tuple[Moments, bool]:
        system, is_observed = self.equations, ~np.isnan(observation)
        if is_observed.any():
            try:
                moments = self._condition_moments(
                    moments,
                    observation[is_observed],
                    lambda states: system.observe(states)[..., is_observed],
                    system.observation_noise[np.ix_(is_observed, is_observed)],
                )
            except np.linalg.LinAlgError:
                self._check_observation_noise()
                raise
        mean, covariance = moments
        return (self.layout_.wrap_angles(mean), (covariance + covariance.T) / 2), False

    def _compute_state_scales(self) -> Array:
        stds = self.prior_samples_.std(axis=0)
        return np.where(stds > 0, stds, 1.0)

    @abstractmethod
    def _condition_moments(
        self, moments: Moments, observation: Array, observe: Function, noise: Array
    ) -> Moments:
        """Return the moments given `observation`, which has no missing channel."""


@stored_as("extended_kalman_filter")
@dataclass(kw_only=True, eq=False)
class ExtendedKalmanFilter(_NonlinearKalmanFilter):
    """Linearises the equations at the mean, by central differences."""

    def _predict(self, step: System, moments: Moments, inputs: Array) -> Moments:
        mean, backend = moments[0], _create_extended_filter(moments, len(step.observation_noise))
        backend.F, backend.Q = self._compute_jacobian(step.move, mean), step.motion_noise
        backend.predict()
        return step.move(mean), backend.P

    def _condition_moments(
        self, moments: Moments, observation: Array, observe: Function, noise: Array
    ) -> Moments:
        backend = _create_extended_filter(moments, len(observation))
        backend.update(
            observation, lambda state: self._compute_jacobian(observe, state), observe, noise
        )
        return backend.x, backend.P

    def _compute_jacobian(self, function: Function, state: Array) -> Array:
        steps = _DERIVATIVE_STEP * self._compute_state_scales()
        return (function(state + np.diag(steps)) - function(state - np.diag(steps))).T / (2 * steps)


@stored_as("unscented_kalman_filter")
@dataclass(kw_only=True, eq=False)
class UnscentedKalmanFilter(_NonlinearKalmanFilter):
    """Propagates sigma points through the equations.

    Attributes:
        alpha, beta, kappa: van der Merwe's parameters of the points. With `kappa` None it is
            3 − d, at least 0, which matches a Gaussian's fourth moment.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float | None = None

    def check_parameters(self) -> None:
        check_positive(self.alpha, "alpha")
        check_positive(self.beta, "beta", allow_zero=True)
        if self.kappa is not None:
            check_positive(self.kappa, "kappa", allow_zero=True)

    def _predict(self, step: System, moments: Moments, inputs: Array) -> Moments:
        backend = self._create_unscented_filter(step, moments)
        backend.Q = step.motion_noise
        try:
            backend.predict()
        except np.linalg.LinAlgError:
            self._check_observation_noise()
            raise
        return backend.x, backend.P

    def _condition_moments(
        self, moments: Moments, observation: Array, observe: Function, noise: Array
    ) -> Moments:
        backend = self._create_unscented_filter(self.equations, moments)
        backend.sigmas_f = backend.points_fn.sigma_points(*moments)
        backend.update(observation, noise, hx=observe)
        return backend.x, backend.P

    def _create_unscented_filter(self, system: System, moments: Moments) -> Any:
        state_dimension = len(moments[0])
        kappa = max(3 - state_dimension, 0) if self.kappa is None else self.kappa
        backend = kalman.UnscentedKalmanFilter(
            state_dimension,
            len(system.observation_noise),
            dt=1.0,
            hx=system.observe,
            fx=lambda state, _: system.move(state),
            points=kalman.MerweScaledSigmaPoints(state_dimension, self.alpha, self.beta, kappa),
        )
        backend.x, backend.P = moments
        return backend


def _create_extended_filter(moments: Moments, channel_count: int) -> Any:
    backend = kalman.ExtendedKalmanFilter(len(moments[0]), channel_count)
    backend.x, backend.P = moments
    return backend
