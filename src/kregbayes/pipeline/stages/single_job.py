"""A single job, outside a sweep."""

from pathlib import Path

from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.hydra_internals import run_with_callbacks
from kregbayes.pipeline.config.invocation import Invocation
from kregbayes.pipeline.config.settings import Settings, read_settings
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.locking import lock_directory
from kregbayes.pipeline.output.names import MODEL_DIRECTORY
from kregbayes.pipeline.stages.execution import create_job, prepare_job, resolve_config
from kregbayes.pipeline.stages.outputs import check_outputs, check_overwrite
from kregbayes.pipeline.tracking.lifecycle import suggest_log_stage, sync_run, track_run
from kregbayes.pipeline.tracking.orphans import close_orphaned_runs
lazy from kregbayes.pipeline.tracking.logger import MlflowLogger, connect

_PRINTED_METRICS = (
    "mse",
    "nmse",
    "coverage_90",
    "crps",
    "validation_mse",
    "validation_nmse",
    "fit_seconds",
    "step_microseconds",
)


def run_single_job(invocation: Invocation) -> int:
    config = resolve_config(invocation.config)
    settings = read_settings(config)
    if settings.resume:
        raise InputError("resume continues a sweep: repeat its command, with -m.")
    directory = Path(settings.output_dir or invocation.config.hydra.run.dir).expanduser().resolve()
    job = create_job(config, directory)
    return run_with_callbacks(
        invocation.config,
        invocation.flags.config_name,
        directory,
        lambda _: _run_job(job, settings),
    )


def _run_job(job: Job, settings: Settings) -> int:
    if (previous := Job.read(job.directory)) and previous.status == "RUNNING":
        with lock_directory(job.directory):
            _close_killed_job(job.directory, connect(settings.tracking))
    _check_directory(job, settings)
    prepared_job = prepare_job(job, in_sweep=False)
    logger = connect(settings.tracking)
    with lock_directory(job.directory):
        # By now all inputs are known, and another process may have written here.
        _check_directory(job, settings)
        close_orphaned_runs(logger, job.directory)
        with track_run(job, settings.tracking):
            job.write()
            prepared_job.run_stages()
    _print_results(job)
    if not job.is_logged:
        suggest_log_stage(job)
    return 0 if job.is_logged else 1


def _close_killed_job(directory: Path, logger: MlflowLogger) -> None:
    """The caller holds the lock of `directory`, so a RUNNING record there has no process."""
    if (job := Job.read(directory)) and job.status == "RUNNING":
        sync_run(job, logger)
        if job.is_sweep:
            logger.kill_child_runs(job.run_id)


def _check_directory(job: Job, settings: Settings) -> None:
    previous = Job.read(job.directory)
    check_outputs(job, settings)
    check_overwrite(job, settings, previous)


def _print_results(job: Job) -> None:
    names = [name for name in _PRINTED_METRICS if name in job.metrics]
    names += [name for name in ("unfamiliar_rows", "lost_rows") if job.metrics.get(name)]
    terminal.print_table([job.name, ""], [(name, job.metrics[name]) for name in names])
    terminal.print_message(f"Results: {job.directory}\n  {', '.join(sorted(job.files))}")
    if job.is_logged:
        terminal.print_message(f"MLflow run: {job.run_id}")
    if job.is_logged and MODEL_DIRECTORY in job.files:
        terminal.print_message(f"  its model: runs:/{job.run_id}/{MODEL_DIRECTORY}")
