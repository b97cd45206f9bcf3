"""The filter that needs no settings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from kregbayes.errors import InputError
from kregbayes.filters.auto.adapter import FilterAdapter
from kregbayes.filters.auto.screening import DEFAULT_MEMBERS, DIRECT_ESTIMATE, is_promising
from kregbayes.filters.auto.stacking import stack_members
from kregbayes.filters.base import Filter
from kregbayes.filters.baselines.kalman import KalmanFilter
from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import EnsembleFilter, MemberFilter
from kregbayes.filters.ensemble.member import Member
from kregbayes.filters.ensemble.model import VALIDATION_POINT_COUNT, Selection
from kregbayes.filters.members import MEMBER_CLASSES
from kregbayes.filters.members.kregbayes import KregbayesFilter
from kregbayes.storage import stored_as

_log = logging.getLogger(__name__)

_CLASSES: dict[str, type[Filter]] = MEMBER_CLASSES | {"kf": KalmanFilter}


@stored_as("auto_filter")
@dataclass(kw_only=True, eq=False)
class AutoFilter(EnsembleFilter):
    """A stacked ensemble of filters that are fitted and selected on blocked folds.

    docs/auto.md describes the method.

    Attributes:
        members: the names of the candidates; None for `DEFAULT_MEMBERS`.
        kregbayes_: that candidate as a fitted filter of its own, even if its weight is 0.
    """

    members: Sequence[str] | None = None

    # Not annotated, which would make it a parameter.
    kregbayes_ = cast("KregbayesFilter | None", None)

    def check_parameters(self) -> None:
        super().check_parameters()
        names = self.members
        if names is None:
            return
        is_list = isinstance(names, Sequence) and not isinstance(names, str) and len(names) > 0
        if not is_list or not all(isinstance(name, str) and name in _CLASSES for name in names):
            available = ", ".join(sorted(_CLASSES))
            raise InputError(f"members must be a list of names from {available}, not {names!r}.")

    def _uses_state_space(self) -> bool:
        classes = (_CLASSES[name] for name in self.members or DEFAULT_MEMBERS)
        return any(issubclass(cls, MemberFilter) and cls.needs_state_space for cls in classes)

    def _fit_selection(self, context: TrainingContext, selection: Selection) -> None:
        super()._fit_selection(context, selection)
        if moments := selection.moments.get("kregbayes"):
            self.choices_.setdefault("kregbayes.weight", 0.0)
            self.kregbayes_ = alone = KregbayesFilter(periods=self.periods, seed=self.seed)
            alone.layout_, member = self.layout_, alone.fit_member(context)
            alone._fit_selection(context, Selection.from_member("kregbayes", member, moments))

    def _select_members(self, context: TrainingContext) -> Selection:
        # A fixed order, so that the model does not depend on the order of `members`.
        names = dict.fromkeys([*DEFAULT_MEMBERS, *sorted(_CLASSES)])
        members, moments, validation = {}, {}, context.stacking_validation
        direct_estimates = context.inputs.direct_estimates[validation.rows]
        losses = {DIRECT_ESTIMATE: validation.compute_loss(direct_estimates)}
        for name in (x for x in names if x in (self.members or DEFAULT_MEMBERS)):
            if not (self.members or is_promising(name, losses, context)):
                continue
            try:
                members[name] = self._fit_member(_CLASSES[name](), context)
            except InputError as error:
                if self.members or name != "kf":
                    raise
                _log.warning("The default member kf is omitted. %s", error)
                continue
            moments[name] = validation.filter_segments(members[name], VALIDATION_POINT_COUNT)
            losses[name] = validation.compute_loss(moments[name].means)
        return stack_members(members, moments, validation)

    def _fit_member(self, candidate: Filter, context: TrainingContext) -> Member:
        if isinstance(candidate, MemberFilter):
            return candidate.fit_member(context)
        if "seed" in candidate.get_params():
            candidate.set_params(seed=self.seed)
        return FilterAdapter.fit(candidate, context)
