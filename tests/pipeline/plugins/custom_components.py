"""A custom data set, filters, reports and callback, which the tests load with -cd."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from hydra.experimental.callback import Callback
from threadpoolctl import threadpool_info

from kregbayes import KalmanFilter
from kregbayes.datasets.recording import Dataset, Recording
from kregbayes.errors import InputError
from kregbayes.pipeline.plotting import create_figure
from kregbayes.storage import stored


@dataclass(frozen=True)
class Walk:
    rows: int = 200

    def load(self, seed, *, train=True, test=True):
        rng = np.random.default_rng(seed)

        def simulate_recording():
            x = np.cumsum(rng.normal(size=self.rows))
            noisy = x + rng.normal(size=self.rows)
            return Recording(pd.DataFrame({"reading": noisy}), pd.DataFrame({"x": x}))

        return Dataset(simulate_recording(), simulate_recording())


@stored
@dataclass(kw_only=True, eq=False)
class GatedFilter(KalmanFilter):
    """From seed `blocking_seed` on, fitting waits until the working directory has a file named go.

    At seed `kill_seed`, the process is then killed if the directory has a file named fatal.
    """

    seed: int = 0
    blocking_seed: int = 1000
    kill_seed: int = 1000
    padding_size: int = 0

    def _fit(self, runs):
        if self.seed >= self.blocking_seed and not Path("go").exists():
            Path(f"waiting-{os.getpid()}").touch()
            while not Path("go").exists():
                time.sleep(0.02)
        if self.seed == self.kill_seed and Path("fatal").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        self.padding_ = np.zeros(self.padding_size)
        self.choices_ = {
            "rows": sum(map(len, runs)),
            "threads": max(pool["num_threads"] for pool in threadpool_info()),
            "working_directory": str(Path.cwd()),
            "weight of [a@b+c=d]": 1,
        }
        super()._fit(runs)


@stored
@dataclass(kw_only=True, eq=False)
class FailingFilter(KalmanFilter):
    """Raises `error_type` in its parameter check, or when fitted on fewer than all 300 rows."""

    error_type: str = "ValueError"
    fails_in_check: bool = False

    def raise_error(self):
        types = InputError, OSError, ValueError, np.linalg.LinAlgError
        raise {type_.__name__: type_ for type_ in types}[self.error_type]("injected failure")

    def check_parameters(self):
        if self.fails_in_check:
            self.raise_error()

    def _fit(self, runs):
        if sum(map(len, runs)) < 300:
            self.raise_error()
        super()._fit(runs)


def report(jobs, directory):
    with create_figure(directory / "curves.png") as figure:
        axes = figure.subplots()
        for job in jobs:
            axes.plot(*zip(*job.curve, strict=True))
    return pd.DataFrame({"seed": job.config["seed"], "mse": job.metrics["mse"]} for job in jobs)


def write_text_report(jobs, directory):
    (directory / "seeds.txt").write_text(" ".join(job.tags["seed"] for job in jobs))
    return pd.DataFrame({"job_count": [len(jobs)]})


class RecordingCallback(Callback):
    """Appends each event to events.txt in the directory where the command was started."""

    def __init__(self):
        self.path = Path("events.txt").resolve()

    def record_event(self, *fields):
        with self.path.open("a") as file:
            print(*fields, sep="|", file=file)

    def on_run_start(self, config, **_):
        self.record_event("run_start", config.seed)

    def on_job_start(self, config, **_):
        directory = Path(config.hydra.runtime.output_dir)
        self.record_event("job_start", directory.name, directory.is_dir(), os.getenv("MARKER"))

    def on_job_end(self, config, job_return, **_):
        self.record_event("job_end", job_return.status.name)

    def on_run_end(self, config, job_return, **_):
        self.record_event("run_end", job_return.status.name)
