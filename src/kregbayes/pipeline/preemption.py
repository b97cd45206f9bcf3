"""Distinguish the SIGTERM that precedes a preemption from the one that cancels a job.

Slurm sends SIGTERM in both cases. On preemption SIGUSR2 follows, on which submitit requeues the
job, so the job must continue until then.
"""

import os
import signal
import subprocess
import threading

# Below the 30 seconds that Slurm leaves, by default, between SIGTERM and SIGKILL.
_DELAY_SECONDS = 10.0
_QUERY_TIMEOUT_SECONDS = 10.0

_cancelled = threading.Event()


def is_cluster_job() -> bool:
    return "SUBMITIT_EXECUTOR" in os.environ


def defer_sigterm() -> bool:
    """Whether to ignore a SIGTERM. It is sent again if the job turns out to be cancelled."""
    if not is_cluster_job() or _cancelled.is_set():
        return False
    timer = threading.Timer(_DELAY_SECONDS, _terminate_if_cancelled)
    timer.daemon = True
    timer.start()
    return True


def _terminate_if_cancelled() -> None:
    if os.environ["SUBMITIT_EXECUTOR"] != "slurm" or not _is_scheduled_by_slurm():
        _cancelled.set()
        os.kill(os.getpid(), signal.SIGTERM)


def _is_scheduled_by_slurm() -> bool:
    """Whether the job is in its preemption grace time, or Slurm has requeued it already."""
    try:
        command = ["scontrol", "--oneliner", "show", "job", os.environ["SLURM_JOB_ID"]]
        output = subprocess.check_output(command, text=True, timeout=_QUERY_TIMEOUT_SECONDS)
    except OSError, subprocess.SubprocessError:
        return False
    # An array's last job has the array's id, for which scontrol lists all of its jobs.
    prefix = f"JobId={os.environ['SLURM_JOB_ID']} "
    fields = next((line.split() for line in output.splitlines() if line.startswith(prefix)), [])
    next_restart_count = int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1
    return "JobState=RUNNING" in fields or f"Restarts={next_restart_count}" in fields
