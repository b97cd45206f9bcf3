"""The observation model with which the hint is conditioned on each row's observation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.filters.regularization.geometry import StateGeometry
from kregbayes.filters.regularization.held_out import HeldOutRows
from kregbayes.filters.regularization.regression import FoldRegression, compute_residual_covariance
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.storage import stored_as

_MAX_CHANNEL_COUNT = 32
"""The noise covariance of more channels, such as pixels, cannot be estimated from few rows."""
_DIAGONAL_LOADING = 0.02
"""The fraction added to each noise variance, so that duplicate channels stay invertible."""
_MIN_RELATIVE_VARIANCE = 1e-8
"""Of a channel's variance, for the same purpose if the channels have no noise."""


@stored_as("sensor_model")
@dataclass(frozen=True)
class SensorModel:
    """A regression of the observation columns `channels` on the state and the control."""

    channels: Indices
    regression: FoldRegression
    noise_covariance: Array

    @classmethod
    def fit(cls, geometry: StateGeometry, rows: HeldOutRows) -> Self | None:
        """Return None if there are too many channels, or none that varies."""
        labelled = rows.sequence[rows.is_labelled]
        observations = labelled.observations
        channels = np.flatnonzero(np.fmax.reduce(observations) > np.fmin.reduce(observations))
        if len(channels) > _MAX_CHANNEL_COUNT:
            return None
        inputs = geometry.build_inputs(labelled.get_states(), labelled.controls)
        # Centred, so that the ridge of the intercept does not depend on a channel's offset.
        offsets = np.nanmean(observations[:, channels], axis=0)
        regression, residuals = FoldRegression.fit_relevances(
            inputs,
            observations[:, channels] - offsets,
            rows.folds[rows.is_labelled],
        )
        regression.weights[:, 0] += offsets
        is_fitted = np.isfinite(residuals).any(axis=0)
        if not is_fitted.any():
            return None
        covariance = compute_residual_covariance(residuals[:, is_fitted])
        floors = _MIN_RELATIVE_VARIANCE * np.nanvar(observations[:, channels[is_fitted]], axis=0)
        covariance += np.diag(_DIAGONAL_LOADING * covariance.diagonal() + floors)
        regression = replace(regression, weights=regression.weights[..., is_fitted])
        return cls(channels[is_fitted], regression, covariance)

    def drop_fold_fits(self) -> Self:
        return replace(self, regression=self.regression.drop_fold_fits())
