"""One step of the paper's filter: predict β, then update to α."""

import numpy as np

from kregbayes.filters.clock_drift import update_drift
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.transition import convert_to_distribution
from kregbayes.filters.stream import Belief, Hint
from kregbayes.inference.arrays import Array
from kregbayes.inference.columns import count_missing
from kregbayes.inference.compiled import compiled
from kregbayes.inference.embedding import Embedding, Hints
from kregbayes.inference.rules import HintPoints
from kregbayes.inference.signed_weights import MIN_NET_WEIGHT_FRACTION, sum_weights

_MIN_TOTAL_WEIGHT = 1e-12
"""A smaller sum of weights is rounding error, which normalising would amplify."""


class KernelBayesBelief(Belief):
    """Weights α on the training states, and on the last row's hints.

    Attributes:
        coefficients: c in β = Ψc, of the last prediction; None before the first.
    """

    def __init__(
        self, model: KernelBayesModel, initial: Embedding | None, *, checks_range: bool = True
    ) -> None:
        """Start at `initial`. Without `checks_range`, only the kernel sets `unfamiliar`."""
        self._range_detector = model.range_detector if checks_range else None
        self._model, self._rule = model, model.rule
        self._transition_model = model.transition_model
        self._initial = initial
        self._weights: Array | None = None
        self._hint_points: HintPoints = None
        self._beta: Array | None = None
        self._steps_since_update = 0.0
        self._drift = 0.0
        self.coefficients: Array | None = None

    def advance(self, observation: Array, control: Array, elapsed: float, hint: Hint) -> Estimates:
        beta = self.predict(control, elapsed)
        return self.update(beta, observation, hint)

    def predict(self, control: Array, elapsed: float) -> Array | None:
        """Return the next row's unnormalised β, or None for the training distribution."""
        if self._weights is None:
            return None if self._initial is None else self._rule.beta(self._initial)
        self._steps_since_update += elapsed
        self._drift = update_drift(self._drift, float(elapsed))
        self.coefficients = self._transition_model.predict_coefficients(
            self._weights, self._hint_points, control, elapsed, self._drift
        )
        return self._transition_model.compute_beta(self.coefficients)

    def update(self, beta: Array | None, observation: Array, hint: Hint) -> Estimates:
        """Condition the prior `beta`, which is normalised in place, on one row."""
        lost = beta is not None and not _rescale_prior(beta, self._rule.method == "kbr")
        self._beta = beta = None if lost else beta
        kernel_vector = self._rule.observations_.compute_kernel_vector(observation)
        unfamiliar = not _is_any_at_least(kernel_vector, self._model.min_kernel_value)
        if hint is None and (unfamiliar or count_missing(observation) == len(observation)):
            self._skip_update()
        else:
            hints = None if hint is None else self._complete_hint(hint, observation, kernel_vector)
            if not self._apply_rule(beta, observation, kernel_vector, hints):
                # The prior and the likelihood have disjoint support in the training sample.
                if beta is not None and self._apply_rule(None, observation, kernel_vector, hints):
                    lost = True
                else:
                    unfamiliar = True
                    self._skip_update()
        assert self._weights is not None
        mean, covariance = self._model.compute_moments(
            self._weights, self._hint_points, self._steps_since_update
        )
        if self._range_detector and not unfamiliar:
            unfamiliar = self._range_detector.is_out_of_range(observation, self._weights, mean)
        return Estimates(mean, covariance, unfamiliar, lost)

    @property
    def posterior(self) -> Embedding:
        if self._weights is None:
            return self._initial or self._rule.build_embedding(self._create_uniform_weights())
        return self._rule.build_embedding(self._weights, self._hint_points)

    @property
    def prior(self) -> Embedding:
        return self._rule.build_embedding(
            self._create_uniform_weights() if self._beta is None else self._beta
        )

    def _apply_rule(
        self, beta: Array | None, observation: Array, kernel_vector: Array, hints: Hints | None
    ) -> bool:
        """Set the posterior and return True, unless the rule's weights are degenerate."""
        weights, hint_points = self._rule.compute_posterior_weights(
            beta, observation, kernel_vector, hints, self._model.hint_weight
        )
        total = _normalize_posterior(weights, 0.0 if hint_points is None else hint_points[1].sum())
        # KBR keeps negative weights, which can grow from step to step until the mean diverges.
        if (
            beta is not None
            and self._rule.method == "kbr"
            and not self._model.is_mean_in_range(weights)
        ):
            return False
        if total:
            self._weights, self._steps_since_update = weights, 0.0
            self._hint_points = (
                None if hint_points is None else (hint_points[0], hint_points[1] / total)
            )
        return bool(total)

    def _skip_update(self) -> None:
        """Set the posterior to the prior."""
        self._weights = (
            self._create_uniform_weights()
            if self._beta is None
            else convert_to_distribution(self._beta)
        )
        self._hint_points = None

    def _complete_hint(
        self, hint: Array | Hints, observation: Array, kernel_vector: Array
    ) -> Hints:
        """Pair `hint` with `observation`. Its NaN columns take the estimate without the hint."""
        if isinstance(hint, Hints):
            return hint
        if count_missing(hint):
            if not self._apply_rule(self._beta, observation, kernel_vector, None):
                self._skip_update()
            assert self._weights is not None
            mean, _ = self._model.compute_moments(self._weights, None)
            hint = np.where(np.isnan(hint), mean, hint)
        return Hints(hint[None], observation[None])

    def _create_uniform_weights(self) -> Array:
        point_count = len(self._rule.states_.points)
        return np.full(point_count, 1 / point_count)


@compiled
def _is_any_at_least(values: Array, threshold: float) -> bool:
    count = 0
    for i in range(len(values)):
        count += values[i] >= threshold
    return count > 0


@compiled
def _rescale_prior(beta: Array, keeps_negative: bool) -> bool:
    """Scale β⁺ (for KBR, β) to sum to 1, so that δ has the same effect at every step.

    Return False, and leave `beta` unchanged, if it is degenerate.
    """
    total, positive_total = sum_weights(beta)
    normalizer = total if keeps_negative else positive_total
    if not (
        normalizer > _MIN_TOTAL_WEIGHT and normalizer > MIN_NET_WEIGHT_FRACTION * positive_total
    ):
        return False
    scale = 1 / normalizer
    for i in range(len(beta)):
        beta[i] *= scale
    return True


@compiled
def _normalize_posterior(weights: Array, hint_total: float) -> float:
    """Divide α by its sum, including `hint_total`, and return that sum; 0 if α is degenerate."""
    total, positive_total = sum_weights(weights)
    total += hint_total
    min_total = MIN_NET_WEIGHT_FRACTION * min(positive_total, 1.0)
    if not (_MIN_TOTAL_WEIGHT < total < np.inf and total > min_total):
        return 0.0
    scale = 1 / total
    for i in range(len(weights)):
        weights[i] *= scale
    return total
