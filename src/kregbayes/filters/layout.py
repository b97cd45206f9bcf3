"""The shape of a filter's training data, which later input must match."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.quaternions.columns import align_signs, normalize_quaternions
from kregbayes.inference.angles import wrap_angles
from kregbayes.inference.arrays import Array, check_values
from kregbayes.inference.columns import Columns
from kregbayes.inference.embedding import Embedding
from kregbayes.storage import stored_as


@stored_as("layout")
@dataclass(frozen=True)
class Layout:
    """The columns, periods and time step of a filter's training data.

    Attributes:
        periods: (d,), each state column's period, or 0 if it is not an angle.
        angle_lower_bounds: (d,), of each angle's range, which follows the training data.
        time_step: the training step (the median time between rows), or None without times.
        mean_control: (c,), the training mean, which is used until a control is known.
        quaternions: the four state columns of each one.
        reference_state: with quaternions, the training mean, which selects their estimates' signs.
    """

    states: Columns
    observations: Columns
    controls: Columns
    periods: Array
    angle_lower_bounds: Array
    time_step: float | None
    mean_control: Array
    quaternions: list[list[int]] = field(default_factory=list)
    reference_state: Array | None = None

    @cached_property
    def angle_columns(self) -> dict[int, float]:
        """`periods` in the form that `Embedding` and the kernels take."""
        return {int(j): float(self.periods[j]) for j in np.flatnonzero(self.periods)}

    def wrap_angles(self, states: Array) -> Array:
        """Return `states` with each angle in the range of the training data."""
        return wrap_angles(states, self.periods, self.angle_lower_bounds)

    def align_true_states(self, states: Array, means: Array) -> Array:
        """Return `states` with each quaternion's sign that of the estimate in `means`."""
        return align_signs(normalize_quaternions(states, self.quaternions), means, self.quaternions)

    def build_embedding(self, points: Array, weights: Array | None = None) -> Embedding:
        """Return a copy of a weighted sample of states, with the states' periods."""
        copied_weights = None if weights is None else weights.copy()
        return Embedding(self.wrap_angles(points), copied_weights, self.angle_columns)

    def build_prior(self, initial: Any) -> Embedding | None:
        """Return the first row's prior from `initial`: a state, an `Embedding` or None."""
        if initial is None:
            return None
        if isinstance(initial, Embedding):
            return self.build_embedding(
                initial.reorder_points(self.states, "initial"), initial.shares
            )
        state = self.states.validate_row(initial, "initial")[None]
        check_values(state, "initial", allow_missing=False)
        return self.build_embedding(state)

    def check_controls(self, has_controls: bool) -> None:
        """Raise `InputError` unless `has_controls` matches the training data."""
        if has_controls and not self.controls.width:
            raise InputError("The model was fitted without controls, so it cannot use them.")
        if not has_controls and self.controls.width:
            raise InputError("The model was fitted with controls, so it requires them.")

    def convert_to_steps(self, time_deltas: Any) -> Any:
        """Return `time_deltas` in training steps."""
        if self.time_step is None:
            raise InputError("The model was fitted without times, so it cannot use them.")
        return time_deltas / self.time_step
