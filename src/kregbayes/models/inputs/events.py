"""Distinguish a rare real event from an outlier, by what corroborates it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.storage import stored_as

OUTLIER_DISTANCE, MAX_EVENT_DISTANCE = 2.0, 25.0
"""In widths of a column's training range. Beyond the second, a value needs confirmation."""
_MIN_EVENT_EXCESS = 0.25
_MIN_WITNESS_CORRELATION, _MAX_INTEGER_SHARE = 0.4, 0.2
_MAX_DISAGREEMENT = 0.3
"""Of two correlated columns' standardised values, relative to their magnitude."""


def compute_trimmed_range(table: Array) -> Array:
    """(2, columns): without the extreme 0.5% on each side, unless that leaves a single value."""
    ordered, counts = np.sort(table, axis=0), np.isfinite(table).sum(axis=0)
    tails, columns = (counts + 100) // 200, np.arange(table.shape[1])
    bounds = ordered[[tails, counts - 1 - tails], columns]
    return np.where(bounds[1] > bounds[0], bounds, ordered[[0 * tails, counts - 1], columns])


def measure_excess(values: Array, bounds: Array) -> Array:
    """The distance outside `bounds` (2, columns), in their widths; negative inside."""
    return np.maximum(bounds[0] - values, values - bounds[1]) / (bounds[1] - bounds[0] + 1e-300)


def find_events(states: Array) -> Mask:
    """Mark the rows at which the state, or its change from or to an adjacent row, is extreme."""
    values = np.hstack([states, np.diff(states, axis=0, prepend=states[:1])])
    is_extreme = (measure_excess(values, compute_trimmed_range(values)) > _MIN_EVENT_EXCESS).any(1)
    return np.asarray(is_extreme | np.roll(is_extreme, -1))


class Evidence(NamedTuple):
    """What confirms an extreme value, beside the other columns of its table.

    Attributes:
        previous_values: (columns,), standardised, of the row before the first.
        has_cause: (rows,), whether a control and an observation jump together.
    """

    previous_values: Array
    has_cause: Mask


@stored_as("event_gate")
@dataclass(frozen=True)
class EventGate:
    """Accepts an extreme value unless other columns, or its column's record, contradict it.

    Attributes:
        is_reliable: (columns,), false if the column had an outlier in training.
        is_witness: (columns, columns), whether two are correlated.
        is_continuous: (columns,), whether its values are seldom integers.
    """

    is_reliable: Mask
    is_witness: Mask
    is_continuous: Mask

    @classmethod
    def fit(cls, raw: Array, values: Array, bounds: Array, correlation: Array) -> Self:
        """`values` are the standardised `raw` ones."""
        is_witness = np.abs(correlation) > _MIN_WITNESS_CORRELATION
        np.fill_diagonal(is_witness, False)
        is_reliable = ~np.any(measure_excess(values, bounds) > OUTLIER_DISTANCE, axis=0)
        integer_shares = np.sum(raw == np.rint(raw), axis=0) / np.isfinite(raw).sum(axis=0)
        return cls(is_reliable, is_witness, integer_shares < _MAX_INTEGER_SHARE)

    def select_values(
        self, raw: Array, values: Array, gated: Array, bounds: Array, evidence: Evidence
    ) -> Array:
        """`gated` with the `values` that may be events, and without the error codes.

        The extreme witnesses of a value must outnumber those within their ranges.
        """
        excess, witnesses = measure_excess(values, bounds), self.is_witness.astype(float)
        votes = np.nan_to_num(np.sign(excess - _MIN_EVENT_EXCESS)) @ witnesses
        is_alone = np.isfinite(values) @ witnesses == 0
        # An error code repeats exactly, whereas a real level varies by its noise.
        steps = np.abs(np.diff(values, axis=0, prepend=evidence.previous_values[None]))
        max_steps = np.maximum(OUTLIER_DISTANCE * (bounds[1] - bounds[0]), np.abs(values) / 2)
        is_persistent = (steps > 0) & (steps < max_steps)
        is_confirmed = is_persistent | evidence.has_cause[:, None]
        is_confirmed |= self._find_consistent_values(raw, values, excess)
        is_near = excess < MAX_EVENT_DISTANCE
        is_event = np.where(
            is_near,
            (votes > 0) | (is_alone & (self.is_reliable | is_confirmed)),
            is_confirmed & ((votes > 0) | is_alone),
        )
        # A real event is almost never an integer, as 0 and 99 are.
        is_code = self.is_continuous & (raw == np.rint(raw)) & (excess > OUTLIER_DISTANCE)
        is_code &= ~is_persistent
        return np.where(is_code, np.nan, np.where(np.isnan(gated) & is_event, values, gated))

    def _find_consistent_values(self, raw: Array, values: Array, excess: Array) -> Mask:
        """Mark the far values that a witness has too, in standard deviations but not as a code."""
        result = np.zeros(values.shape, bool)
        for row in np.flatnonzero((excess >= MAX_EVENT_DISTANCE).any(axis=1)):
            magnitudes = np.abs(values[row])
            is_close = np.abs(magnitudes - magnitudes[:, None]) < _MAX_DISAGREEMENT * magnitudes
            result[row] = np.any(is_close & self.is_witness & (raw[row] != raw[row, :, None]), 0)
        return result
