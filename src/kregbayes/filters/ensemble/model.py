"""A fitted ensemble, and how it is completed once its members and weights are selected."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.cross_validation import CrossValidation
from kregbayes.filters.ensemble.member import Choices, Member
from kregbayes.filters.ensemble.smoothing import SmoothingCandidates, StackedSmoother
from kregbayes.filters.ensemble.weights import MixtureWeights
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.mixtures import Moments
from kregbayes.inference.particles import sample_systematically
from kregbayes.models.calibration.inflation import InflationCalibrator
from kregbayes.models.dynamics.innovations import InnovationTest
from kregbayes.models.hint_errors import HintErrorModel
from kregbayes.models.input_model import InputModel
from kregbayes.storage import stored_as

VALIDATION_POINT_COUNT = 256
_MIN_PARTICLE_COUNT, _MAX_PARTICLE_COUNT = 128, 1024
# Nanoseconds: the budget of a step, and the overhead of a further member.
_STEP_BUDGET, _MEMBER_OVERHEAD = 3.5e5, 2.7e4
_GAP_FRACTION = 0.2
"""The importance of a member's gap weight, relative to its weight, for its number of particles."""


class Selection(NamedTuple):
    """The members by name, in descending order of weight.

    Attributes:
        moments: of every candidate by name, selected or not, on the stacking rows.
    """

    members: dict[str, Member]
    mixture_weights: MixtureWeights
    moments: dict[str, Moments]

    @classmethod
    def from_member(cls, name: str, member: Member, moments: Moments) -> Self:
        weights = MixtureWeights.from_members([member], [moments], np.ones(1), np.ones(1))
        return cls({name: member}, weights, {name: moments})

    def mix_moments(self, validation: CrossValidation) -> Moments:
        moments = [self.moments[name] for name in self.members]
        inputs, periods = (
            validation.inputs.select_rows(validation.rows),
            validation.training.scaler.periods,
        )
        return self.mixture_weights.mix_moments(moments, inputs, periods)[0]


@stored_as("ensemble_model")
@dataclass(frozen=True)
class EnsembleModel:
    """The fitted components, in the order in which a row passes through them."""

    input_model: InputModel
    hint_error_model: HintErrorModel
    members: list[Member]
    point_counts: list[int]
    mixture_weights: MixtureWeights
    calibrator: InflationCalibrator
    smoother: StackedSmoother
    innovation_test: InnovationTest | None = None

    @classmethod
    def fit(cls, context: TrainingContext, selection: Selection) -> Self:
        validation, members = context.stacking_validation, list(selection.members.values())
        mixture = selection.mix_moments(validation)
        errors = validation.compute_errors(mixture.means)
        variances = mixture.covariances.diagonal(0, 1, 2)[validation.is_labelled]
        # After a warm-up, the rows have few of the transients that such a member's variance models.
        calibrator = InflationCalibrator.fit(
            errors,
            variances,
            context.training.scaler.variances,
            keeps_ratios=members[0].needs_warmup,
        )
        return cls(
            context.input_model,
            HintErrorModel.fit(
                context.hint_errors, np.mean(np.square(errors), axis=0), context.estimate_errors
            ),
            [member.drop_fold_fits() for member in members],
            _allocate_points(members, selection.mixture_weights),
            selection.mixture_weights,
            calibrator.widen_for_sample(errors),
            _fit_smoother(validation, selection, mixture.means),
            _fit_innovation_test(context, mixture.means),
        )

    def create_states(self, initial: Embedding | None, *, smooths: bool = False) -> list[Any]:
        """Each member's state before the first row: the training prior, or `initial`."""
        return [
            member.create_state(count, 0, self._sample_states(initial, count), smooths=smooths)
            for member, count in zip(self.members, self.point_counts, strict=True)
        ]

    def set_bounds(self, states: list[Any], bounds: Array) -> None:
        """Keep each member's state within `bounds` (2, d), which are in the user's units."""
        scaled = self.input_model.scaler.transform_bounds(bounds)
        for member, state in zip(self.members, states, strict=True):
            member.set_bounds(state, scaled)

    def list_choices(self, member_names: list[str]) -> Choices:
        inputs, weights = self.input_model, self.mixture_weights
        choices: Choices = {
            "precision_exponent": weights.precision_exponent,
            "second_stage_weight": inputs.stacked_regressor.weight
            if inputs.stacked_regressor
            else 0.0,
            "longest_span": inputs.preprocessor.span_ratio**4,
            "channel_count": inputs.preprocessor.channel_count,
            "count_channel_count": int(np.count_nonzero(inputs.preprocessor.count_encoding[0])),
        }
        choices |= {
            f"regressor_weight.{key}": value for key, value in inputs.regressor.weights.items()
        }
        for index, name in enumerate(member_names):
            member_choices: Choices = {
                "point_count": self.point_counts[index],
                "weight": float(weights.weights[index]),
                "gap_weight": float(weights.gap_weights[index]),
                **self.members[index].get_choices(),
            }
            choices |= {f"{name}.{key}": value for key, value in member_choices.items()}
        if weights.fallback:
            choices["fallback"] = member_names[weights.fallback.index]
        factors = self.calibrator.median_inflation[np.argsort(inputs.scaler.order)].tolist()
        return choices | {f"variance_factor.{j}": factor for j, factor in enumerate(factors)}

    def _sample_states(self, initial: Embedding | None, count: int) -> Array | None:
        if initial is None:
            return None
        indices = sample_systematically(initial.shares.clip(0), count, 0.5)
        return self.input_model.scaler.transform(initial.points)[indices]


def _allocate_points(members: list[Member], weights: MixtureWeights) -> list[int]:
    """Divide a step's budget among the particle members, in proportion to their weights."""
    is_fixed = np.array([member.fixed_point_count is not None for member in members])
    demands = (weights.weights + _GAP_FRACTION * weights.gap_weights) * ~is_fixed
    budget = _STEP_BUDGET - _MEMBER_OVERHEAD * (np.sum(weights.is_used * (1 + 2 * is_fixed)) - 1)
    costs = [member.estimate_particle_cost() for member in members]
    counts = budget * demands / (demands.sum() + 1e-9) / costs
    counts = counts.clip(_MIN_PARTICLE_COUNT, _MAX_PARTICLE_COUNT) // 64 * 64
    return [m.fixed_point_count or int(count) for m, count in zip(members, counts, strict=True)]


def _fit_innovation_test(context: TrainingContext, means: Array) -> InnovationTest | None:
    if not context.state_space_models:
        return None
    points = context.training.scaler.append_angle_features(means)
    inputs = context.inputs.select_rows(context.stacking_validation.rows)
    return InnovationTest.fit(context.state_space_models[0].observation_model, points, inputs)


def _fit_smoother(
    validation: CrossValidation, selection: Selection, mixture_means: Array
) -> StackedSmoother:
    scaler, gap_weights = validation.training.scaler, selection.mixture_weights.gap_weights
    smoothed = [
        [
            member.smooth_rows(*start)
            for start in validation.start_segments(member, VALIDATION_POINT_COUNT, smooths=True)
        ]
        for member in selection.members.values()
    ]
    filtered = np.array(
        [*(selection.moments[name].means for name in selection.members), mixture_means]
    )
    sequences, start = [], 0
    for segment, *moments in zip(validation.segments, *smoothed, strict=True):
        inputs = validation.inputs.select_rows(segment)
        means = filtered[:, start : start + len(inputs.elapsed)]
        sequences.append(
            SmoothingCandidates.from_members(moments, means, gap_weights, inputs, scaler)
        )
        start += len(inputs.elapsed)
    return StackedSmoother.fit(
        sequences, validation, np.r_[selection.mixture_weights.is_used, True]
    )
