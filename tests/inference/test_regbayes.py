import numpy as np
import pytest
from scipy.optimize import minimize

from kregbayes import Embedding, regbayes
from kregbayes.errors import InputError

GRID = np.linspace(-8, 8, 1601)
PRIOR = Embedding(GRID, np.exp(-(GRID**2) / 2))
LOG_LIKELIHOOD = -((GRID - 2) ** 2) / 2  # so Bayes' rule gives N(1, 1/2)


def test_regbayes_without_active_constraints_equals_bayes_rule():
    expected = np.exp(-((GRID - 1) ** 2))
    for posterior in regbayes(PRIOR, LOG_LIKELIHOOD), regbayes(PRIOR, LOG_LIKELIHOOD, GRID, 1.5):
        np.testing.assert_allclose(posterior.weights, expected / expected.sum(), atol=1e-12)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("penalty", "mean"), [(np.inf, 0.2), (5, 0.2), (1, 0.5), (0, 1)])
def test_a_bound_on_the_mean_shifts_a_gaussian(penalty, mean, unit):
    """A tilt by η moves the mean by η times the variance, and η stops at the penalty."""
    posterior = regbayes(PRIOR, LOG_LIKELIHOOD, lambda y: y * unit, 0.2 * unit, penalty / unit)
    assert posterior.mean() == pytest.approx([mean], abs=1e-6)
    assert posterior.covariance()[0, 0] == pytest.approx(0.5, abs=1e-6)


def test_the_dual_solves_the_primal_problem():
    rng = np.random.default_rng(0)
    prior, log_likelihood = rng.dirichlet(np.full(8, 5)), rng.normal(size=8)
    features, bounds, penalty = rng.normal(size=(8, 3)), np.array([-0.5, -0.1, 2.0]), 0.8

    def evaluate_primal(variables):
        q, violations = variables[:8], variables[8:]
        return q @ (np.log(q / prior) - log_likelihood) + penalty * violations.sum()

    constraints = [
        {"type": "eq", "fun": lambda v: v[:8].sum() - 1},
        {"type": "ineq", "fun": lambda v: bounds + v[8:] - v[:8] @ features},
    ]
    start, limits = np.r_[prior, np.ones(3)], [(1e-9, None)] * 11
    result = minimize(evaluate_primal, start, bounds=limits, constraints=constraints, tol=1e-13)
    posterior = regbayes(Embedding(np.arange(8), prior), log_likelihood, features, bounds, penalty)
    np.testing.assert_allclose(posterior.weights, result.x[:8], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PRIOR, LOG_LIKELIHOOD, GRID, -9), "No weighting"),
        ((PRIOR, LOG_LIKELIHOOD, GRID), "both features and bounds"),
        ((PRIOR, LOG_LIKELIHOOD, GRID, [1, 2]), "each of the 2 bounds"),
        ((PRIOR, LOG_LIKELIHOOD[1:]), "each of the 1601 points"),
        ((PRIOR, np.full(1601, -np.inf)), "likelihood is zero"),
        ((Embedding([0, 1], [2, -1]), [0, 0]), "no negative weight"),
    ],
)
def test_invalid_input_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        regbayes(*arguments)
