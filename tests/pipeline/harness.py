"""Real stores, servers and processes for the pipeline's tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import requests

PLUGINS = ["-cd", str(Path(__file__).parent / "plugins")]
COMMAND = [
    sys.executable,
    "-c",
    "import sys; from kregbayes.pipeline.command import main; sys.exit(main())",
]


def simulate_table(row_count, seed):
    """A driven two-column state with three noisy sensors, in two sequences."""
    rng = np.random.default_rng(seed)
    controls, states = rng.normal(size=row_count), np.zeros((row_count, 2))
    for row in range(1, row_count):
        states[row] = 0.9 * states[row - 1] + [0.3 * controls[row], 0] + 0.2 * rng.normal(size=2)
    observations = states @ [[1, 0, 1], [0, 1, -1]] + 0.2 * rng.normal(size=(row_count, 3))
    return pd.DataFrame(
        {
            "sequence": np.arange(row_count) >= row_count // 2,
            "time": np.arange(row_count) * 0.5,
            "state_x": states[:, 0],
            "state_y": states[:, 1],
            "obs_a": observations[:, 0],
            "obs_b": observations[:, 1],
            "obs_count": np.round(10 * observations[:, 2]).astype(int),
            "ctrl_push": controls,
        }
    ).astype({"sequence": int})


def write_files(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read_files(directory):
    """The content of each file by its relative path, without the store and the manifests."""
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if path.is_file() and ".kregbayes" not in path.parts and "mlflow.db" not in name
    }


def list_artifacts(run):
    """The relative paths of all artifacts of a run in a local store."""
    return set(read_files(Path.from_uri(run.info.artifact_uri)))


def wait_until(condition, process=None):
    """Poll `condition`. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + 240
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_process(command, **options):
    """A process in a group of its own, none of which outlives the block."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **(output | options)) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_mlflow_service(arguments, port, health):
    """`mlflow ARGUMENTS` on loopback, once its `health` path responds."""
    variables = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    command = [sys.executable, "-m", "mlflow", *arguments, "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]

    def is_healthy():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/{health}", timeout=60).ok

    with (
        Path(f"service-{port}.log").open("w") as log,
        start_process(command, env=variables, stdout=log) as process,
    ):
        wait_until(is_healthy, process)
        yield process
