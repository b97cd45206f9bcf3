"""Signals, killed processes and unreachable stores, tested with real processes."""

import json
import os
import resource
import shlex
import shutil
import signal
import socket
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd
import pytest

from kregbayes import KalmanFilter, load
from tests.pipeline.harness import (
    COMMAND,
    PLUGINS,
    find_free_port,
    start_mlflow_service,
    start_process,
    wait_until,
)

GATED = [*PLUGINS, "filter=gated", "save.figures=false"]
SWEEP = [*GATED, "-m", "seed=0,1,2,3", "filter.blocking_seed=1", "output_dir=out"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def wait_until_blocked(process, jobs=1):
    wait_until(lambda: len(list(Path().glob("waiting-*"))) >= jobs, process)


@pytest.mark.extended
def test_eight_concurrent_jobs_initialize_new_store(request):
    Path("mlflow.db").unlink()
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                start_process([*COMMAND, "filter=kf", f"seed={n}", "save.figures=false"])
            )
            for n in range(8)
        ]
        for process in processes:
            assert process.wait() == 0, process.stdout.read()
    assert request.getfixturevalue("store").list_statuses() == ["FINISHED"] * 8
    assert len(list(Path("outputs").glob("*/model"))) == 8


@pytest.mark.parametrize(
    ("arguments", "send_signal", "signal_number", "waiting", "finished"),
    [
        ([*GATED, "filter.blocking_seed=0"], os.kill, signal.SIGTERM, 1, 0),
        (SWEEP, os.killpg, signal.SIGINT, 1, 1),
        pytest.param(SWEEP + JOBLIB, os.killpg, signal.SIGINT, 2, 1, marks=pytest.mark.extended),
        (SWEEP + JOBLIB, os.kill, signal.SIGTERM, 2, 1),
    ],
    ids=["job-sigterm", "sweep-ctrl-c", "joblib-ctrl-c", "joblib-sigterm"],
)
def test_signal_marks_open_runs_killed(
    store, arguments, send_signal, signal_number, waiting, finished
):
    with start_process([*COMMAND, *arguments]) as process:
        wait_until_blocked(process, waiting)
        wait_until(lambda: store.list_statuses().count("FINISHED") == finished, process)
        send_signal(process.pid, signal_number)
        output = process.communicate()[0]
    assert process.returncode == 128 + signal_number and "Traceback" not in output, output
    killed = waiting + ("-m" in arguments)
    assert store.list_statuses() == ["FINISHED"] * finished + ["KILLED"] * killed


@pytest.mark.extended
def test_cancelling_one_cluster_job_does_not_stop_others(store):
    sweep = [*GATED, "-m", "seed=1,0", "filter.blocking_seed=1", "hydra/launcher=submitit_local"]
    with start_process([*COMMAND, *sweep]) as process:
        wait_until_blocked(process)
        os.kill(int(next(Path().glob("waiting-*")).name.removeprefix("waiting-")), signal.SIGTERM)
        output = process.communicate()[0]
    assert process.returncode == 1 and "1 of 2 jobs failed" in output, output
    assert store.list_statuses() == ["FAILED", "FINISHED", "KILLED"]


@pytest.mark.extended
def test_killed_worker_fails_only_job_that_is_killed_again(kregbayes, store):
    sweep = [*SWEEP, "filter.kill_seed=2"]
    Path("fatal").touch()
    with start_process([*COMMAND, *sweep, *JOBLIB]) as process:
        wait_until_blocked(process, 2)
        os.kill(int(next(Path().glob("waiting-*")).name.removeprefix("waiting-")), signal.SIGKILL)
        wait_until_blocked(process, 3)
        Path("go").touch()
        output = process.communicate()[0]
    assert process.returncode == 1 and "1 of 4 jobs failed" in output, output
    assert "Traceback" not in output
    assert store.list_statuses() == ["FAILED"] * 2 + ["FINISHED"] * 3
    (failed,) = (run for run in store.list_runs()[1:] if run.info.status == "FAILED")
    assert failed.data.tags["seed"] == "2" and "memory" in failed.data.tags["error"]
    assert pd.read_csv("out/leaderboard.csv")[["runs", "failed"]].to_numpy().tolist() == [[3, 1]]
    Path("fatal").unlink()
    assert kregbayes(sweep, "resume=true").out.count("skipped") == 3
    assert list(pd.read_csv("out/leaderboard.csv")["runs"]) == [4]


def test_resume_after_sigkill_closes_orphaned_runs(kregbayes, store):
    with start_process([*COMMAND, *SWEEP]) as process:
        wait_until_blocked(process)
        assert "locked by another process" in kregbayes(SWEEP, "resume=true", status=1).err
    assert store.list_statuses() == ["FINISHED", "RUNNING", "RUNNING"]
    Path("go").touch()
    assert kregbayes(SWEEP, "resume=true").out.count("skipped") == 1
    assert store.list_statuses() == ["FINISHED"] * 5 + ["KILLED"]
    assert list(pd.read_csv("out/leaderboard.csv")["runs"]) == [4]


@pytest.mark.parametrize(
    ("options", "is_deleted"),
    [([], False), (["output_dir=out"], False), (["output_dir=out"], True), (["-m"], False)],
    ids=["default-directory", "same-directory", "deleted-directory", "sweep"],
)
def test_repeated_command_marks_killed_run_and_not_running_one(
    kregbayes, store, options, is_deleted
):
    job = [*GATED, "filter.blocking_seed=1"]
    run_count = 1 + ("-m" in options)
    with start_process([*COMMAND, *job, *options, "seed=1"]) as process:
        wait_until_blocked(process)
        kregbayes(job, "seed=0")
        assert store.list_statuses() == ["FINISHED"] + ["RUNNING"] * run_count
    if is_deleted:
        shutil.rmtree("out")
    Path("go").touch()
    kregbayes(job, options, "seed=1")
    assert store.list_statuses() == ["FINISHED"] * (1 + run_count) + ["KILLED"] * run_count


def test_running_run_of_another_host_is_not_marked_killed(kregbayes, store):
    tags = {
        "mlflow.source.name": "kregbayes",
        "host": "other",
        "output_dir": str(Path.cwd() / "out"),
    }
    store.client.create_run(store.client.create_experiment("kregbayes"), tags=tags)
    kregbayes(GATED, "output_dir=out")
    assert store.list_statuses() == ["FINISHED", "RUNNING"]


@pytest.mark.extended
def test_sigterm_before_sigusr2_requeues_cluster_job(store):
    sweep = [*GATED, "-m", "filter.blocking_seed=0", "hydra/launcher=submitit_local"]
    with start_process([*COMMAND, *sweep]) as process:
        wait_until_blocked(process)
        worker_id = int(next(Path().glob("waiting-*")).name.removeprefix("waiting-"))
        os.kill(worker_id, signal.SIGTERM)
        time.sleep(0.5)
        os.kill(worker_id, signal.SIGUSR2)
        wait_until_blocked(process, 2)
        Path("go").touch()
        output = process.communicate()[0]
    assert process.returncode == 0 and "retrying" not in output, output
    assert store.list_statuses() == ["FINISHED"] * 2


@pytest.mark.parametrize(("timeout", "expected"), [(None, 4), ("1", 1), ("77", 77)])
def test_first_request_uses_user_timeout(kregbayes, monkeypatch, timeout, expected):
    name = "MLFLOW_HTTP_REQUEST_TIMEOUT"
    monkeypatch.setenv(name, timeout) if timeout else monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    connections = []

    def record_connection(event, arguments):
        if event == "socket.connect" and arguments[1] == ("127.0.0.1", port):
            connections.append(arguments[0].gettimeout())

    port = find_free_port()
    sys.addaudithook(record_connection)
    kregbayes(f"filter=kf tracking.uri=http://127.0.0.1:{port}", status=1)
    assert connections == [expected] and os.environ.get(name) == timeout


@pytest.mark.parametrize("accepts_connection", [False, True], ids=["refuses", "never-responds"])
def test_unreachable_server_is_reported_before_training(kregbayes, accepts_connection):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if accepts_connection:
            server.listen()
        host_and_port = f"127.0.0.1:{server.getsockname()[1]}"
        result = kregbayes(f"filter=kf tracking.uri=http://ann:hunter2@{host_and_port}", status=1)
    assert host_and_port in result.err and "hunter2" not in result.err
    assert len(result.err.splitlines()) == 1
    assert "Training" not in result.out and not Path("outputs").exists()


def test_unreachable_database_is_reported_without_retries_or_password(kregbayes, caplog):
    tracking_uri = f"postgresql://ann@127.0.0.1:{find_free_port()}/runs?password=hunter2"
    with caplog.at_level("WARNING", "mlflow.store.db.utils"):
        result = kregbayes(f"filter=kf tracking.uri={tracking_uri}", status=1)
    assert "refused" in result.err and "hunter2" not in result.err
    assert "retried" not in result.err + caplog.text and not Path("outputs").exists()


@pytest.mark.parametrize(
    ("revision", "suggestion"),
    [("f4a9b2c7d1e6", "mlflow db upgrade 'sqlite:///"), ("future", "Upgrade the mlflow package")],
    ids=["older", "newer"],
)
def test_database_of_another_mlflow_version_is_not_migrated(kregbayes, store, revision, suggestion):
    store.client.create_run("0")
    shutil.copy("mlflow.db", "other.db")
    with closing(sqlite3.connect("other.db", autocommit=True)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = ?", [revision])
        # MLflow migrates by itself if a table is missing.
        connection.execute("DROP TABLE trace_tags")
    expected = Path("other.db").read_bytes()
    assert suggestion in kregbayes("filter=kf tracking.uri=sqlite:///other.db", status=1).err
    assert Path("other.db").read_bytes() == expected


def test_server_outage_loses_no_results_and_leaks_no_password(kregbayes, store, monkeypatch):
    # Each failed request is still retried, without MLflow's back-off of over four seconds.
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    port = find_free_port()
    tracking_uri = f"tracking.uri=http://ann:secret hunter2@127.0.0.1:{port}"
    server = ["server", "--backend-store-uri", store.uri, "--artifacts-destination", "files"]
    job = [*GATED, tracking_uri, "filter.blocking_seed=0", "output_dir=one job"]
    sweep = [*GATED, tracking_uri, "-m", "seed=0,1,2", "filter.blocking_seed=1", "output_dir=sweep"]
    with ExitStack() as stack:
        with start_mlflow_service(server, port, "health"):
            processes = []
            for count, arguments in enumerate([job, sweep], start=1):
                processes.append(stack.enter_context(start_process([*COMMAND, *arguments])))
                wait_until_blocked(processes[-1], count)
        Path("go").touch()
        output = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [1, 1]
    assert len(pd.read_csv("one job/estimates.csv")) == 200
    assert list(pd.read_csv("sweep/leaderboard.csv")["runs"]) == [3]

    with start_mlflow_service(server, port, "health"):
        for text in list(output):
            (suggestion,) = (line for line in text.splitlines() if "stage=log" in line)
            result = kregbayes(shlex.split(suggestion)[1:], GATED, [tracking_uri])
            output += [result.out, result.err]
    assert store.list_statuses() == ["FINISHED"] * 5
    assert store.list_runs()[0].data.metrics == json.loads(Path("one job/metrics.json").read_text())
    assert len(list(Path("files").glob("*/*/artifacts/model/MLmodel"))) == 4
    assert not any("hunter2" in text or "Traceback" in text for text in output)
    assert not [p for p in Path().rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


@pytest.mark.parametrize("is_killed", [False, True], ids=["disk-full", "killed"])
def test_failed_save_keeps_previous_model_loadable(kregbayes, store, is_killed):
    kregbayes("filter=kf output_dir=out save.figures=false")
    # Above this size the kernel rejects a write or, unless its signal is ignored, kills the writer.
    size_limit = 20_000_000
    prelude = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); " * is_killed

    def set_limits():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    arguments = [
        *GATED,
        f"filter.padding_size={size_limit // 4}",
        "output_dir=out",
        "overwrite=true",
    ]
    command = [sys.executable, "-c", prelude + COMMAND[-1], *arguments]
    with start_process(command, preexec_fn=set_limits) as process:
        output = process.communicate()[0]
    assert process.returncode == (-signal.SIGXFSZ if is_killed else 1)
    assert is_killed or ("too large" in output and store.list_statuses() == ["FAILED", "FINISHED"])
    assert type(load("out/model")) is KalmanFilter
