"""The dimensions, specs and records that all filters share."""

import math
from functools import partial
from typing import Any

import numpy as np

from kregbayes.storage.schema.dimensions import Dimension
from kregbayes.storage.schema.specs import (
    Array,
    Bounds,
    Computed,
    DictOf,
    Equal,
    ListOf,
    Nullable,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
    Spec,
    Unchecked,
)

POSITIVE, NONNEGATIVE = Dimension(minimum=1), Dimension(minimum=0)

DIMENSIONS = {
    "states": POSITIVE,
    "observations": POSITIVE,
    "controls": NONNEGATIVE,
    "angles": NONNEGATIVE,
    # Each angle is replaced by its cosine and sine.
    "encoded_states": Dimension(formula="states + angles"),
    # KalmanFilter and AutoFilter: the observation columns after preprocessing.
    "channels": POSITIVE,
    # KernelBayesRule: the training rows, and the rank of their state factor.
    "samples": POSITIVE,
    "state_rank": POSITIVE,
    "transitions": POSITIVE,
}
"""The dimensions that all records of one estimator share."""

Float64, Float32 = partial(Array, "float64"), partial(Array, "float32")
UNCHECKED = Unchecked()
STRING = Scalar(str)
NUMBER = Scalar(float, int, bool)
NONNEGATIVE_NUMBER = Scalar(float, int, bounds=Bounds(0))
POSITIVE_NUMBER = Scalar(float, int, bounds=Bounds(math.ulp(0)))
FRACTION = Scalar(float, int, bounds=Bounds(0, 1))
PERIODS = Nullable(DictOf(Scalar(int, str, bool), NONNEGATIVE_NUMBER))
STATE_VECTOR = Float64("states")
_STATE_INDEX = Scalar(int, bounds=Bounds(0, "states - 1"))


def count_angles(record: Any) -> int:
    return int(np.count_nonzero(record.periods))


FILTER_FIELDS: dict[str, Spec] = {"periods": PERIODS, "layout_": Record("layout")}

QUATERNION_FILTER_FIELDS: dict[str, Spec] = FILTER_FIELDS | {"quaternions": UNCHECKED}


def _list_encoded_widths(model: Any) -> list[int]:
    layout = model.layout_
    width = layout.states.width + 5 * len(layout.quaternions)
    return [width, layout.observations.width, layout.controls.width]


ENCODED_FILTER = Equal(
    lambda model: _list_encoded_widths(model.encoded_filter_), _list_encoded_widths
)
"""For a filter with quaternions, whose other learned attributes are in `encoded_filter_`."""

RECORDS = {
    "columns": RecordSchema({
        "width": SizeValue("width"),
        "names": Nullable(ListOf(STRING, "width")),
        "sentinels": Nullable(Float64("sentinels", "width")),
    }, {"sentinels": POSITIVE}),
    "layout": RecordSchema({
        "states": Record("columns", width="states"),
        "observations": Record("columns", width="observations"),
        "controls": Record("columns", width="controls"),
        "periods": Float64("states", bounds=Bounds(0)),
        "(nonzero periods)": Computed(count_angles, SizeValue("angles")),
        "angle_lower_bounds": STATE_VECTOR,
        "time_step": Nullable(POSITIVE_NUMBER),
        "mean_control": Float64("controls"),
        "quaternions": ListOf(ListOf(_STATE_INDEX, 4), "quaternions"),
        "reference_state": Nullable(STATE_VECTOR),
    }, {"quaternions": NONNEGATIVE}),
}  # fmt: skip
