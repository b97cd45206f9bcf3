"""The records of the kernel Bayes filter on inducing states."""

from typing import Any

from kregbayes.storage.schema.common import (
    FRACTION,
    NONNEGATIVE,
    NONNEGATIVE_NUMBER,
    NUMBER,
    POSITIVE,
    POSITIVE_NUMBER,
    STATE_VECTOR,
    STRING,
    UNCHECKED,
    Float32,
    Float64,
)
from kregbayes.storage.schema.specs import (
    Bounds,
    Computed,
    DictOf,
    Equal,
    Indices,
    ListOf,
    NestedEstimator,
    Nullable,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
)


def _count_row_values(model: Any) -> int:
    """The length of the row that the likelihood reads, if the model reduces it."""
    return len(model.reducer.components.scales) if model.reducer else 0


def _get_feature_count(model: Any) -> int:
    return model.feature_map.projection.shape[1] if model.feature_map else 0


def _list_operator_shape(transition: Any) -> list[int]:
    count, control_count, _ = transition.drifts.shape
    return [count, control_count, count] if len(transition.operator) else [0, 0, 0]


RECORDS = {
    "kernel_feature_map": RecordSchema({
        "landmarks": Record("kernel_sample", rows="landmarks"),
        "projection": Float64("landmarks", "rank"),
    }, {"landmarks": POSITIVE, "rank": POSITIVE}),
    "channel_reducer": RecordSchema({
        "scaler": Record("channel_scaler", width="observations", kept="kept_observations"),
        "components": Record("principal_components"),
    }, {"kept_observations": POSITIVE, "channels": POSITIVE}),
    "control_encoder": RecordSchema({
        "feature_map": Nullable(Record("kernel_feature_map", width="controls")),
        "(rank of feature_map)": Computed(_get_feature_count, SizeValue("features")),
        "offsets": Float64("features or controls"),
        "projection": Float64("features or controls", "control_features - 1"),
    }, {"features": NONNEGATIVE}),
    "inducing_transition": RecordSchema({
        "coordinates": Float32("states", "points"),
        "periods": STATE_VECTOR,
        "spacings": Float64("points"),
        "volumes": Float32("points"),
        "drifts": Float64("points", "control_features", "states"),
        "noise_stds": STATE_VECTOR,
        "velocities": Float64("modes", "states"),
        "switch_probabilities": Float64("modes", "modes"),
        "operator": Float32("sources", "terms", "sources"),
        "(shape of operator)": Equal(lambda x: x.operator.shape, _list_operator_shape),
    }, {"modes": POSITIVE, "sources": NONNEGATIVE, "terms": NONNEGATIVE}),
    "likelihood_table": RecordSchema({
        "columns": Indices("used", into="reduced or observations"),
        "encoding": Float64(3, "used"),
        "parameters": Float32("used", 3, "points"),
        "degrees_of_freedom": POSITIVE_NUMBER,
        "exponent": POSITIVE_NUMBER,
    }, {"used": NONNEGATIVE}),
    "embedding_table": RecordSchema({
        "means": Float64("points", "features"),
        "moments": Float32("points", "features * features"),
        "ridge": POSITIVE_NUMBER,
        "is_squared": Scalar(bool),
    }),
    "inducing_tables": RecordSchema({
        "columns": Float64(6, "states"),
        "(angles in columns)": Computed(
            lambda x: int((x.columns[0] > 0).sum()), SizeValue("angles")
        ),
        "points": Float64("states + 2 * angles", "points"),
        "prior": Float64("points", bounds=Bounds(0)),
        "transition": Record("inducing_transition"),
        "likelihood": Record("likelihood_table"),
        "embedding": Record("embedding_table"),
        "restart_rate": FRACTION,
        "tolerance": FRACTION,
        "max_squares": POSITIVE_NUMBER,
        "reference_variance": POSITIVE_NUMBER,
    }),
    "inducing_model": RecordSchema({
        "reducer": Nullable(Record("channel_reducer")),
        "(components of reducer)": Computed(_count_row_values, SizeValue("reduced")),
        "feature_map": Nullable(Record("kernel_feature_map", width="observations")),
        "(rank of feature_map)": Computed(_get_feature_count, SizeValue("features")),
        "tables": Record("inducing_tables"),
        "control_encoder": Record("control_encoder"),
    }, {
        "points": POSITIVE, "control_features": POSITIVE,
        "reduced": NONNEGATIVE, "features": NONNEGATIVE,
    }),
    "lag_regressor": RecordSchema({
        "lag_count": SizeValue("lags"),
        "regressor": Record(
            "feature_subset_regressor",
            temporal_features="lags + 5", width="signals", outputs="encoded_states",
        ),
    }, {"lags": POSITIVE}),
    "history_regressors": RecordSchema(
        {"input_model": Record("input_model"), "lag_regressor": Record("lag_regressor")}
    ),
    "linear_hint_model": RecordSchema({
        "kalman_filter": NestedEstimator("kalman_filter"),
        "gate": Record("channel_scaler", width="observations"),
        "errors": STATE_VECTOR,
        "limits": Float64(2, "states"),
    }, {"kept": NONNEGATIVE}),
    "direct_hint_model": RecordSchema({
        "regressors": Nullable(Record("history_regressors")),
        "linear_model": Nullable(Record("linear_hint_model")),
        "(has regressors or linear_model)": Equal(
            lambda x: [bool(x.regressors or x.linear_model)], lambda _: [True]
        ),
        **dict.fromkeys(["periods", "variances"], STATE_VECTOR),
        "weights": Float64(3),
        "fills_gaps": Scalar(bool),
    }),
    "calibrated_inducing_model": RecordSchema({
        "layout": Record("layout"),
        "model": Record("inducing_model"),
        "rule": Record("kernel_bayes_rule"),
        "direct_hint_model": Nullable(Record("direct_hint_model")),
        **dict.fromkeys(["direct_hint_weight", "hint_weight"], NONNEGATIVE_NUMBER),
        "hint_variances": STATE_VECTOR,
        "hint_scales": Nullable(STATE_VECTOR),
        "smoothing_gain": FRACTION,
        **dict.fromkeys(["calibrator", "smoothing_calibrator"], Record("inflation_calibrator")),
    }),
    "kregbayes_member": RecordSchema({
        "models": ListOf(
            Record("inducing_model", observations="channels", controls="kept_controls"), "folds"
        ),
        "direct_hint_weight": NUMBER,
        **dict.fromkeys(["estimate_variances", "error_variances"], STATE_VECTOR),
        "choices": DictOf(STRING, UNCHECKED),
    }),
}  # fmt: skip
