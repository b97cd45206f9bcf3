"""A saved filter as an MLflow pyfunc.

The MLmodel file names this module as the loader, so loading runs no code from the logged directory,
and `kregbayes.load` reads it too. For the environments that MLflow builds, the directory contains
kregbayes as a wheel: given only its name, pip would search a package index.
"""

import platform
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from kregbayes.datasets.recording import Recording
from kregbayes.errors import InputError
from kregbayes.filters.base import Filter, load
from kregbayes.filters.tables import (
    COMPACT_DATE_PATTERN,
    compute_sequence_indices,
    read_time_column,
)
from kregbayes.inference.arrays import Array
from kregbayes.inference.columns import Columns
from kregbayes.pipeline.installation import build_wheel, list_pinned_dependencies
from kregbayes.pipeline.model_metadata import ModelMetadata
from kregbayes.pipeline.output.names import MODEL_DIRECTORY
from kregbayes.pipeline.output.tables import SUFFIXES, create_estimates_table
from kregbayes.pipeline.runner import FilterRunner


class ServedFilter:
    """Filters each request from its first row, and keeps no state between requests."""

    def __init__(self, model: Filter) -> None:
        metadata, layout = ModelMetadata.from_model(model), model.layout_
        self._fitted = FilterRunner(model, metadata.use_hints)
        self._states = _get_names(layout.states, "state")
        self._observations = _get_names(layout.observations, "obs")
        self._controls = _get_names(layout.controls, "ctrl")
        # A data column that is named like a role does not have that role by default.
        defaults = {"sequence", "time"} - {*self._observations, *self._controls}
        self._roles = {role: role for role in defaults} | metadata.roles
        hinted_states = self._states if metadata.use_hints else []
        self._hints = {f"hint_{name.removeprefix('state_')}": name for name in hinted_states}

    def get_raw_model(self) -> Filter:
        return self._fitted.model

    def create_signature(self) -> ModelSignature:
        required = self._observations + self._controls
        labels = [self._roles[role] for role in ("sequence", "time") if role in self._roles]
        optional = [name for name in (*labels, *self._hints) if name not in required]
        # Under "double", MLflow would reject an integer column, such as counts.
        any_type = AnyType()  # type: ignore[no-untyped-call]
        inputs = [ColSpec(any_type, name) for name in required]
        inputs += [ColSpec(any_type, name, required=False) for name in optional]
        outputs = [ColSpec("double", name + suffix) for name in self._states for suffix in SUFFIXES]
        return ModelSignature(Schema([*inputs]), Schema([*outputs, ColSpec("long", "unfamiliar")]))

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        table = model_input.reset_index(drop=True)
        hints = table.filter(list(self._hints)).rename(columns=self._hints).astype(float)
        columns = {role: table[name] for role, name in self._roles.items() if name in table}
        is_timed = "time" in columns and self._fitted.model.layout_.time_step is not None
        recording = Recording(
            observations=table[self._observations].astype(float),
            controls=table[self._controls].astype(float) if self._controls else None,
            hints=hints if len(hints.columns) else None,
            sequence=compute_sequence_indices(columns["sequence"])
            if "sequence" in columns
            else None,
            seconds=_read_times(columns["time"]) if is_timed else None,
        )
        estimates = create_estimates_table(self._fitted.estimate(recording), self._states)
        return estimates.set_axis(model_input.index)


def write_pyfunc_files(model_directory: Path, directory: Path, run_id: str) -> None:
    """Write to `directory` the files that make `model_directory` an MLflow model."""
    description = Model(
        MODEL_DIRECTORY, run_id, signature=ServedFilter(load(model_directory)).create_signature()
    )
    description.add_flavor(
        "python_function",
        loader_module=__name__,
        python_version=platform.python_version(),
        env={"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
    )
    description.save(str(directory / "MLmodel"))
    python, pip = platform.python_version(), ["-r requirements.txt"]
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pip}]}
    (directory / "conda.yaml").write_text(yaml.safe_dump(conda))
    (directory / "python_env.yaml").write_text(
        yaml.safe_dump({"python": python, "dependencies": pip})
    )
    name, content = build_wheel()
    (directory / name).write_bytes(content)
    (directory / "requirements.txt").write_text(
        "\n".join([f"./{name}", *list_pinned_dependencies(), ""])
    )


def _load_pyfunc(path: str) -> ServedFilter:
    """MLflow calls this by name."""
    return ServedFilter(load(path))


def _read_times(column: pd.Series[Any]) -> Array:
    """Seconds. As in the command's tables, 20240331 is a date, whether text or a number."""
    text = column.astype(str).str.removesuffix(".0")
    if text.str.match(COMPACT_DATE_PATTERN, na=False).all():
        column = pd.to_datetime(text.str.ljust(14, "0"), format="%Y%m%d%H%M%S", errors="coerce")
        if column.hasnans:
            raise InputError(f"The column {column.name!r} has an invalid date.")
    return read_time_column(column)


def _get_names(columns: Columns, prefix: str) -> list[str]:
    return columns.names or [f"{prefix}_{position}" for position in range(columns.width)]
