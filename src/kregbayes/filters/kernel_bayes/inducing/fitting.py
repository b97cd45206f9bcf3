"""Fit `KernelBayesFilter` on inducing states: search, calibrate, then use all rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.direct_hint import DirectHintModel
from kregbayes.filters.kernel_bayes.inducing.direct_hint_fitting import select_direct_hint
from kregbayes.filters.kernel_bayes.inducing.model import InducingModel
from kregbayes.filters.kernel_bayes.inducing.range_monitor import RangeMonitor
from kregbayes.filters.kernel_bayes.inducing.search import Search
from kregbayes.filters.kernel_bayes.inducing.settings import Settings
from kregbayes.filters.kernel_bayes.inducing.smoother import (
    apply_changes,
    compute_smoothing_changes,
)
from kregbayes.filters.kernel_bayes.inducing.state import MEAN, create_state
from kregbayes.filters.kernel_bayes.inducing.trainer import Trainer
from kregbayes.filters.kernel_bayes.inducing.validation import (
    Validation,
    select_validation_segments,
)
from kregbayes.filters.kernel_bayes.parameters import Parameters
from kregbayes.filters.layout import Layout
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices, find_complete_rows
from kregbayes.inference.mixtures import concatenate_moments
from kregbayes.inference.rules import KernelBayesRule
from kregbayes.models.calibration.coverage import COVERAGE, compute_required_variances
from kregbayes.models.calibration.inflation import InflationCalibrator
from kregbayes.models.folds import assign_folds, select_segments
from kregbayes.models.inducing.data import ALL_FOLDS, TrainingTable, sample_rows
from kregbayes.storage import stored_as

_VALIDATION_ROW_COUNT = 6000
_DIRECT_ROW_COUNT, _DIRECT_SEGMENT_LENGTH = 20_000, 2000
"""The direct hint's settings are selected on a sample of segments of a longer recording."""
_RULE_ROW_COUNT = 64
_MIN_HINT_COUNT, _MIN_HINT_FACTOR = 20, 1e-6
"""Fewer hints leave the variance as it is. The factor keeps it positive for exact hints."""
# A row is unfamiliar beyond this multiple of that quantile of the held-out squared residuals.
_SQUARES_FACTOR, _SQUARES_QUANTILE, _MIN_SQUARES = 2.0, 0.995, 9.0


@stored_as("calibrated_inducing_model")
@dataclass(frozen=True)
class CalibratedModel:
    """The learned parameters of `KernelBayesFilter` on inducing states.

    Attributes:
        rule: has the kernels and ridges in use, and a small sample of the training pairs.
        hint_variances: (d,), of the training hints' errors or, without any, of the filter's.
        smoothing_gain: the fraction of the backward pass's change that is applied.
        hint_scales: (d,), multiply the deviation of a column that has a user's hint.
    """

    layout: Layout
    model: InducingModel
    rule: KernelBayesRule
    direct_hint_model: DirectHintModel | None
    direct_hint_weight: float
    hint_weight: float
    hint_variances: Array
    calibrator: InflationCalibrator
    smoothing_gain: float
    smoothing_calibrator: InflationCalibrator
    hint_scales: Array | None = None

    @cached_property
    def range_monitor(self) -> RangeMonitor:
        return RangeMonitor.from_model(self.model)


@dataclass(frozen=True)
class InducingFit:
    """The result of `fit_inducing_model`. It holds the training rows, and is not saved."""

    model: CalibratedModel
    choices: dict[str, float | int | str]
    validation: Validation
    settings: Settings

    @property
    def held_out(self) -> list[tuple[SequenceData, Estimates]]:
        """Runs of training rows, with their calibrated out-of-fold estimates."""
        table, runs = self.validation.trainer.table, []
        for rows, estimates in self.validation.filter_runs(self.settings):
            estimates.covariance = self.model.calibrator.calibrate_covariances(estimates.covariance)
            runs.append((SequenceData(**table.select_sequence(rows)._asdict()), estimates))
        return runs


def fit_inducing_model(
    parameters: Parameters, layout: Layout, sequences: list[SequenceData]
) -> InducingFit:
    rows = SequenceData.concatenate(sequences)
    table = _build_table(rows, list(map(len, sequences)), layout.periods)
    trainer, segments = (
        Trainer(table, parameters, layout.angle_lower_bounds),
        _sample_segments(table),
    )
    search = Search(
        Validation(
            trainer,
            select_validation_segments(table, np.concatenate(segments), _VALIDATION_ROW_COUNT),
        )
    )
    search.select_start()
    search.tune_likelihood_model()
    direct_hint_model = select_direct_hint(search, segments, layout)
    search.select_switching()
    search.select_embedding_models()
    search.select_inducing_count()
    validation = search.validation
    filtered, squares = validation.filter_segments(search.best)
    hints = _collect_hints(rows.hints, validation, filtered.mean)
    settings = search.select_hint_weight(hints.moments)
    calibrator = _fit_calibrator(validation, filtered)
    model = CalibratedModel(
        layout,
        trainer.build_model(settings, ALL_FOLDS, compute_max_squares(squares)),
        _fit_rule(trainer, settings),
        direct_hint_model,
        settings.direct_hint_weight,
        float(settings.hint_weight),
        hints.variances,
        calibrator,
        *_fit_smoother(validation, search.best),
        _fit_hint_scales(replace(validation, hints=hints.moments), settings, calibrator),
    )
    choices = list_choices(trainer, settings, model.model) | {
        "hint_weight": model.hint_weight,
        "row_count": len(table.labelled_rows),
        "held_out_nmse": float(validation.compute_squares(filtered.mean).mean()),
    }
    return InducingFit(model, choices, validation, search.best)


def compute_max_squares(squares: Array) -> float:
    """`InducingTables.max_squares`, from the held-out rows' sums of squared residuals."""
    quantile = np.quantile(np.nan_to_num(squares), _SQUARES_QUANTILE)
    return max(_SQUARES_FACTOR * float(quantile), _MIN_SQUARES)


def list_choices(
    trainer: Trainer, settings: Settings, model: InducingModel
) -> dict[str, float | int | str]:
    """The settings that have an effect on `model`."""
    names = ["spread", "transition_model", "restart_rate", "update", "direct_hint_weight"]
    names += ["operator_bandwidth" if settings.transition_model == "embedding" else "noise_scale"]
    if settings.update == "embedding":
        names += ["observation_scale", "posterior_ridge", "smoothing"]
    else:
        names += ["likelihood_exponent", "degrees_of_freedom", "scale_pooling"]
    choices = {name: getattr(settings, name) for name in names}
    choices |= {
        "inducing_count": len(model.points),
        "prior_ridge": trainer.get_prior_ridge(settings),
    }
    if model.feature_map:
        choices["rank"] = model.feature_map.projection.shape[1]
    bandwidths = trainer.get_state_kernel(settings).bandwidth.tolist()
    return choices | {f"state_bandwidth.{j}": value for j, value in enumerate(bandwidths)}


def _build_table(rows: SequenceData, lengths: list[int], periods: Array) -> TrainingTable:
    states = rows.get_states()
    is_labelled = find_complete_rows(states)
    states[~is_labelled] = np.nan
    is_start = np.concatenate([np.arange(length) == 0 for length in lengths])
    folds = assign_folds(is_labelled)
    return TrainingTable(
        states, rows.observations, rows.controls, rows.elapsed, is_start, folds, periods
    )


def _sample_segments(table: TrainingTable) -> list[Indices]:
    runs = table.sequence_rows
    masks = [table.is_labelled[run] for run in runs]
    selected = select_segments(masks, _DIRECT_ROW_COUNT, _DIRECT_SEGMENT_LENGTH)
    return [runs[index][rows] for index, rows in selected]


class _TrainingHints(NamedTuple):
    moments: Array | None
    variances: Array


def _collect_hints(hints: Array | None, validation: Validation, means: Array) -> _TrainingHints:
    """The user's hints at the validation rows, and their mean squared errors."""
    table, variances = validation.trainer.table, np.mean(validation.compute_errors(means) ** 2, 0)
    if hints is None:
        return _TrainingHints(None, variances)
    squares = np.square(compute_difference(hints, table.states, table.periods))
    has_hints = np.isfinite(squares).any(axis=0)
    variances[has_hints] = np.nanmean(squares[:, has_hints], axis=0)
    moments = np.stack(np.broadcast_arrays(hints[validation.rows], variances), axis=1)
    return _TrainingHints(moments if np.isfinite(moments[:, 0]).any() else None, variances)


def _fit_calibrator(validation: Validation, estimates: Estimates) -> InflationCalibrator:
    variances = validation.select_labelled(estimates.covariance.diagonal(0, 1, 2)).clip(0)
    prior_variances = np.square(validation.trainer.table.geometry.stds)
    return InflationCalibrator.fit(
        validation.compute_errors(estimates.mean), variances, prior_variances
    )


def _fit_hint_scales(
    validation: Validation, settings: Settings, calibrator: InflationCalibrator
) -> Array | None:
    """A hint joins the posterior as a mixture, whose variance exceeds the error of its mean."""
    if validation.hints is None:
        return None
    estimates = validation.filter_segments(settings)[0]
    variances = calibrator.calibrate_covariances(estimates.covariance).diagonal(0, 1, 2)
    required = compute_required_variances(validation.compute_errors(estimates.mean))
    ratios = required / validation.select_labelled(variances)
    is_hinted = validation.select_labelled(np.isfinite(validation.hints[:, MEAN]))
    columns = (values[mask] for values, mask in zip(ratios.T, is_hinted.T, strict=True))
    factors = [np.quantile(x, COVERAGE) if len(x) >= _MIN_HINT_COUNT else 1 for x in columns]
    return np.sqrt(np.maximum(factors, _MIN_HINT_FACTOR))


def _fit_smoother(validation: Validation, settings: Settings) -> tuple[float, InflationCalibrator]:
    """The gain with the least squared error, and the calibrator of the result."""
    results = [
        compute_smoothing_changes(model, create_state(model.tables, None), inputs)
        for model, inputs in validation.iterate_segments(settings)
    ]
    filtered = Estimates.concatenate([result[0] for result in results])
    changes = concatenate_moments([result[1] for result in results])
    stds = validation.trainer.table.geometry.stds
    errors = validation.compute_errors(filtered.mean) / stds
    shifts = validation.select_labelled(changes.means) / stds
    gain = float(np.clip(-np.sum(errors * shifts) / (np.sum(shifts**2) + 1e-300), 0, 1))
    return gain, _fit_calibrator(validation, apply_changes(filtered, changes, gain))


def _fit_rule(trainer: Trainer, settings: Settings) -> KernelBayesRule:
    table = trainer.table
    rows = sample_rows(table.labelled_rows, _RULE_ROW_COUNT)
    return KernelBayesRule(
        method=trainer.parameters.method,
        state_kernel=trainer.get_state_kernel(settings),
        observation_kernel=trainer.fit_observation_kernel(settings.observation_scale),
        prior_ridge=float(np.clip(trainer.get_prior_ridge(settings), 1e-12, 1e12)),
        posterior_ridge=settings.posterior_ridge,
    ).fit(table.states[rows], np.nan_to_num(table.observations[rows]))
