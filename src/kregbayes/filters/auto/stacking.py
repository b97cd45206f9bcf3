"""Select members and their weights by their held-out errors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kregbayes.filters.ensemble.cross_validation import CrossValidation
from kregbayes.filters.ensemble.member import Member
from kregbayes.filters.ensemble.model import Selection
from kregbayes.filters.ensemble.weights import Fallback, MixtureWeights, fit_member_weights
from kregbayes.inference.arrays import Array
from kregbayes.inference.mixtures import Moments
from kregbayes.models.extrapolation import MAX_EXTRAPOLATION_LOSS

_GAP_POINT_COUNT = 64
SINGLE_MEMBER_TOLERANCE = 1.08
"""With a Markov state, a first member this close to the mixture does better alone, since it then
gets all the particles."""
# The first exponent whose loss is within the tolerance of the lowest is selected.
_PRECISION_EXPONENTS, _EXPONENT_TOLERANCE = (0.0, 0.5, 1.0), 1.05
_MIN_ROW_COUNT = 16
"""With fewer, the held-out errors are noise, and the linear member has the fewest parameters."""
_MAX_LINEAR_RATIO = 1.3
"""A system is nearly linear if the Kalman filter's loss is within this factor of the mixture's."""
# Beyond the training range, in the fallback's held-out errors.
_LINEAR_MARGINS, _MARGINS = (0.0, 0.5, 1.5, 4.0), (1.5, 4.0)


class _FallbackChoice(NamedTuple):
    name: str
    is_linear: bool


def stack_members(
    candidates: dict[str, Member], moments: dict[str, Moments], validation: CrossValidation
) -> Selection:
    """Drop the candidates that get no weight, except for one that extrapolates.

    `moments` are the candidates' on the rows of `validation`.
    """
    names, members = list(candidates), list(candidates.values())
    errors = np.array([validation.compute_weighted_errors(moments[name].means) for name in names])
    weights, gap_weights = _fit_weights(members, errors, validation)
    if "kf" in names and errors.shape[1] < _MIN_ROW_COUNT:
        weights = gap_weights = np.eye(len(names))[names.index("kf")]

    def select_members(extra_name: str | None, exponent: float) -> Selection:
        order = np.argsort(-weights, kind="stable")
        indices = [k for k in order if weights[k] or gap_weights[k] or names[k] == extra_name]
        selected = {names[k]: members[k] for k in indices}
        mixture_weights = MixtureWeights.from_members(
            list(selected.values()),
            [moments[name] for name in selected],
            weights[indices],
            gap_weights[indices],
        )
        return Selection(selected, replace(mixture_weights, precision_exponent=exponent), moments)

    mixtures = (select_members(None, x).mix_moments(validation) for x in _PRECISION_EXPONENTS)
    losses = np.array([validation.compute_loss(mixture.means) for mixture in mixtures])
    exponent = _PRECISION_EXPONENTS[np.argmax(losses <= _EXPONENT_TOLERANCE * losses.min())]
    choice = _select_fallback(names, members, errors, weights)
    selection = choice and _add_fallback(select_members(choice.name, exponent), choice, validation)
    return selection or select_members(None, exponent)


def _select_fallback(
    names: list[str], members: list[Member], errors: Array, weights: Array
) -> _FallbackChoice | None:
    """The Kalman filter if the system is nearly linear, or else the best that extrapolates."""
    losses = dict(zip(names, np.mean(np.square(errors), axis=(1, 2)), strict=True))
    loss = np.mean(np.square(np.tensordot(weights, errors, 1)))
    if losses.get("kf", np.inf) <= _MAX_LINEAR_RATIO * loss:
        return _FallbackChoice("kf", is_linear=True)
    eligible = [name for name, member in zip(names, members, strict=True) if member.extrapolates]
    name = min(eligible, key=losses.__getitem__, default=None)
    if name is None or losses[name] > MAX_EXTRAPOLATION_LOSS:
        return None
    return _FallbackChoice(name, is_linear=False)


def _add_fallback(
    selection: Selection, choice: _FallbackChoice, validation: CrossValidation
) -> Selection | None:
    """None if it would never take over, as for angles."""
    training, means = validation.training, selection.moments[choice.name].means
    errors = validation.compute_errors(means)
    fallback = Fallback(
        *Fallback.measure_ranges(errors, training.states, training.scaler.periods),
        list(selection.members).index(choice.name),
        np.array([choice.is_linear or not x.extrapolates for x in selection.members.values()]),
    )
    mixture = selection.mix_moments(validation).means
    deltas = training.scaler.subtract(means, mixture)
    fallback = fallback.select_margin(
        _LINEAR_MARGINS if choice.is_linear else _MARGINS,
        means,
        lambda override: validation.compute_loss(mixture + override[:, None] * deltas),
    )
    if np.isinf(fallback.limits).all():
        return None
    return selection._replace(mixture_weights=replace(selection.mixture_weights, fallback=fallback))


def _fit_weights(
    members: list[Member], errors: Array, validation: CrossValidation
) -> tuple[Array, Array]:
    """The weights with observations, and through gaps."""
    weights = fit_member_weights(errors)
    first_loss, loss = np.square([errors[0], np.tensordot(weights, errors, 1)]).sum(axis=(1, 2))
    is_scalable = members[0].fixed_point_count is None and all(m.is_markov for m in members)
    if is_scalable and first_loss < SINGLE_MEMBER_TOLERANCE * loss:
        return np.eye(len(members))[0], np.eye(len(members))[0]
    with_gaps = validation.insert_gaps()
    means = (with_gaps.filter_segments(member, _GAP_POINT_COUNT).means for member in members)
    return weights, fit_member_weights(
        np.array(list(map(validation.compute_weighted_errors, means)))
    )
