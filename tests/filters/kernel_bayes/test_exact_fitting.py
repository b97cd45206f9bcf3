from dataclasses import replace

import numpy as np
import pytest

from kregbayes import Gaussian, Laplace
from kregbayes.filters.base import filter_sequence
from kregbayes.filters.kernel_bayes.exact import tuning
from kregbayes.filters.kernel_bayes.exact.belief import KernelBayesBelief
from kregbayes.filters.kernel_bayes.exact.fitting import ExactParameters, fit_exact_model
from kregbayes.filters.kernel_bayes.exact.folds import select_held_out_rows, split_folds
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample
from kregbayes.filters.kernel_bayes.exact.search import Direction, minimize_loss
from kregbayes.filters.training import read_training_data
from tests.systems import TURN, compute_angle_errors, simulate_spiral, simulate_toy

EXPLICIT = ExactParameters(
    state_kernel=Gaussian(), observation_kernel=Gaussian(), prior_ridge=1e-3, posterior_ridge=1e-2
)


def read_data(states, observations, controls=None, hints=None, periods=None):
    arguments = {"observations": observations, "states": states, "controls": controls}
    return read_training_data(
        periods, [], arguments | {"times": None, "hints": hints}, use_hints=True
    )


@pytest.mark.parametrize(("method", "max_ratio"), [("pkbr", 0.85), ("kbr", 0.95)])
def test_search_lowers_the_toy_error(method, max_ratio):
    data, periods = simulate_toy(300, seed=0), {0: TURN}
    sequence = read_data(*simulate_toy(400, seed=1), periods=periods)[1][0]

    def compute_errors(parameters):
        fit = fit_exact_model(
            replace(parameters, method=method), *read_data(*data, periods=periods)
        )
        estimates = filter_sequence(KernelBayesBelief(fit.model, None), sequence, 1)
        return compute_angle_errors(estimates, sequence.states), estimates.std

    errors, stds = compute_errors(ExactParameters())
    explicit = replace(EXPLICIT, posterior_ridge=1e-4 if method == "kbr" else 1e-2)
    assert np.mean(errors**2) < max_ratio * np.mean(compute_errors(explicit)[0] ** 2)
    assert 0.82 < np.mean(np.abs(errors) < 1.645 * stds) < 0.97


def test_given_parameters_are_kept_and_choices_describe_the_model():
    states, observations, controls = simulate_spiral(120, seed=0, push=0.7)
    parameters = ExactParameters(observation_kernel=Laplace(scale=1.5), prior_ridge=3e-3)
    fit = fit_exact_model(parameters, *read_data(states, observations, controls))
    rule = fit.model.rule
    assert type(rule.observations_.kernel) is Laplace
    np.testing.assert_array_equal(
        rule.observations_.kernel.bandwidth, Laplace(scale=1.5).fit(observations).bandwidth
    )
    assert fit.choices == {
        "prior_ridge": 3e-3,
        "posterior_ridge": rule.posterior_ridge,
        "hint_weight": 1e-2,
        "rank": rule.solver.rank,
        "state_bandwidth.0": rule.states_.kernel.bandwidth[0],
        "state_bandwidth.1": rule.states_.kernel.bandwidth[1],
        "observation_scale": 1.5,
        "control_scale": fit.model.transition_model.pairs.inputs.kernel.bandwidth[0]
        / Gaussian().fit(controls[1:]).bandwidth[0],
        "held_out_nmse": pytest.approx(0.3, abs=0.29),
    }


def test_explicit_parameters_need_no_folds(monkeypatch):
    monkeypatch.delattr(tuning, "split_folds")
    fit = fit_exact_model(EXPLICIT, *read_data(*simulate_spiral(100, seed=0)[:2]))
    assert "held_out" not in vars(fit)


def test_folds_exclude_held_out_rows_and_their_transitions():
    indices = np.arange(3000.0)
    sequences = [indices[:1234], indices[1234:]]
    sample = TrainingSample.from_sequences(read_data(sequences, sequences)[1])
    folds = split_folds(sample, select_held_out_rows(sample, 2048), 1200)
    assert len(folds) == 3
    for fold in folds:
        training = fold.training.states[:, 0]
        successors = fold.training.successor_indices
        assert (training[successors] - training[successors - 1] == 1).all()
        assert 1234 not in training[successors]
        for segment in fold.segments:
            assert (np.diff(segment.states[:, 0]) == 1).all()
            assert 1234 not in segment.states[1:]
            assert np.abs(segment.states - training).min() > 10


def test_held_out_estimates_cover_the_rows_and_cannot_memorize_them():
    rng = np.random.default_rng(0)
    states, observations = rng.normal(size=(2, 150, 1))
    narrow = replace(EXPLICIT, state_kernel=Gaussian(0.01), observation_kernel=Gaussian(0.05))
    held_out = fit_exact_model(narrow, *read_data(states, observations)).held_out
    true_states = np.vstack([segment.states for segment, _ in held_out])
    means = np.vstack([estimates.mean for _, estimates in held_out])
    np.testing.assert_array_equal(np.sort(true_states, axis=0), np.sort(states, axis=0))
    assert np.mean((means - true_states) ** 2) > 0.9 * states.var()


def test_sparse_accurate_hints_get_a_large_weight():
    states, observations, _ = simulate_spiral(1500, seed=0)
    hints = np.where(np.arange(1500)[:, None] % 250 == 90, states, np.nan)
    fit = fit_exact_model(EXPLICIT, *read_data(states, observations, hints=hints))
    assert fit.choices["hint_weight"] > 0.1


def test_wide_observations_with_nearly_constant_columns_get_an_isotropic_kernel():
    rng, states = np.random.default_rng(0), simulate_spiral(120, seed=0)[0]
    observations = np.hstack([states, rng.normal(0, 1e-3, (120, 140))])
    fit = fit_exact_model(
        replace(EXPLICIT, observation_kernel=None), *read_data(states, observations)
    )
    assert np.ptp(fit.model.rule.observations_.kernel.bandwidth) == 0


def test_search_ignores_gains_below_the_threshold():
    def compute_loss(point):
        return 1 + (point["a"] + 2) ** 2 - 0.001 * point["b"]

    directions = [Direction(("a",), -4, 4), Direction(("b",), -4, 4)]
    assert minimize_loss(compute_loss, directions, 30) == {"a": -2, "b": 0}
