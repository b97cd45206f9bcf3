"""One job of a sweep, which may run in another process or on another machine."""

import hashlib
import json
import math
import re
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.invocation import Invocation
from kregbayes.pipeline.config.settings import Tracking, read_settings
from kregbayes.pipeline.errors import TrackingError
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.locking import lock_directory
from kregbayes.pipeline.preemption import is_cluster_job
from kregbayes.pipeline.signals import Interrupted
from kregbayes.pipeline.stages.execution import (
    create_job,
    format_run_name,
    prepare_job,
    resolve_config,
)
from kregbayes.pipeline.stages.outputs import check_outputs
from kregbayes.pipeline.startup import pause_collection_during_startup
from kregbayes.pipeline.tracking.lifecycle import sync_run, track_run
lazy from kregbayes.pipeline.tracking.logger import connect

# Keys that do not affect a job's results.
_NON_RESULT_KEYS = ("output_dir", "overwrite", "resume", "report", "tracking")


@dataclass(frozen=True)
class SweepTask:
    """The task function that Hydra's launcher calls for each job.

    Attributes:
        attempt_id: identifies this start or resumption of the sweep.
    """

    directory: Path
    parent_id: str | None
    attempt_id: str
    tracking: Tracking
    swept_keys: list[str]
    is_search: bool

    def __call__(self, config: DictConfig) -> float:
        """Run the job, and return the objective to minimise, or infinity if the job fails."""
        parent = Job.read(self.directory)
        # A cluster still starts queued jobs after the sweep that submitted them has stopped.
        if not parent or parent.attempt_id != self.attempt_id or parent.status != "RUNNING":
            return math.inf
        # With hydra.job.chdir, the launcher has left the directory that relative paths refer to.
        with chdir(HydraConfig.get().runtime.cwd), pause_collection_during_startup():
            return self._compute_objective(config)

    def _compute_objective(self, config: DictConfig) -> float:
        job = _create_child_job(config, self.directory, self.parent_id)
        job.attempt_id, job.swept_keys = self.attempt_id, self.swept_keys
        job.name = format_run_name(job)
        try:
            with lock_directory(job.directory, blocking=True):
                job, message = self._run_job(job, Job.read(job.directory))
        except Interrupted:
            # On a cluster this job alone was cancelled, and the sweep still waits for its result.
            if not is_cluster_job():
                raise
            message = "KILLED"
        if message:
            terminal.print_message(f"{job.name}: {message}")
        if job.status != "FINISHED":
            return math.inf
        return job.metrics.get(job.config["objective"], math.inf)

    def sync_job(self, job: Job) -> None:
        """Log an ended job that the store lacks, if the store is reachable."""
        if not job.is_logged:
            with suppress(TrackingError):
                sync_run(job, connect(self.tracking))

    def _run_job(self, job: Job, previous: Job | None) -> tuple[Job, str | None]:
        # An attempt visits a job twice if the sweeper restarted after a worker was killed.
        if previous and previous.attempt_id == self.attempt_id:
            if previous.status in ("FINISHED", "FAILED"):
                self.sync_job(previous)
                return previous, None
            job.run_id = previous.run_id
        prepared_job, preparation_error = None, None
        try:
            if not previous or previous.status != "FINISHED":
                job.write()  # the process may be killed while it reads the data
            prepared_job = prepare_job(job, in_sweep=True)
            is_cached = previous and _is_cache_valid(previous, job)
            if not is_cached:
                check_outputs(job, prepared_job.settings)
        except Exception as error:
            prepared_job, preparation_error = None, error
        if prepared_job and previous and is_cached:
            previous.attempt_id, previous.arguments = self.attempt_id, job.arguments
            previous.write()
            self.sync_job(previous)
            return previous, "unchanged, skipped"
        if preparation_error and previous and previous.status == "FINISHED":
            # No result was replaced, so the finished job keeps its record.
            job.directory = job.directory.with_name(f"{job.directory.name}-rejected")
        # The record has the cause of a failure, for the summary.
        with suppress(Exception), track_run(job, self.tracking, requires_store=False):
            if prepared_job is None:
                raise preparation_error or AssertionError
            job.write()
            prepared_job.run_stages()
            if self.is_search and prepared_job.settings.objective not in job.metrics:
                raise InputError(
                    f"A search needs {prepared_job.settings.objective}; this job has none."
                )
        return job, self._format_result(job)

    def _format_result(self, job: Job) -> str:
        if job.status != "FINISHED":
            return f"FAILED. {str(job.error).splitlines()[-1]}"
        names = [job.config["objective"]] if self.is_search else ["nmse", "validation_nmse"]
        scores = (f"{name} {job.metrics[name]:.4g}" for name in names if name in job.metrics)
        return next(scores, "done")


def check_existing_jobs(invocation: Invocation, parent: Job) -> None:
    """Raise if a job that the sweep would run again has an output that it may not replace."""
    for previous in filter(_has_output_conflict, parent.list_children()):
        overrides = invocation.select_job_overrides(previous.overrides)
        if overrides is None:
            continue
        try:
            with invocation.compose_job(overrides) as config:
                job = _create_child_job(config, parent.directory, parent.run_id)
                if job.directory != previous.directory:
                    continue
                settings = prepare_job(job, in_sweep=True).settings
        except InputError, OSError:
            continue  # the job reports this itself, and stops no other
        if not _is_cache_valid(previous, job):
            check_outputs(job, settings)


def _create_child_job(config: DictConfig, sweep_directory: Path, parent_id: str | None) -> Job:
    job = create_job(resolve_config(config), sweep_directory)
    job.directory /= _compute_directory_name(job)
    job.parent_id = parent_id
    return job


def _has_output_conflict(job: Job) -> bool:
    try:
        check_outputs(job, read_settings(job.config))
    except FileExistsError:
        return True
    except InputError:
        pass  # a job with an invalid config writes no output
    return False


def _is_cache_valid(previous: Job, job: Job) -> bool:
    """The directory's name is a digest of the config, so only data and code are compared."""
    return (
        previous.status == "FINISHED"
        and previous.parent_id == job.parent_id
        and previous.digests == job.digests
        and all((previous.directory / name).exists() for name in previous.files)
    )


def _compute_directory_name(job: Job) -> str:
    """Return a name that depends on the config, and not on the job's index in the sweep."""
    config = {key: value for key, value in job.config.items() if key not in _NON_RESULT_KEYS}
    content = json.dumps([config, job.tags], sort_keys=True, default=str)
    name = f"{job.tags['filter']}-seed{job.tags['seed']}"
    return re.sub(r"[^\w-]", "_", name) + "-" + hashlib.sha256(content.encode()).hexdigest()[:10]
