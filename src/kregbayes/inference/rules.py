"""Kernel Bayes' rule: a posterior from a prior and a sample of (state, observation) pairs.

The sample represents the likelihood. `beta` reweights it to the prior; the posterior embedding is
then the regression of ψ(state) on the observation under those weights (Song, Zhu and Ren 2016).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import length_hint
from typing import Any, Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import (
    Array,
    Periods,
    build_period_array,
    check_positive,
    check_values,
)
from kregbayes.inference.columns import Columns
from kregbayes.inference.embedding import Embedding, Hints, check_embedding
from kregbayes.inference.estimator import Estimator
from kregbayes.inference.factors import LowRankFactor, factorize_gram_matrix
from kregbayes.inference.kernels import Kernel, KernelSample, check_kernel
from kregbayes.inference.solver import MAX_DENSE_ROWS, SolverAccuracy, UpdateSolver
from kregbayes.inference.updates import HintSystem, Update
from kregbayes.storage import stored_as

METHODS = ("pkbr", "kbr")
MAX_SAMPLE_ROWS = 2_000_000
"""At this size, the memory limit of a factor allows a rank of only 50."""
MAX_HINTS = 5000
"""Each hint costs one pKBR solve, and together they form a dense h×h system."""
KBR_HINT_ERROR = (
    'Hints need method="pkbr": the squared regularization of KBR does not support them.'
)
DEFAULT_PRIOR_RIDGE = 1e-3
STATE_ERROR_RATIO = 1e-3
"""Of λ × tolerance: the error of G's factors in a sample with error control. An unlikely
observation moves the posterior to where β is small, which amplifies β's error."""
DEFAULT_HINT_WEIGHT = 1e-2
"""Equal to the default δ, so that a hint's diagonal term δ/μ equals the kernel's maximum."""

type HintPoints = tuple[Array, Array] | None
"""The part of a posterior that is supported on hints: their points (h, d) and weights (h,)."""

_DEFAULT_POSTERIOR_RIDGES = {"pkbr": 1e-2, "kbr": 1e-4}
"""KBR adds δ to squared eigenvalues, so its default is the square of pKBR's."""
_PARAMETER_RANGE = 1e-12, 1e12
"""Of the ridges and the tolerance. Beyond it, one term of K + δI is lost to rounding."""
_MIN_HINT_WEIGHT = 1e-200
"""A smaller μ counts as 0, so that δ/μ stays finite."""


def resolve_posterior_ridge(method: str, posterior_ridge: float | None) -> float:
    """Return `posterior_ridge`, or the default of `method` if it is None."""
    if posterior_ridge is not None:
        return posterior_ridge
    return _DEFAULT_POSTERIOR_RIDGES["kbr" if method == "kbr" else "pkbr"]


@stored_as("kernel_bayes_rule")
@dataclass(kw_only=True, eq=False)
class KernelBayesRule(Estimator):
    """One Bayes update: KBR, pKBR or, with hints, kRegBayes.

    Attributes:
        method: "pkbr" drops the negative β weights; "kbr" squares the regularization instead.
        state_kernel, observation_kernel: by default Gaussians with the median bandwidth.
        prior_ridge: λ, the ridge of the β weights.
        posterior_ridge: δ, the ridge of the posterior regression. None is 1e-2, for KBR 1e-4.
        periods: the period of each state column that is an angle, by index or name.
        tolerance: the approximate error relative to the dense equations; larger is faster.
    """

    method: str = "pkbr"
    state_kernel: Kernel | None = None
    observation_kernel: Kernel | None = None
    prior_ridge: float = DEFAULT_PRIOR_RIDGE
    posterior_ridge: float | None = None
    periods: Periods | None = None
    tolerance: float = 1e-3

    @property
    def posterior_ridge_(self) -> float:
        """The posterior ridge in use."""
        if "columns_" not in vars(self):
            raise AttributeError("posterior_ridge_ is defined only after fit.")
        return resolve_posterior_ridge(self.method, self.posterior_ridge)

    def fit(self, states: Any, observations: Any) -> Self:
        """Learn from n pairs: `states` (n, d) and `observations` (n, m)."""
        self.check_parameters()
        check_sample_size(length_hint(states))
        columns = (
            Columns.from_table(states, "states"),
            Columns.from_table(observations, "observations"),
        )
        states, observations = _validate_pairs(columns, states, observations)
        periods = build_period_array(self.periods, columns[0].width, columns[0].names)
        state_sample = check_kernel(self.state_kernel, "state_kernel").bind_points(states, periods)
        observation_sample = check_kernel(
            self.observation_kernel, "observation_kernel"
        ).bind_points(observations)
        factors = self._factorize_samples(state_sample, observation_sample)
        return self.set_sample(columns, (state_sample, observation_sample), factors)

    def set_sample(
        self,
        columns: tuple[Columns, Columns],
        samples: tuple[KernelSample, KernelSample],
        factors: tuple[LowRankFactor, LowRankFactor],
    ) -> Self:
        """Fit from validated and factorised data. Each pair is (states, observations)."""
        vars(self).pop("solver", None)
        self.columns_ = columns
        self.states_, self.observations_ = samples
        self.state_factor_, self.observation_factor_ = factors
        return self

    def check_parameters(self) -> None:
        if not isinstance(self.method, str) or self.method not in METHODS:
            raise InputError(
                f'method must be "pkbr" or "kbr", not {self.method!r}; '
                'kRegBayes is "pkbr" with hints.'
            )
        minimum, maximum = _PARAMETER_RANGE
        for name, value in (
            ("prior_ridge", self.prior_ridge),
            ("posterior_ridge", resolve_posterior_ridge(self.method, self.posterior_ridge)),
            ("tolerance", self.tolerance),
        ):
            if not minimum <= check_positive(value, name) <= maximum:
                raise InputError(f"{name} must be from {minimum:g} to {maximum:g}, not {value!r}.")
        for name in ("state_kernel", "observation_kernel"):
            check_kernel(getattr(self, name), name)
        if self.tolerance >= 1:
            raise InputError(f"tolerance must be below 1, not {self.tolerance!r}.")

    def beta(self, prior: Embedding) -> Array:
        """Return β = (G + nλI)⁻¹ G̃α̃, (n,), unthresholded: the sample reweighted to `prior`."""
        self._check_fitted()
        points = check_embedding(prior, "prior").reorder_points(
            self.columns_[0], "The prior's sample"
        )
        prior_values = self.states_.evaluate_embedding(points, prior.shares)
        return self.state_factor_.solve(prior_values, self.prior_ridge)

    def posterior(
        self, prior: Embedding | None, observation: Any, hints: Hints | None = None
    ) -> Embedding:
        """Return the posterior given one `observation` (m,), in which NaN is a missing channel.

        A `prior` of None is the sample's marginal, which gives the conditional embedding. The
        result's points are the training states, then those of the hints' targets.
        """
        self._check_fitted()
        if hints is not None and not isinstance(hints, Hints):
            raise InputError(f"hints must be a Hints, not a {type(hints).__name__}.")
        row = self.columns_[1].validate_row(observation, "observation")
        hints = None if hints is None else hints.reorder_columns(*self.columns_)
        beta = None if prior is None else self.beta(prior)
        kernel_vector = self.observations_.compute_kernel_vector(row)
        result = self.build_embedding(
            *self.compute_posterior_weights(beta, row, kernel_vector, hints)
        )
        if not result.weights.sum() > 0:
            raise InputError(
                "The posterior has no weight: the training sample has no pairs near both the prior "
                "and this observation. Widen the kernels, or record such pairs."
            )
        return result

    def compute_posterior_weights(
        self,
        beta: Array | None,
        row: Array,
        kernel_vector: Array,
        hints: Hints | None = None,
        hint_weight: float = DEFAULT_HINT_WEIGHT,
    ) -> tuple[Array, HintPoints]:
        """Return α on the training rows, and on the hints' points. `kernel_vector` is k(`row`)."""
        if hints is not None and self.method == "kbr":
            raise InputError(KBR_HINT_ERROR)
        has_prior = beta is not None
        ridge = self.posterior_ridge_ if has_prior else self.prior_ridge
        if beta is None:
            beta = np.full(len(kernel_vector), 1 / len(kernel_vector))
        targets, hint_system = (
            ([], None) if hints is None else self._build_hint_system(hints, row, hint_weight)
        )
        is_squared = has_prior and self.method == "kbr"
        update = Update(beta, kernel_vector, float(ridge), is_squared, hint_system)
        weights, target_weights = self.solver.solve(update, row, has_prior)
        if target_weights is None:
            return weights, None
        return weights, _concatenate_targets(targets, target_weights)

    def _build_hint_system(
        self, hints: Hints, row: Array, default_weight: float
    ) -> tuple[list[Embedding], HintSystem | None]:
        """Return the targets of the hints with μ > 0, and their system if there are any."""
        targets, rows, hint_weights = self._select_active_hints(hints, row, default_weight)
        if not targets:
            return targets, None
        hint_sample = KernelSample(self.observations_.kernel, rows)
        return targets, HintSystem(
            self.observations_.compute_gram_matrix(rows),
            hint_sample.compute_gram_matrix(rows) + np.diag(self.posterior_ridge_ / hint_weights),
            hint_sample.compute_kernel_vector(row),
        )

    def _select_active_hints(
        self, hints: Hints, row: Array, default_weight: float
    ) -> tuple[list[Embedding], Array, Array]:
        """Return the targets, observations on the channels of `row`, and μ of hints with μ > 0."""
        state_dimension = self.columns_[0].width
        targets, rows, hint_weights = hints.resolve_targets(
            state_dimension, len(row), default_weight
        )
        if len(targets) > MAX_HINTS:
            raise InputError(f"There are {len(targets):,} hints; the limit is {MAX_HINTS:,}.")
        active_indices = np.flatnonzero(hint_weights > _MIN_HINT_WEIGHT)
        rows = np.where(np.isnan(rows) | np.isnan(row), row, rows)
        return (
            [targets[j] for j in active_indices],
            rows[active_indices],
            hint_weights[active_indices],
        )

    def build_embedding(self, weights: Array, hint_points: HintPoints = None) -> Embedding:
        """Return the posterior weights as an Embedding that shares no memory with the rule."""
        points, point_weights = hint_points or (self.states_.points[:0], weights[:0])
        return Embedding(
            np.vstack([self.states_.points, points]),
            np.concatenate([weights, point_weights]),
            self.states_.kernel.periods,
        )

    @cached_property
    def solver(self) -> UpdateSolver:
        """The solver of the updates, with its cached factors."""
        return UpdateSolver(self.observations_, self.observation_factor_, self._get_accuracy())

    def _get_accuracy(self) -> SolverAccuracy:
        posterior_ridge = resolve_posterior_ridge(self.method, self.posterior_ridge)
        return SolverAccuracy(
            self.prior_ridge, posterior_ridge, self.method == "kbr", self.tolerance
        )

    def _factorize_samples(
        self, states: KernelSample, observations: KernelSample
    ) -> tuple[LowRankFactor, LowRankFactor]:
        point_count, accuracy = len(states.points), self._get_accuracy()
        if point_count > MAX_DENSE_ROWS:
            return (
                self._factorize_large_sample(states, self.prior_ridge),
                self._factorize_large_sample(observations, accuracy.min_ridge),
            )
        error = STATE_ERROR_RATIO * self.prior_ridge * self.tolerance
        factor = factorize_gram_matrix(states.compute_gram_column, point_count, error, point_count)
        return (
            replace(factor.drop_features(error), has_error_control=True),
            accuracy.factorize_observations(observations),
        )

    def _factorize_large_sample(self, sample: KernelSample, ridge: float) -> LowRankFactor:
        return factorize_gram_matrix(
            sample.compute_gram_column, len(sample.points), ridge * self.tolerance
        ).truncate_rank(ridge, self.tolerance)


def check_sample_size(row_count: int) -> None:
    if row_count > MAX_SAMPLE_ROWS:
        raise InputError(
            f"The sample has {row_count:,} rows; the limit is {MAX_SAMPLE_ROWS:,}. Train on a "
            "subset, or use AutoFilter."
        )


def _concatenate_targets(targets: list[Embedding], weights: Array) -> HintPoints:
    """Distribute each target's weight over its points."""
    point_weights = [
        weight * target.shares for target, weight in zip(targets, weights, strict=True)
    ]
    return np.vstack([target.points for target in targets]), np.concatenate(point_weights)


def _validate_pairs(
    columns: tuple[Columns, Columns], states: Any, observations: Any
) -> tuple[Array, Array]:
    """Return validated copies of a sample, which must have no missing values."""
    states = columns[0].validate_table(states, "states")
    observations = columns[1].validate_table(observations, "observations")
    if len(states) != len(observations):
        raise InputError(
            f"states has {len(states)} rows, but observations has {len(observations)}."
        )
    if len(states) < 2:
        raise InputError("The sample has 1 row, but needs at least 2.")
    check_values(states, "states", allow_missing=False)
    check_values(observations, "observations", allow_missing=False)
    return states.copy(), observations.copy()
