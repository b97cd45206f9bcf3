"""The choice of factor and solver for each update of a fitted `KernelBayesRule`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from kregbayes.inference.arrays import Array
from kregbayes.inference.columns import count_missing
from kregbayes.inference.compiled import compiled
from kregbayes.inference.dense_updates import solve_dense_update
from kregbayes.inference.error_control import (
    estimate_bound_ratio,
    get_effective_ridge,
    solve_within_tolerance,
)
from kregbayes.inference.factors import MAX_RANK, LowRankFactor, factorize_gram_matrix
from kregbayes.inference.kernels import KernelSample
from kregbayes.inference.updates import Update, Weights, solve_update

MAX_DENSE_ROWS = 2048
"""Up to this sample size, an update has error control: the Gram matrix takes at most 32 MiB."""

_UPDATE_ERROR_RATIO = 0.25
"""Of δ × tolerance: the error of a factor at which few updates need a more accurate one."""
_FALLBACK_ERROR_RATIO = 0.02
"""Of the update factor's error, for the factor that is tried next."""
_ROUNDING_ERROR_RATIO = 0.2
"""Of the update factor's error. A sum of many float32 products has several epsilons of error."""
_TYPICAL_BOUND_RATIO = 0.03
"""`estimate_bound_ratio` of a high-rank kernel, which converts an error to a mean residual."""
_MAX_PARTIAL_RANK_FRACTION = 1 / 6
"""Of n. Above it, factorising for one pattern of missing channels costs several dense updates."""
_MIN_PARTIAL_FACTOR_ROWS = 300
"""In a smaller sample, a dense update is faster than even an abandoned factorisation."""
_MAX_UNCONTROLLED_PARTIAL_RANK = 96
"""Bounds the time per pattern of missing channels where there is no dense solver."""
_MAX_CACHE_BYTES = 200_000_000
"""Of the cached partial factors. Their aligned copies take as much again."""


@dataclass(frozen=True)
class SolverAccuracy:
    """The parameters that determine the accuracy of the factors of K."""

    prior_ridge: float
    posterior_ridge: float
    is_squared: bool
    tolerance: float

    @property
    def update_error(self) -> float:
        """The error of the first factor that an update with error control tries."""
        return _UPDATE_ERROR_RATIO * self.max_error

    @property
    def max_error(self) -> float:
        """The error of a factor above which most updates reject it."""
        return get_effective_ridge(self.posterior_ridge, self.is_squared) * self.tolerance

    @property
    def min_ridge(self) -> float:
        """The conditional embedding solves with λ, and the update with δ."""
        return min(self.prior_ridge, self.posterior_ridge)

    def factorize_observations(
        self, sample: KernelSample, missing: NDArray[np.bool_] | None = None
    ) -> LowRankFactor:
        """Return a factor of K, without the `missing` channels, for updates with error control."""
        point_count = len(sample.points)
        error = _FALLBACK_ERROR_RATIO * self.update_error
        if missing is None:
            # Above `MAX_RANK`, a dense update is about as fast as a low-rank one.
            max_rank = MAX_RANK
            error = min(error, _UPDATE_ERROR_RATIO * self.prior_ridge * self.tolerance)
        else:
            max_rank = int(_MAX_PARTIAL_RANK_FRACTION * point_count)
        # A full-rank factor is exact, however slowly its residual decays.
        required_error = self.max_error / _TYPICAL_BOUND_RATIO if max_rank < point_count else 1.0
        factor = factorize_gram_matrix(
            partial(_compute_column, sample, missing), point_count, error, max_rank, required_error
        )
        return replace(factor, min_ridge=0.0, has_error_control=True)


@dataclass(frozen=True)
class UpdateSolver:
    """Solves the updates on one sample of observations, and caches their factors.

    With error control, it tries factors of increasing accuracy, then the dense equations. Without,
    it uses one factor, and raises the ridge to that factor's `min_ridge`.
    """

    sample: KernelSample
    factor: LowRankFactor
    accuracy: SolverAccuracy
    _partial_factors: dict[bytes, LowRankFactor] = field(default_factory=dict)

    def solve(self, update: Update, row: Array, has_prior: bool) -> Weights:
        """Return α for the observation `row`. Without a prior, the ridge of `update` is λ."""
        tolerance = self.accuracy.tolerance
        missing = np.isnan(row) if count_missing(row) else None
        for factor in self._generate_factors(missing, has_prior):
            if not factor.has_error_control:
                raised = update._replace(ridge=max(update.ridge, factor.min_ridge))
                return solve_update(factor, raised, tolerance)
            if weights := solve_within_tolerance(factor, update, tolerance):
                return weights
        return solve_dense_update(partial(self._compute_gram, missing), update, tolerance)

    @cached_property
    def update_factor(self) -> LowRankFactor:
        """The first factor that an update of a complete row tries."""
        accuracy = self.accuracy
        if not self.factor.has_error_control:
            return self.factor.truncate_rank(accuracy.posterior_ridge, accuracy.tolerance)
        factor = self.factor.drop_features(accuracy.update_error)
        return factor.reduce_precision(_ROUNDING_ERROR_RATIO * accuracy.update_error)

    @property
    def rank(self) -> int:
        """The rank of K in a typical update of a complete row; n if that update is dense."""
        factor = self.update_factor
        error = estimate_bound_ratio(factor) * factor.residual.mean()
        is_dense = factor.has_error_control and error > self.accuracy.max_error
        return len(factor.residual) if is_dense else len(factor.eigenvalues)

    def _generate_factors(
        self, missing: NDArray[np.bool_] | None, has_prior: bool
    ) -> Iterator[LowRankFactor]:
        """Yield the factors of K without the `missing` channels, by increasing accuracy."""
        if missing is None:
            if has_prior:
                yield self.update_factor
            yield self.factor
        elif (
            not self.factor.has_error_control or len(self.sample.points) >= _MIN_PARTIAL_FACTOR_ROWS
        ):
            yield self._get_partial_factor(missing)

    def _get_partial_factor(self, missing: NDArray[np.bool_]) -> LowRankFactor:
        """Return the factor of K without the `missing` channels, from the cache if possible."""
        cache, key = self._partial_factors, missing.tobytes()
        factor = cache.get(key)
        if factor is None:
            factor = self._factorize_partial_gram(missing)
            if sum(item.features.nbytes for item in [factor, *cache.values()]) > _MAX_CACHE_BYTES:
                cache.clear()
            cache[key] = factor
        return factor

    def _factorize_partial_gram(self, missing: NDArray[np.bool_]) -> LowRankFactor:
        sample, accuracy = self.sample, self.accuracy
        if self.factor.has_error_control:
            factor = accuracy.factorize_observations(sample, missing)
            # The copy releases the rows that were allocated for the rank limit.
            return replace(factor, features=factor.features.copy())
        return factorize_gram_matrix(
            partial(_compute_column, sample, missing),
            len(sample.points),
            accuracy.min_ridge * accuracy.tolerance,
            _MAX_UNCONTROLLED_PARTIAL_RANK,
        ).truncate_rank(accuracy.min_ridge, accuracy.tolerance)

    def _compute_gram(self, missing: NDArray[np.bool_] | None, indices: NDArray[np.intp]) -> Array:
        """Return K on the rows `indices`, without the `missing` channels."""
        if missing is None:
            gram = self._gram
            return gram if len(indices) == len(gram) else _select_submatrix(gram, indices)
        points = self.sample.points[indices]
        subsample = KernelSample(self.sample.kernel, points)
        return subsample.compute_gram_matrix(np.where(missing, np.nan, points))

    @cached_property
    def _gram(self) -> Array:
        return self.sample.compute_gram_matrix(self.sample.points)


def _compute_column(sample: KernelSample, missing: NDArray[np.bool_] | None, index: int) -> Array:
    point = sample.points[index]
    return sample.compute_kernel_vector(
        point if missing is None else np.where(missing, np.nan, point)
    )


@compiled
def _select_submatrix(matrix: Array, indices: NDArray[np.intp]) -> Array:
    """Return `matrix[np.ix_(indices, indices)]`, several times faster."""
    result = np.empty((len(indices), len(indices)))
    for i in range(len(indices)):
        row = matrix[indices[i]]
        for j in range(len(indices)):
            result[i, j] = row[indices[j]]
    return result
