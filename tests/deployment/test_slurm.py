"""Sweeps through submitit, on a real one-node Slurm that listens on loopback alone."""

import secrets
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from tests.deployment.programs import (
    IS_ROOT,
    SCRIPTS,
    build_environment,
    find_program,
    run_command,
    skip_or_fail,
)
from tests.pipeline.harness import PLUGINS, find_free_port, start_process, wait_until

pytestmark = pytest.mark.extended

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=batch Nodes=ALL Default=YES GraceTime=120
PartitionName=requeue Nodes=ALL PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
SWEEP = ["-m", "filter=kf,pkbr", "seed=0,1", "dataset.train_size=200"]


@pytest.fixture(scope="module")
def cluster():
    """The environment in which Slurm's commands find this cluster."""
    munged, slurmctld, slurmd = (
        find_program("Slurm", name) for name in ("munged", "slurmctld", "slurmd")
    )
    if not IS_ROOT:
        skip_or_fail("Slurm's node daemon needs root.")
    with ExitStack() as stack:
        # A socket's path must be short.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)
        host, ports = socket.gethostname().partition(".")[0], (find_free_port(), find_free_port())
        if socket.gethostbyname(host) != "127.0.0.1":
            skip_or_fail(f"Slurm listens at the address of {host}, which is not 127.0.0.1.")
        configuration = directory / "slurm.conf"
        configuration.write_text(CONFIGURATION.format(host=host, ports=ports, directory=directory))
        variables = build_environment(SLURM_CONF=str(configuration))
        (directory / "munge.key-file").touch(0o600)
        (directory / "munge.key-file").write_bytes(secrets.token_bytes(128))
        files = ("socket", "key-file", "pid-file", "seed-file")
        paths = (f"--{name}={directory}/munge.{name}" for name in files)
        munge = stack.enter_context(start_process([munged, "--foreground", *paths]))
        wait_until((directory / "munge.socket").exists, munge)
        for daemon in (slurmctld, slurmd):
            process = stack.enter_context(start_process([daemon, "-D"], env=variables))
        wait_until(
            lambda: run_command("sinfo", "-ho", "%t", env=variables).strip() == "idle", process
        )
        yield variables


def test_slurm_sweep_equals_local_sweep(cluster, tmp_path):
    launchers = {"cluster": "submitit_slurm", "local": "basic"}
    for name, launcher in launchers.items():
        arguments = [*SWEEP, f"hydra/launcher={launcher}", f"output_dir={name}"]
        run_command(SCRIPTS / "kregbayes", *arguments, cwd=tmp_path, env=cluster)
    cluster_jobs, local_jobs = (pd.read_csv(tmp_path / name / "jobs.csv") for name in launchers)
    assert list(cluster_jobs.status) == ["FINISHED"] * 4
    assert sorted(cluster_jobs.mse) == sorted(local_jobs.mse)
    wait_until(lambda: not run_command("squeue", "--noheader", env=cluster))
    states = run_command("squeue", "--noheader", "--array", "--states=all", "-o", "%T", env=cluster)
    assert states.split() == ["COMPLETED"] * 4


def test_other_jobs_finish_when_slurm_cancels_one(cluster, tmp_path):
    arguments = [*PLUGINS, "-m", "dataset=walk", "filter=gated", "filter.blocking_seed=0"]
    arguments += ["seed=range(4)", "output_dir=sweep", "hydra/launcher=submitit_slurm"]
    with start_process([SCRIPTS / "kregbayes", *arguments], cwd=tmp_path, env=cluster) as sweep:
        wait_until(lambda: len(list(tmp_path.glob("waiting-*"))) == 2, sweep)
        first = min(
            run_command("squeue", "-h", "--states=running", "-o", "%i", env=cluster).split()
        )
        run_command("scancel", first, env=cluster)
        wait_until(
            lambda: first not in run_command("squeue", "-h", "-o", "%i", env=cluster).split()
        )
        (tmp_path / "go").touch()
        output, _ = sweep.communicate()
    assert sweep.returncode == 1
    assert "Traceback" not in output
    statuses = pd.read_csv(tmp_path / "sweep" / "jobs.csv").status
    assert sorted(statuses) == ["FINISHED"] * 3 + ["KILLED"], output


@pytest.mark.parametrize("partition", ["batch", "requeue"], ids=["grace-time", "immediate"])
def test_preempted_job_is_requeued_and_finishes(cluster, tmp_path, partition):
    arguments = [*PLUGINS, "-m", "dataset=walk", "filter=gated", "filter.blocking_seed=0"]
    arguments += ["output_dir=sweep", "hydra/launcher=submitit_slurm"]
    arguments += [f"hydra.launcher.partition={partition}"]

    def get_job_state():
        return run_command("squeue", "-h", "-p", partition, "-o", "%T", env=cluster).strip()

    with start_process([SCRIPTS / "kregbayes", *arguments], cwd=tmp_path, env=cluster) as sweep:
        wait_until(lambda: list(tmp_path.glob("waiting-*")), sweep)
        job_id = run_command("squeue", "-h", "-o", "%i", env=cluster).strip()
        run_command(
            "sbatch", "-p", "urgent", "-c", "2", "--wrap", "true", cwd=tmp_path, env=cluster
        )
        if partition == "batch":
            # The grace time starts with SIGTERM. Slurm's own default sends no SIGUSR2 after it.
            time.sleep(20)
            run_command("scancel", "--signal=USR2", job_id, env=cluster)
        wait_until(lambda: get_job_state() == "PENDING", sweep)
        (tmp_path / "go").touch()
        # Slurm would hold a requeued job for two minutes.
        run_command("scontrol", "update", f"JobId={job_id}", "StartTime=now", env=cluster)
        output, _ = sweep.communicate()
    assert sweep.returncode == 0 and "retrying" not in output, output
    assert list(pd.read_csv(tmp_path / "sweep" / "jobs.csv").status) == ["FINISHED"]
