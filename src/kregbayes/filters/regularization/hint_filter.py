"""A cubature Kalman filter on the hint model, whose mean is each row's hint.

The learned filter's estimate is a poor measurement for it, since that already integrates the past
rows. So it is updated with the observations, and only weakly with that estimate.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.regularization.bounds import is_near_bound
from kregbayes.filters.regularization.dynamics import HintDynamics
from kregbayes.filters.regularization.sensors import SensorModel
from kregbayes.filters.stream import Hint
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.embedding import Hints
from kregbayes.inference.gaussian import condition_gaussian
from kregbayes.storage import stored_as

_OUTLIER_SCORE = 9.0
"""A mean squared normalised innovation of three standard deviations."""
_MAX_SCORE, _SCORE_RATE = 25.0, 0.2
"""Of the scores' moving average: two or three outliers in a row, but not one, cause a reset."""
_FORGETTING_POWER = 2.0
"""Without sensors, an estimate's weight grows with this power of its row index, since the learned
filter's first estimates are its worst, and are part of the later ones."""
_DISAGREEMENT_RATE, _DISAGREEMENT_SHARE = 0.1, 0.5
"""The rate follows an excursion from the training range. Each filter gets half of the variance."""


class Row(NamedTuple):
    """One row's inputs, with the learned filter's `estimate` and the user's `hint`."""

    observation: Array
    control: Array
    elapsed: float
    estimate: Estimates
    hint: Hint = None
    fold: int = 0

    @property
    def is_gap(self) -> bool:
        return self.hint is None and bool(np.isnan(self.observation).all())


class Prediction(NamedTuple):
    """A Gaussian prior. A column without `is_hinted` has the learned filter's moments.

    Attributes:
        cross_covariance: (d, d), of the previous state with this one.
    """

    mean: Array
    covariance: Array
    cross_covariance: Array
    is_hinted: Mask


class HintState(NamedTuple):
    """The posterior after one row; `prediction` is None where the filter was reset.

    Attributes:
        mean_score: the moving average of the normalised squared innovations.
        update_count: the rows with an observation since the last reset.
        disagreements: (d,), the moving average of the squared difference from the estimate.
        particles: (n, d), equally weighted; only for a `ParticleHintFilter`.
    """

    mean: Array
    covariance: Array
    prediction: Prediction | None = None
    mean_score: float = 0.0
    update_count: int = 0
    disagreements: Array | float = 0.0
    particles: Array | None = None

    @property
    def is_hinted(self) -> Mask:
        return self.prediction.is_hinted if self.prediction else np.zeros(len(self.mean), bool)

    @property
    def reported_covariance(self) -> Array:
        """Outside the training range both filters err, which only their disagreement shows."""
        return self.covariance + _DISAGREEMENT_SHARE * self.disagreements * np.eye(len(self.mean))


@stored_as("hint_filter")
@dataclass(frozen=True)
class HintFilter:
    """`estimate_exponent` tempers the likelihood of the learned filter's estimate.

    Attributes:
        hint_variances: (d,), of the user's hints. Where unknown, the estimate's variance is used.
    """

    dynamics: HintDynamics
    sensors: SensorModel | None
    estimate_exponent: float
    hint_variances: Array | None = None

    def advance(self, state: HintState | None, row: Row) -> HintState:
        """Return the posterior after `row`. `state` is None at a sequence's first row."""
        reset = HintState(row.estimate.mean, row.estimate.covariance)
        if state is None:
            return reset
        geometry, prediction = self.dynamics.geometry, self.predict(*state[:2], row)
        mean, covariance = prediction.mean, prediction.covariance
        if row.is_gap:
            return state._replace(
                mean=geometry.clip(mean), covariance=covariance, prediction=prediction
            )
        update_count = state.update_count + 1
        if self.sensors is None:
            covariance = covariance * (1 + _FORGETTING_POWER / update_count)
            prediction = prediction._replace(covariance=covariance)
        mean, covariance, sensor_score = self._update_with_observation(mean, covariance, row)
        mean, covariance, estimate_score = self._update_with_estimate(mean, covariance, row)
        score = min(max(sensor_score, estimate_score), _MAX_SCORE)
        mean_score = state.mean_score + _SCORE_RATE * (score - state.mean_score)
        if mean_score > _OUTLIER_SCORE:
            return reset
        mean = geometry.clip(mean)
        disagreements = self._update_disagreements(state, mean, row)
        return HintState(mean, covariance, prediction, mean_score, update_count, disagreements)

    def predict(self, mean: Array, covariance: Array, row: Row) -> Prediction:
        """Propagate the previous row's moments through the hint model."""
        geometry, estimate = self.dynamics.geometry, row.estimate
        offsets = geometry.compute_sigma_offsets(covariance)
        changes = self.dynamics.predict_changes(mean + offsets, row.control, row.elapsed, row.fold)
        change = changes.mean(axis=0)
        deviations = offsets + changes - change
        predicted = deviations.T @ deviations / len(offsets)
        predicted += self.dynamics.compute_noise_covariance(row.elapsed)
        # False for NaN, and for a hint that is less certain than both the estimate and the prior.
        max_variances = np.maximum(estimate.covariance.diagonal(), np.square(geometry.stds))
        is_hinted = predicted.diagonal() <= max_variances
        unhinted_block = np.outer(~is_hinted, ~is_hinted) * estimate.covariance
        return Prediction(
            np.where(is_hinted, mean + change, estimate.mean),
            np.where(np.outer(is_hinted, is_hinted), predicted, unhinted_block),
            np.where(is_hinted, offsets.T @ deviations / len(offsets), 0.0),
            is_hinted,
        )

    def smooth_states(self, states: list[HintState]) -> list[HintState]:
        """A Rauch-Tung-Striebel pass over the results of `advance`."""
        geometry, smoothed = self.dynamics.geometry, states.copy()
        scales = np.outer(geometry.stds, geometry.stds)
        for index in reversed(range(len(states) - 1)):
            state, successor = states[index], smoothed[index + 1]
            prediction = successor.prediction
            if prediction and not is_near_bound(*prediction[:2], geometry.bounds):
                precision = np.linalg.pinv(prediction.covariance / scales, hermitian=True) / scales
                gain = prediction.cross_covariance @ precision
                reduction = gain @ (prediction.covariance - successor.covariance) @ gain.T
                mean = state.mean + gain @ geometry.subtract(successor.mean, prediction.mean)
                smoothed[index] = state._replace(mean=mean, covariance=state.covariance - reduction)
        return smoothed

    def drop_fold_fits(self) -> Self:
        sensors = self.sensors and self.sensors.drop_fold_fits()
        return replace(self, dynamics=self.dynamics.drop_fold_fits(), sensors=sensors)

    def _update_disagreements(self, state: HintState, mean: Array, row: Row) -> Array:
        squares = np.square(self.dynamics.geometry.subtract(mean, row.estimate.mean))
        return state.disagreements + _DISAGREEMENT_RATE * (squares - state.disagreements)

    def _update_with_observation(
        self, mean: Array, covariance: Array, row: Row
    ) -> tuple[Array, Array, float]:
        geometry, sensors = self.dynamics.geometry, self.sensors
        if sensors is None or np.isnan(values := row.observation[sensors.channels]).all():
            return mean, covariance, 0.0
        present, offsets = np.isfinite(values), geometry.compute_sigma_offsets(covariance)
        inputs = geometry.build_inputs(mean + offsets, row.control)
        predicted = sensors.regression.predict(inputs, row.fold)[:, present]
        expected = predicted.mean(axis=0)
        deviations, noise = predicted - expected, sensors.noise_covariance[present][:, present]
        cross_covariance = offsets.T @ deviations / len(offsets)
        total = deviations.T @ deviations / len(offsets) + noise
        innovation = values[present] - expected
        return condition_gaussian(
            (mean, covariance), innovation, cross_covariance, total, _OUTLIER_SCORE
        )

    def _update_with_estimate(
        self, mean: Array, covariance: Array, row: Row
    ) -> tuple[Array, Array, float]:
        values, variances = self._build_measurement(row)
        innovation = self.dynamics.geometry.subtract(values, mean)
        total = covariance + np.diag(variances)
        return condition_gaussian((mean, covariance), innovation, covariance, total, _OUTLIER_SCORE)

    def _build_measurement(self, row: Row) -> tuple[Array, Array]:
        """The values and variances (d,) of the tempered estimate, times the user's hint."""
        geometry, values = self.dynamics.geometry, row.estimate.mean
        # Only the variances: a learned filter's correlations are not calibrated.
        variances = np.maximum(row.estimate.covariance.diagonal(), geometry.min_variances)
        tempered = variances / self.estimate_exponent
        if row.hint is None:
            return values, tempered
        if isinstance(row.hint, Hints):  # their effect is known only through the estimate
            return values, variances
        if self.hint_variances is not None:
            variances = np.where(np.isnan(self.hint_variances), variances, self.hint_variances)
        gains = np.isfinite(row.hint) * tempered / (tempered + variances)
        shifts = np.nan_to_num(geometry.subtract(row.hint, values))
        return values + gains * shifts, np.where(gains > 0, gains * variances, tempered)
