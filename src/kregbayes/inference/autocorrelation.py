"""The time over which a series stays correlated."""

import numpy as np

from kregbayes.inference.arrays import Array

_MIN_AUTOCORRELATION = 0.05


def compute_correlation_times(values: Array) -> Array:
    """Each column's integrated autocorrelation: the rows that count as one independent sample."""
    spectra = np.abs(np.fft.rfft(values, 1 << (2 * len(values)).bit_length(), axis=0)) ** 2
    products = np.fft.irfft(spectra, axis=0)[: len(values) // 4 + 1]
    correlations = products / (products[0] + 1e-300)
    is_counted = np.logical_and.accumulate(correlations > _MIN_AUTOCORRELATION)
    return np.maximum(2 * (correlations * is_counted).sum(axis=0) - 1, 1)
