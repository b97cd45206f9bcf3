"""A bootstrap particle filter on learned transition and observation models."""

from dataclasses import dataclass, replace

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import MemberFilter
from kregbayes.filters.particles.member import ParticleMember
from kregbayes.filters.particles.search import create_comparison
from kregbayes.filters.particles.state import ParticleHyperparameters
from kregbayes.storage import stored_as

# The first assumes that the learned models are exact, and the last is the most robust to errors.
_INITIAL_HYPERPARAMETERS: tuple[ParticleHyperparameters, ...] = (
    ParticleHyperparameters(jitter_scale=0.0, injection_probability=1e-7, min_ess_ratio=0.02),
    ParticleHyperparameters(),
    ParticleHyperparameters(
        observation_exponent=0.5, injection_probability=1e-7, min_ess_ratio=0.5
    ),
)
_SEARCH_ORDER: tuple[str, ...] = (
    *("observation_exponent", "shrinkage_rate", "process_noise_scale", "min_ess_ratio"),
    *("injection_probability", "residual_locality", "attachment_rate", "jitter_scale"),
)
_MIN_FALLBACK_EXPONENT = 0.03
"""Without a direct estimate, the channels are the only information."""


@stored_as("bootstrap_filter")
@dataclass(kw_only=True, eq=False)
class BootstrapFilter(MemberFilter):
    """Updates its particles with the likelihood of the channels that are present."""

    def fit_member(self, context: TrainingContext) -> ParticleMember:
        return context.fit_once(fit_bootstrap_member)


def fit_bootstrap_member(context: TrainingContext) -> ParticleMember:
    """The other particle members start their searches from this one."""
    comparison, models = context.fit_once(create_comparison), context.particle_models
    initial, names = _INITIAL_HYPERPARAMETERS[1:], _SEARCH_ORDER
    # With a Markov state, the models may be exact and replay cannot help.
    if context.is_markov:
        initial = tuple(values._replace(attachment_rate=0.0) for values in _INITIAL_HYPERPARAMETERS)
        names = tuple(name for name in names if name != "attachment_rate")
    best, *challengers = (
        ParticleMember(m, values, 1.0) for m in models[::-1] for values in initial
    )
    for challenger in challengers:
        best = challenger if comparison.is_better(challenger, best) else best
    best = comparison.run_coordinate_search(best, names)
    exponent = max(best.hyperparameters.observation_exponent, _MIN_FALLBACK_EXPONENT)
    return replace(best, fallback_exponent=exponent)
