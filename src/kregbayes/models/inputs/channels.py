"""From raw observations to standardised channels: outlier gating, and PCA for wide tables."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Float32Array, Indices, as_float32, quantize
from kregbayes.inference.svd import compute_randomized_svd
from kregbayes.models.inputs.events import (
    MAX_EVENT_DISTANCE,
    OUTLIER_DISTANCE,
    EventGate,
    Evidence,
    compute_trimmed_range,
    measure_excess,
)
from kregbayes.models.state_scaler import sort_columns_by_shape
from kregbayes.storage import stored_as

# The observation model's cost is quadratic in the channels, so wider tables are reduced by PCA.
_MAX_CHANNEL_COUNT, _COMPONENT_COUNT = 128, 40
_MIN_CODE_MAGNITUDE = 5.0
"""In standard deviations: a range is at least 2 wide, so a smaller value is within the gate."""
_MAX_MEAN_COUNT = 10
"""Larger counts are nearly Gaussian."""
_COUNT_MARGIN = 4
"""Counts added to a column's training range, since high counts are rare."""
_MAX_SAMPLE_SIZE = 20_000_000
"""Larger tables are subsampled, to bound the memory of a fit."""
_IMPUTATION_ITERATION_COUNT = 3
LAST_VALUE = 2
"""The index in a `ChannelScaler`'s state."""


@stored_as("duplicate_columns")
class Duplicates(NamedTuple):
    """Once standardised, each of `columns` equals the kept column at its index in `targets`."""

    columns: Indices
    offsets: Array
    scales: Array
    targets: Indices

    @classmethod
    def from_correlation(
        cls, columns: Indices, offsets: Array, scales: Array, correlation: Array
    ) -> Self | None:
        """`correlation` is with each kept column."""
        if not len(columns):
            return None
        targets = np.abs(correlation).argmax(axis=1)
        signs = np.sign(correlation[np.arange(len(columns)), targets])
        return cls(columns, offsets, scales * signs, targets)


@stored_as("channel_scaler")
@dataclass(frozen=True)
class ChannelScaler:
    """Standardises columns, and rejects a value far from both their range and the previous value.

    Attributes:
        columns: the indices of the columns that are neither constant nor duplicates. Their order
            and signs are derived from their values, so that the model depends on neither.
        lower_bounds, upper_bounds: the standardised training range, without its extreme 0.5%.
        count_increments: the standardised size of one count above `lower_bounds`; 0 for a
            continuous column.
        duplicates: stand in for the kept columns where those are missing.
        event_gate: restores the rejected values that may be real.
    """

    columns: Indices
    offsets: Array
    scales: Array
    lower_bounds: Array
    upper_bounds: Array
    count_increments: Array
    duplicates: Duplicates | None = None
    event_gate: EventGate | None = None

    @classmethod
    def fit(cls, table: Array, is_event: Mask | None = None) -> Self:
        """An extreme value is no outlier in a row of `is_event`; see `find_events`."""
        stride = 1 + table.size // _MAX_SAMPLE_SIZE
        events, table = table[:0] if is_event is None else table[is_event], table[::stride]
        minima, maxima = (ufunc.reduce(table, initial=np.nan) for ufunc in (np.fmin, np.fmax))
        columns = np.flatnonzero(maxima - minima > 1e-12 * np.abs(maxima))
        table, minima, maxima = table[:, columns], minima[columns], maxima[columns]
        low, high = _extend_range(compute_trimmed_range(table), events[:, columns])
        clipped = table.clip(2 * low - high, 2 * high - low)
        offsets, scales = np.nanmean(clipped, axis=0), np.nanstd(clipped, axis=0)
        if len(columns) > _MAX_CHANNEL_COUNT:
            bounds = (np.array([low, high]) - offsets) / scales
            return cls(columns, offsets, scales, bounds[0], bounds[1], np.zeros(len(columns)))
        increments = np.array([_detect_count_increment(column) for column in table.T])
        low, high = np.where(increments > 0, minima, low), high + _COUNT_MARGIN * increments
        scaled = np.nan_to_num((clipped - offsets) / scales)
        signs = np.where((increments == 0) & (np.mean(scaled**3, axis=0) < -1e-6), -1, 1)
        scales, order = scales * signs, sort_columns_by_shape(scaled)
        scaled = scaled[:, order] * signs[order] / np.sqrt(np.isfinite(table[:, order]).sum(axis=0))
        correlation = scaled.T @ scaled
        is_duplicate = np.tril(np.abs(correlation) > 1 - 1e-9, -1).any(axis=1)
        kept, dropped = order[~is_duplicate], order[is_duplicate]
        low, high = np.sort((np.array([low, high]) - offsets) / scales, axis=0)[:, kept]
        return cls(
            *(columns[kept], offsets[kept], scales[kept], low, high, (increments / scales)[kept]),
            Duplicates.from_correlation(
                columns[dropped],
                offsets[dropped],
                scales[dropped],
                correlation[is_duplicate][:, ~is_duplicate],
            ),
            EventGate.fit(
                table[:, kept],
                (table[:, kept] - offsets[kept]) / scales[kept],
                np.array([low, high]),
                correlation[~is_duplicate][:, ~is_duplicate],
            ),
        )

    def create_state(self) -> Array:
        """Each column's last accepted value, the number of rows since, and its last value."""
        return np.zeros((3, len(self.columns)))

    def transform(self, table: Array, state: Array) -> tuple[Array, Mask]:
        """The standardised values, with NaN for outliers, and the rows that had an outlier."""
        bounds, table = (self.lower_bounds, self.upper_bounds), self._fill_columns(table)
        return _scale_and_gate(table, self.columns, self.offsets, self.scales, *bounds, state)

    def restore_events(
        self, table: Array, gated: Array, has_outlier: Mask, evidence: Evidence
    ) -> Array:
        """The result of `transform`, for a model that can follow a value beyond the gate."""
        is_ordinary = not has_outlier.any() and not np.any(np.abs(gated) > _MIN_CODE_MAGNITUDE)
        if self.event_gate is None or is_ordinary:
            return gated
        raw, bounds = (
            self._fill_columns(table)[:, self.columns],
            (self.lower_bounds, self.upper_bounds),
        )
        values = quantize((raw - self.offsets) / self.scales)
        return self.event_gate.select_values(raw, values, gated, np.array(bounds), evidence)

    def _fill_columns(self, table: Array) -> Array:
        if self.duplicates is None:
            return table
        table, duplicates = table.copy(), self.duplicates
        scaled = (table[:, duplicates.columns] - duplicates.offsets) / duplicates.scales
        for k, values in zip(duplicates.targets, scaled.T, strict=True):
            is_missing = np.isnan(table[:, self.columns[k]])
            table[is_missing, self.columns[k]] = (
                self.offsets[k] + self.scales[k] * values[is_missing]
            )
        return table


def _extend_range(bounds: Array, events: Array) -> Array:
    """Include the `events` that the gate would reject, unless they are absurd."""
    excess = measure_excess(events, bounds)
    rows = np.vstack(
        [bounds, np.where((excess > 1) & (excess < MAX_EVENT_DISTANCE), events, np.nan)]
    )
    return np.array([np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)])


def _detect_count_increment(column: Array) -> float:
    """The size of one count, if the values are small multiples of it and vary as counts do."""
    values = column[np.isfinite(column)]
    levels = np.unique(values)
    increment = np.diff(levels).min()
    if not np.mean(values - levels[0]) < _MAX_MEAN_COUNT * increment:
        return 0.0
    counts = (values - levels[0]) / increment
    is_integral = np.abs(counts - np.round(counts)).max() < 0.01
    return (
        float(increment) if is_integral and np.mean(np.diff(counts) ** 2) > counts.mean() else 0.0
    )


@compiled
def _scale_and_gate(
    table: Array,
    columns: Indices,
    offsets: Array,
    scales: Array,
    low: Array,
    high: Array,
    state: Array,
) -> tuple[Array, Mask]:
    values, has_outlier = np.empty((len(table), len(columns))), np.zeros(len(table), np.bool_)
    for row in range(len(table)):
        for j in range(len(columns)):
            value = quantize((table[row, columns[j]] - offsets[j]) / scales[j])
            state[LAST_VALUE, j] = value
            threshold = OUTLIER_DISTANCE * (high[j] - low[j])
            state[1, j] += 1
            is_outside = max(low[j] - value, value - high[j]) > threshold
            # A drifting value may leave the range, so the gate widens as a random walk's does.
            if is_outside and abs(value - state[0, j]) > threshold * np.sqrt(state[1, j]):
                value, has_outlier[row] = np.nan, True
            if not np.isnan(value):
                state[0, j], state[1, j] = value, 0
            values[row, j] = value
    return values, has_outlier


@stored_as("principal_components")
@dataclass(frozen=True)
class PrincipalComponents:
    """The leading `directions` (columns, components), and the scores' standard deviations."""

    directions: Float32Array
    scales: Array

    @classmethod
    def fit(cls, values: Array, rng: np.random.Generator) -> Self | None:
        """None for a table that needs no reduction."""
        if values.shape[1] <= _MAX_CHANNEL_COUNT:
            return None
        sample = as_float32(np.nan_to_num(values[:: 1 + values.size // _MAX_SAMPLE_SIZE]))
        singular_values, directions = compute_randomized_svd(sample, _COMPONENT_COUNT, rng)
        kept = singular_values > 1e-4 * singular_values[0]
        return cls(as_float32(directions[:, kept]), singular_values[kept] / np.sqrt(len(sample)))

    def transform(self, values: Array) -> tuple[Array, Array]:
        """Each row's standardised scores, and its mean squared reconstruction error.

        Missing columns are imputed iteratively from the scores of the others.
        """
        is_missing = np.isnan(values)
        filled = as_float32(np.where(is_missing, 0, values))
        scores = filled @ self.directions
        if is_missing.any():
            present_fractions = as_float32(1 - is_missing.mean(axis=1, keepdims=True))
            for _ in range(_IMPUTATION_ITERATION_COUNT):
                residuals = np.where(is_missing, 0, filled - scores @ self.directions.T)
                scores += residuals @ self.directions / np.maximum(present_fractions, 0.5)
            scores[present_fractions[:, 0] == 0] = np.nan
        errors = np.square(filled).sum(axis=1) - np.square(filled @ self.directions).sum(axis=1)
        return scores / self.scales, errors.astype(float) / values.shape[1]
