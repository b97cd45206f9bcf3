import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from omegaconf import OmegaConf
from scipy import stats

from kregbayes.pipeline import installation
from kregbayes.pipeline.installation import CONFIG_DIRECTORY
from kregbayes.pipeline.job import Job
from tests.pipeline.harness import COMMAND, PLUGINS, simulate_table, start_process

SMALL = "dataset.train_size=25"  # too few rows for a kernel filter to search


def get_parent_and_children(store):
    parent, *children = store.list_runs()
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    return parent, children


def test_grid_sweep_logs_parent_children_and_leaderboard(kregbayes, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    result = kregbayes("-m filter=kf,pkbr dataset.train_size=15,25 seed=range(3)")
    parent, children = get_parent_and_children(store)
    assert store.list_statuses() == ["FINISHED"] * 13
    assert children[-1].info.run_name == "pkbr on toy, train_size=25, seed 2"
    summary = {"leaderboard.csv", "leaderboard.png", "jobs.csv"}
    summary |= {"nmse_by_filter.png", "nmse_by_dataset.train_size.png"}
    (directory,) = Path("multirun").iterdir()
    assert store.list_files(parent) == summary <= {path.name for path in directory.iterdir()}

    leaderboard = pd.read_csv(directory / "leaderboard.csv")
    assert leaderboard["nmse"].is_monotonic_increasing and list(leaderboard["runs"]) == [3] * 4
    row = leaderboard.set_index(["filter", "dataset.train_size"]).loc["pkbr", 25]
    scores = [child.data.metrics["nmse"] for child in children[-3:]]
    assert (row["nmse"] - row["nmse_ci95"], row["nmse"] + row["nmse_ci95"]) == pytest.approx(
        tuple(stats.ttest_1samp(scores, 0).confidence_interval(0.95))
    )
    assert f"{row['nmse']:.4g} ±" in result.out


def test_failed_job_does_not_stop_other_jobs(kregbayes, store):
    result = kregbayes(SMALL, "-m filter=kbr,pkbr filter.prior_ridge=-1,1e-3", status=1)
    parent, children = get_parent_and_children(store)
    assert [child.info.status for child in children] == ["FAILED", "FINISHED"] * 2
    assert "prior_ridge must be" in children[0].data.tags["error"]
    assert "2 of 4 jobs failed" in result.err and "prior_ridge must be" in result.err
    assert parent.info.status == "FAILED" and "leaderboard.png" in store.list_files(parent)


def test_resume_runs_only_new_changed_or_failed_jobs(kregbayes, store):
    def sweep(*more, status=0):
        before = len(store.list_runs())
        files = "dataset=csv dataset.train=train.csv dataset.test=a.csv,b.csv"
        kregbayes("-m filter=kf", files, *more, status=status)
        return [run.data.params["dataset.test"] for run in store.list_runs()[max(before, 1) :]]

    simulate_table(50, seed=2).to_csv("a.csv", index=False)
    assert sweep(status=1) == ["a.csv", "b.csv"]
    simulate_table(50, seed=3).to_csv("b.csv", index=False)
    assert sweep("resume=true") == ["b.csv"]
    assert sweep("resume=true") == []
    simulate_table(50, seed=4).to_csv("a.csv", index=False)
    assert sweep("resume=true") == ["a.csv"]
    (directory,) = Path("multirun").iterdir()
    assert sweep(f"resume={directory} seed=1,0") == ["a.csv", "b.csv"]
    assert sweep(f"output_dir={directory}", status=1) == []
    parent, _ = get_parent_and_children(store)
    assert parent.info.status == "FINISHED" and "error" not in parent.data.tags
    assert list(pd.read_csv(directory / "leaderboard.csv")["runs"]) == [2, 2]


@pytest.mark.extended
def test_resume_reruns_jobs_after_code_change(kregbayes):
    sweep = "-m filter=kf seed=0 output_dir=out resume=true"
    kregbayes(sweep)
    assert "skipped" in kregbayes(sweep).out
    shutil.copytree(Path(installation.__file__).parents[1], "kregbayes")
    shutil.copytree(CONFIG_DIRECTORY, "kregbayes/conf", dirs_exist_ok=True)
    with Path("kregbayes/pipeline/stages/metrics.py").open("a") as source:
        source.write("_CURVE_POINT_COUNT = 3\n")
    # Python finds the copy in the working directory first.
    with start_process([*COMMAND, *sweep.split()]) as process:
        assert process.wait() == 0, process.stdout.read()
    (job,) = Job.read(Path("out")).list_children()
    assert len(job.curve) == 3


@pytest.mark.parametrize(
    "recipe", [path.stem for path in (CONFIG_DIRECTORY / "sweep").glob("*.yaml")]
)
@pytest.mark.extended
def test_search_writes_runnable_best_config(kregbayes, store, recipe):
    simulate_table(60, seed=0).to_csv("train.csv", index=False)
    search = f"-m sweep={recipe} hydra.sweeper.n_trials=4 output_dir=search"
    result = kregbayes(search, "dataset=csv dataset.train=train.csv")
    _, children = get_parent_and_children(store)
    best = min(child.data.metrics["validation_nmse"] for child in children)
    assert len(children) == 4
    assert OmegaConf.load("search/optimization_results.yaml").best_value == best
    kregbayes(search, "dataset=csv dataset.train=train.csv resume=true")
    assert len(store.list_runs()) == 5
    (again,) = (line for line in result.out.splitlines() if "-cn best" in line)
    kregbayes(shlex.split(again)[1:], "output_dir=again save.figures=false")
    assert json.loads(Path("again/metrics.json").read_text())["validation_nmse"] == best


def test_search_continues_after_failed_trials_and_rejects_test_metric(kregbayes, store):
    search = "-m sweep=ridges hydra.sweeper.n_trials=6 output_dir=search"
    assert "objective=nmse" in kregbayes(search, "objective=nmse", status=1).err
    kregbayes(search, SMALL, "filter.prior_ridge=interval(-0.1,0.05)", status=1)
    _, children = get_parent_and_children(store)
    assert {child.info.status for child in children} == {"FAILED", "FINISHED"}
    assert len(children) == 6 and OmegaConf.load("search/best.yaml").filter.prior_ridge > 0


def test_recipe_tunes_on_validation_rows_and_writes_its_report(kregbayes, store):
    kregbayes(PLUGINS, "experiment=mine output_dir=out")
    parent, children = get_parent_and_children(store)
    for child in children:
        tuning = pd.read_csv(Path(child.data.tags["output_dir"], "tuning.csv"))
        assert child.data.metrics["validation_nmse"] == pytest.approx(
            tuning["validation_nmse"].min()
        )
        assert child.data.params["filter.posterior_ridge"] == "0.01"
        assert child.data.params["filter.state_kernel.scale"] == "0.5"
        assert "model" not in store.list_files(child)
    table = pd.read_csv("multirun/mine/table.csv")
    assert list(table["mse"]) == pytest.approx([child.data.metrics["mse"] for child in children])
    assert Path("multirun/mine/curves.png").exists() and "report" in store.list_files(parent)
    kregbayes(PLUGINS, "experiment=mine seed=0 filter.posterior_ridge=0.5")
    assert store.list_runs()[-1].data.params["filter.posterior_ridge"] == "0.5"


def test_sweep_can_be_logged_to_another_store_once(kregbayes, store):
    shutil.copy("mlflow.db", "first.db")
    kregbayes("-m filter=kf seed=0,1 output_dir=out tracking.uri=sqlite:///first.db")
    assert store.list_runs() == []
    for _ in range(2):
        kregbayes("stage=log output_dir=out tracking.uri=sqlite:///mlflow.db")
    parent, children = get_parent_and_children(store)
    assert store.list_statuses() == ["FINISHED"] * 3
    assert "leaderboard.csv" in store.list_files(parent) and "model" in store.list_files(
        children[0]
    )


@pytest.mark.extended
def test_compare_ranks_the_learned_filters(kregbayes):
    simulate_table(60, seed=0).to_csv("train.csv", index=False)
    kregbayes("-m experiment=compare dataset=csv dataset.train=train.csv output_dir=out")
    leaderboard = pd.read_csv("out/leaderboard.csv")
    assert set(leaderboard["filter"]) == {"auto", "kregbayes", "pkbr", "kbr", "kf"}
    assert leaderboard["nmse"].is_monotonic_increasing and Path("out/leaderboard.png").exists()


@pytest.mark.extended
def test_parallel_jobs_use_one_thread_and_equal_single_job(kregbayes, store, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "4")
    sweep = "-m filter=pkbr,gated seed=7 dataset.train_size=200 hydra/launcher=joblib"
    with start_process([*COMMAND, *PLUGINS, *sweep.split()]) as process:
        assert process.wait() == 0, process.stdout.read()
    children = {child.data.tags["filter"]: child for child in get_parent_and_children(store)[1]}
    assert children["gated"].data.tags["chosen.threads"] == "1"
    kregbayes("filter=pkbr seed=7 dataset.train_size=200 save.figures=false")
    assert store.list_runs()[-1].data.metrics["mse"] == children["pkbr"].data.metrics["mse"]
