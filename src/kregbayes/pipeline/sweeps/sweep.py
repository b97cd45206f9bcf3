"""A sweep: a parent run, a child run for each job, and a summary even if jobs fail."""

import os
import shlex
import uuid
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from omegaconf import OmegaConf

from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.building import import_object
from kregbayes.pipeline.config.hydra_internals import quote_value
from kregbayes.pipeline.config.invocation import Invocation
from kregbayes.pipeline.config.overrides import get_override_key, index_overrides
from kregbayes.pipeline.config.settings import Settings, read_settings
from kregbayes.pipeline.errors import TrackingError
from kregbayes.pipeline.job import RECORD_NAME, Job, find_jobs
from kregbayes.pipeline.output.legacy import HYDRA_SIGNATURES
from kregbayes.pipeline.output.locking import lock_directory
from kregbayes.pipeline.output.manifest import Manifest
from kregbayes.pipeline.passwords import redact_passwords
from kregbayes.pipeline.signals import defer_signals
from kregbayes.pipeline.stages.execution import resolve_config
from kregbayes.pipeline.sweeps.launching import launch_sweep
from kregbayes.pipeline.sweeps.report_files import check_report_copy, register_report_copy
from kregbayes.pipeline.sweeps.summary import list_summary_outputs, write_summary
from kregbayes.pipeline.sweeps.task import SweepTask, check_existing_jobs
from kregbayes.pipeline.tracking.lifecycle import suggest_log_stage, track_run
from kregbayes.pipeline.tracking.orphans import close_orphaned_runs
lazy from kregbayes.pipeline.tracking.logger import MlflowLogger, connect

_SHARED_KEYS = {"output_dir", "objective", "tracking.experiment"}


def run_sweep(invocation: Invocation) -> int:
    config = resolve_config(invocation.config)
    settings = read_settings(config)
    if settings.report:
        import_object(settings.report, "report")
    if shared_keys := _SHARED_KEYS.intersection(invocation.swept_keys):
        raise InputError(f"{shared_keys.pop()} cannot be swept: all jobs of a sweep share it.")
    invocation.check_sweep()
    arguments = [line for line in invocation.overrides if not _is_for_hydra(line)]
    job_arguments = [line for line in arguments if get_override_key(line) != "resume"]
    directory = _select_directory(invocation, settings, job_arguments)
    invocation.set_override("hydra.sweep.dir", quote_value(str(directory)))
    record = Job(directory, "", config, job_arguments, {"stage": "sweep"})
    _check_outputs(invocation, _initialize_parent(invocation, settings, record))
    logger = connect(settings.tracking)
    with lock_directory(directory):
        # Another process may have written here since the first check.
        parent = _initialize_parent(invocation, settings, record)
        close_orphaned_runs(logger, directory)
        register_report_copy(parent)
        try:
            with track_run(parent, settings.tracking):
                _run_attempt(invocation, settings, logger, parent, arguments)
        finally:
            _print_results(parent)
    return 0 if _is_all_logged(parent) else 1


def _run_attempt(
    invocation: Invocation,
    settings: Settings,
    logger: MlflowLogger,
    parent: Job,
    arguments: list[str],
) -> None:
    logger.kill_child_runs(parent.run_id)
    parent.attempt_id = uuid.uuid4().hex
    parent.write()
    is_search = _is_search(invocation)
    if is_search:
        import_module("optuna.logging").disable_default_handler()
    task = SweepTask(
        parent.directory,
        parent.run_id,
        parent.attempt_id,
        settings.tracking,
        parent.swept_keys,
        is_search,
    )
    terminal.print_message(f"Sweeping in {parent.directory}")
    try:
        with Manifest.read(parent.directory).reserve_files(_list_hydra_outputs(invocation)):
            launch_sweep(invocation, parent, task, arguments)
    except Exception:
        write_summary(
            parent, parent.list_current_jobs(), invocation.flags.config_dir, is_search=is_search
        )
        raise
    finally:
        with defer_signals(), suppress(TrackingError):
            logger.kill_child_runs(parent.run_id)
    jobs = parent.list_current_jobs()
    write_summary(parent, jobs, invocation.flags.config_dir, is_search=is_search)
    if failed := [job for job in jobs if job.status != "FINISHED"]:
        causes = dict.fromkeys(job.error or "The job was killed." for job in failed)
        lines = [f"{len(failed)} of {len(jobs)} jobs failed.", *list(causes)[:3]]
        raise InputError("\n".join(lines))


def _is_search(invocation: Invocation) -> bool:
    return "optuna" in invocation.config.hydra.sweeper._target_


def _list_hydra_outputs(invocation: Invocation) -> list[str]:
    """The files that Hydra's sweeper and launcher write in the sweep's directory."""
    names = ["optimization_results.yaml" if _is_search(invocation) else "multirun.yaml"]
    hydra = invocation.config.hydra
    # A subdirectory that depends on the job is not known before the job starts.
    if hydra.output_subdir is None or OmegaConf.is_interpolation(hydra.sweep, "subdir"):
        return names
    subdirectory = Path(os.path.normpath(Path(str(hydra.sweep.subdir), str(hydra.output_subdir))))
    if subdirectory.anchor or ".." in subdirectory.parts:
        raise InputError(f"hydra.output_subdir={hydra.output_subdir} is outside output_dir.")
    return names + [(subdirectory / name).as_posix() for name in HYDRA_SIGNATURES]


def _check_outputs(invocation: Invocation, parent: Job) -> None:
    names = [*_list_hydra_outputs(invocation), *list_summary_outputs(parent)]
    Manifest.read(parent.directory).check_replaceable(names, parent.config["report"])
    check_report_copy(parent)
    check_existing_jobs(invocation, parent)


def _is_for_hydra(override: str) -> bool:
    return get_override_key(override).startswith(("hydra.", "hydra/"))


def _select_directory(invocation: Invocation, settings: Settings, arguments: list[str]) -> Path:
    requested = settings.resume if isinstance(settings.resume, str) else settings.output_dir
    directory = Path(requested or invocation.config.hydra.sweep.dir).expanduser().resolve()
    if settings.resume is True and not requested and not (directory / RECORD_NAME).exists():
        expected = _index_redacted(arguments)
        jobs = find_jobs(directory.parent)
        if matches := [job.directory for job in jobs if _index_redacted(job.arguments) == expected]:
            return max(matches)
        raise InputError(
            f"No sweep in {directory.parent} had this command line. Name the one to continue, "
            "as in resume=multirun/DIRECTORY."
        )
    return directory


def _index_redacted(arguments: list[str]) -> dict[str, str]:
    return index_overrides(list(map(redact_passwords, arguments)))


def _initialize_parent(invocation: Invocation, settings: Settings, parent: Job) -> Job:
    """Complete the sweep's record. A resumed sweep keeps its run."""
    previous = Job.read(parent.directory)
    if settings.resume and previous and previous.is_sweep:
        parent.run_id, parent.start_time = previous.run_id, previous.start_time
    elif settings.resume and (previous or isinstance(settings.resume, str)):
        raise InputError(f"{parent.directory} contains no sweep to resume.")
    elif previous and not settings.overwrite:
        raise InputError(
            f"{parent.directory} contains earlier results. Add resume=true to continue that "
            "sweep, or overwrite=true to rerun it."
        )
    parent.swept_keys = [
        *(invocation.config.hydra.sweeper.get("params") or {}),
        *invocation.swept_keys,
    ]
    choices = invocation.config.hydra.runtime.choices
    recipe = choices.get("experiment") or choices.get("sweep")
    parent.name = f"sweep: {recipe or ' × '.join(invocation.swept_keys) or 'one job'}"
    parent.tags["command"] = shlex.join(
        ["kregbayes", "-m", *map(redact_passwords, invocation.overrides[:-1])]
    )
    if recipe:
        parent.tags["recipe"] = recipe
    return parent


def _is_all_logged(parent: Job) -> bool:
    ended_jobs = [job for job in parent.list_current_jobs() if job.status != "RUNNING"]
    return all(job.is_logged for job in [parent, *ended_jobs])


def _print_results(parent: Job) -> None:
    if parent.attempt_id is None:
        return
    terminal.print_message(f"Results: {parent.directory}\nMLflow run: {parent.run_id}")
    if not _is_all_logged(parent):
        suggest_log_stage(parent)
    if parent.status != "FINISHED" and parent.list_current_jobs():
        terminal.print_message(
            "To run only the jobs that did not finish, add resume=true to the command."
        )
