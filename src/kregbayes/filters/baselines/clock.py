"""Conversion of the time between rows into prediction steps of a `System`."""

from dataclasses import dataclass

from kregbayes.errors import InputError
from kregbayes.filters.baselines.system import System, SystemFilter
from kregbayes.filters.clock_drift import FLOAT_TOLERANCE, MAX_DRIFT, update_drift

_MAX_STEP_COUNT = 100_000
"""Each step is predicted separately, so a longer time step would take minutes."""

# The limits of rounding, in steps, for a system that defines only whole steps.
_JITTER_TOLERANCE = 1 / 3
_RELATIVE_TOLERANCE = 0.05
"""Of the time step, so that one of 10 steps or more is always rounded."""


@dataclass(frozen=True)
class StepClock:
    """Converts the time between rows into steps of the system, and tracks the rounding error.

    Attributes:
        stationary_time: the total of the consecutive time steps that were rounded to zero.
        drift: see `update_drift`.
    """

    stationary_time: float = 0.0
    drift: float = 0.0

    def plan_steps(self, model: SystemFilter, elapsed: float) -> tuple[list[System], StepClock]:
        """Return the system of each prediction step within `elapsed`, and the clock after them."""
        name, system = type(model).__name__, model.equations
        if elapsed > _MAX_STEP_COUNT:
            raise InputError(
                f"Two rows are {elapsed:,.0f} steps apart; the limit is {_MAX_STEP_COUNT:,}. "
                "Start a new sequence at the second row."
            )
        step_count = round(elapsed)
        error = elapsed - step_count
        if abs(error) > FLOAT_TOLERANCE and _can_scale_time_step(type(system)):
            whole_count, fraction = divmod(float(elapsed), 1)
            if (fractional_system := system.scale_time_step(fraction)) is not None:
                return [system] * int(whole_count) + [fractional_system], self
        clock = StepClock(
            0.0 if step_count else self.stationary_time + elapsed,
            update_drift(self.drift, elapsed),
        )
        is_fractional = abs(error) > max(_JITTER_TOLERANCE, _RELATIVE_TOLERANCE * elapsed)
        is_drifting = clock.stationary_time > _JITTER_TOLERANCE or abs(clock.drift) > MAX_DRIFT
        if is_fractional or is_drifting:
            detail = "" if is_fractional else ", and the rounding errors of the rows accumulate"
            raise InputError(
                f"{name} cannot predict over a time step of {elapsed:.4g} training steps: "
                f"{type(system).__name__} defines only whole steps{detail}. Implement "
                f"{type(system).__name__}.scale_time_step, resample the rows to whole training "
                "steps, or use a filter that learns the dynamics, such as AutoFilter."
            )
        return [system] * step_count, clock


def _can_scale_time_step(system_type: type[System]) -> bool:
    """Whether `scale_time_step` was written for the `move` and `motion_noise` in effect."""
    for cls in system_type.__mro__:
        if "scale_time_step" in vars(cls):
            return True
        if "move" in vars(cls) or "motion_noise" in vars(cls):
            break
    return False
