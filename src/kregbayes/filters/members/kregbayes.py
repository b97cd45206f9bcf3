"""kRegBayes on inducing states, with the ensemble's direct estimate as its hint."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import MemberFilter
from kregbayes.filters.ensemble.member import Choices, Member
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.fitting import compute_max_squares, list_choices
from kregbayes.filters.kernel_bayes.inducing.model import InducingModel
from kregbayes.filters.kernel_bayes.inducing.search import (
    MAX_PROMISING_RATIO,
    MIN_EMBEDDING_GAIN,
    Search,
)
from kregbayes.filters.kernel_bayes.inducing.smoother import (
    apply_changes,
    compute_smoothing_changes,
)
from kregbayes.filters.kernel_bayes.inducing.state import (
    ALPHA,
    BETA,
    MEAN,
    InducingState,
    RowInputs,
    create_state,
    move_state,
)
from kregbayes.filters.kernel_bayes.inducing.trainer import Trainer
from kregbayes.filters.kernel_bayes.inducing.validation import (
    DirectHints,
    Validation,
    select_validation_segments,
)
from kregbayes.filters.kernel_bayes.parameters import Parameters
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.mixtures import Moments
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inducing.data import ALL_FOLDS
from kregbayes.models.input_model import FilterInputs
from kregbayes.storage import stored_as

_EMBEDDING_TOLERANCE = 1.3
"""Other members already apply an untempered likelihood, so then the paper's update is kept unless
it is far worse. Where this member may lead, it must be better."""
_COARSE_COUNT = 256


@stored_as("kregbayes_filter")
@dataclass(kw_only=True, eq=False)
class KregbayesFilter(MemberFilter):
    """`KernelBayesFilter`'s engine on the ensemble's channels. `stream.prior` is its β."""

    needs_state_space: ClassVar[bool] = False

    def fit_member(self, context: TrainingContext) -> KregbayesMember:
        return context.fit_once(_fit_member)


def _fit_member(context: TrainingContext) -> KregbayesMember:
    (table, full_table), inputs = context.tables, context.inputs
    create_trainer = partial(Trainer, parameters=Parameters(), origins=-table.periods / 2)
    trainer = create_trainer(table)
    rows = np.arange(len(table.states))
    segments = select_validation_segments(table, rows, len(context.search_validation.rows))
    validation, variances = Validation(trainer, segments), context.estimate_errors**2
    hints = _build_direct_hints(inputs.select_rows(validation.rows), variances)
    search = _run_search(validation, hints, has_markov_particles=context.is_markov)
    settings = search.select_hint_weight(None)
    estimates, squares = search.validation.filter_segments(settings)
    max_squares = compute_max_squares(squares)
    models = [trainer.build_model(settings, k, max_squares) for k in range(FOLD_COUNT)]
    if full_table is not table:
        trainer = create_trainer(full_table)
    models.append(trainer.build_model(settings, ALL_FOLDS, max_squares))
    errors = search.validation.compute_errors(estimates.mean)
    return KregbayesMember(
        models,
        settings.direct_hint_weight,
        variances,
        np.mean(np.square(errors), axis=0),
        list_choices(trainer, settings, models[-1]),
    )


def _run_search(
    validation: Validation, hints: DirectHints, *, has_markov_particles: bool
) -> Search:
    """Tune only coarsely where other members or the direct estimate will determine the result."""
    search = Search(validation)
    count = search.best.inducing_count
    search.best = search.best._replace(inducing_count=min(count, _COARSE_COUNT))
    search.select_start()
    is_untempered = search.best.likelihood_exponent == 1
    max_loss = MAX_PROMISING_RATIO * validation.compute_loss(hints.moments[:, MEAN])
    is_coarse = (has_markov_particles and is_untempered) or search.compute_loss(
        search.best
    ) > max_loss
    if not is_coarse:
        search.best = search.best._replace(inducing_count=count)
        search.tune_likelihood_model()
    search.select_direct_hint(replace(validation, direct_hints=hints), is_required=False)
    if not is_coarse:
        search.select_switching()
    max_ratio = _EMBEDDING_TOLERANCE if is_untempered or is_coarse else 1 - MIN_EMBEDDING_GAIN
    search.select_update(max_ratio, is_coarse=is_coarse)
    if not is_coarse:
        search.select_inducing_count()
    return search


@dataclass
class KregbayesState:
    """`weights` are on the inducing states of the model at index `fold`."""

    fold: int
    weights: InducingState

    def copy(self) -> KregbayesState:
        return KregbayesState(self.fold, self.weights.copy())


@stored_as("kregbayes_member")
@dataclass(frozen=True)
class KregbayesMember(Member):
    """`models` has one fit for each fold, and each has its own inducing states.

    Attributes:
        estimate_variances, error_variances: (d,), the held-out mean squared errors of the direct
            estimate and of this member.
    """

    models: list[InducingModel]
    direct_hint_weight: float
    estimate_variances: Array
    error_variances: Array
    choices: Choices

    @property
    def is_confined(self) -> bool:
        return True

    @property
    def fixed_point_count(self) -> int:
        return len(self.models[-1].points)

    def get_choices(self) -> Choices:
        return self.choices

    def drop_fold_fits(self) -> Self:
        return replace(self, models=self.models[-1:])

    def create_state(
        self, point_count: int, fold: int, states: Array | None = None, *, smooths: bool = False
    ) -> KregbayesState:
        initial = None if states is None else (states, np.ones(len(states)))
        return KregbayesState(fold, create_state(self.models[fold].tables, initial))

    def filter_rows(self, state: KregbayesState, inputs: FilterInputs) -> tuple[Moments, Mask]:
        parts = [
            model.filter_rows(state.weights, rows)[0]
            for model, rows in self._iterate_folds(state, inputs)
        ]
        estimates = Estimates.concatenate(parts)
        return Moments(estimates.mean, estimates.covariance), estimates.lost

    def smooth_rows(self, state: KregbayesState, inputs: FilterInputs) -> Moments:
        parts = [
            apply_changes(*compute_smoothing_changes(model, state.weights, rows), 1.0)
            for model, rows in self._iterate_folds(state, inputs)
        ]
        estimates = Estimates.concatenate(parts)
        return Moments(estimates.mean, estimates.covariance)

    def get_sample(self, state: KregbayesState) -> tuple[Array, Array]:
        points = self.models[state.fold].points + state.weights.residuals[MEAN]
        return points, state.weights.weights[ALPHA].clip(0)

    def get_beta(self, state: KregbayesState) -> tuple[Array, Array]:
        return self.models[state.fold].points, state.weights.weights[BETA]

    def _iterate_folds(
        self, state: KregbayesState, inputs: FilterInputs
    ) -> Iterator[tuple[InducingModel, RowInputs]]:
        """Each run of rows in one fold, after moving `state` to that fold's inducing states."""
        for fold, rows in inputs.iterate_folds():
            model = self.models[fold]
            if fold != state.fold:
                state.weights = move_state(
                    state.weights, self.models[state.fold].tables, model.tables
                )
                state.fold = fold
            yield model, self._encode_rows(model, inputs.select_rows(rows))

    def _encode_rows(self, model: InducingModel, inputs: FilterInputs) -> RowInputs:
        direct = _build_direct_hints(inputs, self.estimate_variances)
        hints, weights = (
            np.stack([direct.moments, inputs.hints], 1),
            np.zeros((len(inputs.hints), 2)),
        )
        weights[:, 0] = direct.compute_weights(self.direct_hint_weight)
        if (is_present := np.isfinite(inputs.hints[:, MEAN])).any():
            # A hint's odds are the ratio of its precision to that of the estimate without it.
            hints[:, 1, 1] **= 2
            ratios = np.where(is_present, self.error_variances / hints[:, 1, 1], 0)
            weights[:, 1] = (
                (1 + weights[:, 0]) * ratios.sum(axis=1) / is_present.sum(axis=1).clip(1)
            )
        controls = inputs.exogenous[:, : len(model.control_encoder.offsets)].astype(float)
        return model.encode_rows(inputs.channels, controls, inputs.elapsed, (hints, weights))


def _build_direct_hints(inputs: FilterInputs, variances: Array) -> DirectHints:
    moments = np.empty((len(inputs.elapsed), 2, len(variances)))
    moments[:, 0], moments[:, 1] = inputs.direct_estimates, variances
    return DirectHints(moments, inputs.confidence, np.zeros(len(moments)))
