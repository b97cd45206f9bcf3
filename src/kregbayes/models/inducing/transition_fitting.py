"""Fit an `InducingTransition` to the pairs of consecutive training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices, as_float32
from kregbayes.inference.kernels import Kernel, KernelSample
from kregbayes.inference.ridge import select_inducing_points, solve_ridge_path
from kregbayes.models.folded_ridge import FoldedFit, accumulate_moments, fit_folded_ridge
from kregbayes.models.inducing.data import TrainingTable, sample_rows
from kregbayes.models.inducing.embedding import KernelFeatureMap
from kregbayes.models.inducing.grid import InducingGrid
from kregbayes.models.inducing.regression import SEARCH_ROW_COUNT, StateBasis
from kregbayes.models.inducing.transition import MIN_NOISE_STD, InducingTransition
from kregbayes.storage import stored_as

_MAX_CONTROL_RANK, _CONTROL_LANDMARK_COUNT = 12, 64
_MIN_CONTROL_Z_SCORE = 3.0
"""Of a correlation. One in 400 irrelevant controls exceeds it."""
_MAX_CONTROL_FEATURE = 30.0
"""In standard deviations. It keeps a prediction finite."""
_MAX_FEATURE_COUNT, _MAX_CENTRE_COUNT = 320, 96
"""The first bounds the products of the state's and the controls' features."""
_BANDWIDTHS = (0.3, 0.8, 2.0)
"""In standard deviations of the states."""
_RIDGES = np.array([1e-3, 0.03, 1, 30, 1e3, 1e5])
_MAX_STEP_QUANTILE = 0.98
"""A step of over twice this quantile is an interruption of the recording, and is not learned."""


@stored_as("control_encoder")
@dataclass(frozen=True)
class ControlEncoder:
    """1, then the whitened controls or, with a `feature_map`, their whitened kernel features."""

    feature_map: KernelFeatureMap | None
    offsets: Array
    projection: Array

    @classmethod
    def fit(cls, table: TrainingTable, kernel: Kernel | None) -> Self:
        controls = table.controls
        feature_map, rows = None, controls[sample_rows(np.arange(len(controls)), SEARCH_ROW_COUNT)]
        if kernel:
            sample = kernel.bind_points(rows)
            indices = select_inducing_points(
                as_float32(sample.coordinates), _CONTROL_LANDMARK_COUNT, np.random.default_rng(0)
            )
            landmarks = KernelSample(sample.kernel, rows[indices])
            feature_map = KernelFeatureMap.fit(landmarks, rows, _MAX_CONTROL_RANK)
            controls = feature_map.transform(rows)
        offsets, stds = controls.mean(axis=0), controls.std(axis=0)
        # Kernel features keep their relative scales, which define the kernel's smoothness.
        scales = stds.max() if kernel else np.where(stds > 1e-12 * np.abs(offsets), stds, np.inf)
        scales = np.maximum(scales, 1e-300) * np.ones(len(stds))
        standardized = (controls - offsets) / scales
        directions = np.linalg.eigh(standardized.T @ standardized)[1][:, ::-1]
        if len(directions) > _MAX_CONTROL_RANK:
            # The principal components alone would drop most of one relevant control among many.
            relevant = _compute_relevant_directions(table, standardized)
            directions = np.linalg.qr(np.hstack([relevant, directions])).Q
        return cls(feature_map, offsets, directions[:, :_MAX_CONTROL_RANK] / scales[:, None])

    def transform(self, controls: Array) -> Array:
        values = self.feature_map.transform(controls) if self.feature_map else controls
        features: Array = np.ones((len(controls), 1 + self.projection.shape[1]))
        features[:, 1:] = (values - self.offsets) @ self.projection
        return features.clip(-_MAX_CONTROL_FEATURE, _MAX_CONTROL_FEATURE)


def _compute_relevant_directions(table: TrainingTable, controls: Array) -> Array:
    """(c, at most d): the standardised `controls`' significant correlations with the increments."""
    rows = sample_rows(table.successor_rows, SEARCH_ROW_COUNT)
    increments = table.geometry.subtract(table.coordinates[rows], table.coordinates[rows - 1])
    increments -= increments.mean(axis=0)
    moments = controls[rows].T @ increments
    moments *= np.abs(moments) > _MIN_CONTROL_Z_SCORE * np.linalg.norm(increments, axis=0)
    return moments[:, moments.any(axis=0)]


@dataclass(frozen=True)
class TransitionDesign:
    """The inputs of a transition's regression: the products of the state's and control features."""

    table: TrainingTable
    encoder: ControlEncoder
    basis: StateBasis

    @classmethod
    def fit(
        cls, table: TrainingTable, encoder: ControlEncoder, kernel: Kernel | None, scale: float
    ) -> Self:
        """See `StateBasis.fit`."""
        count = min(_MAX_CENTRE_COUNT, _MAX_FEATURE_COUNT // (1 + encoder.projection.shape[1]))
        return cls(table, encoder, StateBasis.fit(table, count, kernel, scale))

    @property
    def penalty(self) -> Array:
        identity = np.eye(1 + self.encoder.projection.shape[1])
        return np.kron(self.basis.penalty, identity).astype(float)

    def compute_features(self, rows: Indices) -> Array:
        """Of the transitions into `rows`."""
        states = self.basis.transform(self.table.states[rows - 1])
        controls = self.encoder.transform(self.table.controls[rows])
        products: Array = states[:, :, None] * controls[:, None]
        return products.reshape(len(rows), states.shape[1] * controls.shape[1])

    def evaluate_weights(self, grid: InducingGrid, weights: Array) -> Array:
        """(m, q, outputs): the coefficient of each control feature at each inducing state."""
        states = self.basis.transform(grid.points)
        return np.tensordot(states, weights.reshape(states.shape[1], -1, weights.shape[1]), 1)

    def fit_operator(self, grid: InducingGrid, rows: Indices, ridge: float) -> Array:
        """The paper's operator: a regression of the successor's nearest inducing state."""
        identity, coordinates = np.eye(len(grid.prior)), self.table.coordinates
        gram, moment, _ = accumulate_moments(
            self.compute_features,
            lambda block: identity[grid.find_nearest(coordinates[block])],
            rows,
        )
        weights = solve_ridge_path(gram, moment, self.penalty, np.array([ridge * len(rows)]))
        return self.evaluate_weights(grid, weights[0])


@dataclass(frozen=True)
class IncrementModel:
    """The mean rate of change of the state's coordinates, and the noise of one training step.

    Attributes:
        ridge: λ, which multiplies the number of rows; the median over the state columns.
        residual_stds, increment_stds: the noise with the mean rate, and without it.
    """

    design: TransitionDesign
    weights: Array
    ridge: float
    residual_stds: Array
    increment_stds: Array

    @classmethod
    def fit(
        cls,
        table: TrainingTable,
        encoder: ControlEncoder,
        kernel: Kernel | None,
        ridge: float | None,
    ) -> Self:
        """Select the bandwidth and the ridge, unless they are given, and fit on all rows."""
        designs = [
            TransitionDesign.fit(table, encoder, kernel, scale)
            for scale in _BANDWIDTHS[: 1 if kernel else None]
        ]
        steps = table.elapsed[table.successor_rows]
        all_rows = table.successor_rows[steps <= 2 * np.quantile(steps, _MAX_STEP_QUANTILE)]
        rows = sample_rows(all_rows, SEARCH_ROW_COUNT)
        roots = np.sqrt(table.elapsed)[:, None]

        # The noise of an increment has a variance in proportion to its duration.
        def compute_targets(block: Indices) -> Array:
            coordinates = table.coordinates
            return (
                table.geometry.subtract(coordinates[block], coordinates[block - 1]) / roots[block]
            )

        def fit_design(design: TransitionDesign, rows: Indices) -> FoldedFit:
            return fit_folded_ridge(
                lambda block: design.compute_features(block) * roots[block],
                compute_targets,
                rows,
                table.folds,
                design.penalty,
                _RIDGES if ridge is None else np.array([ridge * len(rows)]),
            )

        design = min(designs, key=lambda item: fit_design(item, rows).loss)
        fit, targets = fit_design(design, all_rows), compute_targets(rows)
        features = design.compute_features(rows) * roots[rows]
        residuals = targets - fit.predict_held_out(features, table.folds[rows])
        stds = np.sqrt(np.mean(np.square([residuals, targets]), axis=1)) + MIN_NOISE_STD
        return cls(
            design, fit.weights, ridge or float(np.median(fit.ridges)) / len(all_rows), *stds
        )

    def build_transition(
        self, grid: InducingGrid, fold: int, noise_scale: float, *, has_drift: bool
    ) -> InducingTransition:
        drifts = self.design.evaluate_weights(grid, self.weights[fold])
        return InducingTransition(
            coordinates=as_float32(grid.coordinates.T),
            periods=grid.geometry.periods,
            spacings=grid.spacings,
            volumes=as_float32(grid.volumes),
            drifts=drifts * has_drift,
            noise_stds=noise_scale * (self.residual_stds if has_drift else self.increment_stds),
            velocities=np.zeros((1, drifts.shape[2])),
            switch_probabilities=np.ones((1, 1)),
            operator=np.empty((0, 0, 0), np.float32),
        )
