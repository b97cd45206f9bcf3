"""Sample one state column between its labels, given the controls and the observations.

Interpolated states would have too little process noise, so the sample is of a Brownian bridge. It
is as rough as the labels suggest, and becomes a cubic interpolation for a smooth column.
"""

import numpy as np
lazy from scipy.linalg import solveh_banded

from kregbayes.filters.alignment.resampling import MAX_GAP_RATIO
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.ridge import solve_ridge
from kregbayes.models.folds import assign_folds
from kregbayes.models.regression.subset_regressor import RegressionProblem, fit_kernel_regressor

_SMOOTH_RATIO = 6.0
"""Doubling the gap multiplies a random walk's interpolation error by 2, and a smooth curve's by
16. From this factor on, a bridge has no noise."""
_MIN_ELAPSED = 1e-3
_MIN_LABELS_PER_CONTROL, _RIDGE = 5, 1e-6
# The regression on a window of observations and controls.
_WINDOW_OFFSETS, _INPUT_SCALE = np.arange(-3, 4), 0.7
_MIN_LABEL_COUNT, _MAX_LABEL_COUNT, _MAX_SIGNAL_COUNT = 30, 5000, 128
_MIN_SLOPE = 0.05
"""Of the held-out estimates on the labels. Below it, they tell nothing."""
_BLOCK_LENGTH = 16_384


class Bridges:
    """The rows between consecutive `labels` of one sequence, except in a dropout.

    Attributes:
        rows: those rows.
        indices, fractions: for each, the index of the label before it, and its time from that one.
    """

    def __init__(self, elapsed: Array, labels: Indices, is_same_sequence: Mask) -> None:
        self.elapsed, self.labels = np.maximum(elapsed, _MIN_ELAPSED), labels
        times = np.cumsum(self.elapsed)
        self.times, self.gaps = times[labels], np.diff(times[labels])
        max_gap = MAX_GAP_RATIO * np.median(self.gaps[is_same_sequence])
        self.is_bridged = is_same_sequence & (self.gaps <= max_gap)
        rows = np.setdiff1d(np.arange(labels[0], labels[-1]), labels, assume_unique=True)
        indices = np.searchsorted(labels, rows) - 1
        self.rows, self.indices = rows[self.is_bridged[indices]], indices[self.is_bridged[indices]]
        self.fractions = (times[self.rows] - self.times[self.indices]) / self.gaps[self.indices]

    def interpolate_labels(self, values: Array) -> Array:
        """From `values` (labels, k) to the rows."""
        return (
            values[self.indices] + self.fractions[:, None] * np.diff(values, axis=0)[self.indices]
        )

    def compute_residuals(self, values: Array, stride: int) -> tuple[Indices, Array]:
        """The labels bridged to those `stride` away, and the errors of interpolating them."""
        break_counts = np.r_[0, np.cumsum(~self.is_bridged)]
        centres = stride + np.flatnonzero(break_counts[2 * stride :] == break_counts[: -2 * stride])
        before, after, times = centres - stride, centres + stride, self.times[:, None]
        fractions = (times[centres] - times[before]) / (times[after] - times[before])
        return centres, values[centres] - values[before] - fractions * (
            values[after] - values[before]
        )


def sample_column(
    bridges: Bridges, values: Array, period: float, data: SequenceData, rng: np.random.Generator
) -> Array:
    """Return one state column at `bridges.rows`, from its `values` at the labels."""
    values = (np.unwrap(values, period=period) if period else values)[:, None]
    drift = _fit_control_drift(bridges, values, data.controls)
    values = values - drift[bridges.labels]
    means = (bridges.interpolate_labels(values) + drift[bridges.rows])[:, 0]
    (centres, near), (_, far) = (bridges.compute_residuals(values, stride) for stride in (1, 2))
    if not len(far) or not (near_variance := np.mean(near**2)):
        return means
    ratio = max(np.mean(far**2) / near_variance, 1.0)
    roughness = max((1 / ratio - 1 / _SMOOTH_RATIO) / (1 / 2 - 1 / _SMOOTH_RATIO), 0.0)
    curvatures = np.zeros(values.shape)
    curvatures[centres] = near / (bridges.gaps[centres - 1] * bridges.gaps[centres])[:, None]
    shapes = bridges.fractions * (1 - bridges.fractions) * bridges.gaps[bridges.indices] ** 2
    means += max(1 - roughness, 0) * shapes * bridges.interpolate_labels(curvatures)[:, 0]
    if not roughness or not len(means):
        return means
    diffusion = roughness * 2 * near_variance / np.median(bridges.gaps[bridges.is_bridged])
    estimates, precision = means, 0.0
    signal_count = data.observations.shape[1] + data.controls.shape[1]
    if not period and len(values) >= _MIN_LABEL_COUNT and signal_count <= _MAX_SIGNAL_COUNT:
        estimates, precision = _regress_on_signals(
            bridges, values + drift[bridges.labels], data, rng
        )
    return means + _sample_deviations(bridges, diffusion, estimates - means, precision, rng)


def _fit_control_drift(bridges: Bridges, values: Array, controls: Array) -> Array:
    """(rows, 1), the part of the state that is linear in the integrated controls."""
    integrals = np.cumsum(_standardize_columns(controls) * bridges.elapsed[:, None], axis=0)
    residuals = bridges.compute_residuals(np.hstack([values, integrals[bridges.labels]]), 1)[1]
    if not 0 < _MIN_LABELS_PER_CONTROL * controls.shape[1] <= len(residuals):
        return np.zeros((len(controls), 1))
    return integrals @ solve_ridge(residuals[:, 1:], residuals[:, :1], _RIDGE)


def _regress_on_signals(
    bridges: Bridges, values: Array, data: SequenceData, rng: np.random.Generator
) -> tuple[Array, float]:
    """An unbiased estimate of the state at `bridges.rows`, and its held-out precision."""
    signals = _standardize_columns(np.hstack([data.observations, data.controls]))

    def build_windows(rows: Indices) -> Float32Array:
        adjacent = (rows[:, None] + _WINDOW_OFFSETS).clip(0, len(signals) - 1)
        return as_float32(signals[adjacent].reshape(len(rows), -1))

    stride = 1 + len(values) // _MAX_LABEL_COUNT
    mean, std = values.mean(), values.std() + np.finfo(float).tiny
    inputs, targets = build_windows(bridges.labels[::stride]), (values[::stride] - mean) / std
    folds = assign_folds(np.ones(len(targets), bool))
    problem = RegressionProblem(np.arange(inputs.shape[1]), inputs, targets, folds)
    regressor, held_out = fit_kernel_regressor(problem, _INPUT_SCALE, rng)
    slope = float(np.mean(held_out * targets))
    if slope < _MIN_SLOPE:
        return np.zeros(len(bridges.rows)), 0.0
    blocks = np.array_split(bridges.rows, 1 + len(bridges.rows) // _BLOCK_LENGTH)
    estimates = np.concatenate([regressor.predict(build_windows(rows))[:, 0] for rows in blocks])
    variance = np.mean(np.square(held_out - slope * targets)) + 1e-12
    return mean + std * estimates / slope, float((slope / std) ** 2 / variance)


def _sample_deviations(
    bridges: Bridges,
    diffusion: float,
    residuals: Array,
    precision: float,
    rng: np.random.Generator,
) -> Array:
    """A random walk that is 0 at the labels, given its noisy measurements `residuals`.

    The mode of the posterior with perturbed terms is an exact sample of it.
    """
    rows, weights = bridges.rows, 1 / (diffusion * bridges.elapsed)
    forces = rng.normal(size=len(weights)) * np.sqrt(weights)
    bands = [weights[rows] + weights[rows + 1] + precision, -weights[rows + 1]]
    bands[1] *= np.diff(rows, append=0) == 1
    measurements = precision * residuals + np.sqrt(precision) * rng.normal(size=len(rows))
    return solveh_banded(bands, forces[rows] - forces[rows + 1] + measurements, lower=True)


def _standardize_columns(table: Array) -> Array:
    masked = np.ma.masked_invalid(table)
    return np.ma.filled((masked - masked.mean(axis=0)) / masked.std(axis=0), 0)
