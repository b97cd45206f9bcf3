"""The MLflow client, as the command uses it."""

import socket
import time
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url

from kregbayes.errors import InputError
from kregbayes.pipeline.config.settings import Tracking
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.passwords import DATABASE_SCHEMES
from kregbayes.pipeline.signals import defer_signals
from kregbayes.pipeline.startup import finish_startup
from kregbayes.pipeline.tracking.artifacts import download_model_files, upload_artifacts
from kregbayes.pipeline.tracking.connection import (
    resolve_tracking_uri,
    set_connection_timeouts,
    translate_errors,
)
from kregbayes.pipeline.tracking.entities import (
    ERROR_TAGS,
    PARENT_TAG,
    create_batch,
    create_tags,
    get_run_name,
)
lazy from kregbayes.pipeline.tracking.database import check_database

# Without this, the UI opens an experiment on its page of language-model traces.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


def connect(tracking: Tracking) -> MlflowLogger:
    """Return the logger of the store that `tracking` names. A process opens each store once."""
    return _create_logger(resolve_tracking_uri(tracking.uri), tracking.experiment)


@cache
def _create_logger(tracking_uri: str, experiment: str) -> MlflowLogger:
    try:
        return MlflowLogger(tracking_uri, experiment)
    finally:
        finish_startup()  # opening a store is the last large import before training


class MlflowLogger:
    """One experiment in one store. It uses no active run, so MLFLOW_RUN_ID has no effect."""

    def __init__(self, tracking_uri: str, experiment: str) -> None:
        self.tracking_uri = tracking_uri
        lock: AbstractContextManager[object] = nullcontext()
        artifacts = None
        with set_connection_timeouts(), translate_errors(self.tracking_uri):
            if tracking_uri.startswith("sqlite:///"):
                database = Path(make_url(tracking_uri).database or "")
                database.parent.mkdir(parents=True, exist_ok=True)
                # Jobs that start together would each try to create the tables.
                lock = FileLock(f"{database}.lock")
                artifacts = (database.parent / "mlruns").as_uri()
            with lock, defer_signals():
                if tracking_uri.startswith(DATABASE_SCHEMES):
                    check_database(tracking_uri)
                self._client = mlflow.MlflowClient(tracking_uri, registry_uri=tracking_uri)
                self._experiment = self._find_experiment(experiment, artifacts)

    def start_run(self, job: Job) -> None:
        """Start the job's run or, if this store has it already, reopen it."""
        # With these tags, a later command finds the run's lock if this process is killed.
        location = {"output_dir": str(job.directory), "host": socket.gethostname()}
        with translate_errors(self.tracking_uri), defer_signals():
            if job.run_id and self.run_exists(job.run_id):
                self._client.log_batch(job.run_id, tags=create_tags(location), synchronous=True)
                self._client.update_run(job.run_id, "RUNNING")
                for key in self._client.get_run(job.run_id).data.tags.keys() & ERROR_TAGS:
                    self._client.delete_tag(job.run_id, key)
                return
            tags = {tag.key: tag.value for tag in create_tags(job.tags | location)}
            tags["mlflow.source.name"] = "kregbayes"
            if job.parent_id:
                tags[PARENT_TAG] = job.parent_id
            start = int(1e3 * job.start_time)
            run = self._client.create_run(self._experiment, start, tags, get_run_name(job))
            job.run_id = run.info.run_id

    def end_run(self, job: Job) -> None:
        """Log the job's record and artifacts, and end its run."""
        assert job.run_id is not None
        end_timestamp = int(1e3 * (job.end_time or time.time()))
        metrics, params, tags = create_batch(job, end_timestamp)
        status = "FAILED"
        with translate_errors(self.tracking_uri), defer_signals():
            try:
                self._client.log_batch(job.run_id, metrics, params, tags, synchronous=True)
                upload_artifacts(self._client, job.run_id, job)
                status = job.status
            finally:
                self._client.set_terminated(job.run_id, status, end_timestamp)

    def run_exists(self, run_id: str) -> bool:
        with translate_errors(self.tracking_uri):
            try:
                return bool(self._client.get_run(run_id).info.lifecycle_stage == "active")
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                return False

    def list_running_runs(self) -> dict[str, dict[str, str]]:
        """The tags of the experiment's RUNNING single jobs and sweeps, by run id."""
        return {
            run.info.run_id: run.data.tags
            for run in self._search_running_runs("mlflow.source.name", "kregbayes")
            if "output_dir" in run.data.tags and PARENT_TAG not in run.data.tags
        }

    def kill_run(self, run_id: str) -> None:
        """Mark a run and its children as KILLED, unless it has ended since it was listed."""
        with translate_errors(self.tracking_uri):
            if self._client.get_run(run_id).info.status == "RUNNING":
                self.kill_child_runs(run_id)
                self._client.set_terminated(run_id, "KILLED")

    def kill_child_runs(self, parent_id: str | None) -> None:
        """Mark as KILLED the runs of a sweep that are still RUNNING."""
        with translate_errors(self.tracking_uri):
            while runs := self._search_running_runs(PARENT_TAG, str(parent_id)):
                for run in runs:
                    self._client.set_terminated(run.info.run_id, "KILLED")

    def download_model(self, model_uri: str, directory: str) -> str:
        """Copy the model at a runs:/ or models:/ URI into `directory`, and return its path."""
        return download_model_files(self.tracking_uri, model_uri, directory)

    def _search_running_runs(self, tag: str, value: str) -> list[Run]:
        query = f"tags.`{tag}` = '{value}' and attributes.status = 'RUNNING'"
        with translate_errors(self.tracking_uri):
            return self._client.search_runs([self._experiment], query)

    def _find_experiment(self, name: str, artifacts: str | None) -> str:
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return self._client.create_experiment(name, artifacts, _EXPERIMENT_TAGS)
            except MlflowException:
                # On a server, another job may have created it concurrently.
                if (experiment := self._client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment '{name}' was deleted. Choose another tracking.experiment, "
                f"or run: mlflow experiments restore -x {experiment.experiment_id}"
            )
        return str(experiment.experiment_id)
