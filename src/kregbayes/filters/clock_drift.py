"""Distinguishes timestamp jitter from another sampling rate, where time steps are rounded."""

FLOAT_TOLERANCE = 1e-6
"""A step count this close to a whole number differs from it only by floating-point error."""

MAX_DRIFT = 2.0
"""In training steps. With `_DECAY`, a sustained rate error exceeds it if it is over 10%."""

_DECAY = 0.95
"""Per training step: a time constant of 20 steps."""


def update_drift(drift: float, elapsed: float) -> float:
    """Return the decaying sum of the errors of rounding to whole steps, after `elapsed` more.

    Jitter cancels in it, and another sampling rate accumulates.
    """
    step_count = round(elapsed)
    return drift * _DECAY**step_count + (elapsed - step_count)
