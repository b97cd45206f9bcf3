"""The standardised coordinates in which the learned models represent a state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices, as_float32, quantize
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.moments import append_angle_features
from kregbayes.storage import stored_as


def sort_columns_by_shape(standardized: Array) -> Indices:
    """An order, by third absolute moment, that does not depend on the columns' given order."""
    return np.argsort(np.nanmean(np.abs(standardized) ** 3, axis=0).round(6), kind="stable")


def _reduce_angles(states: Array, periods: Array) -> Array:
    """An exact remainder, since subtracting whole periods from a huge angle leaves a huge error."""
    return np.fmod(states, np.where(periods > 0, periods, np.inf))


@stored_as("state_scaler")
@dataclass(frozen=True)
class StateScaler:
    """Centres the states, with linear columns at unit variance and angles in radians.

    Attributes:
        order: the user's column index of each scaled column.
        periods: 2π for an angle, otherwise 0.
        variances: of each scaled column in training.
    """

    order: Indices
    offsets: Array
    scales: Array
    periods: Array
    variances: Array

    @classmethod
    def fit(cls, states: Array, periods: Array) -> Self:
        is_angle = periods > 0
        radii = np.where(is_angle, periods / (2 * np.pi), 1.0)
        states = _reduce_angles(states, periods)
        circular_means = np.angle(np.nanmean(np.exp(1j * states / radii), axis=0)) * radii
        offsets = np.where(is_angle, circular_means, np.nanmean(states, axis=0))
        deviations = compute_difference(states, offsets, periods)
        stds = np.sqrt(np.nanmean(np.square(deviations), axis=0))
        scales = np.where(is_angle, radii, np.maximum(stds, 1e-12 * np.abs(offsets) + 1e-100))
        variances = as_float32(np.square(stds / scales) + 1e-12).astype(float)
        order = sort_columns_by_shape(deviations / np.maximum(stds, 1e-100))
        scaled_periods = np.where(is_angle, 2 * np.pi, 0.0)
        return cls(order, offsets[order], scales[order], scaled_periods[order], variances[order])

    @cached_property
    def angle_indices(self) -> Indices:
        return np.flatnonzero(self.periods)

    @cached_property
    def continuous_indices(self) -> Indices:
        """The columns of `append_angle_features` that do not wrap: all but the angles."""
        return np.flatnonzero(np.r_[self.periods == 0, np.ones(2 * len(self.angle_indices))])

    @cached_property
    def stds(self) -> Array:
        """Of the training states, in the user's units and order."""
        return (self.scales * np.sqrt(self.variances))[self._inverse_order]

    def transform_bounds(self, bounds: Array) -> Array:
        """As `transform`, for `bounds` (2, d), which may be infinite."""
        return (bounds[:, self.order] - self.offsets) / self.scales

    def transform(self, states: Array) -> Array:
        scaled = (states[..., self.order] - self.offsets) / self.scales
        scaled = _reduce_angles(scaled, self.periods)
        return quantize(self.subtract(scaled, np.zeros(1)))

    def inverse_transform(self, states: Array) -> Array:
        return (states * self.scales + self.offsets)[:, self._inverse_order]

    def inverse_transform_moments(self, moments: Moments) -> Moments:
        order = self._inverse_order
        covariances = moments.covariances * (self.scales[:, None] * self.scales)
        return Moments(self.inverse_transform(moments.means), covariances[:, order[:, None], order])

    def subtract(self, first: Array, second: Array) -> Array:
        """`first` − `second` for scaled states, with angles along the shorter arc."""
        return compute_difference(first, second, self.periods)

    def append_angle_features(self, states: Array) -> Array:
        """Scaled states (n, d), followed by each angle's cosine and sine."""
        return append_angle_features(states, self.periods).T

    def encode_targets(self, states: Array) -> Array:
        """Scaled states as regression targets: continuous, and of similar variance."""
        angle_variances = np.repeat(self.variances[self.angle_indices].clip(0, 1), 2)
        stds = np.maximum(np.sqrt(np.r_[self.variances, angle_variances]), 1e-3)
        return (self.append_angle_features(states) / stds)[:, self.continuous_indices]

    def decode_targets(self, targets: Array) -> Array:
        if not len(self.angle_indices):
            return targets
        start = len(self.periods) - len(self.angle_indices)
        states = np.empty((len(targets), len(self.periods)))
        states[:, self.periods == 0] = targets[:, :start]
        states[:, self.angle_indices] = np.arctan2(targets[:, start + 1 :: 2], targets[:, start::2])
        return states

    @cached_property
    def _inverse_order(self) -> Indices:
        return np.argsort(self.order)
