"""The variance of a latent model's error: its settled level, and a transient above that."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.optimize import minimize

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.models.calibration.coverage import (
    COVERAGE,
    compute_covering_variances,
    compute_required_variances,
)
from kregbayes.storage import stored_as

_INITIAL_LOGITS = (-1.0, -2.0, -2.0)
_MAX_LOGIT, _MAX_EVALUATION_COUNT = 12.0, 80
_DEGREES_OF_FREEDOM, _MIN_VARIANCE = 8, 1e-15


@stored_as("latent_error_model")
@dataclass(frozen=True)
class LatentErrorModel:
    """The variances lie between `settled` and `ceilings`, at a fraction that follows the rows.

    Attributes:
        rates: that fraction at a sequence's start, the part of it that one row with observations
            removes, and the part of the remainder that one without them adds.
        correlation: (d, d), of the errors.
        persistence: (d,), their autocorrelation at one step.
        spread_scales: (d,), convert the systems' disagreement to a variance of their median.
    """

    settled: Array
    ceilings: Array
    rates: Array
    correlation: Array
    persistence: Array
    spread_scales: Array

    @classmethod
    def from_errors(cls, errors: Array, spreads: Array, prior_variances: Array) -> Self:
        """From the held-out `errors` and `spreads` (n, d) of settled rows, without the `rates`."""
        # Not the mean square: the rare large errors are those on which the systems disagree.
        settled = compute_covering_variances(errors) + _MIN_VARIANCE
        scaled = errors / np.sqrt(np.square(errors).sum(axis=0) + _MIN_VARIANCE)
        correlation = 0.99 * scaled.T @ scaled
        np.fill_diagonal(correlation, 1)
        persistence = np.sum(scaled[1:] * scaled[:-1], axis=0).clip(0, 1)
        ceilings = np.maximum(prior_variances, settled)
        scales = settled / (np.quantile(spreads, COVERAGE, axis=0) + settled)
        # Calibrate their sum here, since a later factor would also shrink the transient.
        ratios = compute_required_variances(errors) / (settled + scales * spreads)
        factors = np.quantile(ratios, COVERAGE, axis=0)
        settled = factors * settled + _MIN_VARIANCE
        return cls(settled, ceilings, np.zeros(3), correlation, persistence, factors * scales)

    def fit_rates(self, errors: Array, elapsed: Array, completeness: Array) -> Self:
        """Maximise the likelihood of `errors`, from rows with starts and gaps. NaN is unknown."""
        squares = np.square(errors) / _DEGREES_OF_FREEDOM

        def convert_logits(logits: Array) -> Array:
            return 1 / (1 + np.exp(-logits.clip(-_MAX_LOGIT, _MAX_LOGIT)))

        def compute_loss(logits: Array) -> float:
            model = replace(self, rates=convert_logits(logits))
            variances = model.compute_variances(elapsed, completeness, np.zeros(1))
            # Student's likelihood, so that those errors do not stretch the transient.
            costs = (1 + _DEGREES_OF_FREEDOM) * np.log1p(squares / variances)
            return float(np.nanmean(np.log(variances) + costs))

        simplex = np.vstack([np.zeros(3), -2 * np.eye(3)]) + _INITIAL_LOGITS
        options = {"initial_simplex": simplex, "maxfev": _MAX_EVALUATION_COUNT}
        result = minimize(compute_loss, simplex[0], method="Nelder-Mead", options=options)
        return replace(self, rates=convert_logits(result.x))

    def compute_decays(self, elapsed: Array, completeness: Array) -> Array:
        """(rows, d), the part of an error that remains. In a gap, that is the state's memory."""
        shares, memory = completeness[:, None], np.sqrt(1 - self.rates[2])
        return (shares * self.persistence + (1 - shares) * memory) ** elapsed[:, None]

    def compute_variances(self, elapsed: Array, completeness: Array, state: Array) -> Array:
        """(rows, d). `elapsed` is NaN at a start. `state` (1,), the fraction, is updated."""
        fractions = _advance_fractions(self.rates, elapsed, completeness, state)
        return self.settled + fractions[:, None] * (self.ceilings - self.settled)


@compiled
def _advance_fractions(rates: Array, elapsed: Array, completeness: Array, state: Array) -> Array:
    fractions = np.empty(len(elapsed))
    for row in range(len(elapsed)):
        if np.isnan(elapsed[row]):
            state[0] = rates[0] + (1 - rates[0]) * (1 - completeness[row])
        else:
            state[0] *= (1 - rates[1]) ** (elapsed[row] * completeness[row])
            # The inputs of a long time step are unknown, as in a gap.
            unobserved = elapsed[row] - completeness[row] * min(elapsed[row], 2.0)
            state[0] = 1 - (1 - state[0]) * (1 - rates[2]) ** unobserved
        fractions[row] = state[0]
    return fractions
