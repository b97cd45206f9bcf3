"""The fitted components of the paper's filter, and the moments of a posterior under them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kregbayes.filters.kernel_bayes.exact.range_detector import RangeDetector
from kregbayes.filters.kernel_bayes.exact.transition import EmbeddingTransitionModel
from kregbayes.filters.layout import Layout
from kregbayes.inference.arrays import Array
from kregbayes.inference.moments import append_angle_features, compute_moments
from kregbayes.inference.rules import HintPoints, KernelBayesRule
from kregbayes.inference.signed_weights import is_outside
from kregbayes.models.calibration.power_law import PowerLawCalibrator, calibrate_covariance
from kregbayes.storage import stored_as

_RANGE_MARGIN = 0.05
"""As a fraction of the training states' range. KBR has diverged if its mean is further outside."""


@stored_as("kernel_bayes_model")
@dataclass(frozen=True)
class KernelBayesModel:
    """The learned parameters of `KernelBayesFilter`.

    Attributes:
        min_kernel_value: an observation is unfamiliar if all of k(x) is below this.
    """

    layout: Layout
    transition_model: EmbeddingTransitionModel
    calibrator: PowerLawCalibrator
    min_kernel_value: float
    hint_weight: float

    @property
    def rule(self) -> KernelBayesRule:
        return self.transition_model.rule

    @cached_property
    def range_detector(self) -> RangeDetector:
        """Derived from the training sample, so that models of earlier releases have one too."""
        rule = self.rule
        return RangeDetector.fit(
            rule.states_.points, rule.observations_.points, self.layout.periods
        )

    def is_mean_in_range(self, weights: Array) -> bool:
        """Whether the mean under `weights` is within `_RANGE_MARGIN` of the training range."""
        return not is_outside(weights @ self.rule.states_.points, *self._mean_bounds)

    def compute_moments(
        self, weights: Array, hint_points: HintPoints, steps_since_update: float = 0.0
    ) -> tuple[Array, Array]:
        """Return the mean and calibrated covariance of a posterior whose weights sum to 1."""
        layout, calibrator, features = self.layout, self.calibrator, self._state_features
        if hint_points is not None:
            features = np.hstack([features, append_angle_features(hint_points[0], layout.periods)])
            weights = np.concatenate([weights, hint_points[1]])
        mean, covariance = compute_moments(
            features, weights, layout.periods, layout.angle_lower_bounds
        )
        calibrate_covariance(
            covariance, calibrator.training_variances, calibrator.exponents, steps_since_update
        )
        if hint_points is not None:
            covariance += np.diag(hint_points[1] @ hint_points[1] * calibrator.hint_variances)
        return mean, covariance

    @cached_property
    def _state_features(self) -> Array:
        return append_angle_features(self.rule.states_.points, self.layout.periods)

    @cached_property
    def _mean_bounds(self) -> tuple[Array, Array]:
        states = self.rule.states_.points
        ranges = np.ptp(states, axis=0)
        is_bounded = (ranges > 0) & (self.layout.periods == 0)
        margins = np.where(is_bounded, _RANGE_MARGIN * ranges, np.inf)
        return states.min(axis=0) - margins, states.max(axis=0) + margins
