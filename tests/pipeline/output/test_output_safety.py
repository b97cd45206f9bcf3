"""The command replaces, deletes and uploads only the files that it wrote."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from kregbayes import KalmanFilter, load
from kregbayes.pipeline.output.manifest import Manifest
from tests.pipeline.harness import PLUGINS, list_artifacts, read_files, write_files

TRAIN = "filter=kf dataset=csv dataset.train=train.csv save.figures=false"
PREDICT = "stage=predict model=out dataset=csv save.figures=false"
RECIPE = [*PLUGINS, "experiment=mine", "seed=0", "dataset.train_size=30"]
COMPLETE_JOB = "filter=pkbr forecast=1 tune={pkbr:{prior_ridge:[0.1,0.01]}} dataset.train_size=25"
JOB_OUTPUTS = [
    *("config.yaml", "metrics.json", "job.json", "model", "model/model.json", "tuning.csv"),
    *("beta_weights.csv", "beta_weights.png", "thresholding.csv", "estimates.csv", "forecast.csv"),
    *("estimates.png", "running_error.png", "calibration.png", "embeddings.png"),
]


def assert_rejected(kregbayes, store, *arguments, message):
    """The command must fail with `message`, before it changes a file or creates a run."""
    files, run_count = read_files(Path()), len(store.list_runs())
    result = kregbayes(*arguments, status=1)
    assert message in result.err and "Training" not in result.out
    assert read_files(Path()) == files and len(store.list_runs()) == run_count


@pytest.mark.parametrize("name", JOB_OUTPUTS)
def test_user_file_with_output_name_is_rejected_before_training(kregbayes, store, name):
    write_files({name: "user data"})
    arguments = COMPLETE_JOB, "output_dir=. overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message=str(Path(name).resolve()))


def test_manifest_lists_exactly_the_checked_outputs(kregbayes):
    kregbayes(COMPLETE_JOB, "output_dir=out")
    (archive,) = Path("out/model").glob("*.npz")
    expected = {*JOB_OUTPUTS, f"model/{archive.name}"} - {"model", "job.json"}
    assert set(Manifest.read(Path("out")).digests) == expected
    assert set(read_files(Path("out"))) == expected | {"job.json"}


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        *((RECIPE, name) for name in ("jobs.csv", "leaderboard.csv", "leaderboard.png")),
        *((RECIPE, name) for name in ("best.yaml", "multirun.yaml", "nmse_by_filter.png")),
        *((RECIPE, name) for name in ("report", "report/table.csv", "multirun/mine/table.csv")),
        ("-m experiment=toy", "report/running_mse.png"),
        ("-m sweep=ridges", "optimization_results.yaml"),
        ("-m sweep=ridges", "validation_nmse_by_filter.prior_ridge.png"),
    ],
)
def test_user_file_with_sweep_output_name_is_rejected(kregbayes, store, arguments, name):
    write_files({name: "user data"})
    arguments = arguments, "output_dir=. overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message=str(Path(name)))


def test_user_files_beside_outputs_are_not_changed_or_uploaded(kregbayes, store):
    user_files = {"model/.env": "KEY=1", "model/net.json": "{}", "forecast.csv": "a", ".lock": "b"}
    write_files(user_files)
    kregbayes(TRAIN, "output_dir=.")
    (archive,) = Path("model").glob("*.npz")
    artifacts = list_artifacts(store.list_runs()[0])
    assert {"model/model.json", f"model/{archive.name}", "model/MLmodel"} <= artifacts
    assert not artifacts & user_files.keys()

    kregbayes(TRAIN, "output_dir=. overwrite=true")
    assert not archive.exists() and type(load("model")) is KalmanFilter
    kregbayes(TRAIN, "output_dir=. overwrite=true save.model=false")
    assert set(read_files(Path("model"))) == {".env", "net.json"}
    assert {name: Path(name).read_text() for name in user_files} == user_files


def test_sweep_ignores_user_files_and_other_jobs_in_its_directory(kregbayes, store):
    kregbayes(TRAIN, "output_dir=single")
    user_files = {"report/notes.txt": "a", "multirun/mine/notes.txt": "b", "other/job.json": "[]"}
    write_files(user_files)
    kregbayes(RECIPE, "output_dir=.")
    kregbayes(RECIPE, "output_dir=. resume=true")
    reports = {name for name in list_artifacts(store.list_runs()[1]) if name.startswith("report")}
    assert reports == {"report/curves.png", "report/table.csv"}
    assert {name: Path(name).read_text() for name in user_files} == user_files

    record = Path("single/job.json").read_text()
    for run in store.list_runs():
        store.client.delete_run(run.info.run_id)
    kregbayes("stage=log output_dir=.")
    assert [run.data.tags["stage"] for run in store.list_runs()] == ["sweep", "all"]
    assert Path("single/job.json").read_text() == record


def test_undeclared_report_file_does_not_replace_user_file(kregbayes):
    write_files({"report/curves.png": "user data"})
    assert "report/curves.png already exists" in kregbayes(RECIPE, "output_dir=.", status=1).err
    Path("report/curves.png").rename("moved.png")
    assert Path("moved.png").read_text() == "user data"
    assert "skipped" in kregbayes(RECIPE, "output_dir=. resume=true").out


def test_modified_output_is_not_replaced_deleted_or_uploaded(kregbayes, store):
    kregbayes(TRAIN, "output_dir=out")
    write_files({"out/estimates.csv": "user data"})
    arguments = TRAIN, "output_dir=out overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message="estimates.csv was modified")
    store.client.delete_run(store.list_runs()[0].info.run_id)
    assert "not uploaded" in kregbayes("stage=log output_dir=out").err
    assert store.list_files(store.list_runs()[0]) == {
        "config.yaml",
        "data_summary.csv",
        "metrics.json",
        "model",
    }
    kregbayes(*arguments, "save.estimates=false")
    assert Path("out/estimates.csv").read_text() == "user data"


def test_model_saved_from_python_is_not_replaced(kregbayes, store):
    table = pd.read_csv("train.csv")
    KalmanFilter().fit(table[["state_x"]], table[["obs_a"]]).save("out/model")
    arguments = TRAIN, "output_dir=out overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message="model.json already exists")


@pytest.mark.parametrize("previous", [TRAIN, f"-m {TRAIN}"], ids=["job", "sweep"])
def test_predict_requires_overwrite_to_replace_results(kregbayes, store, previous):
    kregbayes(previous, "output_dir=out")
    (description,) = Path("out").rglob("model.json")
    arguments = PREDICT, f"model={description.parent} dataset.test=test.csv output_dir=out"
    assert_rejected(kregbayes, store, *arguments, message="overwrite=true")
    kregbayes(*arguments, "overwrite=true")
    assert "mse" not in json.loads(Path("out/metrics.json").read_text())
    assert type(load(description.parent)) is KalmanFilter


def test_failed_job_is_repeated_without_overwrite(kregbayes):
    kregbayes(TRAIN, "output_dir=out")
    evaluate = "stage=evaluate model=out dataset=csv save.figures=false output_dir=results"
    kregbayes(evaluate, "dataset.test=test.csv forecast=1000000 dataset.sequence=time", status=1)
    assert Path("results/estimates.csv").exists()
    kregbayes(evaluate, "dataset.test=test.csv")
    assert "mse" in json.loads(Path("results/metrics.json").read_text())


@pytest.mark.parametrize("path", ["out/estimates.csv", "out/est*.csv", "link.csv"])
def test_listed_output_is_not_replaced_or_deleted_when_it_is_an_input(kregbayes, store, path):
    kregbayes(TRAIN, "output_dir=out")
    Path("link.csv").symlink_to("out/estimates.csv")
    expected = Path("out/estimates.csv").read_bytes()
    roles = "dataset.states=[state_x] dataset.observations=[state_y]"
    arguments = TRAIN, roles, f"dataset.train={path} output_dir=out overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message="is an input of this job")
    kregbayes(*arguments, "stage=train")
    assert Path("out/estimates.csv").read_bytes() == expected


def test_predict_keeps_input_named_like_its_output(kregbayes, store):
    kregbayes(TRAIN, "output_dir=out")
    write_files({"data/estimates.csv": Path("test.csv").read_text()})
    arguments = PREDICT, "dataset.test=data/estimates.csv output_dir=data overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message="is an input of this job")


def test_manifest_with_path_outside_directory_is_rejected(kregbayes, store):
    content = json.dumps({"files": {"model/../../train.csv": None}})
    write_files({"out/.kregbayes/manifest.json": content})
    arguments = TRAIN, "output_dir=out overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message="not a valid manifest")


def test_predict_requires_overwrite_after_a_failed_overwrite(kregbayes, store):
    kregbayes(TRAIN, "output_dir=out")
    Path("short.csv").write_text("state_x,obs_a\n1,2\n2,3\n3,4\n")
    kregbayes(TRAIN, "stage=train dataset.train=short.csv output_dir=out overwrite=true", status=1)
    arguments = PREDICT, "dataset.test=test.csv output_dir=out"
    assert_rejected(kregbayes, store, *arguments, message="overwrite=true")


def test_symbolic_link_out_of_the_directory_is_not_followed(kregbayes, store):
    kregbayes(TRAIN, "output_dir=out")
    Path("out/model").symlink_to(Path("out/model").rename("archive").resolve())
    expected = read_files(Path("archive"))
    arguments = TRAIN, "output_dir=out overwrite=true"
    assert_rejected(kregbayes, store, *arguments, message="symbolic link")
    kregbayes(*arguments, "save.model=false")
    assert read_files(Path("archive")) == expected


def test_file_reserved_by_a_killed_sweep_needs_its_signature(kregbayes, store):
    arguments = "-m", TRAIN, "output_dir=out resume=true"
    kregbayes(*arguments)
    manifest = Manifest.read(Path("out"))
    manifest.digests["multirun.yaml"] = None
    manifest.save()
    assert manifest.owns_file("multirun.yaml")
    write_files({"out/multirun.yaml": "user data"})
    assert_rejected(kregbayes, store, *arguments, message="multirun.yaml was modified")


def test_hydra_output_subdir_replaces_only_its_outputs(kregbayes, store):
    arguments = "-m", TRAIN, "output_dir=out resume=true hydra.output_subdir=.hydra"
    write_files({"out/.hydra/config.yaml": "user data"})
    assert_rejected(kregbayes, store, *arguments, message="config.yaml already exists")
    Path("out/.hydra/config.yaml").unlink()
    kregbayes(*arguments)
    kregbayes(*arguments)
    shutil.rmtree("out/.kregbayes")
    kregbayes(*arguments)


def test_modified_output_of_a_sweep_job_is_rejected_only_if_the_job_reruns(kregbayes, store):
    sweep = "-m", TRAIN, "output_dir=out"
    kregbayes(*sweep, "seed=0,1")
    (path,) = Path("out").glob("kf-seed1-*/estimates.csv")
    path.write_text("user data")
    assert kregbayes(*sweep, "seed=0,1 resume=true").out.count("skipped") == 2
    message = "estimates.csv was modified"
    assert_rejected(kregbayes, store, *sweep, "seed=0,1 overwrite=true", message=message)
    kregbayes(*sweep, "seed=0,2 overwrite=true")
    assert path.read_text() == "user data"


def test_sweep_job_that_cannot_start_keeps_its_finished_record(kregbayes):
    sweep = "-m", TRAIN, "output_dir=out resume=true"
    kregbayes(*sweep)
    Path("train.csv").rename("moved.csv")
    assert "1 of 1 jobs failed" in kregbayes(*sweep, status=1).err
    Path("moved.csv").rename("train.csv")
    assert "skipped" in kregbayes(*sweep).out


def test_overwrite_removes_stale_summary_files(kregbayes):
    pd.read_csv("train.csv")[:25].to_csv("train.csv", index=False)  # too few rows for a search
    kregbayes("-m", TRAIN, "filter=pkbr filter.prior_ridge=0.1,0.01 output_dir=out")
    assert Path("out/best.yaml").exists()
    kregbayes("-m", TRAIN, "output_dir=out overwrite=true")
    assert not Path("out/best.yaml").exists()
    assert [path.name for path in Path("out").glob("*_by_*")] == ["nmse_by_filter.png"]


def test_committed_reports_match_their_manifest():
    directory = Path(__file__).parents[3] / "multirun"
    if not directory.is_dir():
        pytest.skip("A source distribution has no reports.")
    names = {f"{path.parent.name}/{path.name}" for path in directory.glob("toy/*")}
    names |= {f"{path.parent.name}/{path.name}" for path in directory.glob("camera/*")}
    assert len(names) == 8 and all(map(Manifest.read(directory).owns_file, names))


class TestReleasedOutputDirectory:
    """Directories that release 0.1.0 wrote, which have no manifest."""

    @pytest.fixture(autouse=True)
    def user_files(self, directory):
        shutil.copytree(Path(__file__).parents[2] / "saved_outputs/release-0.1.0", "old")
        files = {"old/job/model/.env": "KEY=1", "old/sweep/report/notes.txt": "user data"}
        write_files(files)
        yield files
        assert {name: Path(name).read_text() for name in files} == files

    @pytest.mark.parametrize("name", ["job", "sweep"])
    def test_log_uploads_all_outputs_and_no_user_file(self, kregbayes, store, user_files, name):
        files = read_files(Path("old", name))
        kregbayes(f"stage=log output_dir=old/{name}")
        run, *children = store.list_runs()
        excluded = ("kf-", ".lock", "job.json", "multirun.yaml", "model/.env", "report/notes")
        expected = {name for name in files if not name.startswith(excluded)}
        pyfunc_endings = ("MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt", ".whl")
        assert {n for n in list_artifacts(run) if not n.endswith(pyfunc_endings)} == expected
        assert ["model/MLmodel" in list_artifacts(child) for child in children] == (
            [True, True] if name == "sweep" else []
        )

    @pytest.mark.parametrize("is_killed", [False, True], ids=["finished", "killed"])
    def test_overwrite_replaces_all_outputs(self, kregbayes, is_killed):
        if is_killed:
            record = json.loads(Path("old/job/job.json").read_text())
            record |= {"status": "RUNNING", "files": [], "is_logged": False, "ended": None}
            Path("old/job/job.json").write_text(json.dumps(record))
        assert "overwrite=true" in kregbayes(TRAIN, "output_dir=old/job", status=1).err
        kregbayes(TRAIN, "output_dir=old/job overwrite=true")
        (archive,) = Path("old/job/model").glob("*.npz")
        assert type(load("old/job/model")) is KalmanFilter
        assert set(read_files(Path("old/job"))) == {
            *(".lock", "job.json", "config.yaml", "metrics.json", "estimates.csv"),
            *("data_summary.csv", "model/.env", "model/model.json", f"model/{archive.name}"),
        }

    def test_user_file_with_output_name_is_rejected(self, kregbayes, store):
        write_files({"old/job/config.yaml": "key: 1"})
        arguments = TRAIN, "output_dir=old/job overwrite=true"
        assert_rejected(kregbayes, store, *arguments, message="config.yaml already exists")

    @pytest.mark.parametrize("option", ["resume", "overwrite"])
    def test_sweep_replaces_its_outputs(self, kregbayes, option):
        arguments = json.loads(Path("old/sweep/job.json").read_text())["arguments"]
        kregbayes("-m", arguments, f"seed=0,1,2 output_dir=old/sweep {option}=true")
        assert list(pd.read_csv("old/sweep/leaderboard.csv")["runs"]) == [3]
        assert len(list(Path("old/sweep").glob("kf-*"))) == 3

    def test_custom_report_and_its_copy_are_replaced(self, kregbayes):
        arguments = [*RECIPE, "output_dir=out", "report=custom_components.write_text_report"]
        write_files({"out/report/earlier.txt": "user data"})
        os.utime("out/report/earlier.txt", (0, 0))
        kregbayes(arguments)
        for directory in list(Path().rglob(".kregbayes")):
            shutil.rmtree(directory)
        kregbayes(arguments, "seed=0,1 resume=true")
        assert read_files(Path("multirun/mine"))["seeds.txt"] == b"0 1"
        assert Path("out/report/seeds.txt").read_text() == "0 1"
        assert Path("out/report/earlier.txt").read_text() == "user data"

    def test_user_copies_of_figures_are_not_uploaded_or_deleted(self, kregbayes, store):
        copies = ["report/backup.png", "nmse_by_filter.backup.png"]
        for name in copies:
            shutil.copy("old/sweep/leaderboard.png", Path("old/sweep", name))
        assert "backup.png is not a known output" in kregbayes("stage=log output_dir=old/sweep").err
        arguments = json.loads(Path("old/sweep/job.json").read_text())["arguments"]
        kregbayes("-m", arguments, "output_dir=old/sweep resume=true")
        assert all(Path("old/sweep", name).exists() for name in copies)
        assert not list_artifacts(store.list_runs()[0]) & set(copies)

    def test_copied_sweep_with_custom_report_is_resumed(self, kregbayes, store):
        arguments = [*RECIPE, "output_dir=out", "report=custom_components.write_text_report"]
        kregbayes(arguments)
        for directory in list(Path().rglob(".kregbayes")):
            shutil.rmtree(directory)
        notes = {"out/report/NOTES.md": "user data", "multirun/mine/NOTES.md": "user data"}
        write_files(notes)
        for path in Path("out").rglob("*"):
            os.utime(path)  # as `cp -r` does
        assert "seeds.txt is not a known output" in kregbayes("stage=log output_dir=out").err
        kregbayes(arguments, "seed=0,1 resume=true")
        assert Path("out/report/seeds.txt").read_text() == "0 1"
        assert {name: Path(name).read_text() for name in notes} == notes
        assert "report/NOTES.md" not in list_artifacts(store.list_runs()[0])

    def test_model_saved_from_python_is_not_adopted(self, kregbayes, store):
        table = pd.read_csv("train.csv")
        KalmanFilter().fit(table[["state_x"]], table[["obs_a"]]).save("old/job/model")
        arguments = TRAIN, "output_dir=old/job overwrite=true"
        assert_rejected(kregbayes, store, *arguments, message="model.json already exists")
        kregbayes(*arguments, "save.model=false")
        assert type(load("old/job/model")) is KalmanFilter

    def test_model_that_the_record_omits_is_replaced_but_not_deleted(self, kregbayes):
        record = json.loads(Path("old/job/job.json").read_text())
        record["files"].remove("model")
        Path("old/job/job.json").write_text(json.dumps(record))
        expected = read_files(Path("old/job/model"))
        kregbayes(TRAIN, "output_dir=old/job overwrite=true save.model=false")
        assert read_files(Path("old/job/model")) == expected
        kregbayes(TRAIN, "output_dir=old/job overwrite=true")
        assert type(load("old/job/model")) is KalmanFilter

    def test_sweep_with_custom_job_name_is_recognised(self):
        path = Path("old/sweep/multirun.yaml")
        path.write_text(path.read_text().replace("name: kregbayes", "name: study"))
        assert Manifest.read(path.parent).owns_file(path.name)
