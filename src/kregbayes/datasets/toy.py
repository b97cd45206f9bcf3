"""The paper's toy dynamics."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Dataset, Recording
from kregbayes.datasets.simulated.simulation import Simulation
from kregbayes.datasets.simulated.toy_system import ToySystem
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Hints

_SYSTEM = ToySystem()


@dataclass(frozen=True)
class Toy(Simulation):
    """Trajectories of `ToySystem`. Validation and test rows have the paper's hints.

    Attributes:
        start_known_to: the filters that receive the initial angle: those with the true
            "equations", "all" or "none".
    """

    start_known_to: Literal["equations", "all", "none"] = "equations"

    def load(self, seed: int, *, train: bool = True, test: bool = True) -> Dataset:
        periods = {"state_theta": 2 * np.pi}
        return self._simulate_dataset(seed, train, test, periods=periods, system=_SYSTEM)

    def _simulate_split(self, split: str, row_count: int, rng: np.random.Generator) -> Recording:
        states, observations = _SYSTEM.simulate(row_count, rng)
        return Recording(
            observations=pd.DataFrame(observations, columns=["obs_x", "obs_y"]),
            states=pd.DataFrame(states, columns=["state_theta"]),
            initial=None if self.start_known_to == "none" else states[0],
            initial_for_all=self.start_known_to == "all",
            hint_rule=None if split == "train" else partial(_compute_open_loop_hint, states[0]),
        )


def noise_free_angles(initial_angle: Array, step_counts: Any) -> Array:
    """Return the paper's hint: the state after `step_counts` steps without process noise."""
    return (initial_angle + _SYSTEM.advance * step_counts) % (2 * np.pi)


def _compute_open_loop_hint(initial_angle: Array, row_index: int, *_: object) -> Hints:
    state = noise_free_angles(initial_angle[None], row_index)
    return Hints(state, _SYSTEM.observe(state))
