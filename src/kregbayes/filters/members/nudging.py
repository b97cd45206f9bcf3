"""A particle filter that is nudged towards the direct estimate."""

from dataclasses import dataclass, replace

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import MemberFilter
from kregbayes.filters.members.bootstrap import fit_bootstrap_member
from kregbayes.filters.particles.member import ParticleMember
from kregbayes.filters.particles.search import create_comparison
from kregbayes.storage import stored_as

_SEARCH_ORDER = ("nudging_gain", "observation_exponent", "shrinkage_rate", "nudging_gain")


@stored_as("nudging_filter")
@dataclass(kw_only=True, eq=False)
class NudgingFilter(MemberFilter):
    """Predicts with the learned dynamics, and relaxes towards the direct estimate."""

    def fit_member(self, context: TrainingContext) -> ParticleMember:
        comparison, base = (
            context.fit_once(create_comparison),
            context.fit_once(fit_bootstrap_member),
        )
        initial = base.hyperparameters._replace(
            nudging_gain=0.4,
            observation_exponent=0.0,
            attachment_rate=0.0,
            injection_probability=1e-9,
        )
        best = comparison.select_best(
            replace(base, model=model, hyperparameters=initial) for model in context.particle_models
        )
        return comparison.run_coordinate_search(best, _SEARCH_ORDER)
