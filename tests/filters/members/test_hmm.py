"""The HMM member, on a route whose true states are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from kregbayes import HmmFilter
from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.members.hmm import HmmMember
from kregbayes.filters.sequences import SequenceData
from kregbayes.models.dynamics.trajectory_hmm import fit_trajectory_hmm

ROUTE = np.linspace(0, 1, 100)[:, None] ** 2


@pytest.fixture(scope="module")
def fitted_route():
    """A member fitted on six traversals of the route, and the last one's inputs and states."""
    rng = np.random.default_rng(0)
    sequences = [
        SequenceData(rng.normal(ROUTE, 0.3), np.empty((100, 0)), np.ones(100), states=ROUTE)
        for _ in range(6)
    ]
    context = TrainingContext(sequences, np.zeros(1), seed=0)
    model = context.state_space_models[0]
    hmm = fit_trajectory_hmm(context.training, model.transition_model, rng)
    inputs = context.inputs.select_rows(slice(500, 600))._replace(folds=np.zeros(100, np.int64))
    return (
        HmmMember(model, 1.0, 0.0, 1.0, hmm).drop_fold_fits(),
        inputs,
        context.training.states[500:],
    )


@pytest.mark.parametrize("time_step", [0.5, 1.0, 3.0])
def test_prediction_follows_the_route_at_its_speed(fitted_route, time_step):
    member, inputs, states = fitted_route
    masked = inputs._replace(channels=np.nan * inputs.channels, elapsed=time_step * inputs.elapsed)
    means = member.filter_rows(member.create_state(0, 0, states[40:41]), masked)[0].means
    tolerance = 0.2 * (states[70, 0] - states[40, 0])
    assert means[round(30 / time_step), 0] == pytest.approx(states[70, 0], abs=tolerance)


def test_smoothing_propagates_a_final_hint_backwards(fitted_route):
    member, inputs, states = fitted_route
    inputs = inputs.select_rows(np.arange(50, 70))
    inputs.channels[:], inputs.hints[-1] = np.nan, [states[69], [0.01]]
    filtered = member.filter_rows(member.create_state(0, 0), inputs)[0].means
    smoothed = member.smooth_rows(member.create_state(0, 0), inputs).means
    assert abs(filtered[10, 0] - states[60, 0]) > 0.2
    assert smoothed[10, 0] == pytest.approx(states[60, 0], abs=0.1)


def test_held_out_error_is_not_optimistic_with_many_columns():
    rng = np.random.default_rng(0)
    states = lfilter([0.3], [1, -0.95], rng.normal(size=(500, 12)), axis=0)
    observations = rng.normal(states, 0.3)
    model = HmmFilter().fit(states[:300], observations[:300])
    assert model.choices_["held_out_nmse.hmm"] > -0.5 * model.score(
        states[300:], observations[300:]
    )
