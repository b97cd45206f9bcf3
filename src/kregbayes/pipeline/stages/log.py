"""stage=log: log the saved results of a job or a sweep to MLflow."""

from pathlib import Path

from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.invocation import Invocation
from kregbayes.pipeline.config.overrides import index_overrides
from kregbayes.pipeline.config.settings import Tracking, read_settings
from kregbayes.pipeline.job import RECORD_NAME, Job
from kregbayes.pipeline.output.locking import lock_directory
from kregbayes.pipeline.output.manifest import Manifest
from kregbayes.pipeline.output.names import REPORT_DIRECTORY
from kregbayes.pipeline.stages.execution import import_filter, resolve_config
from kregbayes.pipeline.tracking.lifecycle import sync_run
lazy from kregbayes.pipeline.tracking.logger import connect


def run_log_stage(invocation: Invocation) -> int:
    settings = read_settings(resolve_config(invocation.config))
    job = Job.read(Path(settings.output_dir or "").expanduser().resolve())
    if job is None:
        raise InputError(
            f"output_dir={settings.output_dir} has no results: it lacks {RECORD_NAME}."
        )
    requested = index_overrides(invocation.flags.overrides)
    changes = {key: value for key, value in settings.tracking if f"tracking.{key}" in requested}
    logger = connect(Tracking(**(job.config["tracking"] | changes)))
    import_filter(settings)
    with lock_directory(job.directory):
        sync_run(job, logger)
        if job.is_sweep:
            warn_of_unlisted_files(job)
            logger.kill_child_runs(job.run_id)
            for child in job.list_children():
                child.parent_id = job.run_id
                sync_run(child, logger)
    terminal.print_message(f"Logged {job.directory} as MLflow run {job.run_id}")
    return 0


def warn_of_unlisted_files(parent: Job) -> None:
    """Name the files in `report/` that are not uploaded, since the manifest does not list them."""
    if REPORT_DIRECTORY in parent.files:
        listed_names = Manifest.read(parent.directory).digests
        for path in sorted(filter(Path.is_file, (parent.directory / REPORT_DIRECTORY).rglob("*"))):
            if path.relative_to(parent.directory).as_posix() not in listed_names:
                terminal.print_warning(
                    f"{path} is not a known output of the sweep; it is not uploaded."
                )
