"""The records of `AutoFilter`, its members and their learned components."""

from typing import Any

import numpy as np

from kregbayes.storage.schema.common import (
    FRACTION,
    NONNEGATIVE,
    NONNEGATIVE_NUMBER,
    NUMBER,
    POSITIVE,
    STATE_VECTOR,
    STRING,
    UNCHECKED,
    Float32,
    Float64,
)
from kregbayes.storage.schema.dimensions import Dimension
from kregbayes.storage.schema.regularization import REGULARIZED_FILTER_FIELDS
from kregbayes.storage.schema.specs import (
    Array,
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
    Spec,
)

DIMENSIONS = {
    # The columns that each channel scaler keeps.
    "kept_observations": POSITIVE,
    "kept_controls": NONNEGATIVE,
    # The channels, the controls and the time step.
    "signals": Dimension(formula="channels + kept_controls + 1"),
    "temporal_features": Dimension(formula="13"),
    "exogenous": Dimension(formula="kept_controls * (4 if kept_controls <= 8 else 2) + 2"),
    "members": POSITIVE,
    # Of a particle: the states, each angle's cosine and sine, and the velocities.
    "coordinates": Dimension(formula="states * (1 + velocities) + 2 * angles"),
    # A saved model keeps only the fit on all rows.
    "folds": Dimension(formula="1"),
}


def _count_results(model: Any) -> int:
    """Each channel has a mean and a log scale, unless all channels are counts."""
    return len(model.count_increments) * (1 if (model.count_increments > 0).all() else 2)


def _compute_bias_indices(model: Any) -> Any:
    has_bias = model.bias_fractions > 0
    return np.where(has_bias, np.cumsum(has_bias) - 1, -1)


def _list_expected_point_counts(model: Any) -> list[int]:
    """One particle in 16 is injected, and a step reads 3 of 16,384 uniform samples for each."""
    return [
        member.fixed_point_count or min(max(count, 16), 16_384 // 3)
        for member, count in zip(model.members, model.point_counts, strict=True)
    ]


def _list_angle_indices(model: Any) -> list[Any]:
    members = [member for member in model.members if hasattr(member, "fallback_exponent")]
    return [member.model.transition_model.angle_indices for member in members]


_DYNAMICS_RECORDS = {
    "heteroscedastic_regression": RecordSchema({
        "coordinate_indices": Indices("inputs", into="coordinates"),
        **dict.fromkeys(
            ["offsets", "inverse_scales", "inverse_length_scales"], Float32("inputs + exogenous")
        ),
        "input_bounds": Float32(2, "inputs + exogenous"),
        "extrapolation_slopes": Float32("outputs", "inputs + exogenous"),
        "inducing_coordinates": Float32("inducing", "inputs"),
        "inducing_exogenous": Float32("exogenous", "inducing"),
        "linear_terms": Array("int64", "terms", 2),
        "(linear_terms[:, 0])": Computed(lambda x: x.linear_terms[:, 0], Bounds(0, "inputs")),
        "(linear_terms[:, 1])": Computed(lambda x: x.linear_terms[:, 1], Bounds(0, "exogenous")),
        "linear_weights": Float32("folds", "results", "terms"),
        "kernel_weights": Float32("folds", "results", "inducing"),
        **dict.fromkeys(["min_results", "max_results"], Float32("results")),
    }, {"inputs": POSITIVE, "inducing": POSITIVE, "terms": POSITIVE}),
    "trajectories": RecordSchema({
        "points": Float32("trajectory_rows", "coordinates"),
        "segment_ids": Array("int64", "trajectory_rows", bounds=Bounds(-1, "trajectory_rows")),
        "folds": Array("int64", "trajectory_rows", bounds=Bounds(-1, -1)),
    }),
    "residual_tree": RecordSchema({
        "points": Float32("folds", "rows", "coordinates"),
        "residuals": Float32("folds", "rows", "states"),
        "row_indices": Indices("folds", "rows", into="trajectory_rows"),
        "split_axes": Indices("folds", "leaves", into="coordinates"),
        "split_values": Float32("folds", "leaves"),
        # The tree's traversal assumes that all leaves have the same depth.
        "(leaves, a power of 2)": Computed(
            lambda tree: tree.split_values.shape[1], SizeValue("1 << leaves.bit_length() - 1")
        ),
        "metric": Float32("coordinates"),
    }, {"rows": POSITIVE, "leaves": POSITIVE}),
    "regression_transition_model": RecordSchema({
        "smoothing_factors": Float32("velocities"),
        "angle_indices": Indices("angles", into="states"),
        "regression": Record("heteroscedastic_regression", outputs="states", results="2 * states"),
        "trajectories": Record("trajectories"),
        "residual_tree": Record("residual_tree"),
        "max_rates": Float32("states"),
        "max_time_step": Scalar(float, int, bounds=Bounds(1)),
    }, {"trajectory_rows": POSITIVE}),
    "observation_model": RecordSchema({
        **dict.fromkeys(["count_increments", "count_offsets", "shapes"], Float64("outputs")),
        **dict.fromkeys(["residual_scales", "innovation_scales"], Float64("outputs")),
        "ar_coefficients": Float64("outputs"),
        "bias_fractions": Float64("outputs", bounds=Bounds(0, 1)),
        "bias_indices": Array("int64", "outputs"),
        "(bias_indices)": Equal(lambda model: model.bias_indices, _compute_bias_indices),
        "correlation": Float64("outputs", "outputs"),
        "(results for count_increments)": Computed(_count_results, SizeValue("results")),
        "regression": Record("heteroscedastic_regression"),
    }, {"results": POSITIVE}),
    "state_space_model": RecordSchema({
        "transition_model": Record("regression_transition_model"),
        "observation_model": Record("observation_model", outputs="channels"),
        "estimate_model": Record("observation_model", outputs="encoded_states"),
        "estimate_errors": STATE_VECTOR,
        # The samples are scaled to indices.
        "uniform_samples": Float32(32_768, bounds=Bounds(0, 1)),
    }),
    "innovation_test": RecordSchema({
        "model": Record("observation_model", outputs="channels", coordinates="states + 2 * angles"),
        "limits": Float64("channels"),
    }),
    "trajectory_hmm": RecordSchema({
        "centroids": Float32("coordinates", "clusters"),
        "clusters": Indices("rows", into="clusters"),
        **dict.fromkeys(["row_fractions", "has_successor"], Float32("folds", "rows")),
        "jump_probabilities": Float32("folds", "clusters", "clusters"),
        **dict.fromkeys(["marginals", "priors"], Float32("folds", "clusters")),
    }, {"clusters": POSITIVE, "rows": POSITIVE}),
}  # fmt: skip

_EXPONENT_FIELDS = dict.fromkeys(["observation_exponent", "estimate_exponent"], NONNEGATIVE_NUMBER)
_MEMBER_FIELDS: dict[str, Spec] = {
    "model": Record("state_space_model"),
    "fallback_exponent": NONNEGATIVE_NUMBER,
}
_ENSEMBLE_FILTER_FIELDS: dict[str, Spec] = REGULARIZED_FILTER_FIELDS | {
    "seed": UNCHECKED,
    "model_": Record("ensemble_model"),
    "choices_": DictOf(STRING, UNCHECKED),
}

_MEMBER_KEYS = (
    "particle_member",
    "hmm_member",
    "kregbayes_member",
    "latent_member",
    "filter_adapter",
)
_MEMBER_NAMES = "bootstrap", "pseudo_measurement", "nudging", "hmm", "kregbayes", "latent"
_ENSEMBLE_RECORDS = {
    "particle_hyperparameters": RecordSchema({
        **_EXPONENT_FIELDS,
        "process_noise_scale": NONNEGATIVE_NUMBER,
        **dict.fromkeys(["shrinkage_rate", "residual_locality", "jitter_scale"], FRACTION),
        **dict.fromkeys(["injection_probability", "min_ess_ratio"], FRACTION),
        **dict.fromkeys(["attachment_rate", "nudging_gain"], FRACTION),
    }),
    "particle_member": RecordSchema(
        {**_MEMBER_FIELDS, "hyperparameters": Record("particle_hyperparameters")},
        {"velocities": NONNEGATIVE},
    ),
    "hmm_member": RecordSchema(
        {**_MEMBER_FIELDS, **_EXPONENT_FIELDS, "hmm": Record("trajectory_hmm")},
        {"velocities": NONNEGATIVE},
    ),
    # A nested filter is validated as an estimator of its own.
    "filter_adapter": RecordSchema({
        "filters": ListOf(UNCHECKED, "folds"),
        "(layout of the filter)": Computed(
            lambda adapter: adapter.filters[0].layout_,
            Record("layout", observations="channels", controls="kept_controls"),
        ),
    }),
    "mixture_weights": RecordSchema({
        **dict.fromkeys(["weights", "gap_weights"], Float64("members")),
        "precision_exponent": NUMBER,
        "median_variances": Float64("members", "states"),
        "is_confined": Array("bool", "members"),
        "fallback": Nullable(Record("fallback")),
    }),
    "fallback": RecordSchema({
        "errors": STATE_VECTOR,
        "limits": Float64(2, "states"),
        "index": Scalar(int, bounds=Bounds(0, "members - 1")),
        "is_replaced": Array("bool", "members"),
    }),
    "inflation_calibrator": RecordSchema(
        dict.fromkeys(["floors", "factors", "ceilings", "median_inflation"], STATE_VECTOR)
        | {"drift_exponent": FRACTION}
    ),
    "hint_error_model": RecordSchema(
        dict.fromkeys(["biases", "variances", "residual_thresholds"], STATE_VECTOR)
    ),
    "stacked_smoother": RecordSchema({
        "weights": Float64("members + 1"),
        "coefficients": Float64("states", 10),
        "calibrator": Record("inflation_calibrator"),
        **dict.fromkeys(["gain", "min_variance_ratio"], FRACTION),
    }),
    "ensemble_model": RecordSchema({
        "input_model": Record("input_model"),
        "members": ListOf(Record(*_MEMBER_KEYS), "members"),
        "(angle_indices of each member)": Equal(
            _list_angle_indices,
            lambda x: [x.input_model.scaler.angle_indices] * len(_list_angle_indices(x)),
        ),
        "point_counts": ListOf(Scalar(int), "members"),
        "(point_counts)": Equal(lambda model: model.point_counts, _list_expected_point_counts),
        "mixture_weights": Record("mixture_weights"),
        "calibrator": Record("inflation_calibrator"),
        "hint_error_model": Record("hint_error_model"),
        "smoother": Record("stacked_smoother"),
        "innovation_test": Nullable(Record("innovation_test")),
    }),
    "auto_filter": RecordSchema({
        **_ENSEMBLE_FILTER_FIELDS,
        "members": UNCHECKED,
        "kregbayes_": Nullable(NestedEstimator("kregbayes_filter")),
    }),
    **dict.fromkeys(
        [f"{name}_filter" for name in _MEMBER_NAMES],
        RecordSchema(_ENSEMBLE_FILTER_FIELDS),
    ),
}  # fmt: skip

RECORDS = _DYNAMICS_RECORDS | _ENSEMBLE_RECORDS
