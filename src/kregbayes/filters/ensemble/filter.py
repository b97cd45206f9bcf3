"""The base of the filters that run one or more members on shared components."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from threadpoolctl import threadpool_limits

from kregbayes.filters.base import Filter, Progress, ignore_progress
from kregbayes.filters.ensemble.belief import EnsembleBelief
from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.member import Choices, Member
from kregbayes.filters.ensemble.model import VALIDATION_POINT_COUNT, EnsembleModel, Selection
from kregbayes.filters.ensemble.smoothing import SmoothingCandidates
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.quaternions.filter import QuaternionFilter
from kregbayes.filters.regularization.filter import RegularizedFilter
from kregbayes.filters.regularization.held_out import HeldOutSegment
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import check_seed
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.mixtures import Moments


@dataclass(kw_only=True, eq=False)
class EnsembleFilter(QuaternionFilter, RegularizedFilter):
    """Fits the shared components, then calibrates and runs the members that a subclass selects.

    Attributes:
        seed: the same seed gives the same model and the same estimates.
        choices_: after `fit`, what cross-validation selected, by name.
    """

    seed: int = 0

    needs_state_space: ClassVar[bool] = True
    """Whether a member reads `TrainingContext.state_space_models`."""

    @property
    def hint_refusal(self) -> None:
        return None

    def check_parameters(self) -> None:
        super().check_parameters()
        check_seed(self.seed)

    def _uses_state_space(self) -> bool:
        return self.needs_state_space

    @abstractmethod
    def _select_members(self, context: TrainingContext) -> Selection:
        """Fit the members and their weights."""

    def _fit(self, sequences: list[SequenceData]) -> None:
        # The matrices are small: threads would cost time, and change the rounding.
        with threadpool_limits(1):
            context = TrainingContext(
                sequences,
                self.layout_.periods,
                self.seed,
                bounds=self.bounds_,
                fits_state_space=self._uses_state_space(),
            )
            self._fit_selection(context, self._select_members(context))

    def _fit_selection(self, context: TrainingContext, selection: Selection) -> None:
        self.model_ = EnsembleModel.fit(context, selection)
        validation = context.stacking_validation
        means = {name: moments.means for name, moments in selection.moments.items()}
        mixture = selection.mix_moments(validation)
        means["mixture"] = mixture.means
        means["direct_estimate"] = context.inputs.direct_estimates[validation.rows]
        self.choices_: Choices = {
            "row_count": context.row_count,
            "selection_row_count": len(context.training.states),
            **{f"held_out_nmse.{name}": validation.compute_nmse(x) for name, x in means.items()},
            **self.model_.list_choices(list(selection.members)),
        }
        if self.hint_model is not None:
            self.choices_ |= self._fit_hint_model(self._list_held_out(context, mixture))

    def _list_held_out(self, context: TrainingContext, mixture: Moments) -> list[HeldOutSegment]:
        """`mixture`, on the stacking rows, calibrated and in the user's units."""
        validation, training = (
            context.stacking_validation,
            SequenceData.concatenate(context.sequences),
        )
        covariances = self.model_.calibrator.calibrate_covariances(
            mixture.covariances, context.inputs.drift_scores[validation.rows]
        )
        estimates = Estimates.allocate(*context.training.states.shape)
        estimates[validation.rows] = Estimates(
            *context.training.scaler.inverse_transform_moments(Moments(mixture.means, covariances))
        )
        return [HeldOutSegment(training[rows], estimates[rows]) for rows in validation.segments]

    def _begin(self, initial: Embedding | None) -> EnsembleBelief:
        return EnsembleBelief(self.model_, self.layout_, initial)

    def _smooth(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        estimates, spike_rows = self._smooth_rows(sequence, initial, progress)
        if spike_rows:
            observations, is_unfamiliar = sequence.observations.copy(), estimates.unfamiliar
            observations[spike_rows] = np.nan
            sequence = replace(sequence, observations=observations)
            estimates = self._smooth_rows(sequence, initial, ignore_progress)[0]
            estimates.unfamiliar |= is_unfamiliar
        return estimates

    def _smooth_rows(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> tuple[Estimates, list[int]]:
        """Also returns the rows whose extreme values the next row refuted."""
        model, belief, scaler = self.model_, self._begin(initial), self.model_.input_model.scaler
        states = model.create_states(initial, smooths=True)
        if self.bounds_ is not None:
            belief.set_bounds(self.bounds_)
            model.set_bounds(states, self.bounds_)
        estimates = Estimates.allocate(len(sequence), self.layout_.states.width)
        filtered = np.empty((len(model.members) + 1, *estimates.mean.shape))
        spike_rows, override = [], np.empty(len(sequence))
        for row in range(len(sequence)):
            estimates[row] = belief.advance(*sequence.get_step_arguments(row))
            spike_rows += [row - 1] * belief.has_retracted
            if row == 0:
                inputs = belief.inputs.select_rows(np.zeros(len(sequence), np.int64))
            for array, values in zip(inputs.arrays, belief.inputs.arrays, strict=True):
                array[row] = values[0]
            filtered[:, row] = [item.means[0] for item in (*belief.member_moments, belief.mixture)]
            override[row] = belief.override[0]
            progress(1)
        pairs = zip(model.members, states, strict=True)
        smoothed = [member.smooth_rows(state, inputs) for member, state in pairs]
        weights = model.mixture_weights.gap_weights
        candidates = SmoothingCandidates.from_members(smoothed, filtered, weights, inputs, scaler)
        result = model.smoother.combine_candidates(candidates, scaler)
        if fallback := model.mixture_weights.fallback:
            means, covariances = smoothed[fallback.index]
            covariances = model.calibrator.calibrate_covariances(covariances, inputs.drift_scores)
            result = model.mixture_weights.apply_fallback(
                result, Moments(means, covariances), override, model.smoother.gain, scaler.periods
            )
        means, covariances = belief.restore_units(result)
        covariances = model.smoother.limit_covariances(covariances, estimates.covariance)
        # The last row has no later rows, so it keeps its filtered estimate.
        estimates.mean[:-1], estimates.covariance[:-1] = means[:-1], covariances[:-1]
        return estimates, spike_rows


@dataclass(kw_only=True, eq=False)
class MemberFilter(EnsembleFilter):
    """A filter that works alone, and that `AutoFilter` fits on the components it shares."""

    @abstractmethod
    def fit_member(self, context: TrainingContext) -> Member:
        """Fit the member for each fold, and select its hyperparameters."""

    def _select_members(self, context: TrainingContext) -> Selection:
        name, member = get_member_name(type(self)), self.fit_member(context)
        moments = context.stacking_validation.filter_segments(member, VALIDATION_POINT_COUNT)
        return Selection.from_member(name, member, moments)


def get_member_name(cls: type[Filter]) -> str:
    """A built-in member, and a subclass of one, is named after the member's module."""
    modules = (base.__module__.rpartition(".") for base in cls.__mro__)
    names = (name for package, _, name in modules if package == "kregbayes.filters.members")
    return next(names, cls.__name__)
