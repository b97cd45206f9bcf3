"""Single-precision functions that vectorise in compiled loops, as the C library's do not."""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled

type Float32Array = NDArray[np.float32]
type Indices = NDArray[np.int64]
Float32 = Any
"""One float32. A Python float in the same expression would double its precision and its cost."""

ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)
_LOG_TWO = float32(np.log(2))
_EXP_SERIES = tuple(float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))
_LOG_SERIES = tuple(float32(2 / odd) for odd in (7, 5, 3, 1))
_SINE_SERIES = tuple(float32(1 / term) for term in (-39916800, 362880, -5040, 120, -6, 1))


def as_float32(values: Any) -> Float32Array:
    """A C-contiguous copy: another dtype or memory layout would compile another specialisation."""
    return np.array(values, dtype=np.float32, order="C")


def find_complete_rows(table: Array) -> Mask:
    return np.asarray(np.isfinite(table).all(axis=1))


@compiled
def quantize(values: Any) -> Any:
    """Round to 20 fractional bits, so that a change of unit gives identical scaled values."""
    return np.rint(values * 2.0**20) / 2.0**20


@compiled
def evaluate_polynomial(coefficients: tuple[Float32, ...], value: Float32) -> Float32:
    """Horner's rule, with the highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * value + coefficient
    return total


@compiled
def clip(value: Float32, limit: Float32) -> Float32:
    return min(max(value, -limit), limit)


@compiled
def exp(value: Float32) -> Float32:
    """Accurate to six digits. `value` is clipped to ±40, so that no product is subnormal."""
    value = clip(value, float32(40))
    exponent = np.floor(value * (ONE / _LOG_TWO) + HALF)
    power = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
    return power * evaluate_polynomial(_EXP_SERIES, value - exponent * _LOG_TWO)


@compiled
def log(value: Float32) -> Float32:
    """Accurate to six digits, for a positive `value`."""
    bits = float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # leaves a mantissa within √2 of 1
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - ONE) / (mantissa + ONE)
    return float32(exponent) * _LOG_TWO + ratio * evaluate_polynomial(_LOG_SERIES, ratio * ratio)


@compiled
def wrap_angle(angle: Float32) -> Float32:
    """The equivalent angle in [−π, π)."""
    return angle - float32(2 * np.pi) * np.floor(angle * float32(0.5 / np.pi) + HALF)


@compiled
def cos(angle: Float32) -> Float32:
    complement = float32(np.pi / 2) - abs(wrap_angle(angle))
    return complement * evaluate_polynomial(_SINE_SERIES, complement * complement)
