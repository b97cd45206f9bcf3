"""A particle filter that also treats the direct estimate as a measurement."""

from dataclasses import dataclass, replace

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import MemberFilter
from kregbayes.filters.members.bootstrap import fit_bootstrap_member
from kregbayes.filters.particles.member import ParticleMember
from kregbayes.filters.particles.search import create_comparison
from kregbayes.storage import stored_as

_SEARCH_ORDER = (
    *("estimate_exponent", "observation_exponent", "process_noise_scale", "min_ess_ratio"),
    *("injection_probability", "shrinkage_rate"),
)


@stored_as("pseudo_measurement_filter")
@dataclass(kw_only=True, eq=False)
class PseudoMeasurementFilter(MemberFilter):
    """Updates its particles with the likelihoods of the channels and of the direct estimate."""

    def fit_member(self, context: TrainingContext) -> ParticleMember:
        comparison, base = (
            context.fit_once(create_comparison),
            context.fit_once(fit_bootstrap_member),
        )
        initial = replace(
            base, hyperparameters=base.hyperparameters._replace(estimate_exponent=0.25)
        )
        # Another model than the bootstrap member's has other errors, which the mixture averages.
        models = [m for m in context.particle_models if m is not base.model] or [base.model]
        best = comparison.select_best(replace(initial, model=model) for model in models)
        return comparison.run_coordinate_search(best, _SEARCH_ORDER)
