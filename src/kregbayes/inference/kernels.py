"""Stationary kernels, with values from 1 for equal rows down to 0.

Each is a function of r, the Euclidean distance after every column is divided by its bandwidth.
An angle contributes its chordal distance, which keeps the kernel positive definite.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import (
    Array,
    Periods,
    build_period_array,
    check_positive,
    convert_to_floats,
    validate_table,
)
from kregbayes.inference.bandwidth import compute_median_bandwidth
from kregbayes.inference.compiled import compiled, exp_negative
from kregbayes.inference.distances import compute_coordinates, compute_squared_distances
from kregbayes.inference.matern import compute_matern, get_matern_coefficients
from kregbayes.storage import stored_as

MAX_PAIRS = 10**11
"""The limit of one embedding's kernel evaluations, which take minutes at this count."""
MAX_GRAM_CELLS = 10**9
"""8 GB of float64."""

_BLOCK_CELLS = 2**18
"""2 MiB of a Gram matrix, which fits the processor's cache."""
_MIN_DISTANCE = 1e-9
"""Keeps the Laplace kernel's derivative finite at r = 0."""
_MAX_DISTANCE = 1e3
"""Keeps the Matérn polynomial finite. The kernel is 0 well before this distance."""


@dataclass(frozen=True)
class Kernel:
    """The base class of kernels.

    Attributes:
        bandwidth: σ in the data's units, a scalar or one per column. With None, it is each
            column's standard deviation times the median distance between standardised rows.
        periods: the period of each angle column, by index.
        scale: multiplies the bandwidth, so that a sweep need not know the data's units.
        isotropic: choose one bandwidth for all columns, the unscaled median distance. This suits
            columns that share a unit, such as pixels.
    """

    bandwidth: Any = None
    periods: Periods | None = None
    scale: float = 1.0
    isotropic: bool = False

    def __post_init__(self) -> None:
        check_positive(self.scale, "scale")
        if self.bandwidth is not None:
            bandwidth = convert_to_floats(self.bandwidth, "bandwidth")
            if bandwidth.ndim > 1 or not (bandwidth > 0).all():
                raise InputError(
                    "bandwidth must be a positive number, or one for each column, "
                    f"not {self.bandwidth!r}."
                )

    @property
    def smoothness(self) -> float:
        """The order ν in the Matérn family, to which all of these kernels belong."""
        raise NotImplementedError

    def __call__(self, first: Any, second: Any = None) -> Array:
        """Return the Gram matrix between two tables. A default bandwidth is fitted to `first`."""
        rows = validate_table(first, "the kernel's first argument")
        other_rows = (
            rows if second is None else validate_table(second, "the kernel's second argument")
        )
        if len(rows) * len(other_rows) > MAX_GRAM_CELLS:
            raise InputError(
                f"A Gram matrix of {len(rows):,} × {len(other_rows):,} exceeds the limit of "
                f"{MAX_GRAM_CELLS:,} values."
            )
        return check_kernel(self, "kernel").bind_points(rows).compute_gram_matrix(other_rows).T

    def fit(self, points: Any, periods: Array | None = None) -> Self:
        """Return a copy with one bandwidth per column of `points`, and with `periods` added."""
        points = validate_table(points, "points")
        column_count = points.shape[1]
        kernel_periods = build_period_array(self.periods, column_count)
        periods = (
            kernel_periods if periods is None else np.where(periods > 0, periods, kernel_periods)
        )
        if self.bandwidth is None:
            bandwidth = compute_median_bandwidth(points, periods, self.isotropic)
        else:
            bandwidth = convert_to_floats(self.bandwidth, "bandwidth")
        if bandwidth.size not in (1, column_count):
            raise InputError(
                f"The kernel has {bandwidth.size} bandwidths for {column_count} columns."
            )
        return replace(
            self,
            bandwidth=self.scale * bandwidth * np.ones(column_count),
            periods={int(j): float(periods[j]) for j in np.flatnonzero(periods)} or None,
            scale=1.0,
        )

    def bind_points(self, points: Array, periods: Array | None = None) -> KernelSample:
        """Fit this kernel to `points` (n, d), and pair it with them."""
        return KernelSample(self.fit(points, periods), points)


@stored_as("gaussian")
@dataclass(frozen=True)
class Gaussian(Kernel):
    """exp(−r² / 2)."""

    @property
    def smoothness(self) -> float:
        return math.inf


@stored_as("laplace")
@dataclass(frozen=True)
class Laplace(Kernel):
    """exp(−r)."""

    @property
    def smoothness(self) -> float:
        return 0.5


@stored_as("matern")
@dataclass(frozen=True)
class Matern(Kernel):
    """The Matérn kernel of order `nu`: 0.5 (Laplace), 1.5 or 2.5."""

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.nu, Real) or self.nu not in (0.5, 1.5, 2.5):
            raise InputError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")

    @property
    def smoothness(self) -> float:
        return float(self.nu)


@stored_as("kernel_sample")
@dataclass(frozen=True)
class KernelSample:
    """A fitted kernel, and the n points that it is evaluated against."""

    kernel: Kernel
    points: Array

    @property
    def coordinates(self) -> Array:
        """The points in bandwidths, (n, axes)."""
        return self._arguments[0].T

    @cached_property
    def _arguments(self) -> tuple[Array, Array, float]:
        """For `_evaluate_kernel`: coordinates (axes, n), scaling (2, d) and smoothness."""
        periods = build_period_array(self.kernel.periods, self.points.shape[1])
        scaling = np.array([1 / self.kernel.bandwidth, periods])
        return compute_coordinates(self.points, scaling), scaling, self.kernel.smoothness

    def compute_kernel_vector(self, row: Array) -> Array:
        """Return k(x), (n,): the kernel between each point and `row`, without its NaN columns."""
        return _evaluate_kernel(*self._arguments, row)

    def compute_gram_column(self, index: int) -> Array:
        """Return column `index` of the Gram matrix of the points."""
        return self.compute_kernel_vector(self.points[index])

    def compute_derivatives(self, row: Array) -> Array:
        """Return −dk/d(r²) between each point and `row`, up to a constant factor."""
        coordinates, scaling, smoothness = self._arguments
        if smoothness == math.inf:
            return self.compute_kernel_vector(row)
        squared_distances = compute_squared_distances(
            coordinates, compute_coordinates(row[None], scaling).ravel()
        )
        r = np.sqrt(2 * smoothness * squared_distances)
        return {0.5: 1 / (r + _MIN_DISTANCE), 1.5: 1.0, 2.5: 1 + r}[smoothness] * np.exp(-r)

    def compute_gram_matrix(self, rows: Array) -> Array:
        """Return the kernel vector of each of `rows`, (len(rows), n)."""
        if rows.shape[1] != self.points.shape[1]:
            raise InputError(
                f"Rows with {rows.shape[1]} columns cannot be compared with rows that have "
                f"{self.points.shape[1]}."
            )
        return _compute_gram_matrix(*self._arguments, np.ascontiguousarray(rows))

    def evaluate_embedding(self, rows: Array, weights: Array) -> Array:
        """Return Σⱼ weightsⱼ k(rowsⱼ), (n,), without storing the whole Gram matrix."""
        if len(rows) * len(self.points) > MAX_PAIRS:
            raise InputError(
                f"Comparing {len(rows):,} points with {len(self.points):,} exceeds the limit of "
                f"{MAX_PAIRS:.0e} pairs. Use a smaller sample."
            )
        block_size = max(1, _BLOCK_CELLS // len(self.points))
        total = np.zeros(len(self.points))
        for start in range(0, len(rows), block_size):
            block = slice(start, start + block_size)
            total += weights[block] @ self.compute_gram_matrix(rows[block])
        return total


@compiled
def _evaluate_kernel(coordinates: Array, scaling: Array, smoothness: float, row: Array) -> Array:
    """Return the kernel between `row` and each point, (n,). NaN columns are skipped."""
    values = compute_squared_distances(
        coordinates, compute_coordinates(row.reshape(1, -1), scaling).ravel()
    )
    if smoothness == np.inf:
        for i in range(len(values)):
            values[i] = exp_negative(0.5 * values[i])
    else:
        coefficients = get_matern_coefficients(smoothness)
        for i in range(len(values)):
            r = min(math.sqrt(2 * smoothness * values[i]), _MAX_DISTANCE)
            values[i] = compute_matern(coefficients, r, exp_negative(r))
    return values


@compiled
def _compute_gram_matrix(
    coordinates: Array, scaling: Array, smoothness: float, rows: Array
) -> Array:
    result = np.empty((len(rows), coordinates.shape[1]))
    for j in range(len(rows)):
        values = _evaluate_kernel(coordinates, scaling, smoothness, rows[j])
        for i in range(len(values)):
            result[j, i] = values[i]
    return result


def check_kernel(kernel: Any, name: str) -> Kernel:
    """Return `kernel` or, for None, a Gaussian with the median bandwidth."""
    if kernel is not None and (not isinstance(kernel, Kernel) or type(kernel) is Kernel):
        raise InputError(f"{name} must be a kernel, such as Gaussian(0.3), not {kernel!r}.")
    return kernel or Gaussian()
