"""The records of the Kalman and particle filters."""

import math
from typing import Any

import numpy as np

from kregbayes.storage.schema.common import (
    FILTER_FIELDS,
    NONNEGATIVE,
    NUMBER,
    QUATERNION_FILTER_FIELDS,
    UNCHECKED,
    Float64,
)
from kregbayes.storage.schema.specs import (
    Array,
    Bounds,
    Broadcastable,
    Computed,
    ListOf,
    Nullable,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
    Spec,
    TupleOf,
)


def _get_frame_shape(model: Any) -> Any:
    """Return `frame_shape` as a list, since `fit` accepts any sequence or array."""
    shape = model.frame_shape
    if isinstance(shape, np.ndarray):
        return shape.tolist()
    return list(shape) if isinstance(shape, tuple) else shape


def _count_pixels(model: Any) -> int:
    return math.prod(_get_frame_shape(model) or [model.layout_.observations.width])


def _count_kalman_channels(model: Any) -> int:
    """A frame is reduced to the means of at most 10 × 10 blocks."""
    shape = _get_frame_shape(model)
    return math.prod(min(size, 10) for size in shape) if shape else _count_pixels(model)


_SYSTEM_FILTER_FIELDS: dict[str, Spec] = FILTER_FIELDS | {
    "system": Record("toy_system"),
    "prior_samples_": Float64("samples", "states"),
}
_PARTICLE_FILTER_FIELDS: dict[str, Spec] = _SYSTEM_FILTER_FIELDS | {
    "particles": Scalar(int, bounds=Bounds(2, 10_000_000)),
    "seed": UNCHECKED,
}

RECORDS = {
    "standardizer": RecordSchema({"mean": Float64("width"), "std": Float64("width")}),
    "linear_transition_model": RecordSchema({
        "transition_matrix": Float64("encoded_states", "encoded_states"),
        "input_matrix": Float64("encoded_states", "controls + 1"),
        "noise_covariance": Float64("encoded_states", "encoded_states"),
    }),
    "linear_observation_model": RecordSchema({
        "is_informative": Array("bool", "channels"),
        "(informative channels)": Computed(
            lambda model: int(model.is_informative.sum()), SizeValue("informative_channels")
        ),
        "observation_matrix": Float64("informative_channels", "encoded_states"),
        "input_matrix": Float64("informative_channels", "controls + 1"),
        "noise_covariance": Float64("informative_channels", "informative_channels"),
    }, {"informative_channels": NONNEGATIVE}),
    "kalman_filter": RecordSchema(QUATERNION_FILTER_FIELDS | {
        "frame_shape": UNCHECKED,
        "(frame_shape)": Computed(
            _get_frame_shape, Nullable(ListOf(Scalar(int, bounds=Bounds(1)), 2))
        ),
        "(pixels in frame_shape)": Computed(_count_pixels, SizeValue("observations")),
        "(channels)": Computed(_count_kalman_channels, SizeValue("channels")),
        "state_standardizer_": Record("standardizer", width="encoded_states"),
        "observation_standardizer_": Record("standardizer", width="channels"),
        "control_standardizer_": Record("standardizer", width="controls"),
        "transition_model_": Record("linear_transition_model"),
        "observation_model_": Record("linear_observation_model"),
        "initial_moments_": TupleOf(
            Float64("encoded_states"), Float64("encoded_states", "encoded_states")
        ),
        "observation_bounds_": TupleOf(Float64("channels"), Float64("channels")),
    }),
    "toy_system": RecordSchema({
        **dict.fromkeys(["advance", "motion_variance"], Broadcastable((1, 1))),
        "observation_variance": Broadcastable((2, 2)),
        "(state columns)": Computed(lambda _: 1, SizeValue("states")),
        "(observation columns)": Computed(lambda _: 2, SizeValue("observations")),
        "(control columns)": Computed(lambda _: 0, SizeValue("controls")),
    }),
    "extended_kalman_filter": RecordSchema(_SYSTEM_FILTER_FIELDS),
    "unscented_kalman_filter": RecordSchema(
        _SYSTEM_FILTER_FIELDS | {"alpha": NUMBER, "beta": NUMBER, "kappa": Nullable(NUMBER)}
    ),
    "particle_filter": RecordSchema(_PARTICLE_FILTER_FIELDS),
    "regbayes_filter": RecordSchema(_PARTICLE_FILTER_FIELDS | {"bound": NUMBER, "penalty": NUMBER}),
}  # fmt: skip
