"""Hydra's own job options, for single jobs and sweeps."""

from pathlib import Path

import pytest

from tests.pipeline.harness import COMMAND, PLUGINS, start_process

CALLBACK = "+hydra.callbacks.events._target_=custom_components.RecordingCallback"
JOB = [*PLUGINS, "filter=gated", "dataset=csv", "dataset.train=train.csv", "save.figures=false"]
SWEEP = ["-m", "seed=0,1"]
CHDIR = ["hydra.job.chdir=true", "output_dir=out"]


def assert_filter_ran_in_job_directory(store, run_count):
    assert store.list_statuses() == ["FINISHED"] * run_count
    tags = store.list_runs()[-1].data.tags
    assert tags["chosen.working_directory"] == tags["output_dir"]
    assert Path(tags["output_dir"]).is_relative_to(Path("out").resolve())
    assert list(Path().rglob("mlflow.db")) == [Path("mlflow.db")]


@pytest.mark.parametrize(("arguments", "run_count"), [([], 1), (SWEEP, 3)], ids=["job", "sweep"])
def test_chdir_keeps_relative_paths_and_runs_filter_in_job_directory(
    kregbayes, store, directory, arguments, run_count
):
    kregbayes(JOB, arguments, CHDIR)
    assert Path.cwd() == directory
    assert_filter_ran_in_job_directory(store, run_count)


@pytest.mark.extended
def test_chdir_applies_to_joblib_workers(store):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    with start_process([*COMMAND, *JOB, *SWEEP, *launcher, *CHDIR]) as process:
        assert process.wait() == 0, process.stdout.read()
    assert_filter_ran_in_job_directory(store, 3)


@pytest.mark.parametrize(("file", "status"), [("train.csv", "COMPLETED"), ("absent.csv", "FAILED")])
def test_callbacks_fire_in_order_for_single_job(kregbayes, file, status):
    options = f"seed=4 output_dir=out +hydra.job.env_set.MARKER=set dataset.train={file}"
    result = kregbayes(JOB, CALLBACK, options, status=int(status == "FAILED"))
    assert Path("events.txt").read_text().splitlines() == [
        *("run_start|4", "job_start|out|True|set", f"job_end|{status}", f"run_end|{status}")
    ]
    assert len(result.err.splitlines()) == (status == "FAILED")
