"""The records of kernels, rules and `KernelBayesFilter`."""

from typing import Any

from kregbayes.storage.schema.common import (
    FRACTION,
    NONNEGATIVE_NUMBER,
    NUMBER,
    PERIODS,
    POSITIVE,
    STATE_VECTOR,
    STRING,
    UNCHECKED,
    Float64,
)
from kregbayes.storage.schema.regularization import REGULARIZED_FILTER_FIELDS
from kregbayes.storage.schema.specs import (
    Array,
    Bounds,
    Choice,
    Computed,
    DictOf,
    Equal,
    Indices,
    ListOf,
    Nullable,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
    Spec,
    TupleOf,
)

KERNEL = Record("gaussian", "laplace", "matern")


def _count_transition_controls(pairs: Any) -> int:
    """The inputs are the controls, followed by the time step if the steps are irregular."""
    input_count = pairs.inputs.points.shape[1] if pairs.inputs else 0
    return input_count - pairs.has_irregular_steps


_KERNEL_FIELDS: dict[str, Spec] = {
    # The constructor checks the bandwidth; `KernelSample` checks the shape of a fitted one.
    "bandwidth": UNCHECKED,
    "periods": PERIODS,
    "scale": NUMBER,
    "isotropic": UNCHECKED,
}
_RULE_FIELDS: dict[str, Spec] = {
    "method": Choice("pkbr", "kbr"),
    "state_kernel": Nullable(KERNEL),
    "observation_kernel": Nullable(KERNEL),
    "prior_ridge": NONNEGATIVE_NUMBER,
    "posterior_ridge": Nullable(NONNEGATIVE_NUMBER),
    "periods": PERIODS,
    "tolerance": FRACTION,
}

RECORDS = {
    "gaussian": RecordSchema(_KERNEL_FIELDS),
    "laplace": RecordSchema(_KERNEL_FIELDS),
    "matern": RecordSchema(_KERNEL_FIELDS | {"nu": UNCHECKED}),
    "kernel_sample": RecordSchema({
        "points": Float64("rows", "width"),
        "kernel": KERNEL,
        "kernel.bandwidth": Float64("width"),
        "kernel.periods": Nullable(DictOf(Scalar(int, bounds=Bounds(0, "width - 1")), NUMBER)),
    }),
    "low_rank_factor": RecordSchema({
        "features": Array("float32 or float64", "rank", "samples"),
        "eigenvalues": Float64("rank"),
        "residual": Float64("samples"),
        "min_ridge": NUMBER,
        "has_error_control": Scalar(bool),
        "coherence": NUMBER,
    }, {"rank": POSITIVE}),
    "kernel_bayes_rule": RecordSchema(_RULE_FIELDS | {
        "columns_": TupleOf(
            Record("columns", width="states"), Record("columns", width="observations")
        ),
        "states_": Record("kernel_sample", rows="samples", width="states"),
        "observations_": Record("kernel_sample", rows="samples", width="observations"),
        "state_factor_": Record("low_rank_factor", rank="state_rank"),
        "observation_factor_": Record("low_rank_factor"),
    }),
    "transition_pairs": RecordSchema({
        "source_indices": Indices("transitions", into="samples"),
        "successor_indices": Indices("transitions", into="samples"),
        "inputs": Nullable(Record("kernel_sample", rows="transitions", width="inputs")),
        "has_irregular_steps": Scalar(bool),
        "(control columns of inputs)": Computed(_count_transition_controls, SizeValue("controls")),
    }, {"inputs": POSITIVE}),
    "embedding_transition_model": RecordSchema({
        "rule": Record("kernel_bayes_rule"),
        "pairs": Record("transition_pairs"),
        "transition_operator": Float64("state_rank", "transitions"),
    }),
    "power_law_calibrator": RecordSchema(
        dict.fromkeys(["training_variances", "exponents", "hint_variances"], STATE_VECTOR)
    ),
    "kernel_bayes_model": RecordSchema({
        "layout": Record("layout"),
        "transition_model": Record("embedding_transition_model"),
        "calibrator": Record("power_law_calibrator"),
        "min_kernel_value": NUMBER,
        "hint_weight": NUMBER,
    }),
    "sequence_data": RecordSchema({
        "observations": Float64("rows", "observations"),
        "controls": Float64("rows", "controls"),
        "elapsed": Float64("rows"),
        "hints": Nullable(Float64("rows", "states")),
        "states": Nullable(Float64("rows", "states")),
    }),
    "validation_block": RecordSchema({
        "sequence": Record("sequence_data"),
        "states": Float64("rows", "states"),
        # A slice, whose stop may exceed the sample's length.
        "masked_range": TupleOf(
            Scalar(int, bounds=Bounds(0, "samples - 1")),
            Scalar(int, bounds=Bounds(1, "2 * samples")),
        ),
    }, {"rows": POSITIVE}),
    "kernel_bayes_filter": RecordSchema(REGULARIZED_FILTER_FIELDS | _RULE_FIELDS | {
        "control_kernel": Nullable(KERNEL),
        **dict.fromkeys(["prior_ridge", "hint_weight", "direct_hint_weight"], Nullable(NUMBER)),
        **dict.fromkeys(["exact", "inducing_count", "rank"], Nullable(NUMBER)),
        **dict.fromkeys(["transition_model", "update"], Nullable(STRING)),
        "model_": Record("kernel_bayes_model", "calibrated_inducing_model"),
        "validation_blocks_": Nullable(ListOf(Record("validation_block"), "blocks")),
        "(has validation blocks)": Equal(
            lambda x: [x.validation_blocks_ is not None],
            lambda x: [hasattr(x.model_, "transition_model")],
        ),
        "choices_": DictOf(STRING, UNCHECKED),
    }, {"blocks": POSITIVE}),
}  # fmt: skip
