"""Regress each channel on the state, and tabulate its likelihood at the inducing states."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.kernels import Kernel
from kregbayes.models.folded_ridge import fit_folded_ridge, split_blocks
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inducing.data import TrainingTable, sample_rows
from kregbayes.models.inducing.grid import InducingGrid
from kregbayes.models.inducing.likelihood import IS_COUNT, OFFSET, SCALE
from kregbayes.models.inducing.regression import SEARCH_ROW_COUNT, StateBasis
from kregbayes.models.inputs.channels import ChannelScaler, PrincipalComponents
from kregbayes.models.regression.design import group_columns
from kregbayes.storage import stored_as

_RIDGES = np.array([1e-3, 0.03, 0.3, 3, 30])
_CENTRE_COUNTS = 128, 256
"""For one state column, and for more."""
_SCALE_RATIO = 1.15
"""A Student's scale over the mean absolute residual: 1.25 for a Gaussian, 1.05 at 5 degrees."""
_SCALE_BANDWIDTH = 0.15
"""In standard deviations of the states, of the local average of the residuals."""
_MIN_SCALE = 1e-3
"""In standard deviations of a channel."""
_MIN_RELATIVE_RATE = 0.1
"""A count's rate is at least this fraction of its mean, so that one count excludes no state."""


@stored_as("channel_reducer")
@dataclass(frozen=True)
class ChannelReducer:
    """Replaces a wide row by its principal components."""

    scaler: ChannelScaler
    components: PrincipalComponents

    def transform(self, observations: Array) -> Array:
        scaled, _ = self.scaler.transform(observations, self.scaler.create_state())
        return self.components.transform(scaled)[0]


@dataclass(frozen=True)
class Channels:
    """The training rows' channels, and the `columns` and `encoding` of a `LikelihoodTable`."""

    values: Array
    columns: Indices
    encoding: Array
    reducer: ChannelReducer | None

    @classmethod
    def fit(cls, observations: Array) -> Self:
        scaler = ChannelScaler.fit(observations)
        values, _ = scaler.transform(observations, scaler.create_state())
        if components := PrincipalComponents.fit(values, np.random.default_rng(0)):
            blocks = split_blocks(np.arange(len(values)))
            values = np.vstack([components.transform(values[rows])[0] for rows in blocks])
            columns = np.arange(values.shape[1])
            encoding = np.repeat([[0.0], [1.0], [0.0]], len(columns), axis=1)
            return cls(values, columns, encoding, ChannelReducer(scaler, components))
        is_count, encoding = scaler.count_increments > 0, np.empty((3, len(scaler.columns)))
        offsets = np.where(is_count, scaler.lower_bounds, 0)
        scales = np.where(is_count, scaler.count_increments, 1)
        encoding[OFFSET] = scaler.offsets + offsets * scaler.scales
        encoding[SCALE], encoding[IS_COUNT] = scales * scaler.scales, is_count
        return cls((values - offsets) / scales, scaler.columns, encoding, None)


@dataclass(frozen=True)
class ObservationMap:
    """Each channel's mean as a function of the state.

    Attributes:
        weights: (folds + 1, features, channels).
        magnitudes: the absolute held-out residuals at `rows` of `table`, with NaN where missing.
        loss: see `FoldedFit`.
    """

    table: TrainingTable
    channels: Channels
    basis: StateBasis
    weights: Array
    rows: Indices
    magnitudes: Array
    loss: float

    @classmethod
    def fit(
        cls,
        table: TrainingTable,
        channels: Channels,
        rows: Indices,
        kernel: Kernel | None,
        scale: float,
    ) -> Self:
        """Regress on `rows`; see `StateBasis.fit` for the kernel."""
        basis = StateBasis.fit(table, _CENTRE_COUNTS[table.states.shape[1] > 1], kernel, scale)
        sample = sample_rows(rows, SEARCH_ROW_COUNT)
        features, residuals = basis.transform(table.states[sample]), channels.values[sample]
        weights, loss = np.zeros((FOLD_COUNT + 1, features.shape[1], residuals.shape[1])), 0.0
        is_present = np.isfinite(channels.values)[rows]

        def compute_features(block: Indices) -> Array:
            if len(sample) == len(rows):
                return features[np.searchsorted(sample, block)]
            return basis.transform(table.states[block])

        for columns in group_columns(is_present, np.zeros(is_present.shape[1], bool)):
            fit = fit_folded_ridge(
                compute_features,
                channels.values[:, columns].__getitem__,
                rows[is_present[:, columns[0]]],
                table.folds,
                basis.penalty,
                _RIDGES,
            )
            weights[..., columns], loss = fit.weights, loss + fit.loss
            residuals[:, columns] -= fit.predict_held_out(features, table.folds[sample])
        return cls(table, channels, basis, weights, sample, np.abs(residuals), loss)

    def tabulate_parameters(self, grid: InducingGrid, fold: int, pooling: float) -> Float32Array:
        """`LikelihoodTable.parameters`. The overall scale counts as `pooling` local residuals."""
        means = self.basis.transform(grid.points) @ self.weights[fold]
        scales = self._estimate_scales(grid, fold, pooling)
        is_count = self.channels.encoding[IS_COUNT] > 0
        min_rates = _MIN_RELATIVE_RATE * np.abs(grid.prior @ means) + 1 / len(self.rows)
        means = np.where(is_count, np.maximum(means, min_rates), means)
        # A count's inverse scale only measures how unfamiliar a row is.
        inverse_scales = np.where(is_count, 1 / np.sqrt(np.abs(means) + 1), 1 / scales)
        log_scales = np.log(np.where(is_count, means, scales))
        return as_float32(np.transpose([means, inverse_scales, log_scales], (2, 0, 1)))

    def _estimate_scales(self, grid: InducingGrid, fold: int, pooling: float) -> Array:
        """(m, channels), from the residuals of the training rows near each inducing state."""
        is_present, magnitudes = np.isfinite(self.magnitudes), np.nan_to_num(self.magnitudes)
        overall = (magnitudes.sum(axis=0) + _MIN_SCALE) / is_present.sum(axis=0).clip(1)
        overall = np.where(is_present.any(axis=0), overall, 1.0)
        if pooling == np.inf:
            return np.tile(_SCALE_RATIO * overall + _MIN_SCALE, (len(grid.prior), 1))
        is_used = self.table.folds[self.rows] != fold
        totals = np.zeros((2, len(grid.prior), len(overall)))
        nearest = grid.find_nearest(self.table.coordinates[self.rows[is_used]])
        np.add.at(totals[0], nearest, magnitudes[is_used])
        np.add.at(totals[1], nearest, is_present[is_used])
        sums, counts = grid.compute_similarities(grid.spacings.clip(_SCALE_BANDWIDTH)) @ totals
        return _SCALE_RATIO * (sums + pooling * overall) / (counts + pooling) + _MIN_SCALE
