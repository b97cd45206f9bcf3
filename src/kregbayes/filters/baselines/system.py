"""A known state-space model, and the base class of the filters that use one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.base import Filter
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array, validate_table

_MAX_PRIOR_SAMPLES = 2000
"""The default particle count. More would only enlarge the saved model."""
_EIGENVALUE_TOLERANCE = 1e-8
"""Relative to the largest eigenvalue. A smaller negative one is rounding error."""


class System(ABC):
    """next state = move(state) + noise, and observation = observe(state) + noise.

    Both noises are Gaussian. Subclass this as a `@stored` dataclass, so that it can be saved.
    """

    @property
    @abstractmethod
    def motion_noise(self) -> Array:
        """Q, the (d, d) covariance of the process noise over one step."""

    @property
    @abstractmethod
    def observation_noise(self) -> Array:
        """R, the (m, m) covariance of the observation noise."""

    @abstractmethod
    def move(self, states: Array) -> Array:
        """Return the (..., d) states one step later, without noise. Angles need no wrapping."""

    @abstractmethod
    def observe(self, states: Array) -> Array:
        """Return the (..., m) observations of (..., d) states, without noise."""

    def scale_time_step(self, fraction: float) -> System | None:
        """Return the system whose step lasts `fraction` (between 0 and 1) of this one's.

        The default, None, means that only whole steps are defined. A subclass that overrides
        `move` or `motion_noise` must override this method too; the inherited one is not used.
        """
        return None


@dataclass(kw_only=True, eq=False)
class SystemFilter(Filter):
    """A filter with known equations. `fit` only samples the training states as its first prior.

    Attributes:
        system: the true equations.
    """

    system: System | None = None

    @property
    def equations(self) -> System:
        if not isinstance(self.system, System):
            raise InputError(
                f"{type(self).__name__} needs the system's true equations, but system is "
                f"{self.system!r}. Pass a System, or choose a filter that learns from recordings."
            )
        return self.system

    def _fit(self, sequences: list[SequenceData]) -> None:
        layout, system = self.layout_, self.equations
        for name in ("motion_noise", "observation_noise"):
            _check_covariance(getattr(system, name), f"{type(system).__name__}.{name}")
        expected = len(system.motion_noise), len(system.observation_noise), 0
        actual = layout.states.width, layout.observations.width, layout.controls.width
        if actual != expected:
            raise InputError(
                f"The system has {expected} state, observation and control columns, but the data "
                f"has {actual}."
            )
        states = np.vstack(
            [sequence.states for sequence in sequences if sequence.states is not None]
        )
        states = states[~np.isnan(states).any(axis=1)]
        shuffled = np.random.default_rng(0).permutation(states)
        self.prior_samples_ = shuffled[:_MAX_PRIOR_SAMPLES].copy()

    def _check_observation_noise(self) -> None:
        """Reject a singular R. The Kalman filters call this only after a factorisation fails."""
        system = self.equations
        try:
            np.linalg.cholesky(system.observation_noise)
        except np.linalg.LinAlgError:
            raise InputError(
                f"{type(self).__name__} needs a positive definite "
                f"{type(system).__name__}.observation_noise, but it is singular."
            ) from None


def _check_covariance(values: Array, name: str) -> None:
    matrix = validate_table(values, name)
    if np.shape(values) != (len(matrix), len(matrix)):
        raise InputError(f"{name} must be a square matrix, but has shape {np.shape(values)}.")
    eigenvalues = np.linalg.eigvalsh(matrix)
    if eigenvalues[0] < -_EIGENVALUE_TOLERANCE * eigenvalues[-1]:
        raise InputError(
            f"{name} must be positive semidefinite, but has the eigenvalue {eigenvalues[0]:g}."
        )
