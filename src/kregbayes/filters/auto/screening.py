"""Which default members are not worth fitting, given the held-out losses of earlier ones."""

from kregbayes.filters.auto.stacking import SINGLE_MEMBER_TOLERANCE
from kregbayes.filters.ensemble.context import TrainingContext

DEFAULT_MEMBERS = ("bootstrap", "kf", "kregbayes", "latent", "pseudo_measurement", "nudging", "hmm")
"""In the order in which they are fitted."""
DIRECT_ESTIMATE = "direct_estimate"
_SOURCES = {
    "pseudo_measurement": (DIRECT_ESTIMATE, "bootstrap"),
    "nudging": (DIRECT_ESTIMATE,),
    "hmm": (DIRECT_ESTIMATE,),
}
"""The optional members, each with the estimates that it refines."""
_MAX_REFINEMENT_GAIN = 10.0
"""A member's loss is seldom lower than that of its sources by more than this factor."""
_MIN_LATENT_ROW_COUNT = 100


def is_promising(name: str, losses: dict[str, float], context: TrainingContext) -> bool:
    """`losses` are those of the direct estimate and of the earlier members, on stacking rows."""
    if name == "latent":  # no other member's loss reveals a dead time or a resonance
        return int(context.training.is_labelled.sum()) >= _MIN_LATENT_ROW_COUNT
    if name not in _SOURCES:
        return True
    # With a Markov state and models that explain the data, the bootstrap filter is optimal.
    reference = min(losses[DIRECT_ESTIMATE], losses.get("kf", losses[DIRECT_ESTIMATE]))
    if context.is_markov and losses["bootstrap"] <= SINGLE_MEMBER_TOLERANCE * reference:
        return False
    return min(map(losses.__getitem__, _SOURCES[name])) <= _MAX_REFINEMENT_GAIN * min(
        losses.values()
    )
