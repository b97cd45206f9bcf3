"""The low-rank models of one fold that the search compares, built from cached components."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kregbayes.filters.kernel_bayes.exact.folds import Fold
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.parameters import (
    ExactParameters,
    create_identity_calibrator,
)
from kregbayes.filters.kernel_bayes.exact.sample import impute_observations
from kregbayes.filters.kernel_bayes.exact.transition import (
    EmbeddingTransitionModel,
    TransitionPairs,
)
from kregbayes.filters.kernel_bayes.exact.validation import compute_min_kernel_value
from kregbayes.filters.layout import Layout
from kregbayes.inference.factors import LowRankFactor, factorize_gram_matrix
from kregbayes.inference.kernels import Kernel, KernelSample, check_kernel

_MAX_RANK = 128
"""Bounds the cost of a candidate. A kernel that needs more has its ridge raised."""
_TOLERANCE = 0.03
"""The resulting error of the nmse is below the search's gain threshold."""
_FACTOR_ERROR = 1e-6
"""Below the tolerance times the smallest ridge of the search, so one factor serves all ridges."""


class FoldModels:
    """Fits approximate models on a fold's training rows. Kernels must be fitted to the sample."""

    def __init__(self, fold: Fold, layout: Layout, state_kernel: Kernel, is_dense: bool) -> None:
        """With `is_dense`, updates have error control, so missing channels need no factor."""
        self.fold, self._layout, self._is_dense = fold, layout, is_dense
        training = fold.training
        self._observations = impute_observations(
            training.rows.observations, KernelSample(state_kernel, training.states)
        )
        self._calibrator = create_identity_calibrator(layout, training)
        self._cache: dict[tuple[Any, ...], Any] = {}

    def fit_model(self, parameters: ExactParameters) -> KernelBayesModel:
        """Return the uncalibrated model for `parameters`."""
        training, layout = self.fold.training, self._layout
        rule = replace(parameters, tolerance=_TOLERANCE).create_rule()
        states, state_factor = self._get_factor("states", parameters.state_kernel, training.states)
        observations, factor = self._get_factor(
            "observations", parameters.observation_kernel, self._observations
        )
        if self._is_dense:
            factor = replace(factor, min_ridge=0.0, has_error_control=True)
        rule.set_sample(
            (layout.states, layout.observations),
            (states, observations),
            (state_factor.truncate_rank(rule.prior_ridge, _TOLERANCE), factor),
        )
        control_kernel = check_kernel(parameters.control_kernel, "control_kernel")
        pairs = self._get_cached(
            ("pairs", _get_key(control_kernel)),
            lambda: TransitionPairs.from_sample(training, control_kernel),
        )
        transition_model = self._get_cached(
            ("transitions", _get_key(states.kernel), _get_key(control_kernel), rule.prior_ridge),
            lambda: EmbeddingTransitionModel.fit(rule, pairs, _MAX_RANK),
        )
        min_kernel_value = self._get_cached(
            ("threshold", _get_key(observations.kernel)),
            lambda: compute_min_kernel_value(observations),
        )
        return KernelBayesModel(
            layout,
            replace(transition_model, rule=rule),
            self._calibrator,
            min_kernel_value,
            parameters.get_hint_weight(),
        )

    def _get_factor(
        self, name: str, kernel: Kernel | None, points: Any
    ) -> tuple[KernelSample, LowRankFactor]:
        assert kernel is not None
        sample = KernelSample(kernel, points)
        return sample, self._get_cached(
            (name, _get_key(kernel)),
            lambda: factorize_gram_matrix(
                sample.compute_gram_column, len(points), _FACTOR_ERROR, _MAX_RANK
            ),
        )

    def _get_cached[Value](self, key: tuple[Any, ...], compute: Callable[[], Value]) -> Value:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


def _get_key(kernel: Kernel) -> bytes:
    """Return the bandwidth, which is all that the search varies in a kernel."""
    return np.asarray(kernel.bandwidth, dtype=float).tobytes()
