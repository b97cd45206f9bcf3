"""Runs that are RUNNING in the store although their process is gone, as after SIGKILL."""

import socket
from contextlib import suppress
from pathlib import Path

from kregbayes.errors import InputError
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.locking import is_locked
lazy from kregbayes.pipeline.tracking.logger import MlflowLogger


def close_orphaned_runs(logger: MlflowLogger, locked_directory: Path) -> None:
    """Mark as KILLED the experiment's jobs and sweeps that no longer hold their directory's lock.

    The caller holds the lock of `locked_directory`, and has not opened its own run yet.
    """
    for run_id, tags in logger.list_running_runs().items():
        directory = Path(tags["output_dir"])
        # If the directory cannot be read, nothing is known of the process.
        with suppress(OSError, InputError):
            # On another host, the same path is another directory unless it has this run's record.
            is_visible = tags.get("host") == socket.gethostname() or (
                (record := Job.read(directory)) is not None and record.run_id == run_id
            )
            if is_visible and (directory == locked_directory or not is_locked(directory)):
                logger.kill_run(run_id)
