"""The cache of the hyperparameter search, against uncached losses."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.particles.member import ParticleMember
from kregbayes.filters.particles.search import RacingComparison
from kregbayes.filters.particles.state import ParticleHyperparameters
from kregbayes.filters.sequences import SequenceData
from tests.systems import simulate_spiral


@dataclass(frozen=True)
class OffsetMember(ParticleMember):
    """A member with a field that the search does not know."""

    offset: np.ndarray

    def filter_rows(self, state, inputs):
        moments, is_lost = super().filter_rows(state, inputs)
        return moments._replace(means=moments.means + self.offset), is_lost


@pytest.fixture(scope="module")
def context():
    states, observations, _ = simulate_spiral(200, seed=0)
    sequence = SequenceData(observations, np.empty((200, 0)), np.ones(200), states=states)
    return TrainingContext([sequence], np.zeros(2), seed=0)


@pytest.mark.parametrize("change", [{"fallback_exponent": 0.03}, {"offset": np.ones(2)}])
def test_members_that_differ_in_any_field_are_cached_separately(context, change):
    # `fallback_exponent` applies only where the completeness is below 1.
    inputs = context.inputs._replace(completeness=np.full(200, 0.5))
    validation = replace(context.search_validation, inputs=inputs)
    first = OffsetMember(context.state_space_models[0], ParticleHyperparameters(), 1.0, np.zeros(2))
    members, comparison = [first, replace(first, **change)], RacingComparison(validation, 64, 0.5)
    expected = [list(validation.compute_block_losses(member, 64)) for member in members]
    assert expected[0] != expected[1]
    assert [list(comparison.iterate_losses(member)) for member in members * 2] == expected * 2
