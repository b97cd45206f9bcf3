import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import dense
from kregbayes import (
    ConditionalEmbedding,
    Embedding,
    Gaussian,
    Hints,
    KernelBayesRule,
    Laplace,
    Matern,
)
from kregbayes.errors import InputError
from kregbayes.inference import solver
from kregbayes.inference.factors import factorize_gram_matrix


def sample_linear_system(row_count, seed=0, channel_count=2):
    """y ~ N(0, 1.5²), and each channel is y plus N(0, 0.7²)."""
    rng = np.random.default_rng(seed)
    states = rng.normal(0, 1.5, (row_count, 1))
    return states, states + rng.normal(0, 0.7, (row_count, channel_count))


STATES, OBSERVATIONS = sample_linear_system(400)
PRIOR = Embedding(np.random.default_rng(1).normal(1, 0.6, 300))
OBSERVATION = np.array([0.4, 0.9])


def compute_dense_beta(rule):
    kernel = rule.states_.kernel
    values = kernel(STATES, PRIOR.points) @ PRIOR.weights
    return dense.ridge_solve(kernel(STATES), values, rule.prior_ridge)


def assert_same_posterior(posterior, weights):
    assert np.abs(posterior.weights - weights).sum() < 1e-3 * np.abs(weights).sum()


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"state_kernel": Gaussian(0.3), "observation_kernel": Gaussian([0.5, 0.8])},
        {"state_kernel": Laplace(), "observation_kernel": Matern()},
        {"prior_ridge": 1e-6, "posterior_ridge": 5e-7},
    ],
    ids=["default", "narrow", "rough", "paper"],
)
def test_posterior_equals_the_dense_equations(method, parameters):
    rule = KernelBayesRule(method=method, **parameters).fit(STATES, OBSERVATIONS)
    beta, kernel = compute_dense_beta(rule), rule.observations_.kernel
    assert beta.min() < 0
    assert np.abs(rule.beta(PRIOR) - beta).sum() < 1e-3
    kernel_vector = kernel(OBSERVATIONS, OBSERVATION[None])[:, 0]
    expected = getattr(dense, method)(
        kernel(OBSERVATIONS), beta, kernel_vector, rule.posterior_ridge_
    )
    assert_same_posterior(rule.posterior(PRIOR, OBSERVATION), expected)


def test_conditional_embedding_equals_the_dense_equation():
    model = ConditionalEmbedding(observation_kernel=Gaussian(0.8)).fit(STATES, OBSERVATIONS)
    kernel_vector = dense.evaluate_gaussian(OBSERVATIONS, OBSERVATION[None], 0.8)[:, 0]
    expected = dense.ridge_solve(
        dense.evaluate_gaussian(OBSERVATIONS, OBSERVATIONS, 0.8), kernel_vector, 1e-3
    )
    assert_same_posterior(model.posterior(OBSERVATION), expected)


@pytest.mark.parametrize(
    ("hint_observations", "observation"),
    [
        ([[0.4, 0.9]], [0.4, 0.9]),
        ([[0.1, 0.7], [1.0, 1.0], [0.1, 0.7]], [0.4, 0.9]),
        ([[4.0, -3.0]], [4.0, -3.0]),
        ([[4.0, -3.0], [0.0, 0.0]], [3.0, -2.0]),
        ([[40.0, -30.0]], [40.0, -30.0]),
    ],
    ids=["same-observation", "several", "outlier", "near-outlier", "extreme-outlier"],
)
def test_kregbayes_minimises_the_regularized_loss(hint_observations, observation):
    """Σ β⁺‖m(xᵢ) − ψ(yᵢ)‖² + δ‖m‖² + μ Σ‖m(xⱼ) − ψ(tⱼ)‖², as plain least squares."""
    rule = KernelBayesRule().fit(STATES, OBSERVATIONS)
    hint_weights = np.linspace(0.02, 0.3, len(hint_observations))
    rows = np.vstack([OBSERVATIONS, hint_observations, observation])
    eigenvalues, vectors = np.linalg.eigh(rule.observations_.kernel(rows))
    features = vectors * np.sqrt(eigenvalues.clip(0))
    roots = np.sqrt(np.r_[compute_dense_beta(rule).clip(0), hint_weights])
    design = np.vstack([roots[:, None] * features[:-1], np.sqrt(1e-2) * np.eye(len(rows))])
    targets = np.vstack([np.diag(roots), np.zeros((len(rows), len(roots)))])
    expected = features[-1] @ np.linalg.lstsq(design, targets)[0]
    hints = Hints(np.arange(len(hint_observations)) + 2.0, hint_observations, hint_weights)
    posterior = rule.posterior(PRIOR, observation, hints=hints)
    assert_same_posterior(posterior, expected)
    np.testing.assert_array_equal(posterior.points[400:], hints.states)


def compute_dense_weights(rule, prior, observation, hints=None):
    """Return the weights of the dense equations, on the channels that `observation` has."""
    states, rows, is_observed = (
        rule.states_.points,
        rule.observations_.points,
        ~np.isnan(observation),
    )
    state_kernel = rule.states_.kernel
    prior_values = state_kernel(states, prior.points) @ prior.weights
    beta = dense.ridge_solve(state_kernel(states), prior_values, rule.prior_ridge)
    if hints is not None:
        hint_rows, hint_weight = hints
        rows = np.vstack([rows, np.where(np.isnan(hint_rows), observation, hint_rows)])
        beta = np.r_[beta, np.full(len(hint_rows), hint_weight)]
    kernel = rule.observations_.kernel
    kernel = replace(kernel, bandwidth=kernel.bandwidth[is_observed])
    rows, row = rows[:, is_observed], observation[None, is_observed]
    solve = getattr(dense, rule.method)
    return solve(kernel(rows), beta, kernel(row, rows)[0], rule.posterior_ridge_)


@pytest.mark.parametrize("ridge", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("hint_weight", [1e-4, 1.0, 1e3])
@pytest.mark.parametrize("hint_count", [1, 8, 60])
def test_hints_equal_the_dense_equations(hint_count, hint_weight, ridge):
    rule = KernelBayesRule(posterior_ridge=ridge).fit(STATES, OBSERVATIONS)
    targets, rows = sample_linear_system(hint_count, seed=3)
    rows[::3, 0] = np.nan
    for observation in (OBSERVATION, np.array([0.4, np.nan]), np.array([-2.5, -3.5])):
        assert_same_posterior(
            rule.posterior(PRIOR, observation, Hints(targets, rows, hint_weight)),
            compute_dense_weights(rule, PRIOR, observation, (rows, hint_weight)),
        )


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
@pytest.mark.parametrize(
    ("row_count", "channel_count", "parameters"),
    [
        (200, 8, {}),
        (400, 3, {"prior_ridge": 1e-6, "posterior_ridge": 1e-6}),
        (400, 8, {"observation_kernel": Laplace()}),
        (700, 8, {"observation_kernel": Gaussian(scale=0.3)}),
    ],
    ids=["small", "small-ridge", "rough", "narrow"],
)
def test_missing_channels_equal_the_dense_equations(method, row_count, channel_count, parameters):
    rule = KernelBayesRule(method=method, **parameters)
    rule.fit(*sample_linear_system(row_count, channel_count=channel_count))
    for missing_count in (1, channel_count - 1):
        row = np.where(np.arange(channel_count) < missing_count, np.nan, 0.7)
        assert_same_posterior(rule.posterior(PRIOR, row), compute_dense_weights(rule, PRIOR, row))


def test_high_rank_kernel_equals_the_dense_equations_at_the_row_limit():
    rule = KernelBayesRule(observation_kernel=Laplace(), posterior_ridge=1e-3)
    rule.fit(*sample_linear_system(solver.MAX_DENSE_ROWS, channel_count=6))
    for row in (np.full(6, 0.5), np.r_[np.nan, np.full(5, 0.5)]):
        assert_same_posterior(rule.posterior(PRIOR, row), compute_dense_weights(rule, PRIOR, row))


def test_new_missing_patterns_use_bounded_memory(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_CACHE_BYTES", 500_000)
    rule = KernelBayesRule().fit(*sample_linear_system(400, channel_count=12))
    rows = np.where(np.random.default_rng(0).random((60, 12)) < 0.3, np.nan, 0.5)
    rule.posterior(PRIOR, rows[0])
    tracemalloc.start()
    for row in rows:
        rule.posterior(PRIOR, row)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 1_500_000


def test_a_hint_of_weight_zero_is_pkbr():
    rule = KernelBayesRule().fit(STATES, OBSERVATIONS)
    posterior = rule.posterior(PRIOR, OBSERVATION, hints=Hints([3.0], OBSERVATION, 0))
    np.testing.assert_array_equal(posterior.weights, rule.posterior(PRIOR, OBSERVATION).weights)


def test_embedding_target_distributes_the_hint_weight_over_its_points():
    rule = KernelBayesRule().fit(STATES, OBSERVATIONS)
    target = Embedding([2.0, 6.0], [3, 1])
    distributed = rule.posterior(PRIOR, OBSERVATION, Hints(target, OBSERVATION, 0.5))
    point = rule.posterior(PRIOR, OBSERVATION, Hints([3.0], OBSERVATION, 0.5))
    np.testing.assert_allclose(
        distributed.weights[400:], point.weights[400] * np.array([0.75, 0.25])
    )
    np.testing.assert_allclose(distributed.mean(), point.mean())


def test_missing_channel_equals_a_fit_without_that_channel():
    full_rule = KernelBayesRule(observation_kernel=Gaussian(1.0)).fit(STATES, OBSERVATIONS)
    reduced_rule = KernelBayesRule(observation_kernel=Gaussian(1.0)).fit(STATES, OBSERVATIONS[:, 1])
    assert_same_posterior(
        full_rule.posterior(PRIOR, [np.nan, 0.9]), reduced_rule.posterior(PRIOR, 0.9).weights
    )


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
def test_posterior_approaches_the_closed_form(method):
    mean, variance = PRIOR.mean()[0], PRIOR.covariance()[0, 0]

    def compute_error(row_count, seed):
        ridge = 0.1 / row_count
        rule = KernelBayesRule(
            method=method,
            state_kernel=Gaussian(0.8),
            prior_ridge=ridge,
            posterior_ridge=ridge if method == "pkbr" else ridge**1.5,
        ).fit(*sample_linear_system(row_count, seed, channel_count=1))
        gain = variance / (variance + 0.7**2)
        errors = [rule.posterior(PRIOR, x).mean() - mean - gain * (x - mean) for x in (0, 1, 2)]
        return np.abs(errors).mean()

    small_sample_error, large_sample_error = (
        np.mean([compute_error(row_count, seed) for seed in range(5)])
        for row_count in (100, 10_000)
    )
    assert large_sample_error < 0.03
    assert large_sample_error < small_sample_error / 2


def test_large_sample_allocates_no_gram_matrix():
    sample = sample_linear_system(30_000, channel_count=1)
    tracemalloc.start()
    posterior = KernelBayesRule().fit(*sample).posterior(PRIOR, 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000**2 * 8 / 10
    assert posterior.mean() == pytest.approx([1.0], abs=0.1)


def test_posterior_mean_is_accurate_at_the_rank_limit():
    states, observations = sample_linear_system(2100, channel_count=12)
    rule = KernelBayesRule(observation_kernel=Laplace(), posterior_ridge=1e-10)
    posterior = rule.fit(states, observations).posterior(PRIOR, np.full(12, 0.5))
    assert rule.solver.update_factor.min_ridge > 0
    assert posterior.mean() == pytest.approx([0.55], abs=0.15)


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
def test_many_noisy_channels_equal_the_dense_equations(method):
    states, observations = sample_linear_system(1200, channel_count=100)
    rule = KernelBayesRule(method=method, observation_kernel=Gaussian(8.0))
    rule.fit(states, observations)
    kernel, row = rule.observations_.kernel, sample_linear_system(1, 1, channel_count=100)[1]
    expected = getattr(dense, method)(
        kernel(observations), rule.beta(PRIOR), kernel(row, observations)[0], rule.posterior_ridge_
    )
    assert_same_posterior(rule.posterior(PRIOR, row[0]), expected)


def test_rank_limited_factor_approximates_inliers_before_outliers():
    rng = np.random.default_rng(0)
    outliers, inliers = rng.normal(0, 100, (50, 2)), rng.normal(size=(950, 2))
    sample = Gaussian(1.0).bind_points(np.vstack([outliers, inliers]))
    assert (
        factorize_gram_matrix(sample.compute_gram_column, 1000, 1e-6, max_rank=48)
        .residual[50:]
        .mean()
        < 0.05
    )


@pytest.mark.parametrize(
    ("parameters", "call", "message"),
    [
        ({}, lambda r: r.posterior(PRIOR, [1e3, 1e3]), "no pairs near"),
        ({}, lambda r: r.posterior(Embedding([1e3]), OBSERVATION), "no pairs near"),
        ({}, lambda r: r.posterior(PRIOR, [1.0]), "1 values, but the model takes 2"),
        ({}, lambda r: r.beta(Embedding(OBSERVATIONS)), "1 columns"),
        ({}, lambda r: r.beta([1.0]), "must be an Embedding"),
        ({}, lambda r: r.posterior(PRIOR, OBSERVATION, Hints([1, 2], OBSERVATION)), "2 states, 1"),
        ({}, lambda r: Hints([1], OBSERVATION, -1), "cannot be negative"),
        ({}, lambda r: r.fit(STATES, OBSERVATIONS[1:]), "400 rows, but observations has 399"),
        ({"method": "kbr"}, lambda r: r.posterior(PRIOR, [0, 0], Hints(1, [0, 0])), "pkbr"),
        ({}, lambda r: r.fit(*[np.broadcast_to(0.0, (10**12, 1))] * 2), "limit is 2,000,000"),
        ({"method": "kregbayes"}, None, "with hints"),
        ({"prior_ridge": 0}, None, "prior_ridge must be a positive"),
        ({"state_kernel": 0.3}, None, "state_kernel must be a kernel"),
    ],
)
def test_invalid_input_raises_input_error(parameters, call, message):
    with pytest.raises(InputError, match=message):
        call(KernelBayesRule(**parameters).fit(STATES, OBSERVATIONS))


@pytest.mark.parametrize(
    ("before", "method", "ridge"), [("pkbr", "kbr", 1e-4), ("kbr", "pkbr", 1e-2)]
)
def test_the_default_ridge_follows_set_params(before, method, ridge):
    rule = KernelBayesRule(method=before).fit(STATES, OBSERVATIONS).set_params(method=method)
    assert not hasattr(rule, "posterior_ridge_")
    kernel = rule.fit(STATES, OBSERVATIONS).observations_.kernel
    kernel_vector = kernel(OBSERVATIONS, OBSERVATION[None])[:, 0]
    expected = getattr(dense, method)(
        kernel(OBSERVATIONS), compute_dense_beta(rule), kernel_vector, ridge
    )
    assert_same_posterior(rule.posterior(PRIOR, OBSERVATION), expected)
    assert (rule.get_params()["posterior_ridge"], rule.posterior_ridge_) == (None, ridge)


def test_refit_discards_the_cached_factors():
    rule, expected = KernelBayesRule().fit(*sample_linear_system(50)), KernelBayesRule()
    observations = OBSERVATION, [np.nan, 0.9]
    for observation in observations:
        rule.posterior(PRIOR, observation)
    rule.fit(STATES, OBSERVATIONS)
    expected.fit(STATES, OBSERVATIONS)
    for observation in observations:
        np.testing.assert_array_equal(
            rule.posterior(PRIOR, observation).weights,
            expected.posterior(PRIOR, observation).weights,
        )
