"""The records of the preprocessing and of the direct estimate."""

import numpy as np

from kregbayes.storage.schema.common import (
    NONNEGATIVE,
    NUMBER,
    POSITIVE,
    POSITIVE_NUMBER,
    STATE_VECTOR,
    STRING,
    Float32,
    Float64,
    count_angles,
)
from kregbayes.storage.schema.specs import (
    Array,
    Bounds,
    Computed,
    DictOf,
    Equal,
    Indices,
    Nullable,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
    TupleOf,
)

RECORDS = {
    "state_scaler": RecordSchema({
        "order": Indices("states", into="states"),
        "(sorted order)": Equal(
            lambda scaler: np.sort(scaler.order), lambda scaler: range(len(scaler.order))
        ),
        **dict.fromkeys(["offsets", "scales", "variances"], STATE_VECTOR),
        "periods": Float64("states", bounds=Bounds(0)),
        "(nonzero periods)": Computed(count_angles, SizeValue("angles")),
    }),
    "channel_scaler": RecordSchema({
        "columns": Indices("kept", into="width"),
        **dict.fromkeys(["offsets", "scales", "lower_bounds", "upper_bounds"], Float64("kept")),
        "count_increments": Float64("kept"),
        "duplicates": Nullable(Record("duplicate_columns")),
        "event_gate": Nullable(Record("event_gate")),
    }),
    "duplicate_columns": RecordSchema({
        "columns": Indices("duplicates", into="width"),
        **dict.fromkeys(["offsets", "scales"], Float64("duplicates")),
        "targets": Indices("duplicates", into="kept"),
    }, {"duplicates": POSITIVE}),
    "event_gate": RecordSchema({
        **dict.fromkeys(["is_reliable", "is_continuous"], Array("bool", "kept")),
        "is_witness": Array("bool", "kept", "kept"),
    }),
    "principal_components": RecordSchema(
        {"directions": Float32("kept_observations", "channels"), "scales": Float64("channels")}
    ),
    "preprocessor": RecordSchema({
        "observation_scaler": Record(
            "channel_scaler", width="observations", kept="kept_observations"
        ),
        "components": Nullable(Record("principal_components")),
        "channel_count": SizeValue("channels"),
        "control_scaler": Record("channel_scaler", width="controls", kept="kept_controls"),
        "time_step_range": TupleOf(POSITIVE_NUMBER, POSITIVE_NUMBER),
        "span_ratio": Scalar(float, bounds=Bounds(1)),
    }),
    "out_of_distribution_detector": RecordSchema({
        "references": Float32("channels", "references"),
        **dict.fromkeys(["distance_threshold", "reconstruction_threshold"], NUMBER),
        **dict.fromkeys(["max_ages", "staleness_rates"], Float64("channels")),
    }, {"references": POSITIVE}),
    "drift_scorer": RecordSchema({
        "inverse_scales": Float64("3 * (signals - 1)"),
        "references": Float32("3 * (signals - 1)", "references"),
        "baseline_distance": NUMBER,
    }, {"references": POSITIVE}),
    # A linear regressor has no inducing points, and projects directly to the outputs.
    "feature_subset_regressor": RecordSchema({
        "columns": Indices("columns", into="temporal_features * width"),
        "intercept": Float64("outputs"),
        "selected_ridge": NUMBER,
        "weights": Float32("inducing", "outputs if inducing else 0"),
        "projection": Float32("columns", "projected"),
        "inducing_points": Float32("inducing", "projected if inducing else 0"),
        "(projection axis 1)": Computed(
            lambda model: model.projection.shape[1], SizeValue("projected if inducing else outputs")
        ),
    }, {"columns": POSITIVE, "inducing": NONNEGATIVE, "projected": POSITIVE}),
    "state_regressor": RecordSchema({
        **dict.fromkeys(["offsets", "inverse_scales"], Float32("temporal_features * width")),
        "regressors": DictOf(STRING, Record("feature_subset_regressor"), "regressors"),
        "weights": DictOf(STRING, NUMBER),
        "(keys of weights)": Equal(
            lambda model: sorted(model.weights), lambda model: sorted(model.regressors)
        ),
        "importance": Float64("width"),
    }, {"regressors": POSITIVE}),
    "stacked_regressor": RecordSchema({
        "first_stage": Record("state_regressor", width="signals", outputs="features"),
        "second_stage": Record(
            "state_regressor", width="features + encoded_states", outputs="encoded_states"
        ),
        "weight": NUMBER,
    }, {"features": POSITIVE}),
    "input_model": RecordSchema({
        "scaler": Record("state_scaler"),
        "preprocessor": Record("preprocessor"),
        "detector": Record("out_of_distribution_detector"),
        "drift_scorer": Record("drift_scorer"),
        "regressor": Record("state_regressor", width="signals", outputs="encoded_states"),
        "stacked_regressor": Nullable(Record("stacked_regressor")),
        "agreement_test": Nullable(Record("agreement_test")),
    }),
    "agreement_test": RecordSchema(
        {"weights": Float64("channels + 1", "tests"), "min_presence": Float64("channels")},
        {"tests": POSITIVE},
    ),
}  # fmt: skip
