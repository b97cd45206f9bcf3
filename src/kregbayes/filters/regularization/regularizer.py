"""Combine a learned filter's estimates with the hints."""

from dataclasses import dataclass

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.regularization.geometry import StateGeometry
from kregbayes.filters.regularization.hint_filter import HintFilter, HintState, Row
from kregbayes.inference.arrays import Array
from kregbayes.inference.mixtures import Moments
from kregbayes.models.calibration.inflation import InflationCalibrator
from kregbayes.storage import stored_as


@stored_as("hint_regularizer")
@dataclass(frozen=True)
class HintRegularizer:
    """Moves each column's estimate towards its hint, by the fraction `weights` (d,).

    Attributes:
        is_forecasting: whether the hint model alone predicts the rows without an observation.
    """

    hint_filter: HintFilter
    weights: Array
    calibrator: InflationCalibrator
    is_forecasting: bool

    def regularize_row(self, previous: Estimates | None, state: HintState, row: Row) -> Estimates:
        """Return the estimate of `row`; `previous` is this method's result for the previous row."""
        if previous is None or not row.is_gap:
            return self.interpolate_estimate(row.estimate, state)
        if not self.is_forecasting:
            return row.estimate
        prediction = self.hint_filter.predict(previous.mean, previous.covariance, row)
        return self._replace_moments(row.estimate, prediction.mean, prediction.covariance)

    def interpolate_estimate(self, estimate: Estimates, state: HintState) -> Estimates:
        """Return one row's calibrated combination of `estimate` and the hint `state`."""
        weights = self.weights * state.is_hinted
        if not weights.any():
            return estimate
        mean, covariance = interpolate_moments(
            Moments(estimate.mean, estimate.covariance),
            Moments(state.mean, state.reported_covariance),
            weights,
            self.hint_filter.dynamics.geometry,
        )
        calibrated = self.calibrator.calibrate_covariances(covariance[None], np.ones(1))[0]
        # A column without a hint keeps the filter's variance, which is calibrated already.
        factors = np.where(weights > 0, 1.0, estimate.std / np.sqrt(calibrated.diagonal()))
        return self._replace_moments(estimate, mean, calibrated * np.outer(factors, factors))

    def _replace_moments(self, estimate: Estimates, mean: Array, covariance: Array) -> Estimates:
        mean = self.hint_filter.dynamics.layout.wrap_angles(mean)
        return Estimates(mean, covariance, estimate.unfamiliar, estimate.lost)


def interpolate_moments(
    estimates: Moments, hints: Moments, weights: Array, geometry: StateGeometry
) -> Moments:
    """Interpolate with `weights` (..., d). The covariances stay positive semidefinite."""
    means = estimates.means + weights * geometry.subtract(hints.means, estimates.means)
    covariances = [
        item.covariances * np.sqrt(shares[..., :, None] * shares[..., None, :])
        for item, shares in ((estimates, 1 - weights), (hints, weights))
    ]
    return Moments(means, covariances[0] + covariances[1])
