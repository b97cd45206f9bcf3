"""Cross-validate any `Filter` as a member, on the ensemble's scaled states and channels."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.base import Filter, ignore_progress
from kregbayes.filters.baselines.kalman import KalmanFilter
from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.member import Member
from kregbayes.filters.ensemble.model import VALIDATION_POINT_COUNT
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.fold_fits import fit_fold
from kregbayes.filters.quaternions.filter import QuaternionFilter
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief
from kregbayes.filters.training_tables import DataTables
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.gaussian import condition_gaussian, sample_gaussian
from kregbayes.inference.mixtures import Moments
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.input_model import FilterInputs
from kregbayes.storage import stored_as

_JITTER = 1e-12
_SMOOTHING_MARGIN = 150
"""The rows on each side of a fold's rows that its smoother sees."""


@dataclass
class AdapterState:
    """The first row's prior, and the belief of the filter at index `fold`."""

    initial: Embedding | None
    fold: int
    belief: Belief
    bounds: Array | None = None

    def copy(self) -> Self:
        return replace(self, belief=self.belief.copy())


@stored_as("filter_adapter")
@dataclass(frozen=True)
class FilterAdapter(Member):
    """`filters` has one fit for each fold. Where the fold changes, the posterior is transferred.

    A filter cannot weight a hint by its variance, so a hint conditions the posterior's moments.
    """

    filters: list[Filter]

    @classmethod
    def fit(cls, template: Filter, context: TrainingContext) -> Self:
        table, full_table = context.event_tables
        periods = {int(index): 2 * np.pi for index in np.flatnonzero(table.periods)}
        observations, controls, elapsed, states = map(
            list, zip(*full_table.list_sequences(), strict=True)
        )
        model = copy.deepcopy(template).set_params(periods=periods)
        if isinstance(model, QuaternionFilter):
            model.set_params(quaternions=[])
        try:
            times = list(map(np.cumsum, elapsed))
            model.fit(
                states, DataTables(observations), controls if table.controls.size else None, times
            )
            table = replace(table, elapsed=model.layout_.convert_to_steps(table.elapsed))
            filters = [
                fit_fold(template, model.layout_, table, table.sequence_rows, fold)
                for fold in range(FOLD_COUNT)
            ]
        except InputError as error:
            raise InputError(
                f"members: {type(template).__name__} cannot be fitted. {error}"
            ) from None
        return cls([*filters, model])

    @property
    def extrapolates(self) -> bool:
        return isinstance(self.filters[0], KalmanFilter)

    @property
    def fixed_point_count(self) -> int:
        """The sample size for an initial prior."""
        return VALIDATION_POINT_COUNT

    def drop_fold_fits(self) -> Self:
        return type(self)(self.filters[-1:])

    def create_state(
        self, point_count: int, fold: int, states: Array | None = None, *, smooths: bool = False
    ) -> AdapterState:
        initial = None if states is None else self.filters[0].layout_.build_embedding(states)
        return AdapterState(initial, fold, self.filters[fold]._begin(initial))

    def set_bounds(self, state: AdapterState, bounds: Array) -> None:
        state.bounds = bounds
        state.belief.set_bounds(bounds)

    def filter_rows(self, state: AdapterState, inputs: FilterInputs) -> tuple[Moments, Mask]:
        layout = self.filters[0].layout_
        sequence = self._build_sequence(inputs)
        estimates = Estimates.allocate(len(sequence), layout.states.width)
        has_hint = inputs.has_hint
        for row, fold in enumerate(inputs.folds.tolist()):
            if fold != state.fold:
                self._restart_belief(state, fold, state.belief.posterior)
            estimates[row] = state.belief.advance(*sequence.get_step_arguments(row))
            if has_hint[row]:
                moments = self._condition_on_hint(estimates[row], inputs.hints[row])
                estimates.mean[row], estimates.covariance[row] = moments
                self._restart_belief(state, fold, layout.build_embedding(sample_gaussian(*moments)))
        return Moments(estimates.mean, estimates.covariance), estimates.lost

    def smooth_rows(self, state: AdapterState, inputs: FilterInputs) -> Moments:
        if type(self.filters[0])._smooth is Filter._smooth:  # it has no smoother
            return self.filter_rows(state, inputs)[0]
        sequence, parts = self._build_sequence(inputs), []
        for fold, rows in inputs.iterate_folds():
            start = max(rows.start - _SMOOTHING_MARGIN, 0)
            window, initial = sequence[start : rows.stop + _SMOOTHING_MARGIN], state.initial
            part = self.filters[fold]._smooth(window, None if start else initial, ignore_progress)
            parts.append(part[rows.start - start : rows.stop - start])
        estimates = Estimates.concatenate(parts)
        smoothed = Moments(estimates.mean, estimates.covariance)
        if not inputs.has_hint.any():
            return smoothed
        no_hints = inputs._replace(hints=np.full_like(inputs.hints, np.nan))
        unhinted, hinted = (self.filter_rows(state.copy(), x)[0] for x in (no_hints, inputs))
        return _add_later_rows(hinted, unhinted, smoothed, self.filters[0].layout_.periods)

    def get_sample(self, state: AdapterState) -> tuple[Array, Array]:
        posterior = state.belief.posterior
        return posterior.points, posterior.weights.clip(0)

    def _restart_belief(self, state: AdapterState, fold: int, posterior: Embedding) -> None:
        layout = self.filters[fold].layout_
        state.fold, state.belief = fold, self.filters[fold]._begin(posterior)
        if state.bounds is not None:
            state.belief.set_bounds(state.bounds)
        # A prior is that of the first row, so an empty row makes it the previous row's posterior.
        observation = np.full(layout.observations.width, np.nan)
        state.belief.advance(observation, np.zeros(layout.controls.width), 1.0, None)

    def _condition_on_hint(self, estimate: Estimates, hint: Array) -> tuple[Array, Array]:
        (target, std), mean, covariance = hint, estimate.mean, estimate.covariance
        columns = np.isfinite(target)
        total = (covariance + np.diag(std**2))[np.ix_(columns, columns)]
        innovation = compute_difference(target, mean, self.filters[0].layout_.periods)[columns]
        return condition_gaussian((mean, covariance), innovation, covariance[:, columns], total)[:2]

    def _build_sequence(self, inputs: FilterInputs) -> SequenceData:
        channels, controls = map(np.copy, inputs.split_signals())
        elapsed = self.filters[0].layout_.convert_to_steps(inputs.elapsed)
        return SequenceData(channels, controls, elapsed)


def _add_later_rows(
    hinted: Moments, filtered: Moments, smoothed: Moments, periods: Array
) -> Moments:
    """Update `hinted` with the information that `smoothed` has beyond `filtered`.

    This is the two-filter formula. It uses the later rows' observations, but not their hints.
    """
    identity, terms = np.eye(len(periods)), []
    for means, covariances in smoothed, filtered:
        precisions = np.linalg.inv(covariances + _JITTER * identity)
        offsets = compute_difference(means, hinted.means, periods)
        terms.append((precisions, np.matvec(precisions, offsets)))
    values, vectors = np.linalg.eigh(terms[0][0] - terms[1][0])
    information = vectors * values.clip(0)[:, None] @ vectors.mT
    covariances = np.linalg.solve(identity + hinted.covariances @ information, hinted.covariances)
    means = hinted.means + np.matvec(covariances, terms[0][1] - terms[1][1])
    return Moments(means, (covariances + covariances.mT) / 2)
