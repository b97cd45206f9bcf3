"""The predict step: from the posterior at one row to the β weights of the next.

    β = (G + nλI)⁻¹ G₊ (G + nλI)⁻¹ g

g is the posterior evaluated at the training states, and G₊ compares them with their successors.
With G ≈ ΨΨᵀ, β = Ψc for a coefficient vector c. Controls, and the time step if it is irregular,
multiply the inner G and g by an input kernel.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kregbayes.filters.clock_drift import FLOAT_TOLERANCE, MAX_DRIFT
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.factors import (
    MAX_RANK,
    FloatArray,
    combine_features,
    factorize_gram_matrix,
    project_onto_features,
)
from kregbayes.inference.kernels import Gaussian, Kernel, KernelSample
from kregbayes.inference.rules import STATE_ERROR_RATIO, HintPoints, KernelBayesRule
from kregbayes.storage import stored_as

_JITTER_TOLERANCE = 0.25
"""In training steps. A smaller deviation from a whole number of steps is timestamp jitter."""
_MAX_STEP_COUNT = 500
"""Bounds the cost of a long time step, after which the belief is assumed to be stationary."""
_MIN_STEP = 1e-9
"""Keeps the step count finite if training rows have equal times."""
_MIN_REGULAR_FRACTION = 0.9
"""With more regular steps than this, the irregular ones are too few to learn from."""
_MAX_STEP_QUANTILE = 0.98
"""Longer training steps are interruptions of the recording, and are not learned."""
_MIN_NET_WEIGHT_FRACTION = 0.5
"""If β sums to a smaller fraction of β⁺, its negative weights would grow from step to step."""
_MAX_SOURCE_RANK_FRACTION = 0.2
"""Of the pairs. Above it, the dense solve for the operator is faster than a factorisation."""
_ROUNDING_ERROR_RATIO = 0.5
"""Of λ × tolerance: the rounding error that a prediction with error control allows."""


@stored_as("transition_pairs")
@dataclass(frozen=True)
class TransitionPairs:
    """The p pairs of consecutive training rows, and the inputs between them.

    Attributes:
        source_indices, successor_indices: (p,), indices of training rows.
        inputs: each pair's controls and, if irregular, its time step; None with neither.
    """

    source_indices: NDArray[np.intp]
    successor_indices: NDArray[np.intp]
    inputs: KernelSample | None
    has_irregular_steps: bool

    @classmethod
    def from_sample(cls, sample: TrainingSample, control_kernel: Kernel) -> TransitionPairs:
        steps = sample.rows.elapsed[sample.successor_indices]
        is_regular = np.abs(steps - 1) <= _JITTER_TOLERANCE
        has_irregular_steps = bool(is_regular.mean() < _MIN_REGULAR_FRACTION)
        is_used = (
            steps <= np.quantile(steps, _MAX_STEP_QUANTILE) if has_irregular_steps else is_regular
        )
        indices = sample.successor_indices[is_used]
        controls = sample.rows.controls[indices]
        samples = [control_kernel.bind_points(controls)] if controls.size else []
        if has_irregular_steps:
            samples.append(Gaussian().bind_points(sample.rows.elapsed[indices, None]))
        return cls(
            indices - 1,
            indices,
            _concatenate_columns(samples) if samples else None,
            has_irregular_steps,
        )

    def reverse_time(self) -> TransitionPairs:
        return replace(
            self, source_indices=self.successor_indices, successor_indices=self.source_indices
        )


def _concatenate_columns(samples: list[KernelSample]) -> KernelSample:
    """Return the columns of all `samples`, under the first one's type of kernel."""
    bandwidth = np.concatenate([sample.kernel.bandwidth for sample in samples])
    kernel = replace(samples[0].kernel, bandwidth=bandwidth)
    return KernelSample(kernel, np.hstack([sample.points for sample in samples]))


@stored_as("embedding_transition_model")
@dataclass(frozen=True)
class EmbeddingTransitionModel:
    """The conditional embedding operator of the dynamics.

    Attributes:
        transition_operator: (s, p), maps g at the source states to the coefficients c of β.
    """

    rule: KernelBayesRule
    pairs: TransitionPairs
    transition_operator: Array

    @classmethod
    def fit(
        cls, rule: KernelBayesRule, pairs: TransitionPairs, max_rank: int = MAX_RANK
    ) -> EmbeddingTransitionModel:
        """Fit the operator. `max_rank` limits the inner G if `rule` has no error control."""
        factor = rule.state_factor_
        successor_features = factor.features[:, pairs.successor_indices].astype(float)
        ridge = max(rule.prior_ridge, factor.min_ridge)
        scales = len(rule.states_.points) * (factor.eigenvalues + ridge)
        solutions = _solve_source_system(rule, pairs, successor_features, max_rank)
        return cls(rule, pairs, solutions / scales[:, None])

    def predict_coefficients(
        self,
        weights: Array,
        hint_points: HintPoints,
        control: Array,
        elapsed: float,
        drift: float = 0.0,
    ) -> Array:
        """Return the coefficients c of β after `elapsed` training steps.

        A large `drift` (see `update_drift`) shows that the deviations from whole steps are another
        sampling rate, so they are not rounded as jitter.
        """
        if self.pairs.has_irregular_steps:
            shortest, longest = (max(limits[-1], _MIN_STEP) for limits in self._input_range)
            step = max(shortest, elapsed / max(1, math.ceil(elapsed / longest)))
            input_kernel = self._compute_input_kernel(np.append(control, step))
            # Steps within the training range are not rounded, so rounding others would be biased.
            return self._predict_steps(
                weights, hint_points, input_kernel, elapsed / step, FLOAT_TOLERANCE
            )
        input_kernel = self._compute_input_kernel(control)
        tolerance = 0.0 if abs(drift) > MAX_DRIFT else _JITTER_TOLERANCE
        if abs(elapsed - 1) <= tolerance:
            return self._predict_one_step(weights, hint_points, input_kernel)
        return self._predict_steps(weights, hint_points, input_kernel, elapsed, tolerance)

    def compute_beta(self, coefficients: Array) -> Array:
        """Return β = Ψc, (n,)."""
        return combine_features(self._features, coefficients).astype(float, copy=False)

    def _predict_steps(
        self,
        weights: Array,
        hint_points: HintPoints,
        input_kernel: Array | None,
        step_count: float,
        tolerance: float,
    ) -> Array:
        """Predict the whole steps, then interpolate a fraction that exceeds `tolerance`."""
        whole_count = min(math.floor(step_count + tolerance), _MAX_STEP_COUNT)
        coefficients = (
            self._project_posterior(weights, hint_points) if whole_count == 0 else np.empty(0)
        )
        for _ in range(whole_count):
            coefficients = self._predict_one_step(weights, hint_points, input_kernel)
            weights, hint_points = convert_to_distribution(self.compute_beta(coefficients)), None
        # A fraction is never rounded to zero steps: a series of short steps must still advance.
        if (tolerance if whole_count else 0) < (fraction := step_count - whole_count) < 1:
            next_coefficients = self._predict_one_step(weights, hint_points, input_kernel)
            return (1 - fraction) * coefficients + fraction * next_coefficients
        return coefficients

    def _predict_one_step(
        self, weights: Array, hint_points: HintPoints, input_kernel: Array | None
    ) -> Array:
        features, source_indices = self._features, self.pairs.source_indices
        if input_kernel is None:
            coefficients = _apply_reduced_operator(features, self._reduced_operator, weights)
            if hint_points is not None:
                hint_values = self.rule.states_.evaluate_embedding(*hint_points)
                coefficients += self.transition_operator @ hint_values[source_indices]
            return coefficients
        posterior_values = self._evaluate_posterior(weights, hint_points)
        return self.transition_operator @ (input_kernel * posterior_values[source_indices])

    def _project_posterior(self, weights: Array, hint_points: HintPoints) -> Array:
        """Return the coefficients of the posterior itself, for a time step of 0."""
        factor = self.rule.state_factor_
        posterior_values = self._evaluate_posterior(weights, hint_points)
        beta = factor.solve(posterior_values, self.rule.prior_ridge)
        return factor.features @ beta / (len(beta) * factor.eigenvalues)

    def _evaluate_posterior(self, weights: Array, hint_points: HintPoints) -> Array:
        """Return g, the posterior embedding at the training states, (n,)."""
        features = self._features
        projection = project_onto_features(features, weights.astype(features.dtype))
        values = combine_features(features, projection.astype(float))
        return values + (self.rule.states_.evaluate_embedding(*hint_points) if hint_points else 0.0)

    def _compute_input_kernel(self, inputs: Array) -> Array | None:
        """Return the kernel between `inputs`, clipped to the training range, and each pair's."""
        sample = self.pairs.inputs
        return sample.compute_kernel_vector(np.clip(inputs, *self._input_range)) if sample else None

    @cached_property
    def _features(self) -> FloatArray:
        """Ψᵀ, in the lowest precision that the tolerance allows."""
        rule = self.rule
        max_error = _ROUNDING_ERROR_RATIO * rule.prior_ridge * rule.tolerance
        return rule.state_factor_.reduce_precision(max_error).features

    @cached_property
    def _reduced_operator(self) -> Array:
        """(s, s), maps Ψᵀα directly to c, for a model without inputs."""
        source_features = self.rule.state_factor_.features[:, self.pairs.source_indices]
        return self.transition_operator @ source_features.T

    @cached_property
    def _input_range(self) -> tuple[Array, Array]:
        inputs = self.pairs.inputs
        if inputs is None:
            return np.empty(0), np.empty(0)
        low, high = inputs.points.min(axis=0), inputs.points.max(axis=0)
        angles = list(inputs.kernel.periods or {})
        low[angles], high[angles] = -np.inf, np.inf
        return low, high


def _solve_source_system(
    rule: KernelBayesRule, pairs: TransitionPairs, values: Array, max_rank: int
) -> Array:
    """Return (G + pλI)⁻¹ applied to each row of `values`, for the inner G of the p pairs."""
    inputs, pair_count, ridge = pairs.inputs, len(pairs.source_indices), rule.prior_ridge
    source_states = KernelSample(rule.states_.kernel, rule.states_.points[pairs.source_indices])

    def compute_column(index: int) -> Array:
        input_kernel = inputs.compute_gram_column(index) if inputs else 1.0
        return source_states.compute_gram_column(index) * input_kernel

    error = ridge * rule.tolerance
    if not rule.state_factor_.has_error_control:
        factor = factorize_gram_matrix(compute_column, pair_count, error, max_rank)
        return factor.solve(values, ridge)
    error *= STATE_ERROR_RATIO
    max_rank = math.ceil(_MAX_SOURCE_RANK_FRACTION * pair_count)
    # The inner G's rank is at least about that of the outer one.
    if len(values) < max_rank:
        factor = factorize_gram_matrix(compute_column, pair_count, error, max_rank, error)
        if factor.residual.mean() <= error:
            return factor.solve(values, ridge)
    system = np.array([compute_column(index) for index in range(pair_count)])
    system.flat[:: pair_count + 1] += pair_count * ridge
    return np.ascontiguousarray(np.linalg.solve(system, values.T).T)


def convert_to_distribution(beta: Array) -> Array:
    """Return weights that sum to 1: the posterior of a step without an observation."""
    positive = np.maximum(beta, 0.0)
    if not positive.sum() > 0:
        return np.full(len(beta), 1 / len(beta))
    weights = beta if beta.sum() > _MIN_NET_WEIGHT_FRACTION * positive.sum() else positive
    return weights / weights.sum()


@compiled
def _apply_reduced_operator(features: FloatArray, reduced_operator: Array, weights: Array) -> Array:
    projection = project_onto_features(features, weights.astype(features.dtype))
    return project_onto_features(reduced_operator, projection.astype(np.float64))
