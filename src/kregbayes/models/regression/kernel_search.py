"""Select a design's length scales and its number of inducing points, by held-out error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, as_float32
from kregbayes.inference.ridge import sample_gradients
from kregbayes.models.regression.design import RIDGES, Design, group_columns

# The sizes of the subproblems on which kernels are compared.
_SCALE_ROW_COUNT, _SCALE_INDUCING_COUNT, _MAX_GROUP_COUNT = 2500, 64, 4
_DOUBLING_ROW_COUNT = 8000
_MIN_DOUBLING_GAIN = 0.06
"""The decrease of the summed log errors that justifies twice the inducing points."""
_BANDWIDTH_FACTORS = ((2.5, 1 / 2.5), (), (1.6, 1 / 1.6))
"""For each round of the search, the steps of its line search on the overall bandwidth."""


def select_kernel(
    design: Design, targets: Array, weights: Array, min_count: int, rng: np.random.Generator
) -> Design:
    """`design` with learned length scales, and `min_count` or twice as many inducing points."""
    subsample = _draw_subsample(design, targets, weights, _SCALE_ROW_COUNT, rng)
    design = replace(design, inverse_length_scales=_search_length_scales(subsample, rng))
    subsample = _draw_subsample(design, targets, weights, _DOUBLING_ROW_COUNT, rng)
    doubled = subsample.design.select_inducing_points(2 * min_count, rng)
    halved = replace(doubled, inducing_rows=doubled.inducing_rows[:min_count])
    gain = subsample.evaluate_design(halved).loss - subsample.evaluate_design(doubled).loss
    return design.select_inducing_points(min_count * (2 if gain > _MIN_DOUBLING_GAIN else 1), rng)


class _Evaluation(NamedTuple):
    """`loss` sums the outputs' log held-out errors; `kernel_weights` is in units of the errors."""

    loss: float
    design: Design
    kernel_weights: Array


class _Subsample(NamedTuple):
    design: Design
    targets: Array
    weights: Array
    column_groups: list[list[int]]

    def evaluate_design(self, design: Design) -> _Evaluation:
        loss, kernel_weights = 0.0, []
        for columns in self.column_groups:
            solver = design.build_solver(self.weights * np.isfinite(self.targets[:, columns[0]]))
            targets = self.targets[solver.rows][:, columns]
            fit = solver.fit(targets, RIDGES[:-3])
            residuals = solver.root_weights * (targets - fit.predictions)
            errors = np.mean(np.square(residuals), axis=0) + 1e-12
            loss += np.log(errors).sum()
            kernel_weights.append(fit.weights[-1, len(design.linear_terms) :] / np.sqrt(errors))
        return _Evaluation(loss, design, np.hstack(kernel_weights))


def _draw_subsample(
    design: Design, targets: Array, weights: Array, row_count: int, rng: np.random.Generator
) -> _Subsample:
    rows = np.sort(rng.permutation(len(targets))[:row_count])
    design = replace(design, inputs=design.inputs[rows], folds=design.folds[rows])
    groups = group_columns(np.isfinite(targets[rows]), np.zeros(targets.shape[1], bool))
    largest_groups = sorted(groups, key=len, reverse=True)[:_MAX_GROUP_COUNT]
    return _Subsample(design, targets[rows], weights[rows], largest_groups)


def _search_length_scales(subsample: _Subsample, rng: np.random.Generator) -> Float32Array:
    """Alternate between scaling each input by the fit's gradient, and a bandwidth line search."""
    best = subsample.evaluate_design(
        subsample.design.select_inducing_points(_SCALE_INDUCING_COUNT, rng)
    )
    for factors in _BANDWIDTH_FACTORS:
        design, previous_scales = best.design, best.design.inverse_length_scales
        gradients = sample_gradients(
            design.scaled_inputs, design.inducing_points, best.kernel_weights
        )
        scales = np.sqrt(np.mean(np.square(gradients * previous_scales), axis=0)) ** 0.75 + 1e-12
        scales *= np.linalg.norm(previous_scales) / np.linalg.norm(scales)
        design = replace(design, inverse_length_scales=as_float32(scales))
        candidate = subsample.evaluate_design(
            design.select_inducing_points(_SCALE_INDUCING_COUNT, rng)
        )
        best = min(best, candidate, key=lambda evaluation: evaluation.loss)
        best = _search_bandwidth(subsample, best, factors)
    return best.design.inverse_length_scales


def _search_bandwidth(
    subsample: _Subsample, initial: _Evaluation, factors: tuple[float, ...]
) -> _Evaluation:
    """Apply the first of `factors` that lowers the loss, up to three times."""
    best = initial
    for factor in factors:
        for _ in range(3):
            scales = best.design.inverse_length_scales * factor
            candidate = subsample.evaluate_design(
                replace(best.design, inverse_length_scales=scales)
            )
            if candidate.loss > best.loss - 1e-3:
                break
            best = candidate
        if best is not initial:
            break
    return best
