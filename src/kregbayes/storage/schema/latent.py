"""The records of `LatentStateFilter`'s member."""

from typing import Any

import numpy as np

from kregbayes.storage.schema.common import POSITIVE, POSITIVE_NUMBER, STATE_VECTOR, Float64
from kregbayes.storage.schema.specs import (
    Array,
    Bounds,
    Computed,
    Equal,
    Indices,
    ListOf,
    Record,
    RecordSchema,
    Scalar,
    SizeValue,
)


def _list_partners(system: Any) -> Any:
    return np.arange(len(system.signs)) - system.signs


RECORDS = {
    "latent_system": RecordSchema({
        "modes": Indices("order", into="order"),
        "(last mode)": Equal(lambda x: x.modes[-1:], lambda x: [x.modes.max()]),
        "(number of modes)": Computed(lambda x: int(x.modes[-1]) + 1, SizeValue("modes")),
        "signs": Array("int64", "order"),
        "(partners by signs)": Computed(_list_partners, Bounds(0, "order - 1")),
        "gains": Float64("order"),
        "initial_gains": Float64("order", "inputs + 1"),
        "is_multiquadric": Scalar(bool),
        **dict.fromkeys(["bandwidth", "initial_duration"], POSITIVE_NUMBER),
        "limits": Float64(4, 2, "projections"),
        "parameters": Float64(
            4,
            "2 * modes + order * (inputs + projections + 2) + projections * (order + inputs + 10)"
            " + outputs * (order + inputs + 1 + projections)",
        ),
    }, {"order": POSITIVE, "modes": POSITIVE, "projections": POSITIVE}),
    "latent_model": RecordSchema({
        "decays": Float64("channels + kept_controls"),
        "input_basis": Float64("channels + kept_controls", "inputs"),
        "output_basis": Float64("encoded_states", "outputs"),
        "fits": ListOf(ListOf(Record("latent_system"), "systems"), "folds"),
    }, {"inputs": POSITIVE, "outputs": POSITIVE, "systems": POSITIVE}),
    "latent_error_model": RecordSchema({
        **dict.fromkeys(["settled", "ceilings", "persistence", "spread_scales"], STATE_VECTOR),
        "rates": Float64(3, bounds=Bounds(0, 1)),
        "correlation": Float64("states", "states"),
    }),
    "regression_smoother": RecordSchema({
        "rate_weights": Float64("encoded_states + kept_controls + 1", "states"),
        "gain": Float64("states", "states"),
    }),
    "latent_member": RecordSchema({
        "model": Record("latent_model"),
        "error_model": Record("latent_error_model"),
        "smoother": Record("regression_smoother"),
        "scaler": Record("state_scaler"),
        "direct_variances": STATE_VECTOR,
    }),
}  # fmt: skip
