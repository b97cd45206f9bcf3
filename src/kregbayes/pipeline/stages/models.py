"""Saving and loading of a job's model, with its metadata."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from kregbayes.datasets.pixels import parse_frame_shape
from kregbayes.datasets.recording import Files
from kregbayes.errors import InputError
from kregbayes.filters.base import Filter, load
from kregbayes.filters.column_roles import DATA_ARGUMENTS
from kregbayes.filters.regularization.bounds import StateBounds, read_bounds
from kregbayes.filters.sentinels import pad_sentinels
from kregbayes.pipeline.config.settings import Settings
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.model_metadata import ModelMetadata
from kregbayes.pipeline.output.names import MODEL_DIRECTORY
from kregbayes.pipeline.runner import FilterRunner
from kregbayes.storage import DESCRIPTION
lazy from kregbayes.pipeline.tracking.logger import connect

_MODEL_URI_PREFIXES = ("runs:/", "models:/")

# The model's layout has the names of the other columns.
_ROLES = ("sequence", "time", "image")


def save_model(job: Job, runner: FilterRunner, files: Files | None) -> None:
    dataset = job.config["dataset"]
    roles = {role: dataset[role] for role in _ROLES if dataset.get(role) is not None}
    options = {role: names for role, names in roles.items() if isinstance(names, list)}
    metadata = ModelMetadata(
        job.tags["filter"],
        runner.use_hints,
        job.config["filter"],
        {role: str(name) for role, name in roles.items() if role not in options},
        job.tags["dataset"],
        options | (files.options if files else {}),
    )
    if files:
        _store_sentinels(runner.model, files)
    # In the model's file, so that one atomic save covers both.
    vars(runner.model)["origin_"] = vars(metadata)
    with job.create_output(MODEL_DIRECTORY) as directory:
        runner.model.save(directory)


def _store_sentinels(model: Filter, files: Files) -> None:
    """So that the model also treats them as missing in Python, and when it is served."""
    changes: dict[str, Any] = {}
    for role in DATA_ARGUMENTS:
        columns = getattr(model.layout_, role)
        if not columns.names or parse_frame_shape(columns.names):
            continue
        values = [[*files.sentinels.get(x, []), *files.missing_values] for x in columns.names]
        changes[role] = replace(columns, sentinels=pad_sentinels(values))
    model.layout_ = replace(model.layout_, **changes)


def get_column_names(model: Filter) -> dict[str, Any]:
    """The names of the model's columns by role, or None where it was fitted on plain arrays."""
    roles = {role: getattr(model.layout_, role) for role in ("states", "observations", "controls")}
    return {role: columns.names if columns.width else [] for role, columns in roles.items()}


def get_state_settings(model: Filter) -> dict[str, Any]:
    """The data set's keys with which true states are interpolated as in training."""
    if not (names := model.layout_.states.names):
        return {}
    return {
        "periods": {names[j]: period for j, period in model.layout_.angle_columns.items()},
        "quaternions": [[names[j] for j in group] for group in model.layout_.quaternions],
    }


def check_periods(model: Filter, periods: dict[str, float]) -> None:
    """Raise if `periods` differs from the model's periods, which the metrics use."""
    layout = model.layout_
    for name, period in zip(layout.states.names or [], layout.periods, strict=False):
        if not math.isclose(periods.get(name, period), period):
            trained = f"the period {period:g}" if period else "no period"
            raise InputError(f"dataset.periods: the model was trained with {trained} for {name}.")


def check_bounds(model: Filter, bounds: StateBounds) -> None:
    """Raise if `bounds` differs from the model's bounds, which only training can set."""
    layout, trained = model.layout_, getattr(model, "bounds_", None)
    for name, pair in read_bounds(bounds).items():
        names = layout.states.names or []
        if trained is None or (name in names and tuple(trained[:, names.index(name)]) != pair):
            raise InputError(
                f"dataset.bounds: the model was not trained with these bounds for {name}. "
                "Train again to change them."
            )


def load_model(settings: Settings) -> tuple[Filter, str]:
    """Return the model in a directory or at an MLflow URI, and its digest."""
    assert settings.model is not None
    if not settings.model.startswith(_MODEL_URI_PREFIXES):
        path = Path(settings.model).expanduser()
        return _read_model(
            path / MODEL_DIRECTORY if (path / MODEL_DIRECTORY / DESCRIPTION).is_file() else path
        )
    with tempfile.TemporaryDirectory() as directory:
        return _read_model(connect(settings.tracking).download_model(settings.model, directory))


def _read_model(directory: str | Path) -> tuple[Filter, str]:
    return load(directory), json.loads(Path(directory, DESCRIPTION).read_bytes())["sha256"]
