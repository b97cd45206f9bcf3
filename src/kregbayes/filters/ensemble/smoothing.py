"""Stack the members' smoothed estimates, and correct them with those of adjacent rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.ndimage import maximum_filter1d

from kregbayes.filters.ensemble.cross_validation import CrossValidation
from kregbayes.filters.ensemble.weights import fit_member_weights
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.mixtures import Moments, compute_mixture_moments, concatenate_moments
from kregbayes.models.calibration.inflation import InflationCalibrator
from kregbayes.models.calibration.optimism import compute_optimism_ratios
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.state_scaler import StateScaler
from kregbayes.storage import stored_as

_ROW_OFFSETS = (-1, 0, 1, 2, 4)
_HINT_WINDOW = 21
_BLOCK_COUNT, _DECREASE_RANGE = 8, (0.03, 0.12)
"""The gain rises from 0 to 1 over this range of the decrease in error, the lower of the
median block's and the total."""
_MIN_BLOCK_LOSS = 0.1
"""Of the blocks' mean. A block with less, as at a bound, has no error to decrease."""
_RIDGE = 50
"""In mean squared errors: the correction needs the evidence of about this many rows."""


class SmoothingCandidates(NamedTuple):
    """The smoothed estimates of one sequence.

    Attributes:
        candidates: each member's, then the filtered mixture plus the members' mean change.
    """

    candidates: list[Moments]
    inputs: FilterInputs
    filtered_means: Array

    @classmethod
    def from_members(
        cls,
        smoothed: list[Moments],
        filtered_means: Array,
        weights: Array,
        inputs: FilterInputs,
        scaler: StateScaler,
    ) -> SmoothingCandidates:
        """`filtered_means` is (members + 1, rows, d): each member's, then the mixture's."""
        means, covariances = map(np.array, zip(*smoothed, strict=True))
        changes = scaler.subtract(means, filtered_means[:-1])
        corrected = filtered_means[-1] + np.tensordot(weights, changes, axes=1)
        return cls(
            [*smoothed, Moments(corrected, covariances.mean(axis=0))], inputs, filtered_means[-1]
        )

    def mix_candidates(self, weights: Array, periods: Array) -> Moments:
        means, covariances = map(np.array, zip(*self.candidates, strict=True))
        row_weights = np.repeat(weights[:, None], means.shape[1], axis=1)
        return Moments(*compute_mixture_moments(row_weights, means, covariances, periods))

    def compute_features(self, means: Array, scaler: StateScaler) -> Array:
        """(rows, d, features): adjacent rows' means and direct estimates, minus each row's mean."""
        rows, completeness, features = np.arange(len(means)), self.inputs.completeness, []
        # The correction is fitted without hints, and would pull a hinted estimate back.
        is_corrected = (rows < rows[-1]) & ~maximum_filter1d(self.inputs.has_hint, _HINT_WINDOW)
        for offset in _ROW_OFFSETS:
            adjacent = (rows + offset).clip(0, rows[-1])
            weights = (completeness * completeness[adjacent] * is_corrected)[:, None]
            for estimates in (means, self.inputs.direct_estimates):
                features.append(weights * scaler.subtract(estimates[adjacent], means))
        return np.stack(features, axis=2)


@stored_as("stacked_smoother")
@dataclass(frozen=True)
class StackedSmoother:
    """`weights` mix the candidates; `coefficients` (d, features) then correct each column.

    Attributes:
        gain: the fraction of the resulting change of the filtered estimate that is applied.
        min_variance_ratio: to the filtered variance. Smoothing removes no persistent bias.
    """

    weights: Array
    coefficients: Array
    calibrator: InflationCalibrator
    gain: float = 1.0
    min_variance_ratio: float = 0.0

    @classmethod
    def fit(
        cls, sequences: list[SmoothingCandidates], validation: CrossValidation, is_used: Mask
    ) -> Self:
        """`sequences` are the segments of `validation`. `is_used` marks eligible candidates."""
        training, is_labelled = validation.training, validation.is_labelled
        states, scaler = training.states[validation.rows], training.scaler
        means = np.concatenate([[item.means for item in s.candidates] for s in sequences], axis=1)
        weights = np.zeros(len(means))
        weights[is_used] = fit_member_weights(
            np.array(list(map(validation.compute_weighted_errors, means[is_used])))
        )
        mixtures = [sequence.mix_candidates(weights, scaler.periods) for sequence in sequences]
        pairs = zip(sequences, mixtures, strict=True)
        features = np.vstack([s.compute_features(m.means, scaler) for s, m in pairs])[is_labelled]
        mixture = concatenate_moments(mixtures)
        residuals = scaler.subtract(states, mixture.means)[is_labelled]
        row_weights = validation.error_weights
        weighted, targets = features * row_weights[..., None], residuals * row_weights
        ridges = _RIDGE * np.mean(np.square(targets), axis=0) + 1e-12
        grams = np.einsum("njf,njg->jfg", weighted, weighted)
        grams += ridges[:, None, None] * np.eye(features.shape[2])
        moments = np.einsum("njf,nj->jf", weighted, targets)[..., None]
        coefficients = np.linalg.solve(grams, moments)[..., 0]
        residuals -= (features * coefficients).sum(axis=2)
        filtered = np.vstack([sequence.filtered_means for sequence in sequences])
        initial = scaler.subtract(states, filtered)[is_labelled]
        gain = _select_gain(initial * row_weights, residuals * row_weights)
        residuals = initial + gain * (residuals - initial)
        variances = mixture.covariances.diagonal(0, 1, 2)[is_labelled].clip(0)
        calibrator = InflationCalibrator.fit(residuals, variances, scaler.variances)
        ratio = min(float(compute_optimism_ratios(initial).mean()), 1.0) ** 2
        return cls(weights, coefficients, calibrator.widen_for_sample(residuals), gain, ratio)

    def combine_candidates(self, sequence: SmoothingCandidates, scaler: StateScaler) -> Moments:
        means, covariances = sequence.mix_candidates(self.weights, scaler.periods)
        means = means + (sequence.compute_features(means, scaler) * self.coefficients).sum(axis=2)
        means -= (1 - self.gain) * scaler.subtract(means, sequence.filtered_means)
        drift_scores = sequence.inputs.drift_scores
        return Moments(means, self.calibrator.calibrate_covariances(covariances, drift_scores))

    def limit_covariances(self, smoothed: Array, filtered: Array) -> Array:
        """`smoothed` (rows, d, d), with variances of at least a fraction of `filtered`'s."""
        ratios = filtered.diagonal(0, 1, 2) / smoothed.diagonal(0, 1, 2).clip(1e-300)
        factors = np.sqrt(np.maximum(self.min_variance_ratio * ratios, 1))
        return smoothed * factors[:, :, None] * factors[:, None]


def _select_gain(filtered: Array, smoothed: Array) -> float:
    """From their errors. The smoother was fitted to these rows, so a small decrease is chance."""
    losses = np.mean(np.square([filtered, smoothed]), axis=2)
    blocks = np.array_split(losses, min(_BLOCK_COUNT, losses.shape[1]), axis=1)
    before, after = np.transpose([block.sum(axis=1) for block in blocks])
    decreases = (1 - after / (before + 1e-300))[before >= _MIN_BLOCK_LOSS * before.mean()]
    total = 1 - losses[1].sum() / (losses[0].sum() + 1e-300)
    return float(np.interp(min(np.median(decreases), total), _DECREASE_RANGE, (0, 1)))
