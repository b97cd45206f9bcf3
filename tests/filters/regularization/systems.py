"""A battery and a pendulum, with their hint models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kregbayes import HintModel

TIME_STEP = 10.0
CAPACITY = 600.0


class CoulombCounter(HintModel):
    def __init__(self, capacity=CAPACITY):
        self.capacity = capacity
        self.gain = 1 / capacity

    def predict(self, state, control, elapsed):
        return state + self.gain * control * elapsed


@dataclass(frozen=True, slots=True)
class Pendulum(HintModel):
    gravity: float = 9.81
    gain: float = 3.0

    def predict(self, state, control, elapsed):
        angle, rate = state
        rate += 0.1 * elapsed * (self.gain * control[0] - self.gravity * np.sin(angle) - 0.5 * rate)
        return [angle + 0.1 * elapsed * rate, rate]


def simulate_battery(row_count, seed):
    """The charge saturates at 0 and at 1, and rests there for a part of each cycle."""
    rng = np.random.default_rng(seed)
    currents = np.sign(np.sin(np.arange(row_count) / 25)) * rng.uniform(0.2, 1.8, row_count)
    charges = np.full(row_count, 0.5)
    for row in range(1, row_count):
        charges[row] = np.clip(charges[row - 1] + currents[row] * TIME_STEP / CAPACITY, 0, 1)
    return pd.DataFrame(
        {
            "time": TIME_STEP * np.arange(row_count),
            "state_soc": charges,
            "obs_voltage": rng.normal(3 + charges, 0.1),
            "ctrl_current": currents,
        }
    )


def simulate_pendulum(row_count, seed):
    """Return states, with the angle in [0, 2π), observations and controls."""
    rng = np.random.default_rng(seed)
    controls = np.repeat(rng.uniform(-1.5, 1.5, row_count), 6)[:row_count, None]
    states = np.zeros((row_count, 2))
    for row in range(1, row_count):
        states[row] = rng.normal(Pendulum().predict(states[row - 1], controls[row], 1), 0.01)
    observations = rng.normal(np.sin(states[:, :1]), 0.3)
    states[:, 0] %= 2 * np.pi
    return states, observations, controls
