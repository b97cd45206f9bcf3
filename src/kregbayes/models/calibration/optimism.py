"""How far held-out errors understate those on a later recording."""

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.autocorrelation import compute_correlation_times

_SAMPLE_COUNT, _MAX_SAMPLE_RATIO = 10.0, 2.0
"""With this many independent errors, the variances are doubled."""
_DRIFT_FACTOR, _MAX_DRIFT_RATIO = 8.0, 0.6
"""A held-out block lies between training rows. After them, a drift's variance is far greater."""
_BLOCK_COUNT = 8
_NOISE_MARGIN = 2.0
"""Without drift, the blocks' mean squared bias exceeds this multiple of its mean in 5% of fits."""


def compute_optimism_ratios(errors: Array) -> Array:
    """For each column of `errors` (n, d), the fraction of its variance to add.

    It is large if the errors drift, or if they are few independent samples.
    """
    shares = compute_correlation_times(errors) / len(errors)
    return np.maximum(
        np.minimum(_SAMPLE_COUNT * shares, _MAX_SAMPLE_RATIO),
        np.minimum(_DRIFT_FACTOR * _estimate_drift_shares(errors), _MAX_DRIFT_RATIO),
    )


def _estimate_drift_shares(errors: Array) -> Array:
    """The part of each column's mean square that is a bias over a whole block of rows."""
    if len(errors) < _BLOCK_COUNT**2:
        return np.zeros(errors.shape[1])
    means = np.array([rows.mean(axis=0) for rows in np.array_split(errors, _BLOCK_COUNT**2)])
    means = means.reshape(_BLOCK_COUNT, _BLOCK_COUNT, -1)
    noise = means.var(axis=1, ddof=1).mean(axis=0) / _BLOCK_COUNT
    excess = np.square(means.mean(axis=1)).mean(axis=0) - _NOISE_MARGIN * noise
    return excess.clip(0) / (np.mean(np.square(errors), axis=0) + 1e-300)
