"""Conversion of a job's record to MLflow's metrics, parameters and tags, within its limits."""

import re

from mlflow.entities import Metric, Param, RunTag

from kregbayes.pipeline.job import Job
from kregbayes.pipeline.passwords import redact_passwords

PARENT_TAG = "mlflow.parentRunId"
# The second is the description that the UI shows at the top of a run.
ERROR_TAGS = ("error", "mlflow.note.content")
_MAX_VALUE_LENGTH = 6000
# The width of the column in MLflow's schema, which PostgreSQL and MySQL enforce.
_MAX_RUN_NAME_LENGTH = 250


def create_batch(job: Job, timestamp: int) -> tuple[list[Metric], list[Param], list[RunTag]]:
    """Return all that `job` logs when it ends, at `timestamp` in milliseconds."""
    final = {key: value for key, value in job.metrics.items() if key != "running_mse"}
    metrics = [Metric(_sanitize_key(key), value, timestamp, 0) for key, value in final.items()]
    # The UI plots against time by default. One millisecond per row aligns the curves of all runs.
    start = int(1e3 * job.start_time)
    metrics += [Metric("running_mse", value, start + step, step) for step, value in job.curve]
    params = [
        Param(_sanitize_key(key), _sanitize_value(value)) for key, value in job.params.items()
    ]
    tags = job.tags | {"mlflow.runName": get_run_name(job), "output_dir": str(job.directory)}
    tags |= {f"digest.{name}": digest for name, digest in job.digests.items()}
    if job.error:
        tags |= dict.fromkeys(ERROR_TAGS, job.error)
    return metrics, params, create_tags(tags)


def _sanitize_key(name: str) -> str:
    """Replace the characters that MLflow rejects in a key, which it also validates as a path."""
    return re.sub(r"[^\w.\- ]", "_", name)[:250]


def _sanitize_value(value: object) -> str:
    return redact_passwords(str(value))[:_MAX_VALUE_LENGTH]


def create_tags(values: dict[str, str]) -> list[RunTag]:
    return [RunTag(_sanitize_key(key), _sanitize_value(value)) for key, value in values.items()]


def get_run_name(job: Job) -> str:
    """Return the job's name, truncated in the middle so that it still ends with the seed."""
    name, half_length = redact_passwords(job.name), (_MAX_RUN_NAME_LENGTH - 1) // 2
    if len(name) <= _MAX_RUN_NAME_LENGTH:
        return name
    return f"{name[:half_length]}…{name[-half_length:]}"
