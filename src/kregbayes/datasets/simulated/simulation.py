"""The base class of the simulated data sources."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from kregbayes.datasets.digests import compute_table_digest
from kregbayes.datasets.recording import Dataset, Recording
from kregbayes.errors import InputError
from kregbayes.filters.sequences import MAX_ROWS
from kregbayes.filters.training import MIN_TRAINING_ROWS

_SPLITS = ("train", "validation", "test")

_MIN_EVALUATION_ROWS = 2
"""The shortest sequence that contains a transition."""


@dataclass(frozen=True)
class Simulation(ABC):
    """A `Source` whose three splits are independent trajectories of one system."""

    train_size: int = 1000
    validation_size: int = 200
    test_size: int = 200

    max_size: ClassVar[int] = MAX_ROWS

    def __post_init__(self) -> None:
        for split in _SPLITS:
            size = getattr(self, f"{split}_size")
            min_size = MIN_TRAINING_ROWS if split == "train" else _MIN_EVALUATION_ROWS
            if not isinstance(size, Integral) or not min_size <= int(size) <= self.max_size:
                raise InputError(
                    f"dataset.{split}_size must be an integer from {min_size} to "
                    f"{self.max_size:,}, not {size!r}."
                )

    @abstractmethod
    def _simulate_split(self, split: str, row_count: int, rng: np.random.Generator) -> Recording:
        """Simulate the "train", "validation" or "test" split."""

    def _simulate_dataset(self, seed: int, train: bool, test: bool, **metadata: Any) -> Dataset:
        """Simulate the requested splits. `metadata` holds further fields of the `Dataset`."""
        # One generator per split, so that the size of one split does not change the others.
        rngs = np.random.default_rng(seed).spawn(len(_SPLITS))
        splits = {
            split: self._simulate_split(split, getattr(self, f"{split}_size"), rng)
            for split, is_requested, rng in zip(_SPLITS, (train, train, test), rngs, strict=True)
            if is_requested
        }
        digests = {
            split: compute_table_digest([recording.states, recording.observations])
            for split, recording in splits.items()
        }
        return Dataset(
            train=splits.get("train"),
            test=splits.get("test"),
            validation=splits.get("validation"),
            digests=digests,
            **metadata,
        )
