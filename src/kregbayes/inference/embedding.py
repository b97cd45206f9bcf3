"""Distributions as weighted samples, and hints about a posterior."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.angles import compute_angle_origins, compute_difference, wrap_angles
from kregbayes.inference.arrays import (
    Array,
    Periods,
    build_period_array,
    convert_to_floats,
    validate_table,
)
from kregbayes.inference.columns import Columns
from kregbayes.inference.kernels import Kernel, KernelSample, check_kernel
from kregbayes.inference.moments import append_angle_features, compute_moments

# The pre-image search evaluates the kernel n times per candidate, so these bound its cost.
_PREIMAGE_START_COUNT = 512
_MAX_PREIMAGE_ITERATIONS = 200
_MAX_STEP_HALVINGS = 20

_MIN_NET_WEIGHT_FRACTION = 1e-3
"""Bounds the mean-shift step where positive and negative weights cancel."""
_MIN_STD = 1e-150
"""Keeps the product of two standard deviations from underflowing to 0."""


class Embedding:
    """A distribution as a weighted sample, Σ αᵢ ψ(yᵢ).

    Args:
        points: y, (n, d); a 1-D array is one column. A DataFrame's columns are matched by name.
        weights: α, (n,); equal by default. They may be negative, and only their ratios matter.
        periods: the period of each angle column, by index or name.
    """

    def __init__(self, points: Any, weights: Any = None, periods: Periods | None = None) -> None:
        self.points = validate_table(points, "points")
        point_count = len(self.points)
        self.weights = np.full(point_count, 1 / point_count)
        if weights is not None:
            self.weights = validate_table(weights, "weights").ravel()
        if len(self.weights) != point_count:
            raise InputError(f"There are {len(self.weights)} weights for {point_count} points.")
        self.periods = periods
        column_count = self.points.shape[1]
        self._columns = (
            Columns.from_table(points, "points")
            if hasattr(points, "columns")
            else Columns(column_count)
        )
        self._periods = build_period_array(periods, column_count, self._columns.names)

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Embedding({len(self)} points with {self.points.shape[1]} columns)"

    @property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        total = self.weights.sum()
        if not total > 0:
            raise InputError(f"The weights sum to {total:g}; a distribution needs a positive sum.")
        return self.weights / total

    @property
    def effective_size(self) -> float:
        """The effective sample size, 1 / Σ shares²."""
        return float(1 / np.square(self.shares).sum())

    def replace_weights(self, weights: Array) -> Embedding:
        """Return a copy with other `weights`, and the same points, column names and periods."""
        result = copy.copy(self)
        result.points, result.weights = self.points.copy(), weights
        return result

    def reorder_points(self, columns: Columns, role: str) -> Array:
        """Return the points in the order of a model's `columns`."""
        return columns.reorder_table(self.points, self._columns.names, role)

    def mean(self) -> Array:
        """Return the weighted mean, (d,); for an angle, the circular mean."""
        return self._compute_moments()[0]

    def covariance(self) -> Array:
        """Return the covariance, (d, d). Negative weights are ignored if it would be indefinite."""
        mean, positive_covariance = self._compute_moments()
        if self.weights.min() >= 0:
            return positive_covariance
        residuals = compute_difference(self.points, mean, self._periods)
        signed_covariance = (residuals.T * self.shares) @ residuals
        stds = np.sqrt(np.diagonal(positive_covariance)).clip(_MIN_STD)
        is_semidefinite = np.linalg.eigvalsh(signed_covariance / np.outer(stds, stds))[0] >= 0
        return signed_covariance if is_semidefinite else positive_covariance

    def expect(self, function: Callable[[Array], Any]) -> Any:
        """Return E[f(Y)], where `function` maps the (n, d) points to n values or rows."""
        if not callable(function):
            raise InputError(f"function must be callable, not a {type(function).__name__}.")
        values = convert_to_floats(function(self.points.copy()), "the function's result")
        if values.shape[:1] != (len(self),):
            raise InputError(
                f"The function gets all {len(self)} points at once and must return a value or row "
                f"for each, but its result has shape {values.shape}."
            )
        return np.tensordot(self.shares, values, axes=1)[()]

    def preimage(self, kernel: Kernel) -> Array:
        """Return the point whose ψ is nearest to the embedding: its highest mode, (d,).

        It runs mean shift, y ← Σ αᵢ k(yᵢ, y) yᵢ / Σ αᵢ k(yᵢ, y), with a backtracking line search.
        The start is the point of highest density among those with the largest weights.
        """
        sample, shares = (
            check_kernel(kernel, "kernel").bind_points(self.points, self._periods),
            self.shares,
        )
        periods = build_period_array(sample.kernel.periods, self.points.shape[1])
        starts = self.points[np.argsort(-shares, kind="stable")[:_PREIMAGE_START_COUNT]]
        point = starts[
            int(np.argmax([shares @ sample.compute_kernel_vector(start) for start in starts]))
        ]
        for _ in range(_MAX_PREIMAGE_ITERATIONS):
            density = shares @ sample.compute_kernel_vector(point)
            shift = _compute_mean_shift(sample, shares, point, periods)
            for halving_count in range(_MAX_STEP_HALVINGS):
                candidate = point + shift / 2**halving_count
                if shares @ sample.compute_kernel_vector(candidate) > density:
                    break
            else:
                break
            point = candidate
        return wrap_angles(point, periods, compute_angle_origins(self.points, periods))

    def mmd(self, other: Embedding, kernel: Kernel) -> float:
        """Return the maximum mean discrepancy: the distance between the two embeddings."""
        other = check_embedding(other, "other")
        if other.points.shape[1] != self.points.shape[1]:
            raise InputError(f"{self} and {other} do not have the same columns.")
        points = np.vstack([self.points, other.reorder_points(self._columns, "other")])
        signed_weights = np.concatenate([self.shares, -other.shares])
        sample = check_kernel(kernel, "kernel").bind_points(points, self._periods)
        squared_distance = signed_weights @ sample.evaluate_embedding(points, signed_weights)
        return max(float(squared_distance), 0.0) ** 0.5

    def _compute_moments(self) -> tuple[Array, Array]:
        features = append_angle_features(self.points, self._periods)
        return compute_moments(
            features, self.shares, self._periods, compute_angle_origins(self.points, self._periods)
        )


def check_embedding(value: Any, name: str) -> Embedding:
    if not isinstance(value, Embedding):
        raise InputError(f"{name} must be an Embedding, not a {type(value).__name__}.")
    return value


def _compute_mean_shift(sample: KernelSample, shares: Array, point: Array, periods: Array) -> Array:
    """Return the mean-shift vector at `point`."""
    residuals = compute_difference(sample.points, point, periods)
    radii = periods[periods > 0] / (2 * np.pi)
    residuals[:, periods > 0] = radii * np.sin(
        residuals[:, periods > 0] / radii
    )  # along the tangent
    weighted_derivatives = shares * sample.compute_derivatives(point)
    return (
        weighted_derivatives
        @ residuals
        / max(
            weighted_derivatives.sum(),
            _MIN_NET_WEIGHT_FRACTION * np.abs(weighted_derivatives).sum(),
        )
    )


class Hints:
    """Side information for kRegBayes: given this observation, the state is near this target.

    Args:
        states: the targets t: an (h, d) table, an `Embedding`, or a list of h Embeddings.
        observations: x, (h, m), one row for each target.
        weight: μ, the weight in the loss: a scalar, or one per hint. With None, a filter uses its
            `hint_weight`.

    A 1-D `states` or `observations` is one row, unless the model has a single such column.
    DataFrames, and rows of them, are matched by name.
    """

    def __init__(self, states: Any, observations: Any, weight: Any = None) -> None:
        targets = [states] if isinstance(states, Embedding) else states
        has_embeddings = isinstance(targets, list | tuple) and any(
            isinstance(target, Embedding) for target in targets
        )
        self.states: list[Embedding] | Array = (
            [_convert_to_embedding(target) for target in targets]
            if has_embeddings
            else validate_table(targets, "the hints' states")
        )
        self.observations = validate_table(
            observations, "the hints' observations", allow_missing=True
        )
        self.weight = (
            None if weight is None else validate_table(weight, "the hints' weight").ravel()
        )
        if self.weight is not None and (self.weight < 0).any():
            raise InputError(f"A hint's weight cannot be negative, but it is {weight!r}.")
        self._pandas_inputs = [
            values if hasattr(values, "iloc") else None for values in (states, observations)
        ]

    def reorder_columns(self, states: Columns, observations: Columns) -> Hints:
        """Return these hints, validated against a model's columns and in their order."""
        role = "The hints' states"
        targets: list[Embedding] | Array
        if isinstance(self.states, list):
            targets = [
                Embedding(target.reorder_points(states, role), target.weights)
                for target in self.states
            ]
        else:
            targets = _reorder_columns(self.states, self._pandas_inputs[0], states, role)
        rows = _reorder_columns(
            self.observations, self._pandas_inputs[1], observations, "The hints' observations"
        )
        result = Hints(targets, rows, self.weight)
        result.resolve_targets(states.width, observations.width, 1.0)
        return result

    def resolve_targets(
        self, state_dimension: int, observation_dimension: int, default_weight: float
    ) -> tuple[list[Embedding], Array, Array]:
        """Return the h targets, observations (h, m) and weights (h,), with validated shapes."""
        observations = _reshape_to_rows(self.observations, observation_dimension, "observations")
        targets = self.states
        if not isinstance(targets, list):
            targets = [
                Embedding(row[None]) for row in _reshape_to_rows(targets, state_dimension, "states")
            ]
        weights = np.array([default_weight]) if self.weight is None else self.weight
        if len(observations) != len(targets) or len(weights) not in (1, len(targets)):
            raise InputError(
                f"Hints need one observation for each state, and one weight or one for each; there "
                f"are {len(targets)} states, {len(observations)} observations and "
                f"{len(weights)} weights."
            )
        return targets, observations, weights * np.ones(len(targets))


def _convert_to_embedding(target: Any) -> Embedding:
    if isinstance(target, Embedding):
        return target
    return Embedding(np.atleast_2d(convert_to_floats(target, "the hints' states")))


def _reorder_columns(table: Array, pandas_input: Any, columns: Columns, role: str) -> Array:
    """Return `table` in the order of `columns`, if it came from a DataFrame or one of its rows."""
    if pandas_input is None or not columns.names or (pandas_input.ndim == 1 and columns.width == 1):
        return table
    names = [str(name) for name in pandas_input.axes[-1]]
    return columns.reorder_table(table.reshape(-1, len(names)), names, role)


def _reshape_to_rows(table: Array, column_count: int, role: str) -> Array:
    if table.shape[1] == column_count:
        return table
    if table.shape == (column_count, 1):
        return table.reshape(1, column_count)
    raise InputError(f"The hints' {role} have {table.shape[1]} columns, but need {column_count}.")
