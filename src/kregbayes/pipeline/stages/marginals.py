"""One state column of a weighted sample, reduced to what a figure displays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding

type Limits = tuple[float, float]

_KERNEL_RADIUS = 4
"""In bandwidths."""
_NORMAL_INTERDECILE_RANGE = 2.563
"""In standard deviations."""
_MIN_RELATIVE_MARGIN = 1e-12
"""A smaller range is the rounding error of a constant column."""


@dataclass(frozen=True)
class Marginal:
    """The coordinates (n,) and signed weights (n,) of one column, with its period or 0."""

    coordinates: Array
    weights: Array
    period: float = 0.0

    @classmethod
    def from_embedding(cls, sample: Embedding, column: int, period: float) -> Self:
        return cls(sample.points[:, column], sample.weights, period)

    def get_heaviest_coordinate(self) -> float:
        return float(self.coordinates[np.argmax(self.weights)])

    def unwrap_angles(self, center: float) -> Self:
        """Return a copy with each angle within half a period of `center`."""
        return replace(self, coordinates=unwrap_angles(self.coordinates, center, self.period))

    def compute_interval(self, level: float) -> Array:
        """Return the bounds of the central interval with the fraction `level` of Σ max(w, 0)."""
        is_positive = self.weights > 0
        if not is_positive.any():
            return np.array([self.coordinates.min(), self.coordinates.max()])
        return np.quantile(
            self.coordinates[is_positive],
            [(1 - level) / 2, (1 + level) / 2],
            weights=self.weights[is_positive],
            method="inverted_cdf",
        )

    def compute_bandwidth(self) -> float:
        """Return Silverman's bandwidth, from a scale that ignores small weights in the tails."""
        interval = self.unwrap_angles(self.get_heaviest_coordinate()).compute_interval(0.8)
        positive = np.maximum(self.weights, 0)
        inverse_effective_size = positive @ positive / (positive.sum() ** 2 or 1)
        return float(np.ptp(interval) / _NORMAL_INTERDECILE_RANGE * inverse_effective_size**0.2)

    def evaluate_embedding(self, grid: Array, bandwidth: float) -> Array:
        """Return Σ wᵢ k(yᵢ, ·) on the evenly spaced `grid`, scaled to a largest magnitude of 1.

        The kernel is Gaussian. Points are rounded to the grid, so the cost is O(n + len(grid)).
        """
        spacing = (grid[-1] - grid[0]) / (len(grid) - 1)
        padding = int(np.ceil(_KERNEL_RADIUS * bandwidth / spacing))
        sums = np.zeros(len(grid) + 2 * padding)
        coordinates = self.unwrap_angles(grid.mean()).coordinates
        for offset in {-self.period, 0.0, self.period}:
            indices = np.rint((coordinates + offset - grid[0]) / spacing) + padding
            is_inside = (indices >= 0) & (indices < len(sums))
            sums += np.bincount(indices[is_inside].astype(int), self.weights[is_inside], len(sums))
        smoothed = gaussian_filter1d(sums, bandwidth / spacing, mode="constant")
        # Otherwise, the tail of a sample outside `grid` would be scaled up to a mode.
        min_peak = 0.01 * np.abs(self.weights).sum() / len(grid)
        values = smoothed[padding : padding + len(grid)]
        return values / (max(np.abs(values).max(), min_peak) or 1)

    def sum_bins(self, bin_count: int) -> Self:
        """Return the sum of the weights in each bin, over the range of non-negligible weights."""
        magnitudes = np.abs(self.weights)
        limits = compute_limits(self.coordinates[magnitudes >= 1e-6 * magnitudes.max()])
        sums, edges = np.histogram(self.coordinates, bin_count, limits, weights=self.weights)
        return replace(self, coordinates=(edges[:-1] + edges[1:]) / 2, weights=sums)

    def select_extremes(self, bin_count: int) -> Self:
        """Keep the largest and smallest weight of each bin, whose stems cover all the others."""
        edges = np.linspace(self.coordinates.min(), self.coordinates.max(), bin_count + 1)
        bins = np.digitize(self.coordinates, edges[1:-1])
        order = np.lexsort((self.weights, bins))
        starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
        indices = order[np.union1d(starts, np.append(starts[1:], len(order)) - 1)]
        return replace(self, coordinates=self.coordinates[indices], weights=self.weights[indices])


def unwrap_angles(values: Array, center: float, period: float) -> Array:
    """Return `values` within half a `period` of `center`; unchanged if `period` is 0."""
    return center + compute_difference(values, np.array(center), np.array(period))


def select_bandwidth(posteriors: Sequence[Marginal]) -> float:
    """Return the median bandwidth of the steps, and at least 0.6 times the points' spacing."""
    coordinates = np.unique(posteriors[-1].coordinates)
    spacing = np.median(np.diff(coordinates)) if len(coordinates) > 1 else 0.0
    return float(max(np.median([step.compute_bandwidth() for step in posteriors]), 0.6 * spacing))


def compute_limits(values: Array, margin: float = 0.0) -> Limits:
    """Return a non-empty axis range around the finite `values`, with at least `margin`."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = max(margin, 0.04 * (high - low))
    if margin <= _MIN_RELATIVE_MARGIN * abs(high):
        margin = 0.05 * abs(high) or 0.5
    return low - margin, high + margin
