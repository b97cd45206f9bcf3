"""Identify how this machine rounds, without running the package's code."""

import hashlib
from functools import cache

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from scipy.linalg import blas
from threadpoolctl import threadpool_limits


@numba.njit(fastmath=True)
def _sum_products(first, second):
    """The result depends on the vector width, and on fused multiply-add."""
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@cache
def compute_arithmetic_digest():
    """Return a digest of the results of NumPy's, both BLAS libraries' and Numba's arithmetic.

    It includes Numba's version and the processor's name, which determine how other loops compile.
    """
    samples = np.random.default_rng(0).normal(size=(2, 67, 131))
    with threadpool_limits(1):
        first, second = samples.astype(np.float32)
        results = [
            blas.sgemm(1, first, second.T),
            blas.sgemv(1, first, second[0]),
            np.array(list(map(_sum_products, first, second, strict=True))),
        ]
        for left, right in (samples, (first, second)):
            results += [left @ right.T, left @ right[0], left.sum(axis=1), np.log(np.abs(left))]
            results += [function(left) for function in (np.exp, np.sin, np.tanh)]
    digest = hashlib.sha256(f"{numba.__version__} {get_host_cpu_name()}".encode())
    for result in results:
        digest.update(result.tobytes())
    return digest.hexdigest()[:12]
