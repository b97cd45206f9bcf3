"""A coordinate search over a particle member's hyperparameters, with racing."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import fields, replace

import numpy as np

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.cross_validation import CrossValidation
from kregbayes.filters.ensemble.member import Member
from kregbayes.filters.particles.member import ParticleMember
from kregbayes.models.line_search import search_line, split_grid

PARAMETER_GRIDS = {
    "observation_exponent": (0.0, 0.03, 0.1, 0.25, 0.5, 1.0),
    "estimate_exponent": (0.0, 0.03, 0.1, 0.25, 0.5, 1.0),
    "process_noise_scale": (0.25, 0.5, 1.0, 1.5, 2.5, 4.0, 8.0),
    "shrinkage_rate": (0.0, 0.03, 0.15, 0.5),
    "residual_locality": (0.0, 0.7),
    "jitter_scale": (0.0, 0.1, 0.3, 0.6),
    "injection_probability": (1e-9, 1e-7, 1e-5, 1e-3, 1e-2),
    "nudging_gain": (0.0, 0.01, 0.04, 0.15, 0.4, 0.7, 0.95),
    "attachment_rate": (0.0, 0.003, 0.03),
    "min_ess_ratio": (0.02, 0.1, 0.5, 1.0),
}
_PARTICLE_COUNT = 128
_MIN_Z_SCORE = 0.5


class RacingComparison:
    """Compares members block by block, and stops once the challenger is significantly worse.

    A challenger wins if its loss is lower by `min_z_score` standard errors.
    """

    def __init__(
        self, validation: CrossValidation, particle_count: int, min_z_score: float
    ) -> None:
        self._validation, self._particle_count = validation, particle_count
        self._min_z_score = min_z_score
        # An entry references its member, so that no id in its key can be reused.
        self._cache: dict[Hashable, tuple[Member, Iterator[float], list[float]]] = {}

    def iterate_losses(self, member: Member) -> Iterator[float]:
        """The member's block losses, each computed once."""
        source = self._validation.compute_block_losses(member, self._particle_count)
        _, source, losses = self._cache.setdefault(_build_cache_key(member), (member, source, []))
        yield from losses[:]
        for loss in source:
            losses.append(loss)
            yield loss

    def select_best(self, members: Iterable[ParticleMember]) -> ParticleMember:
        """The first with the lowest total loss."""
        return min(members, key=lambda member: sum(self.iterate_losses(member)))

    def is_better(self, challenger: Member, incumbent: Member) -> bool:
        reference, excess, squares = list(self.iterate_losses(incumbent)), 0.0, 0.0
        pairs = zip(self.iterate_losses(challenger), reference, strict=True)
        for count, (loss, reference_loss) in enumerate(pairs, 1):
            excess, squares = excess + loss - reference_loss, squares + (loss - reference_loss) ** 2
            is_worse = excess > np.sqrt(squares) * (1 - count / len(reference))
            if count >= len(reference) / 5 and is_worse:
                return False
        return excess < -self._min_z_score * np.sqrt(squares)

    def run_coordinate_search(self, member: ParticleMember, names: Iterable[str]) -> ParticleMember:
        """Move each hyperparameter in turn along its grid, up or else down, while that wins."""
        for name in names:
            start = member.hyperparameters
            directions = [
                [replace(member, hyperparameters=start._replace(**{name: x})) for x in values]
                for values in split_grid(PARAMETER_GRIDS[name], getattr(start, name))
            ]
            member = search_line(member, directions, self.is_better)
        return member


def create_comparison(context: TrainingContext) -> RacingComparison:
    """With a Markov state, the fewer candidates leave time for more particles and more evidence."""
    factor = 2 if context.is_markov else 1
    return RacingComparison(
        context.search_validation, _PARTICLE_COUNT * factor, _MIN_Z_SCORE * factor
    )


def _build_cache_key(member: Member) -> Hashable:
    """The member's type and every field: by value if it is hashable, otherwise by identity."""
    key: list[Hashable] = [type(member)]
    for field in fields(member):  # type: ignore[arg-type]
        value = getattr(member, field.name)
        try:
            hash(value)
        except TypeError:  # it holds arrays
            key.append((id(value), None))
        else:
            key.append((None, value))
    return tuple(key)
