"""Run a sweep through Hydra's sweeper and launcher, and recover from killed workers.

A launcher aborts when one of its processes is killed, as by the out-of-memory killer. joblib also
kills the others, and does not report which was first. So each interrupted job is retried in
isolation, and fails only if it is killed again. The sweeper then restarts, and skips ended jobs.
"""

from contextlib import suppress

from omegaconf import OmegaConf

from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.hydra_internals import SweepBackend, open_sweep_backend
from kregbayes.pipeline.config.invocation import Invocation
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.locking import lock_directory
from kregbayes.pipeline.passwords import redact_passwords
from kregbayes.pipeline.sweeps.task import SweepTask

_KILLED_MESSAGE = "The job's process was killed, possibly because it ran out of memory."


def launch_sweep(
    invocation: Invocation, parent: Job, task: SweepTask, arguments: list[str]
) -> None:
    # An unseeded search would restart with other trials, and might never end.
    sampler_seed = OmegaConf.select(invocation.config, "hydra.sweeper.sampler.seed", default=0)
    with open_sweep_backend(invocation.config, invocation.flags.config_name, task) as backend:
        while True:
            try:
                backend.run_sweeper(arguments)
                return
            except ValueError as error:
                # Before the first job, Optuna and joblib reject invalid settings with this type.
                if isinstance(error, InputError) or parent.list_current_jobs():
                    raise
                raise InputError(f"The sweeper or launcher rejected its config: {error}") from error
            except RuntimeError as error:  # the base class of joblib's and submitit's errors
                interrupted_jobs = list(
                    filter(None, map(_find_interrupted_job, parent.list_current_jobs()))
                )
                for job in interrupted_jobs:
                    _retry_in_isolation(job, backend, task, arguments)
                if not interrupted_jobs or sampler_seed is None:
                    cause = "\n".join(str(error).strip().splitlines()[:5])
                    raise InputError(f"The launcher failed. {cause}") from error


def _retry_in_isolation(
    job: Job, backend: SweepBackend, task: SweepTask, arguments: list[str]
) -> None:
    terminal.print_message(f"{job.name}: interrupted; retrying in isolation")
    # The record's arguments are redacted.
    originals = {redact_passwords(argument): argument for argument in arguments}
    with suppress(RuntimeError):
        backend.launch_job([originals.get(line, line) for line in job.arguments])
    if killed_job := _find_interrupted_job(job):
        killed_job.set_final_status("FAILED", _KILLED_MESSAGE)
        killed_job.write()
        task.sync_job(killed_job)
        terminal.print_message(f"{job.name}: FAILED. {_KILLED_MESSAGE}")


def _find_interrupted_job(job: Job) -> Job | None:
    """Wait for the job's process to exit, and return its record if that is still RUNNING."""
    with lock_directory(job.directory, blocking=True):
        latest = Job.read(job.directory)
    return latest if latest and latest.status == "RUNNING" else None
