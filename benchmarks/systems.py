"""Simulated benchmark systems, and a reference particle filter that uses their true equations."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import stats

from benchmarks.speed.measuring import wrap_angles

Array = NDArray[np.float64]

BURN_IN_STEPS = 200
"""Discarded initial steps, so that a sequence starts near the stationary distribution."""

PARTICLE_COUNT = 4000
"""Trades the reference filter's sampling error against its run time; see docs/accuracy.md."""


def _generate_no_controls(row_count: int, _: Generator) -> Array:
    return np.empty((row_count, 0))


@dataclass(frozen=True)
class System:
    """An observation is `observe(state)` plus `noise_scale(state)` times Student-t noise."""

    initial_state: tuple[float, ...]
    transition: Callable[[Array, Array, Generator], Array]
    observe: Callable[[Array], Array]
    noise_scale: Callable[[Array], Array | float]
    degrees_of_freedom: float = 1e6  # practically Gaussian
    generate_controls: Callable[[int, Generator], Array] = _generate_no_controls
    periods: dict[int, float] = field(default_factory=dict)

    def simulate(self, row_count: int, seed: int) -> tuple[Array, Array, Array]:
        """Return the states, observations and controls of one sequence."""
        rng = np.random.default_rng(seed)
        controls = self.generate_controls(row_count + BURN_IN_STEPS, rng)
        trajectory = [np.array([self.initial_state])]
        for control in controls:
            trajectory.append(self.transition(trajectory[-1], control, rng))
        states = np.vstack(trajectory[1 + BURN_IN_STEPS :])
        means = self.observe(states)
        noise = rng.standard_t(self.degrees_of_freedom, means.shape)
        return states, means + self.noise_scale(states) * noise, controls[BURN_IN_STEPS:]

    def particle_filter(self, observations: Array, controls: Array, seed: int) -> Array:
        """Return posterior means under the true equations, from the stationary distribution."""
        rng = np.random.default_rng(seed)
        particles = self.simulate(PARTICLE_COUNT, seed)[0]
        means = []
        for observation, control in zip(observations, controls, strict=True):
            particles = self.transition(particles, control, rng)
            log_likelihoods = stats.t.logpdf(
                observation,
                self.degrees_of_freedom,
                self.observe(particles),
                self.noise_scale(particles),
            ).sum(axis=1)
            weights = np.exp(log_likelihoods - log_likelihoods.max())
            weights /= weights.sum()
            mean = weights @ particles
            for column, period in self.periods.items():
                direction = weights @ np.exp(2j * np.pi * particles[:, column] / period)
                mean[column] = np.angle(direction) * period / (2 * np.pi)
            means.append(mean)
            quantiles = (np.arange(PARTICLE_COUNT) + rng.random()) / PARTICLE_COUNT
            particles = particles[np.searchsorted(np.cumsum(weights)[:-1], quantiles)]
        return np.array(means)


def _step_growth(states: Array, control: Array, rng: Generator) -> Array:
    drift = states / 2 + 25 * states / (1 + states**2) + 8 * control
    return drift + rng.normal(0, 10**0.5, states.shape)


def _step_double_well(states: Array, _: Array, rng: Generator) -> Array:
    return states + 0.2 * np.tanh(states - states**3) + rng.normal(0, 0.25, states.shape)


def _step_heavy_tails(states: Array, _: Array, rng: Generator) -> Array:
    position, velocity = states.T
    velocity = 0.9 * velocity - 0.05 * position + 0.2 * rng.standard_t(3, len(states))
    return np.column_stack([position + velocity, velocity])


def _step_robot(states: Array, control: Array, rng: Generator) -> Array:
    heading = states[:, 2] + control[1] + rng.normal(0, 0.04, len(states))
    displacement = control[0] * np.column_stack([np.cos(heading), np.sin(heading)])
    position = 0.98 * states[:, :2] + displacement + rng.normal(0, 0.03, displacement.shape)
    return np.column_stack([position, wrap_angles(heading)])


def _generate_robot_controls(row_count: int, rng: Generator) -> Array:
    segment_controls = rng.uniform([0.05, -0.3], [0.3, 0.3], (row_count // 8 + 1, 2))
    return np.repeat(segment_controls, 8, axis=0)[:row_count]


def _observe_ranges(states: Array) -> Array:
    beacons = np.array([[-5.0, -4.0], [5.0, -3.0], [0.0, 6.0]])
    return np.linalg.norm(states[:, None, :2] - beacons, axis=2)


def _step_lorenz(states: Array, _: Array, rng: Generator) -> Array:
    for _step in range(5):
        x, y, z = states.T
        states = states + 0.01 * np.column_stack(
            [10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3]
        )
    return states + rng.normal(0, 0.3, states.shape)


def _step_pendulum(states: Array, control: Array, rng: Generator) -> Array:
    angle, speed = states.T
    speed = 0.98 * speed - 0.9 * np.sin(angle) + control + rng.normal(0, 0.15, len(states))
    return np.column_stack([wrap_angles(angle + 0.1 * speed), speed])


def _step_volatility(states: Array, _: Array, rng: Generator) -> Array:
    return 0.97 * states + rng.normal(0, 0.3, states.shape)


def _step_linear(states: Array, _: Array, rng: Generator) -> Array:
    return 0.7 * states + 0.27 * np.roll(states, 1, axis=1) + rng.normal(0, 0.3, states.shape)


def _observe_projections(states: Array) -> Array:
    return states @ np.random.default_rng(0).normal(0, 0.4, (states.shape[1], 4))


SYSTEMS = {
    "growth": System(
        (0.0,),
        _step_growth,
        lambda states: states**2 / 20,
        lambda _: 1.0,
        generate_controls=lambda row_count, _: np.cos(1.2 * np.arange(row_count))[:, None],
    ),
    "double_well": System(
        (1.0,), _step_double_well, lambda states: (states - 0.15) ** 2, lambda _: 0.3
    ),
    "heavy_tails": System(
        (0.0, 0.0),
        _step_heavy_tails,
        lambda states: states[:, :1],
        lambda _: 0.7,
        degrees_of_freedom=2,
    ),
    "robot": System(
        (0.0, 0.0, 0.0),
        _step_robot,
        _observe_ranges,
        lambda _: 0.4,
        generate_controls=_generate_robot_controls,
        periods={2: 2 * np.pi},
    ),
    "lorenz": System((1.0, 1.0, 20.0), _step_lorenz, lambda states: states[:, :1], lambda _: 2.0),
    "pendulum": System(
        (1.0, 0.0),
        _step_pendulum,
        lambda states: np.sin(states[:, :1]),
        lambda _: 0.3,
        generate_controls=lambda row_count, rng: rng.normal(0, 0.7, (row_count, 1)),
        periods={0: 2 * np.pi},
    ),
    "volatility": System(
        (0.0,), _step_volatility, np.zeros_like, lambda states: np.exp(states / 2)
    ),
    "linear_six": System((0.0,) * 6, _step_linear, _observe_projections, lambda _: 0.4),
}
