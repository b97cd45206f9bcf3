"""Validation on masked blocks of rows, which fits the calibration and the unfamiliar threshold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kregbayes.filters.base import filter_sequence, ignore_progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact.belief import KernelBayesBelief
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.predictions import Predictions
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample
from kregbayes.filters.kernel_bayes.exact.smoother import smooth_sequence
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.kernels import KernelSample
from kregbayes.models.calibration.power_law import PowerLawCalibrator, fit_exponents
from kregbayes.storage import stored_as

# At most 384 validation rows: enough for a 90% quantile, at a small fraction of the fit's time.
_BLOCK_COUNT = 8
_MAX_BLOCK_ROWS = 48

_PROBE_COUNT = 200
"""Rows sampled for the nearest-neighbour quantile; each costs one kernel vector."""
_MAX_EXCLUDED_NEIGHBOURS = 10
"""Rows this close in time are correlated, so they do not count as nearest neighbours."""
_ISOLATED_QUANTILE = 0.02
"""Selects a training row that is far from its nearest neighbour, but is no outlier."""
_DISTANCE_RATIO = 3
"""Tripling a distance raises a Gaussian kernel's value to the power 3²."""
_KERNEL_VALUE_RANGE = 1e-12, math.exp(-2)
"""The upper bound is a Gaussian kernel's value at two bandwidths."""


@stored_as("validation_block")
@dataclass(frozen=True)
class ValidationBlock:
    """Consecutive training rows, and the enclosing range of rows whose β is set to 0."""

    sequence: SequenceData
    states: Array
    masked_range: tuple[int, int]


class _MaskedBelief(KernelBayesBelief):
    """A belief whose update cannot use the masked training rows of a block."""

    def __init__(self, model: KernelBayesModel, block: ValidationBlock) -> None:
        super().__init__(model, None, checks_range=False)
        self._masked_rows = slice(*block.masked_range)

    def predict(self, control: Array, elapsed: float) -> Array:
        beta = super().predict(control, elapsed)
        beta = self._create_uniform_weights() if beta is None else beta
        beta[self._masked_rows] = 0.0
        return beta


def select_validation_blocks(sample: TrainingSample) -> list[ValidationBlock]:
    """Return evenly spaced blocks of the sample, split at sequence boundaries."""
    sequence, row_count = replace(sample.rows, hints=None), len(sample.states)
    length = max(1, min(_MAX_BLOCK_ROWS, row_count // _BLOCK_COUNT))
    blocks = []
    for start in np.linspace(0, row_count - length, _BLOCK_COUNT).astype(int).tolist():
        masked_range = max(0, start - length // 2), start + length + length // 2
        blocks += [
            ValidationBlock(sequence[rows], sample.states[rows], masked_range)
            for rows in sample.split_into_runs(np.arange(start, start + length))
        ]
    return blocks


def compute_min_kernel_value(observations: KernelSample) -> float:
    """Return the kernel value below which an observation is unfamiliar.

    That is at two bandwidths, or at three times an isolated training row's distance to its nearest
    neighbour if that is more.
    """
    row_count = len(observations.points)
    nearest_values, margin = [], min(_MAX_EXCLUDED_NEIGHBOURS, row_count // _BLOCK_COUNT)
    for row in np.unique(np.linspace(0, row_count - 1, _PROBE_COUNT).astype(int)):
        kernel_vector = observations.compute_gram_column(row)
        kernel_vector[max(0, row - margin) : row + margin + 1] = 0.0
        nearest_values.append(kernel_vector.max())
    threshold = np.quantile(nearest_values, _ISOLATED_QUANTILE) ** (_DISTANCE_RATIO**2)
    return float(np.clip(threshold, *_KERNEL_VALUE_RANGE))


def filter_masked_blocks(model: KernelBayesModel, blocks: list[ValidationBlock]) -> Predictions:
    """Filter each block with its rows masked from the update, though not from the transitions."""
    width = model.layout.states.width
    return _predict_blocks(
        blocks, lambda block: filter_sequence(_MaskedBelief(model, block), block.sequence, width)
    )


def fit_filter_calibrator(
    model: KernelBayesModel, predictions: Predictions, sample: TrainingSample
) -> PowerLawCalibrator:
    """Calibrate the filter's covariance on its uncalibrated `predictions`."""
    errors, raw_variances = predictions.compute_errors(model.layout), predictions.variances
    variances = model.calibrator.training_variances
    # Without training hints, a hint is assumed to have the filter's error.
    hint_variances = np.mean(errors**2, axis=0)
    if sample.rows.hints is not None:
        hint_errors = compute_difference(sample.rows.hints, sample.states, model.layout.periods)
        has_hints = ~np.isnan(hint_errors).all(axis=0)
        hint_variances[has_hints] = np.nanmean(hint_errors[:, has_hints] ** 2, axis=0)
    return PowerLawCalibrator(
        variances, fit_exponents(errors, raw_variances, variances), hint_variances
    )


def fit_smoother_calibrator(
    forward: KernelBayesModel, backward: KernelBayesModel, blocks: list[ValidationBlock]
) -> PowerLawCalibrator:
    """Calibrate the smoother's covariance."""
    uncalibrated = _remove_calibration(forward)

    def smooth_block(block: ValidationBlock) -> Estimates:
        beliefs = _MaskedBelief(uncalibrated, block), _MaskedBelief(backward, block)
        return smooth_sequence(*beliefs, uncalibrated, block.sequence, ignore_progress)

    predictions = _predict_blocks(blocks, smooth_block)
    errors, variances = (
        predictions.compute_errors(forward.layout),
        forward.calibrator.training_variances,
    )
    exponents = fit_exponents(errors, predictions.variances, variances)
    return replace(forward.calibrator, exponents=exponents)


def _remove_calibration(model: KernelBayesModel) -> KernelBayesModel:
    return replace(
        model, calibrator=PowerLawCalibrator.create_identity(model.calibrator.training_variances)
    )


def _predict_blocks(
    blocks: list[ValidationBlock], estimate_block: Callable[[ValidationBlock], Estimates]
) -> Predictions:
    return Predictions.concatenate([(block.states, estimate_block(block)) for block in blocks])
