"""Fit an `ObservationModel`: its regression, then its noise on the out-of-fold residuals."""

from collections.abc import Iterable

import numpy as np
lazy from scipy.special import gammaln

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.models.dynamics.observation import ObservationModel, decode_counts
from kregbayes.models.regression.heteroscedastic import RegressionData
from kregbayes.models.regression.heteroscedastic_fitting import fit_heteroscedastic_regression

# The grids of the maximum-likelihood searches, and the rows that they use.
_DEGREES_OF_FREEDOM = np.array([2.0, 3, 5, 8, 15, 50])
_DISPERSIONS = np.array([0.25, 0.5, 1, 2, 4, 10, 30])
_AR_COEFFICIENTS = 1 - 1 / np.array([2.0, 4, 10, 30, 100, 400])
_BIAS_FRACTIONS = np.array([0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])
_NOISE_ROW_COUNT = 6000
_MIN_BIAS_GAIN = 10
"""The gain in log likelihood that justifies a bias."""
_MIN_EIGENVALUE = 0.03
"""Of the correlation matrix, so that whitening amplifies no model error."""


def fit_observation_model(
    data: RegressionData,
    count_encoding: tuple[Array, Array],
    min_inducing_count: int,
    rng: np.random.Generator,
    blocks: Iterable[RegressionData] | None = None,
) -> ObservationModel:
    """`count_encoding` is each channel's count increment and offset."""
    increments, offsets = count_encoding
    is_count = increments > 0

    def decode_block(block: RegressionData) -> RegressionData:
        return block._replace(targets=decode_counts(block.targets, increments, offsets))

    data, blocks = decode_block(data), blocks and map(decode_block, blocks)
    regression, means, scales = fit_heteroscedastic_regression(
        data, is_count, min_inducing_count, rng, blocks
    )
    residuals = np.where(is_count, np.nan, (data.targets - means) / scales)[:_NOISE_ROW_COUNT]
    residual_scales = np.sqrt(_compute_mean_squares(residuals.clip(-8, 8))) + 1e-3
    residuals = (residuals / residual_scales).clip(-30, 30)
    fractions, coefficients = np.zeros((2, len(is_count)))
    shapes, innovation_scales = np.ones((2, len(is_count)))
    for j in range(len(is_count)):
        if is_count[j]:
            shapes[j] = _fit_dispersion(data.targets[:, j], np.exp(means[:, j]))
        else:
            fractions[j], coefficients[j], residuals[:, j] = _fit_bias(residuals[:, j].copy())
            shapes[j], innovation_scales[j] = _fit_student(residuals[:, j])
    return ObservationModel(
        regression,
        *(increments.copy(), offsets.copy(), shapes, residual_scales, innovation_scales),
        bias_fractions=fractions,
        ar_coefficients=coefficients,
        bias_indices=np.where(fractions > 0, np.cumsum(fractions > 0) - 1, -1),
        correlation=_fit_correlation(residuals),
    )


def _compute_mean_squares(values: Array) -> Array:
    """Of each column's values that are present; 1 if it has none."""
    counts = np.isfinite(values).sum(axis=0)
    return np.where(counts, np.nansum(np.square(values), axis=0) / np.maximum(counts, 1), 1.0)


def _fit_dispersion(counts: Array, rates: Array) -> float:
    shape, is_present = _DISPERSIONS[:, None], np.isfinite(rates)
    counts, rates = counts[is_present][:_NOISE_ROW_COUNT], rates[is_present][:_NOISE_ROW_COUNT]
    terms = gammaln(counts + shape) - gammaln(shape) + shape * np.log(shape)
    return _DISPERSIONS[np.argmax((terms - (counts + shape) * np.log(shape + rates)).sum(axis=1))]


def _fit_student(residuals: Array) -> tuple[float, float]:
    """The degrees of freedom, and the scale by expectation maximisation."""
    squares, nu = np.square(residuals[np.isfinite(residuals)]), _DEGREES_OF_FREEDOM[:, None]
    if not len(squares):
        return _DEGREES_OF_FREEDOM[0], 1.0
    variance = np.ones_like(nu)
    for _ in range(8):
        terms = squares * (nu + 1) / (nu + squares / variance)
        variance = np.maximum(terms.mean(axis=1, keepdims=True), 0.02)
    constants = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(nu * variance) / 2
    log_likelihoods = constants - (nu + 1) / 2 * np.log1p(squares / variance / nu)
    best = np.argmax(log_likelihoods.mean(axis=1))
    return _DEGREES_OF_FREEDOM[best], float(np.sqrt(variance[best, 0]))


def _fit_bias(residuals: Array) -> tuple[float, float, Array]:
    """The bias fraction, the AR(1) coefficient, and the resulting innovations."""
    clipped = residuals.clip(-4, 4)
    best, min_loss = (0.0, 0.0), _compute_innovations(clipped, 0.0, 0.0)[1] - _MIN_BIAS_GAIN
    for fraction in _BIAS_FRACTIONS:
        for coefficient in _AR_COEFFICIENTS:
            if (loss := _compute_innovations(clipped, fraction, coefficient)[1]) < min_loss:
                best, min_loss = (fraction, coefficient), loss
    return *best, _compute_innovations(residuals, *best)[0]


@compiled
def _compute_innovations(
    residuals: Array, fraction: float, coefficient: float
) -> tuple[Array, float]:
    """A scalar Kalman filter's standardised innovations, and their negative log likelihood."""
    innovations, bias, bias_variance, loss = residuals.copy(), 0.0, fraction, 0.0
    for row in range(len(residuals)):
        bias *= coefficient
        bias_variance = fraction + coefficient**2 * (bias_variance - fraction)
        if not np.isnan(residuals[row]):
            variance, innovation = bias_variance + 1 - fraction, residuals[row] - bias
            innovations[row] = innovation / np.sqrt(variance)
            loss += (np.log(variance) + innovation * innovation / variance) / 2
            bias += innovation * bias_variance / variance
            bias_variance *= 1 - bias_variance / variance
    return innovations, loss


def _fit_correlation(innovations: Array) -> Array:
    """Entries within three standard errors of 0 are set to 0."""
    is_present = np.isfinite(innovations).astype(float)
    clipped, pair_counts = np.nan_to_num(innovations).clip(-4, 4), is_present.T @ is_present + 1
    squares = np.square(clipped).T @ is_present + 1e-9
    correlation = clipped.T @ clipped / np.sqrt(squares * squares.T)
    correlation *= np.abs(correlation) > 3 / np.sqrt(pair_counts)
    np.fill_diagonal(correlation, 1)
    ridge = max(0.0, _MIN_EIGENVALUE - np.linalg.eigvalsh(correlation).min(initial=1.0))
    return (correlation + ridge * np.eye(len(correlation))) / (1 + ridge)
