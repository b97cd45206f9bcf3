"""Selection of the unset parameters by their error on blocked folds."""

from dataclasses import dataclass, replace

import numpy as np

from kregbayes.filters.kernel_bayes.exact.fold_models import FoldModels
from kregbayes.filters.kernel_bayes.exact.folds import (
    select_held_out_rows,
    select_hinted_rows,
    split_folds,
)
from kregbayes.filters.kernel_bayes.exact.parameters import ExactParameters
from kregbayes.filters.kernel_bayes.exact.predictions import Predictions
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample
from kregbayes.filters.kernel_bayes.exact.search import Point, minimize_loss
from kregbayes.filters.kernel_bayes.exact.search_space import SearchSpace, list_unset_names
from kregbayes.filters.layout import Layout
from kregbayes.inference.float32 import Indices

_MIN_ROW_COUNT = 30
"""With fewer rows, the held-out error is too noisy to improve on the defaults."""
_MAX_SUBSAMPLE_ROWS = 1200
_MAX_HELD_OUT_ROWS = 480
_MAX_EVALUATION_COUNT = 32
"""With the two limits above, the search takes a few seconds at any sample size."""
_MAX_PATTERN_COUNT = 6
"""With more patterns of missing channels, dense updates are faster than a factor for each."""
_MAX_DENSE_SUBSAMPLE_ROWS = 420
"""A dense update on two thirds of these costs about as much as a low-rank one on the subsample."""
_HINT_WEIGHT_RATIOS = 10.0 ** np.arange(-2, 4.1, 0.5)
"""μ/δ, from a negligible to a dominant hint, in half decades."""


@dataclass(frozen=True)
class Selection:
    """The result of `select_parameters`.

    Attributes:
        point: the selected offsets in the `SearchSpace`.
        predictions: out of fold, uncalibrated and without hints; None if there was no search.
    """

    parameters: ExactParameters
    point: Point
    predictions: Predictions | None


def select_parameters(
    parameters: ExactParameters, layout: Layout, sample: TrainingSample
) -> Selection:
    """Select each unset parameter. A sample that is too small for folds keeps the defaults."""
    selects_hint_weight = parameters.hint_weight is None and sample.rows.hints is not None
    if not (list_unset_names(parameters, layout) or selects_hint_weight):
        return Selection(parameters, {}, None)
    space = SearchSpace.from_sample(parameters, layout, sample)
    selection = Selection(space.origin, {}, None)
    if space.directions and len(sample.states) >= _MIN_ROW_COUNT:
        rows = select_held_out_rows(sample, _MAX_HELD_OUT_ROWS)
        if folds := _create_fold_models(space.origin, layout, sample, rows):
            selection = _search_space(space, layout, folds)
    if selects_hint_weight:
        weight = _select_hint_weight(selection.parameters, layout, sample)
        return replace(selection, parameters=replace(selection.parameters, hint_weight=weight))
    return selection


def _search_space(space: SearchSpace, layout: Layout, folds: list[FoldModels]) -> Selection:
    """Search without hints, since the rows to filter may have none."""

    def compute_loss(point: Point) -> float:
        return _predict_folds(folds, space.get_parameters(point)).compute_nmse(layout)

    point = minimize_loss(compute_loss, space.directions, _MAX_EVALUATION_COUNT)
    parameters = space.get_parameters(point)
    return Selection(parameters, point, _predict_folds(folds, parameters))


def _select_hint_weight(
    parameters: ExactParameters, layout: Layout, sample: TrainingSample
) -> float | None:
    """Return the hint weight with the lowest held-out error, or None if there is no fold."""
    rows = select_hinted_rows(sample, _MAX_HELD_OUT_ROWS)
    folds = _create_fold_models(parameters, layout, sample, rows)

    def compute_loss(weight: float) -> float:
        candidate = replace(parameters, hint_weight=weight)
        return _predict_folds(folds, candidate, use_hints=True).compute_nmse(layout)

    ridge = parameters.create_rule().posterior_ridge
    assert ridge is not None
    return min((ridge * _HINT_WEIGHT_RATIOS).tolist(), key=compute_loss) if folds else None


def _create_fold_models(
    parameters: ExactParameters, layout: Layout, sample: TrainingSample, held_out_rows: Indices
) -> list[FoldModels]:
    assert parameters.state_kernel is not None
    patterns = {row.tobytes() for row in np.isnan(sample.rows.observations[held_out_rows])}
    is_dense = len(patterns) > _MAX_PATTERN_COUNT
    max_row_count = _MAX_DENSE_SUBSAMPLE_ROWS if is_dense else _MAX_SUBSAMPLE_ROWS
    return [
        FoldModels(fold, layout, parameters.state_kernel, is_dense)
        for fold in split_folds(sample, held_out_rows, max_row_count)
    ]


def _predict_folds(
    folds: list[FoldModels], parameters: ExactParameters, *, use_hints: bool = False
) -> Predictions:
    return Predictions.concatenate(
        [
            (segment.states, estimates)
            for models in folds
            for segment, estimates in models.fold.filter_segments(
                models.fit_model(parameters), use_hints=use_hints
            )
            if segment.states is not None
        ]
    )
