"""The Matérn kernel of half-integer smoothness, in single or double precision."""

from typing import Any

from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ONE, evaluate_polynomial

THREE_HALVES_COEFFICIENTS = (ONE, ONE)
"""In single precision, for the regressions."""


@compiled
def get_matern_coefficients(smoothness: float) -> tuple[float, float, float]:
    """For a `smoothness` of 1/2, 3/2 or 5/2; the highest power is first."""
    return (smoothness > 2) / 3, 1.0 * (smoothness > 1), 1.0


@compiled
def compute_matern(coefficients: tuple[Any, ...], distance: Any, decay: Any) -> Any:
    """`distance` is √(2ν) r, and `decay` is exp(−`distance`) in the caller's precision."""
    return evaluate_polynomial(coefficients, distance) * decay
