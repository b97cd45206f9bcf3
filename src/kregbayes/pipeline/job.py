"""The record of one run, stored as job.json in its output directory.

All data that is logged to MLflow comes from this record, so a run can be logged again later, and a
sweep can be summarised and resumed without the store.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

lazy import pandas as pd

from kregbayes.errors import InputError
from kregbayes.pipeline.config.overrides import index_overrides
from kregbayes.pipeline.output.manifest import Manifest, has_manifest, write_atomically
from kregbayes.pipeline.passwords import redact_passwords
lazy from kregbayes.pipeline.output.tables import write_table

RECORD_NAME = "job.json"

# The keys of job.json that differ from the attributes' names.
_RECORD_KEYS = {
    "swept_keys": "swept",
    "start_time": "started",
    "end_time": "ended",
    "attempt_id": "launch",
}
_ATTRIBUTE_NAMES = {key: name for name, key in _RECORD_KEYS.items()}

type Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


@dataclass
class Job:
    """A job, or the parent run of a sweep.

    Attributes:
        config: the resolved config.
        arguments: the command line's KEY=VALUE arguments for this job.
        swept_keys: the keys in which the jobs of its sweep differ.
        curve: pairs of a row count and the MSE of that many rows.
        digests: the SHA-256 of each input, and of the code of kregbayes.
        files: the job's outputs in `directory`. Their files in its manifest become the artifacts.
        is_logged: whether the store has the whole record.
        attempt_id: identifies the latest start or resumption of a sweep that included this job.
    """

    directory: Path
    name: str
    config: dict[str, Any]
    arguments: list[str]
    tags: dict[str, str]
    swept_keys: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    status: Status = "RUNNING"
    error: str | None = None
    start_time: float = field(default_factory=time.time)
    end_time: float | None = None
    run_id: str | None = None
    parent_id: str | None = None
    is_logged: bool = False
    attempt_id: str | None = None

    @property
    def overrides(self) -> dict[str, str]:
        """The arguments' values, as text, by key."""
        return index_overrides(self.arguments)

    @property
    def folder(self) -> Path:
        """`directory`, under the name that report functions use."""
        return self.directory

    @property
    def is_sweep(self) -> bool:
        return self.tags["stage"] == "sweep"

    @classmethod
    def read(cls, directory: Path) -> Job | None:
        """The record in `directory`, if there is one."""
        if not (directory / RECORD_NAME).is_file():
            return None
        try:
            content = {**json.loads((directory / RECORD_NAME).read_bytes())}
            attributes = {_ATTRIBUTE_NAMES.get(key, key): value for key, value in content.items()}
            return cls(directory, **attributes)
        except (json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
            raise InputError(
                f"{directory / RECORD_NAME} is not the record of a job: {error}"
            ) from None

    def write(self) -> None:
        """Replace the record atomically."""
        if not has_manifest(self.directory):
            # A record without a manifest would mark the directory as one of release 0.1.0.
            Manifest.read(self.directory).save()
        content = {_RECORD_KEYS.get(name, name): value for name, value in vars(self).items()}
        del content["directory"]
        content["arguments"] = list(map(redact_passwords, self.arguments))
        content["tags"] = {key: redact_passwords(value) for key, value in self.tags.items()}
        content["params"] = {
            key: redact_passwords(value) if isinstance(value, str) else value
            for key, value in self.params.items()
        }
        write_atomically(self.directory, RECORD_NAME, json.dumps(content, default=str))

    @contextmanager
    def create_output(self, name: str, report_function: str | None = None) -> Iterator[Path]:
        """A temporary path for the file or directory `name`, which then becomes the job's."""
        with Manifest.read(self.directory).stage_files(report_function) as staging_directory:
            yield staging_directory / name
        if name not in self.files:
            self.files.append(name)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        with self.create_output(name) as path:
            write_table(table, path)

    def set_final_status(self, status: Status, error: str | None = None) -> None:
        self.status, self.end_time = status, time.time()
        self.error = error and redact_passwords(error)

    def list_children(self) -> list[Job]:
        """Return the jobs of a sweep, ordered by start time."""
        # The directory may also have single jobs' results, and other sweeps'.
        jobs = [job for job in find_jobs(self.directory) if job.attempt_id and not job.is_sweep]
        return sorted(jobs, key=lambda job: job.start_time)

    def list_current_jobs(self) -> list[Job]:
        """Return the jobs that belong to the sweep's latest attempt."""
        return [job for job in self.list_children() if job.attempt_id == self.attempt_id]


def find_jobs(directory: Path) -> Iterator[Job]:
    """The records in the subdirectories of `directory`, without users' files of the same name."""
    for path in directory.glob(f"*/{RECORD_NAME}"):
        with suppress(InputError):
            if job := Job.read(path.parent):
                yield job


def flatten_config(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, dict) and name not in ("periods", "bounds"):
            flat |= flatten_config(value, f"{prefix}{name}.")
        elif name != "_target_":
            flat[f"{prefix}{name}"] = value
    return flat
