"""Accuracy and calibration metrics. docs/command.md defines each."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.layout import Layout
from kregbayes.filters.scoring import compute_column_means, compute_nmse
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array

_CURVE_POINT_COUNT = 250


@dataclass(frozen=True)
class Evaluation:
    """Estimates and true states, shape (T, d). Unknown states are NaN; at least one is known."""

    estimates: Estimates
    true_states: Array
    periods: Array

    @classmethod
    def from_layout(cls, estimates: Estimates, true_states: Array, layout: Layout) -> Self:
        return cls(estimates, layout.align_true_states(true_states, estimates.mean), layout.periods)

    @cached_property
    def errors(self) -> Array:
        return compute_difference(self.estimates.mean, self.true_states, self.periods)

    @cached_property
    def column_mse(self) -> Array:
        """(d,), NaN for a column that has no true value."""
        return compute_column_means(self.errors**2)

    def compute_metrics(self) -> dict[str, float]:
        scores: dict[str, Any] = {"mse": np.nansum(self.column_mse)}
        if (nmse := compute_nmse(self.estimates.mean, self.true_states, self.periods)) is not None:
            scores["nmse"] = nmse
        scores |= {
            "coverage_90": self.compute_coverage(0.9),
            "crps": np.nanmean(self._compute_crps()),
        }
        return {name: float(value) for name, value in scores.items()}

    def compute_coverage(self, level: float) -> float:
        """Return the fraction of true values inside their interval at `level`."""
        half_width = NormalDist().inv_cdf(0.5 + level / 2) * self.estimates.std
        return float(np.sum(np.abs(self.errors) <= half_width) / np.sum(~np.isnan(self.errors)))

    def compute_running_mse(self) -> list[tuple[int, float]]:
        """Return the MSE of the first t rows, at evenly spaced t."""
        counts = np.cumsum(~np.isnan(self.errors), axis=0)
        first = int(np.argmax(counts.any(axis=1)))
        rows = np.unique(
            np.linspace(first, len(counts) - 1, _CURVE_POINT_COUNT).round().astype(int)
        )
        means = np.nancumsum(self.errors**2, axis=0)[rows] / np.maximum(counts[rows], 1)
        return list(zip((rows + 1).tolist(), means.sum(axis=1).tolist(), strict=True))

    def _compute_crps(self) -> Array:
        """The closed form for a normal distribution; the absolute error if `std` is 0."""
        std = self.estimates.std
        with np.errstate(over="ignore"):
            z = self.errors / np.maximum(std, 1e-300)
            density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return self.errors * (2 * ndtr(z) - 1) + std * (2 * density - 1 / np.sqrt(np.pi))
