"""The lifecycle of a run: its start, its final status, and later synchronisation with the store."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.settings import Tracking
from kregbayes.pipeline.errors import TrackingError, format_error
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.signals import defer_signals, handle_signals
lazy from kregbayes.pipeline.tracking.logger import MlflowLogger, connect

_INTERRUPTED = "The run was interrupted."


@contextmanager
def track_run(job: Job, tracking: Tracking, *, requires_store: bool = True) -> Iterator[None]:
    """Run the block as `job`. If the store becomes unreachable, `is_logged` stays False.

    With `needs_store=False`, the block runs even if the store is unreachable at the start.
    """
    job.status, job.error, job.is_logged = "RUNNING", None, False
    logger = None
    try:
        with handle_signals():
            try:
                logger = connect(tracking)
                logger.start_run(job)
            except TrackingError as error:
                logger = None
                if requires_store:
                    raise
                terminal.print_warning(str(error))
            yield
        job.set_final_status("FINISHED")
    except Exception as error:
        job.set_final_status("FAILED", format_error(error))
        raise
    except BaseException:
        job.set_final_status("KILLED", _INTERRUPTED)
        raise
    finally:
        with defer_signals():
            # On a full disk, the final status must still reach the store.
            with suppress(OSError):
                job.write()
            if logger and job.run_id:
                try:
                    logger.end_run(job)
                except TrackingError as error:
                    terminal.print_warning(str(error))
                else:
                    job.is_logged = True
                    job.write()


def suggest_log_stage(job: Job) -> None:
    terminal.print_warning(
        f"The results are saved in {job.directory}, but not all are logged to MLflow. Once it is "
        "reachable, run this (with tracking.uri, if that has a password):\n"
        f"  kregbayes stage=log {shlex.quote(f'output_dir={job.directory}')}"
    )


def sync_run(job: Job, logger: MlflowLogger) -> None:
    """Complete the job's run, or create it if the store does not have it."""
    if job.is_logged and job.run_id and logger.run_exists(job.run_id):
        return
    if job.status == "RUNNING":
        job.set_final_status("KILLED", _INTERRUPTED)
    logger.start_run(job)
    job.write()
    logger.end_run(job)
    job.is_logged = True
    job.write()
