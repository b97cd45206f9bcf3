"""The equations of the paper's toy. Saved models contain them, so this imports no pandas."""

from dataclasses import dataclass, replace

import numpy as np

from kregbayes.filters.baselines.system import System
from kregbayes.inference.arrays import Array
from kregbayes.storage import stored_as


@stored_as("toy_system")
@dataclass(frozen=True)
class ToySystem(System):
    """An angle θ with constant drift, observed as the point (1 + sin 8θ) (cos θ, sin θ)."""

    advance: float = 0.4
    motion_variance: float = 0.04
    observation_variance: float = 0.04

    @property
    def motion_noise(self) -> Array:
        return np.array([[self.motion_variance]])

    @property
    def observation_noise(self) -> Array:
        return self.observation_variance * np.eye(2)

    def move(self, states: Array) -> Array:
        return states + self.advance

    def observe(self, states: Array) -> Array:
        return (1 + np.sin(8 * states)) * np.concatenate([np.cos(states), np.sin(states)], axis=-1)

    def scale_time_step(self, fraction: float) -> ToySystem:
        """The angle is a Brownian motion with drift: its mean and variance are linear in time."""
        return replace(
            self, advance=fraction * self.advance, motion_variance=fraction * self.motion_variance
        )

    def simulate(self, row_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return states (T, 1) in [0, 2π) and observations (T, 2), from a uniform initial angle."""
        increments = rng.normal(self.advance, np.sqrt(self.motion_variance), (row_count, 1))
        states = (rng.uniform(0, 2 * np.pi) + increments.cumsum(axis=0)) % (2 * np.pi)
        return states, rng.normal(self.observe(states), np.sqrt(self.observation_variance))
