"""A truncated singular value decomposition."""

import numpy as np
lazy from sklearn.utils.extmath import randomized_svd

from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array

_OVERSAMPLING, _POWER_ITERATION_COUNT = 8, 2


def compute_randomized_svd(
    table: Float32Array, rank: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The `rank` largest singular values, and their right singular vectors (columns, rank)."""
    _, singular_values, directions = randomized_svd(
        table,
        rank,
        n_oversamples=_OVERSAMPLING,
        n_iter=_POWER_ITERATION_COUNT,
        # The default for so few iterations is none, which loses small singular values in float32.
        power_iteration_normalizer="LU",
        random_state=int(rng.integers(2**32)),
    )
    return singular_values.astype(float), directions.T.astype(float)
