"""The components of the filter on inducing states, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from kregbayes import Gaussian
from kregbayes.inference.float32 import as_float32
from kregbayes.models.folded_ridge import fit_folded_ridge
from kregbayes.models.inducing.data import TrainingTable
from kregbayes.models.inducing.embedding import (
    EmbeddingTable,
    KernelFeatureMap,
    apply_embedding_rule,
)
from kregbayes.models.inducing.grid import InducingGrid
from kregbayes.models.inducing.likelihood import LikelihoodTable, compute_likelihoods
from kregbayes.models.inducing.transition import (
    InducingTransition,
    apply_transition,
    precompute_rows,
)


def apply_rule_on_rows(*, is_squared):
    """With each of 25 training rows as an inducing state, the rule must be the dense one."""
    rng, kernel = np.random.default_rng(0), Gaussian(0.7)
    rows, observation = rng.normal(size=(25, 2)), rng.normal(size=(1, 2))
    feature_map = KernelFeatureMap.fit(kernel.bind_points(rows), rows, rank=25)
    features = feature_map.transform(rows)
    moments = as_float32((features[:, :, None] * features[:, None]).reshape(25, -1))
    beta, alpha = rng.dirichlet(np.ones(25)), np.empty(25)
    beta[:5] *= -0.3 if is_squared else 1
    table = EmbeddingTable(features, moments, 1e-2, is_squared)
    leverage = apply_embedding_rule(table, beta, feature_map.transform(observation)[0], 0.0, alpha)
    return alpha, leverage, beta, kernel(np.vstack([rows, observation]))


def test_embedding_rule_equals_dense_pkbr():
    alpha, _, beta, gram = apply_rule_on_rows(is_squared=False)
    expected = np.linalg.solve(gram[:25, :25] + np.diag(1e-2 / beta), gram[25, :25])
    np.testing.assert_allclose(alpha, expected, atol=1e-5)


def test_embedding_rule_equals_dense_kbr():
    alpha, _, beta, gram = apply_rule_on_rows(is_squared=True)
    product = beta[:, None] * gram[:25, :25]
    solution = np.linalg.solve(product @ product + 1e-2 * np.eye(25), beta * gram[25, :25])
    np.testing.assert_allclose(alpha, product @ solution, atol=1e-5)


@pytest.mark.parametrize("hint_weight", [1e-3, 0.1, 10])
def test_mixture_at_the_leverage_equals_dense_kregbayes(hint_weight):
    alpha, leverage, beta, gram = apply_rule_on_rows(is_squared=False)
    expected = np.linalg.solve(gram + np.diag(1e-2 / np.r_[beta, hint_weight]), gram[25])
    odds = hint_weight * leverage
    np.testing.assert_allclose(np.r_[alpha, odds] / (1 + odds), expected, atol=1e-5)


def test_likelihoods_equal_student_and_poisson_densities():
    rng = np.random.default_rng(0)
    means, scales, rates = rng.normal(size=9), rng.uniform(0.7, 2, 9), rng.uniform(1, 5, 9)
    parameters = [[means, 1 / scales, np.log(scales)]] * 2 + [[rates, rates, np.log(rates)]]
    encoding = np.array([[10.0, 0, 0], [2, 1, 1], [0, 0, 1]])
    table = LikelihoodTable(np.array([2, 1, 0]), encoding, as_float32(parameters), 4.0, 0.5)
    likelihoods, _ = compute_likelihoods(table, np.array([3.0, np.nan, 11.0]))
    expected = np.sqrt(stats.t.pdf(0.5, 4, means, scales) * stats.poisson.pmf(3, rates))
    np.testing.assert_allclose(likelihoods, expected / expected.max(), rtol=1e-4)
    assert np.isnan(compute_likelihoods(table, np.full(3, np.nan))[1])


def build_line_transition(drift, std):
    points, ones = np.linspace(-4, 4, 161), np.ones(161)
    return points, InducingTransition(
        *(as_float32(points[None]), np.zeros(1), 0.05 * ones, as_float32(ones)),
        *(
            np.full((161, 1, 1), drift),
            np.array([std]),
            np.zeros((1, 1)),
            np.ones((1, 1)),
            np.empty((0, 0, 0), np.float32),
        ),
    )


@pytest.mark.parametrize("duration", [1.0, 0.4])
@pytest.mark.parametrize(("drift", "std", "step_count"), [(0.1, 0.15, 10), (0.0, 0.004, 500)])
def test_increments_keep_their_mean_and_variance_below_the_spacing(
    drift, std, step_count, duration
):
    points, transition = build_line_transition(drift, std)
    rows, weights = precompute_rows(transition), np.eye(161)[80]
    for _ in range(step_count):
        weights = apply_transition(
            transition, rows, 0, weights, np.ones(1), duration, 0.0, np.empty(0)
        )
    mean, time = weights @ points, step_count * duration
    assert weights.sum() == pytest.approx(1, abs=1e-2)
    assert mean == pytest.approx(drift * time, abs=5e-3)
    assert weights @ (points - mean) ** 2 == pytest.approx(std**2 * time, rel=0.2)


def test_a_drift_far_below_the_spacing_accumulates():
    points, transition = build_line_transition(drift=0.001, std=1e-5)
    rows, weights = precompute_rows(transition), np.eye(161)[80]
    for _ in range(1000):
        weights = apply_transition(transition, rows, 0, weights, np.ones(1), 1.0, 0.0, np.empty(0))
    assert weights @ points == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("duration", [1.0, 0.6])
def test_backward_transition_is_the_adjoint(duration):
    _, transition = build_line_transition(drift=0.1, std=0.1)
    weights, values = np.random.default_rng(0).random((2, 161))
    arguments = transition, precompute_rows(transition), 0, weights, np.ones(1), duration, 0.3
    forward, backward = (apply_transition(*arguments, item) for item in (np.empty(0), values))
    assert forward @ values == pytest.approx(weights @ backward, rel=1e-12)


def test_blockwise_ridge_equals_one_solve_on_each_fold():
    rng = np.random.default_rng(0)
    features, folds = rng.normal(size=(20_000, 5)), np.arange(20_000) // 5000
    targets = features @ rng.normal(size=(5, 2)) + rng.normal(size=(20_000, 2))
    arguments = np.arange(20_000), folds, np.eye(5), np.array([3.0])
    fit = fit_folded_ridge(features.__getitem__, targets.__getitem__, *arguments)
    for fold in range(5):
        inputs, outputs = features[folds != fold], targets[folds != fold]
        expected = np.linalg.solve(inputs.T @ inputs + 3 * np.eye(5), inputs.T @ outputs)
        np.testing.assert_allclose(fit.weights[fold], expected, rtol=1e-9)


def test_spread_fills_the_space_between_trajectories_within_their_range():
    along = np.linspace(0, 1, 200)
    states = np.vstack([np.c_[along, np.full(200, level)] for level in (0, 0.2, 0.8, 1)])
    table = TrainingTable(states, *[None] * 5, periods=np.zeros(2))
    for spread, is_filled in (0.0, False), (0.2, True):
        points = InducingGrid.fit(table.geometry, table.coordinates, 200, spread).points
        assert (np.abs(points[:, 1] - 0.1) < 0.03).any() == is_filled
        assert points.min() > -1e-5 and points.max() < 1 + 1e-5
