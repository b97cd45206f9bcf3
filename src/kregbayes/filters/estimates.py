"""The result type of all filters."""

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array

MAX_COVARIANCE_CELLS = 2_000_000_000
"""16 GB of float64, so that an oversized result raises an error instead of exhausting memory."""


@dataclass(slots=True, eq=False)
class Estimates:
    """Estimates of the state at T rows or, without the first axis, at one row.

    Attributes:
        mean: (T, d).
        covariance: (T, d, d).
        unfamiliar: (T,), true where the observation was out of the training distribution.
        lost: (T,), true where the filter diverged and was reinitialised.
        bounds: (2, d), the filter's lower and upper bounds, which `interval` respects; or None.
    """

    mean: Array
    covariance: Array
    unfamiliar: Any = False
    lost: Any = False
    bounds: Array | None = None

    @classmethod
    def allocate(cls, row_count: int, state_dimension: int) -> Estimates:
        """Allocate `row_count` estimates, to be filled by `estimates[row] = estimate`."""
        if row_count * state_dimension**2 > MAX_COVARIANCE_CELLS:
            raise InputError(
                f"The covariances of {row_count:,} rows of {state_dimension} state columns exceed "
                f"the limit of {MAX_COVARIANCE_CELLS:,} values. Filter online, with start and step."
            )
        shape, flags = (row_count, state_dimension), np.zeros(row_count, dtype=bool)
        return cls(np.empty(shape), np.empty((*shape, state_dimension)), flags, flags.copy())

    @classmethod
    def concatenate(cls, parts: list[Estimates]) -> Estimates:
        """Join the estimates of consecutive rows."""
        names = "mean", "covariance", "unfamiliar", "lost"
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @property
    def std(self) -> Array:
        """Each column's standard deviation, (T, d)."""
        return np.sqrt(np.maximum(np.diagonal(self.covariance, axis1=-2, axis2=-1), 0.0))

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Return lower and upper bounds, each (T, d), from the mean and the standard deviation.

        An angle's bounds are not wrapped, so that lower ≤ mean ≤ upper always holds.
        """
        if not isinstance(level, Real) or not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.9, not {level!r}.")
        half_width = NormalDist().inv_cdf(0.5 + level / 2) * self.std
        lower, upper = self.mean - half_width, self.mean + half_width
        if self.bounds is None:
            return lower, upper
        return lower.clip(*self.bounds), upper.clip(*self.bounds)

    def __getitem__(self, rows: Any) -> Estimates:
        flags = self.unfamiliar[rows], self.lost[rows]
        return Estimates(self.mean[rows], self.covariance[rows], *flags, self.bounds)

    def __setitem__(self, rows: Any, other: Estimates) -> None:
        self.mean[rows], self.covariance[rows] = other.mean, other.covariance
        self.unfamiliar[rows], self.lost[rows] = other.unfamiliar, other.lost
        self.bounds = other.bounds
