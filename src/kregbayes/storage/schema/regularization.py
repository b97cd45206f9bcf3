"""The records of `bounds` and `hint_model`."""

from kregbayes.storage.schema.common import (
    FRACTION,
    NONNEGATIVE,
    POSITIVE,
    QUATERNION_FILTER_FIELDS,
    STATE_VECTOR,
    Float64,
)
from kregbayes.storage.schema.specs import (
    Array,
    Bounds,
    Computed,
    DictOf,
    Indices,
    Nullable,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
    Spec,
    UserObject,
)

_BOUNDS = Nullable(Float64(2, "states"))
_HINT_FILTER_FIELDS: dict[str, Spec] = {
    "dynamics": Record("hint_dynamics"),
    "estimate_exponent": FRACTION,
    "hint_variances": Nullable(Float64("states")),
}

REGULARIZED_FILTER_FIELDS: dict[str, Spec] = QUATERNION_FILTER_FIELDS | {
    "bounds": Nullable(DictOf(Scalar(int, str, bool), Computed(len, SizeValue(2)))),
    "hint_model": Nullable(UserObject()),
    "bounds_": _BOUNDS,
    "regularizer_": Nullable(Record("hint_regularizer")),
}

RECORDS = {
    "state_geometry": RecordSchema(
        {"periods": Float64("states", bounds=Bounds(0)), "stds": STATE_VECTOR, "bounds": _BOUNDS}
    ),
    # A saved model keeps only the fit on all rows.
    "fold_regression": RecordSchema({
        **dict.fromkeys(["offsets", "inverse_scales"], Float64("inputs")),
        "inducing_points": Float64("inducing", "inputs"),
        "weights": Float64(1, "1 + inputs + inducing", "outputs"),
    }, {"inducing": NONNEGATIVE}),
    "hint_dynamics": RecordSchema({
        "hint_model": UserObject(),
        "layout": Record("layout"),
        "geometry": Record("state_geometry"),
        "correction": Record(
            "fold_regression", inputs="states + encoded_states + controls", outputs="states"
        ),
        "noise_covariance": Float64("states", "states"),
        "is_hinted": Array("bool", "states"),
    }),
    "sensor_model": RecordSchema({
        "channels": Indices("sensors", into="observations"),
        "regression": Record(
            "fold_regression", inputs="encoded_states + controls", outputs="sensors"
        ),
        "noise_covariance": Float64("sensors", "sensors"),
    }, {"sensors": POSITIVE}),
    "hint_filter": RecordSchema(
        _HINT_FILTER_FIELDS | {"sensors": Nullable(Record("sensor_model"))}
    ),
    "particle_hint_filter": RecordSchema(_HINT_FILTER_FIELDS | {"sensors": Record("sensor_model")}),
    "hint_regularizer": RecordSchema({
        "hint_filter": Record("hint_filter", "particle_hint_filter"),
        "weights": Float64("states", bounds=Bounds(0, 1)),
        "calibrator": Record("inflation_calibrator"),
        "is_forecasting": Scalar(bool),
    }),
}  # fmt: skip
