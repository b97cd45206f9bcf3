"""Fit the automatic hint, and keep the parts of it that the held-out rows justify."""

from dataclasses import replace

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.direct_hint import (
    DirectHintModel,
    list_estimates,
    stack_estimates,
)
from kregbayes.filters.kernel_bayes.inducing.linear_hint import LinearHintModel
from kregbayes.filters.kernel_bayes.inducing.search import Search
from kregbayes.filters.kernel_bayes.inducing.validation import Validation
from kregbayes.filters.layout import Layout
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.inference.mixtures import fit_stacking_weights
from kregbayes.models.extrapolation import MAX_EXTRAPOLATION_LOSS
from kregbayes.models.history_regressors import HistoryEstimates, HistoryRegressors
from kregbayes.models.training_set import TrainingSet

_MIN_ROW_COUNT = 40
"""With fewer rows, a fold is too short to show a gain."""
_MAX_LINEAR_RATIO = 1.5
"""A system whose linear model is within this factor of the lowest loss counts as linear."""
_MARGINS = (0.5, 1.5, 4.0)


def select_direct_hint(
    search: Search, segments: list[Indices], layout: Layout
) -> DirectHintModel | None:
    """Select on `segments`, which include the validation rows, and set the weight in `search`."""
    validation = search.validation
    table, parameters = validation.trainer.table, validation.trainer.parameters
    is_possible = len(table.labelled_rows) >= _MIN_ROW_COUNT and parameters.method == "pkbr"
    has_channels = len(validation.trainer.channels.columns) > 0
    is_default = is_possible and has_channels and parameters.hint_weight != 0
    if not (is_default if parameters.direct_hint_weight is None else parameters.direct_hint_weight):
        return None
    regressors, history = _fit_regressors(validation, segments)
    linear_model, linear = LinearHintModel.fit(validation, segments, layout) or (None, None)
    estimates = list_estimates(history, linear)
    errors = np.array(list(map(validation.compute_errors, estimates)))
    weights = fit_stacking_weights(errors / table.geometry.stds)
    variances = np.mean(np.square(np.tensordot(weights, errors, 1)), axis=0)
    stacked, is_linear = stack_estimates(estimates, weights, table.periods), False
    if linear_model and linear:
        loss = min(search.compute_loss(search.best), validation.compute_loss(stacked))
        is_linear = validation.compute_loss(linear.mean) <= _MAX_LINEAR_RATIO * loss
        filtered = validation.filter_segments(search.best)[0].mean
        best = min(filtered, stacked, key=validation.compute_loss)
        linear_model = _select_limits(validation, linear_model, linear, best, is_linear=is_linear)
    extrapolates = linear_model is not None and bool(np.isfinite(linear_model.limits).any())
    linear_model = linear_model if is_linear or extrapolates or weights[2] else None
    model = DirectHintModel(regressors, linear_model, table.periods, weights, variances, is_linear)
    hints = model.combine_estimates(history, linear)
    search.select_direct_hint(replace(validation, direct_hints=hints), is_required=is_linear)
    if search.best.direct_hint_weight:
        if sum(map(len, segments)) == len(table.states):
            return model
        return replace(model, regressors=regressors.refit(table.list_sequences()))
    return replace(model, regressors=None) if extrapolates else None


def _fit_regressors(
    validation: Validation, segments: list[Indices]
) -> tuple[HistoryRegressors, HistoryEstimates]:
    table, rng = validation.trainer.table, np.random.default_rng(0)
    training = TrainingSet.from_sequences(
        list(map(table.select_sequence, segments)), table.periods, rng
    )
    regressors, estimates = HistoryRegressors.fit(training, rng)
    rows = np.searchsorted(np.concatenate(segments), validation.rows)
    return regressors, HistoryEstimates(estimates.means[:, rows], estimates.confidence[rows])


def _select_limits(
    validation: Validation,
    model: LinearHintModel,
    linear: Estimates,
    means: Array,
    *,
    is_linear: bool,
) -> LinearHintModel:
    """Limits at which an accurate linear model seldom overrides the held-out `means`."""
    if not is_linear and validation.compute_loss(linear.mean) > MAX_EXTRAPOLATION_LOSS:
        return model.widen_limits(np.inf)
    deltas = compute_difference(linear.mean, means, validation.trainer.table.periods)

    def compute_loss(override: Array) -> float:
        return float(validation.compute_squares(means + override[:, None] * deltas).mean())

    return model.select_margin(_MARGINS, linear.mean, compute_loss)
