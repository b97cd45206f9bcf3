"""Fit a `HeteroscedasticRegression`: robustly for continuous outputs, as Poisson for counts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.ridge import NormalEquations, solve_ridge_path
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.regression.design import RIDGES, Design, RidgeFit, group_columns
from kregbayes.models.regression.heteroscedastic import HeteroscedasticRegression, RegressionData
from kregbayes.models.regression.kernel_search import select_kernel

_MAX_PRODUCT_COUNT = 100
"""With more products of a coordinate and a control, none is a feature."""
_MAX_LOG_SCALE_DEVIATION = 2.5
_INPUT_MARGIN = 0.3
"""In standard deviations: how far beyond the training range the kernel is still evaluated."""
_UNBOUNDED = 1e6
_POISSON_RIDGES = np.array([0.1, 0.5, 3, 100])


class _BoundedFit(NamedTuple):
    fit: RidgeFit
    minimum: Array | float
    maximum: Array | float


class _OutputFits(NamedTuple):
    """An axis of size 2 has the mean, then the log scale.

    Attributes:
        weights: (folds + 1, features, 2, outputs).
        predictions: (rows, 2, outputs), out of fold, with NaN where the target is missing.
        bounds: (minimum or maximum, 2, outputs).
        slopes: (outputs, inputs), of a linear fit.
        ridges: (outputs,), of the means.
    """

    weights: Array
    predictions: Array
    bounds: Array
    slopes: Array
    ridges: Array


def fit_heteroscedastic_regression(
    data: RegressionData,
    is_count: Mask,
    min_inducing_count: int,
    rng: np.random.Generator,
    blocks: Iterable[RegressionData] | None = None,
) -> tuple[HeteroscedasticRegression, Array, Array]:
    """The regression, and its out-of-fold means and scales, (n, outputs) with NaN for unused rows.

    For the outputs that `is_count` marks, the mean is the logarithm of a Poisson rate. If `data` is
    a sample of `blocks`, the last fit's means are of all their rows.
    """
    rows, values, targets, weights = _select_usable_rows(data)
    offsets, stds, split = values.mean(axis=0), values.std(axis=0), len(data.coordinate_indices)
    inverse_scales = (stds > 1e-6) / np.r_[stds[:split].clip(1e-4), np.ones(len(stds) - split)]
    inputs = as_float32((values - offsets) * inverse_scales)
    terms = _list_linear_terms(split, data.exogenous.shape[1], data.control_count)
    initial_scales = as_float32(np.where(np.arange(len(stds)) < split, 1, 0.3) / np.sqrt(split))
    design = Design(inputs, data.folds[rows], terms, split, initial_scales, rows[:0])
    design = select_kernel(design, targets, weights, min_inducing_count, rng)
    fits = _fit_outputs(design, targets, weights, is_count)
    if blocks is not None:
        examples = (
            (as_float32((x - offsets) * inverse_scales), y, row_weights)
            for _, x, y, row_weights in map(_select_usable_rows, blocks)
        )
        fits.weights[-1, :, 0] = _refit_means(design, fits, targets, weights, is_count, examples)
    result_count = len(is_count) * (1 if is_count.all() else 2)  # a count has no separate scale
    stacked = fits.weights.reshape(FOLD_COUNT + 1, -1, 2 * len(is_count)).transpose(0, 2, 1)
    model = HeteroscedasticRegression(
        coordinate_indices=data.coordinate_indices,
        offsets=as_float32(offsets),
        inverse_scales=as_float32(inverse_scales),
        input_bounds=as_float32(
            [inputs.min(axis=0) - _INPUT_MARGIN, inputs.max(axis=0) + _INPUT_MARGIN]
        ),
        extrapolation_slopes=as_float32(fits.slopes),
        inverse_length_scales=design.inverse_length_scales,
        inducing_coordinates=as_float32(design.inducing_points[:, :split]),
        inducing_exogenous=as_float32(design.inducing_points[:, split:].T),
        linear_terms=terms,
        linear_weights=as_float32(stacked[:, :result_count, : len(terms)]),
        kernel_weights=as_float32(stacked[:, :result_count, len(terms) :]),
        min_results=as_float32(fits.bounds[0].ravel()[:result_count]),
        max_results=as_float32(fits.bounds[1].ravel()[:result_count]),
    )
    predictions = np.full((len(data.targets), 2, len(is_count)), np.nan)
    predictions[rows] = fits.predictions
    return model, predictions[:, 0], np.exp(predictions[:, 1])


def _select_usable_rows(data: RegressionData) -> tuple[Indices, Array, Array, Array]:
    """Their indices, inputs, targets and weights, sorted by fold."""
    inputs = np.hstack([data.points[:, data.coordinate_indices], data.exogenous])
    is_usable = np.isfinite(inputs).all(axis=1) & np.isfinite(data.targets).any(axis=1)
    rows = np.flatnonzero(is_usable & (data.weights > 0))
    rows = rows[np.argsort(data.folds[rows], kind="stable")]
    return rows, inputs[rows], data.targets[rows], data.weights[rows]


def _list_linear_terms(coordinate_count: int, exogenous_count: int, control_count: int) -> Indices:
    terms = [(i, 0) for i in range(coordinate_count + 1)]
    terms += [(0, j + 1) for j in range(exogenous_count)]
    if coordinate_count * control_count <= _MAX_PRODUCT_COUNT:
        terms += [(i + 1, j + 1) for i in range(coordinate_count) for j in range(control_count)]
    return np.array(terms, np.int64)


def _fit_outputs(design: Design, targets: Array, weights: Array, is_count: Mask) -> _OutputFits:
    output_count = targets.shape[1]
    fits = _OutputFits(
        np.zeros((FOLD_COUNT + 1, design.features.shape[1], 2, output_count)),
        np.full((len(targets), 2, output_count), np.nan),
        np.array([-_UNBOUNDED, _UNBOUNDED])[:, None, None] * np.ones((2, output_count)),
        np.zeros((output_count, design.inputs.shape[1])),
        np.ones(output_count),
    )
    for columns in group_columns(np.isfinite(targets), is_separate=is_count):
        group_weights = weights * np.isfinite(targets[:, columns[0]])
        rows = np.flatnonzero(group_weights)
        values = targets[rows][:, columns]
        if is_count[columns[0]]:
            results = _fit_poisson(design, group_weights, values)
        else:
            fits.slopes[columns] = _fit_slopes(design.inputs[rows], values, group_weights[rows]).T
            results = _fit_mean_and_scale(design, group_weights, values)
        fits.ridges[columns] = results[0].fit.ridges
        for index, (fit, minimum, maximum) in enumerate(results):
            fits.weights[:, :, index, columns] = fit.weights
            fits.bounds[0, index, columns], fits.bounds[1, index, columns] = minimum, maximum
            fits.predictions[rows[:, None], index, columns] = fit.predictions.clip(minimum, maximum)
    return fits


def _refit_means(
    design: Design,
    fits: _OutputFits,
    targets: Array,
    weights: Array,
    is_count: Mask,
    examples: Iterable[tuple[Float32Array, Array, Array]],
) -> Array:
    """One more reweighted step from `fits`, on `examples` of inputs, targets and weights."""
    result = fits.weights[-1, :, 0].copy()
    residuals = (targets - fits.predictions[:, 0]) * np.sqrt(weights)[:, None]
    groups = [
        (columns, NormalEquations(), _compute_huber_threshold(residuals[:, columns]))
        for columns in group_columns(np.isfinite(targets), is_separate=is_count)
    ]
    for inputs, values, row_weights in examples:
        features = design.compute_features(inputs)
        predictions = (features @ result).clip(*fits.bounds[:, 0])
        for columns, equations, threshold in groups:
            rows = np.flatnonzero(np.isfinite(values[:, columns]).all(axis=1))
            means, observed = predictions[np.ix_(rows, columns)], values[np.ix_(rows, columns)]
            if is_count[columns[0]]:
                roots, steps = np.exp(means / 2), observed / np.exp(means / 2) - np.exp(means / 2)
            else:
                roots = np.sqrt(row_weights[rows, None])
                steps = ((observed - means) * roots).clip(-threshold, threshold)
            equations.add_rows(features[rows] * roots, means * roots + steps)
    for columns, equations, _ in groups:
        result[:, columns] = equations.solve(design.penalty, fits.ridges[columns])
    return result


def _compute_huber_threshold(residuals: Array) -> Array:
    return 2 * np.nanquantile(np.abs(residuals), 0.95, axis=0)


def _fit_slopes(inputs: Float32Array, targets: Array, weights: Array) -> Array:
    """(inputs, outputs), by weighted linear least squares."""
    centred = inputs - np.average(inputs, axis=0, weights=weights)
    weighted = centred.T * weights
    penalty, ridges = np.eye(len(weighted)), np.array([0.1])
    return solve_ridge_path(weighted @ centred, weighted @ targets, penalty, ridges)[0]


def _fit_mean_and_scale(design: Design, weights: Array, targets: Array) -> list[_BoundedFit]:
    """The mean after one Huber step, and the logarithm of the mean absolute residual."""
    solver = design.build_solver(weights)
    mean = solver.fit(targets)
    residuals = (targets - mean.predictions) * solver.root_weights
    threshold = _compute_huber_threshold(residuals)
    mean = solver.fit(
        mean.predictions + residuals.clip(-threshold, threshold) / solver.root_weights
    )
    magnitudes = np.abs(targets - mean.predictions) * solver.root_weights
    constant = np.log(magnitudes.mean(axis=0) + 1e-6)
    minimum, maximum = constant - _MAX_LOG_SCALE_DEVIATION, constant + _MAX_LOG_SCALE_DEVIATION
    log_scales, features = constant + np.zeros_like(magnitudes), design.features[solver.rows]
    for _ in range(3):  # Fisher scoring
        scale = solver.fit(
            log_scales + np.minimum(magnitudes / np.exp(log_scales) - 1, 4), RIDGES[3:]
        )
        log_scales = (features @ scale.weights[-1]).clip(minimum, maximum)
    return [_BoundedFit(mean, -_UNBOUNDED, _UNBOUNDED), _BoundedFit(scale, minimum, maximum)]


def _fit_poisson(design: Design, weights: Array, targets: Array) -> list[_BoundedFit]:
    """Iteratively reweighted least squares, whose last iteration is cross-validated."""
    is_present, counts = weights > 0, targets[:, 0]
    features = as_float32(design.features[is_present])
    constant = np.log(counts.mean() + 1 / len(counts))
    minimum, maximum = constant - 4, np.log(counts.max() + 1)
    log_rates = np.log((counts + np.exp(constant)) / 2)
    for _ in range(4):
        root_weights = as_float32(np.exp(log_rates / 2))[:, None]
        responses = as_float32(log_rates + counts / np.exp(log_rates) - 1)[:, None]
        weighted = features * root_weights
        gram, moment = weighted.T @ weighted, weighted.T @ (responses * root_weights)
        penalty = design.penalty + 1e-5 * np.diag(np.diag(gram))
        coefficients = solve_ridge_path(gram, moment, penalty, np.array([0.3]))[0, :, 0]
        log_rates = (features @ as_float32(coefficients)).clip(minimum, maximum).astype(float)
    rates = np.zeros(len(weights))
    rates[is_present] = np.exp(log_rates)
    final_responses = (log_rates + counts / np.exp(log_rates) - 1)[:, None]
    fit = design.build_solver(rates).fit(final_responses, _POISSON_RIDGES)
    return [_BoundedFit(fit, minimum, maximum)]
