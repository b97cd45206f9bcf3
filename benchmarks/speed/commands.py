"""The wall time of commands, each in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.features import write_toy_table
from benchmarks.speed.measuring import measure_min_seconds, print_table

COMMAND = str(Path(sys.executable).with_name("kregbayes"))
ROW_COUNTS = 1000, 100_000  # dominated by start-up, and by the data


def _measure_command(directory, *arguments, repeats=1, expects_failure=False):
    def run_command():
        result = subprocess.run(arguments, cwd=directory, capture_output=True, text=True)
        if bool(result.returncode) != expects_failure:
            raise RuntimeError(
                f"{arguments} exited with status {result.returncode}: {result.stderr}"
            )

    return measure_min_seconds(run_command, repeats)


def report_startup():
    with tempfile.TemporaryDirectory() as directory:

        def measure_import(modules):
            return _measure_command(directory, sys.executable, "-c", f"import {modules}", repeats=7)

        def measure_sweep(job_count):
            small_job = "filter=kf", "dataset.train_size=100", "dataset.test_size=10"
            return _measure_command(
                directory, COMMAND, "-m", *small_job, f"seed=range({job_count})", repeats=2
            )

        invalid_job = COMMAND, "filter=pkbr", "filter.prior_ridge=-1"
        rows = {
            "`import kregbayes`": measure_import("kregbayes"),
            "`import numpy, scipy, numba`": measure_import("numpy, scipy, numba"),
            "`kregbayes --help`": _measure_command(directory, COMMAND, "--help", repeats=3),
            "an invalid value": _measure_command(
                directory, *invalid_job, repeats=3, expects_failure=True
            ),
            "each additional small job in a sweep": (measure_sweep(22) - measure_sweep(2)) / 20,
        }
    print_table(["Operation", "Seconds"], rows.items())


def report_jobs():
    dataset = "dataset=csv", "dataset.periods={state_theta:6.283185}"
    inference = *dataset, "model=out/model", "dataset.test=test.csv"
    output = "output_dir=out", "overwrite=true"
    training = *dataset, "stage=train", "dataset.train=train.csv", *output
    commands = {
        "train, with figures": training,
        "evaluate, with figures": ("stage=evaluate", *inference),
        "evaluate, without figures": ("stage=evaluate", "save.figures=false", *inference),
        "predict": ("stage=predict", *inference),
        "predict, smoothing": ("stage=predict", "smooth=true", *inference),
        "predict, then forecast 100 steps": ("stage=predict", "forecast=100", *inference),
    }
    columns = []
    with tempfile.TemporaryDirectory() as directory:
        default_seconds = _measure_command(directory, COMMAND)
        print(f"The default job, with a new store: {default_seconds:.1f} s.\n")
        for row_count in ROW_COUNTS:
            for seed, split in enumerate(("train", "test")):
                write_toy_table(Path(directory) / f"{split}.csv", row_count, seed)
            columns.append(
                [_measure_command(directory, COMMAND, *job) for job in commands.values()]
            )
    header = ["Job, with MLflow logging", *(f"{row_count:,} rows, s" for row_count in ROW_COUNTS)]
    print_table(header, zip(commands, *columns, strict=True))
