"""RegBayes on a weighted sample: Bayes' rule with constraints on the posterior.

    minimise    KL(q ‖ prior) − E_q[log likelihood] + C Σ ξ
    subject to  E_q[f] ≤ b + ξ,  ξ ≥ 0

The solution is the Bayes posterior p, exponentially tilted by exp(−ηᵀf), where η minimises the
convex dual log E_p[exp(−ηᵀ(f − b))] over 0 ≤ η ≤ C.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array, check_positive, convert_to_floats, validate_table
from kregbayes.inference.embedding import Embedding, check_embedding

_MAX_MULTIPLIER = 1e12
"""Infeasible constraints would make η diverge."""
_FEASIBILITY_TOLERANCE = 1e-4
"""The largest violation, in units of a feature's scale, that counts as the optimiser's error."""
_OPTIMIZER_OPTIONS = {"ftol": 1e-15, "gtol": 1e-10}
"""Stricter than SciPy's defaults, so that an active constraint holds to six digits."""


def regbayes(
    prior: Embedding,
    log_likelihood: Any,
    features: Any = None,
    bounds: Any = None,
    penalty: float = math.inf,
) -> Embedding:
    """Return the regularized posterior, on the points of `prior`.

    Args:
        prior: n points, with no negative weight.
        log_likelihood: (n,), or a function of the points that returns it; −∞ excludes a point.
        features: f at each point, (n, k), or a function of the points. None is plain Bayes' rule.
        bounds: b, (k,). For E[f] ≥ b, negate both.
        penalty: C, the cost per unit of violation. With infinity, the constraints must hold.
    """
    log_weights = _compute_log_posterior(check_embedding(prior, "prior"), log_likelihood)
    if (features is None) != (bounds is None):
        raise InputError("Constraints need both features and bounds.")
    if not (isinstance(penalty, Real) and penalty == math.inf):
        check_positive(penalty, "penalty", allow_zero=True)
    if features is not None:
        values = validate_table(
            features(prior.points) if callable(features) else features, "features"
        )
        bounds = validate_table(bounds, "bounds").ravel()
        if values.shape != (len(prior), len(bounds)):
            raise InputError(
                f"features has shape {values.shape}, but needs a row for each of the {len(prior)} "
                f"points and a column for each of the {len(bounds)} bounds."
            )
        log_weights = _solve_dual(log_weights, values - bounds, penalty)
    return prior.replace_weights(normalize_log_weights(log_weights)[0])


def _compute_log_posterior(prior: Embedding, log_likelihood: Any) -> Array:
    if callable(log_likelihood):
        log_likelihood = log_likelihood(prior.points)
    values = convert_to_floats(log_likelihood, "log_likelihood").ravel()
    if len(values) != len(prior) or not (values < np.inf).all():
        raise InputError(
            f"log_likelihood needs a value for each of the {len(prior)} points, none NaN or +∞."
        )
    if (prior.weights < 0).any():
        raise InputError("RegBayes needs a prior with no negative weight.")
    with np.errstate(divide="ignore"):
        log_weights = np.log(prior.shares) + values
    if np.isneginf(log_weights).all():
        raise InputError("The likelihood is zero wherever the prior has weight.")
    return log_weights - log_weights.max()


def normalize_log_weights(log_weights: Array) -> tuple[Array, float]:
    """Return weights that sum to 1, and the logarithm of the normalising constant."""
    maximum = log_weights.max()
    weights = np.exp(log_weights - maximum)
    return weights / weights.sum(), maximum + math.log(weights.sum())


def _solve_dual(log_weights: Array, violations: Array, penalty: float) -> Array:
    """Return the log weights at the optimum of the dual; `violations` is f − b."""
    weights = normalize_log_weights(log_weights)[0]
    if (weights @ violations <= 0).all():
        return log_weights
    # Scaling each feature by its root mean square makes the stopping rule independent of units.
    scales = np.sqrt(weights @ violations**2)
    scales[scales == 0] = 1.0
    scaled_violations = violations / scales

    def evaluate_dual(multipliers: Array) -> tuple[float, Array]:
        tilted, log_total = normalize_log_weights(log_weights - scaled_violations @ multipliers)
        return log_total, -tilted @ scaled_violations

    bounds = [(0.0, min(penalty * scale, _MAX_MULTIPLIER)) for scale in scales]
    result = minimize(
        evaluate_dual,
        np.zeros(len(scales)),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=_OPTIMIZER_OPTIONS,
    )
    if penalty == math.inf and (result.jac < -_FEASIBILITY_TOLERANCE).any():
        raise InputError(
            "No weighting of the prior's points satisfies the constraints. Relax the bounds, or "
            "pass a finite penalty."
        )
    return log_weights - scaled_violations @ result.x
