"""The paper's camera experiment: estimate an orbiting camera's position from its frames."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from kregbayes.datasets.pixels import UINT8_WHITE, create_pixel_table
from kregbayes.datasets.recording import Dataset, Recording
from kregbayes.datasets.simulated.frame_cache import load_frames
from kregbayes.datasets.simulated.scene import FRAME_SIZE
from kregbayes.datasets.simulated.simulation import Simulation
from kregbayes.filters.estimates import Estimates
from kregbayes.inference.arrays import Array

# The paper's settings, with the corrections that docs/paper.md lists. Angles are in radians.
ANGLE_STEP = 0.2
ANGLE_STEP_STD = 0.02
RADIUS_STEP_STD = 1.0
TRAINING_RADII = (0.0, 10.0)
TEST_RADII = (5.0, 7.0)
HINT_RADIUS = 6.0
HINT_POINT_COUNT = 2000


@dataclass(frozen=True)
class Camera(Simulation):
    """The state is the camera's (x, y). For one seed, a shorter sequence is a prefix of a longer.

    Attributes:
        cache: the directory for rendered frames; by default `kregbayes` in the user's cache
            directory.
    """

    train_size: int = 100
    cache: str | None = None

    max_size: ClassVar[int] = 20_000  # 1.6 GB of float64 pixels

    def load(self, seed: int, *, train: bool = True, test: bool = True) -> Dataset:
        return self._simulate_dataset(seed, train, test, frame_shape=(FRAME_SIZE, FRAME_SIZE))

    def _simulate_split(self, split: str, row_count: int, rng: np.random.Generator) -> Recording:
        radius_bounds = TRAINING_RADII if split == "train" else TEST_RADII
        radii, angles = _simulate_trajectory(row_count, radius_bounds, rng)
        return Recording(
            observations=create_pixel_table(load_frames(radii, angles, self.cache) / UINT8_WHITE),
            states=pd.DataFrame(
                {"state_x": radii * np.cos(angles), "state_y": radii * np.sin(angles)}
            ),
            hint_rule=None if split == "train" else _compute_hint,
        )


def next_on_circle(positions: Array) -> Array:
    """Return the paper's hint: the grid point at `HINT_RADIUS` one step after each position."""
    spacing = 2 * np.pi / HINT_POINT_COUNT
    indices = np.rint((np.arctan2(positions[..., 1], positions[..., 0]) + ANGLE_STEP) / spacing)
    return HINT_RADIUS * np.stack([np.cos(indices * spacing), np.sin(indices * spacing)], axis=-1)


def _compute_hint(row_index: int, frame: Array, previous: Estimates | None) -> Array | None:
    return None if previous is None else next_on_circle(previous.mean)


def _simulate_trajectory(
    row_count: int, radius_bounds: tuple[float, float], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the radii and angles of a random walk from a uniform initial position."""
    min_radius, max_radius = radius_bounds
    radius, angle = rng.uniform(min_radius, max_radius), rng.uniform(0, 2 * np.pi)
    steps = rng.normal([0, ANGLE_STEP], [RADIUS_STEP_STD, ANGLE_STEP_STD], (row_count, 2))
    radii = np.empty(row_count)
    for index, step in enumerate(steps[:, 0]):
        radii[index] = radius = min(max(radius + step, min_radius), max_radius)
    return radii, angle + steps[:, 1].cumsum()
