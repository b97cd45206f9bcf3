import subprocess
import sys
from pathlib import Path

import pytest

from kregbayes.pipeline.command import USAGE, main
from tests.pipeline.harness import PLUGINS

INVALID_ARGUMENTS = {
    "sead=1": "Did you mean seed?",
    "filter=pkbr filter.posterior_rigde=1": "Did you mean filter.posterior_ridge?",
    "filter=kf filter.posterior_ridge=1": "no key filter.posterior_ridge with filter=kf",
    "filter=kf +filter.extra=1": "no key filter.extra",
    "+extra=1": "no key extra",
    "filter=pkbrr": "Choose from:",
    "dataset.train=train.csv": "Add dataset=csv",
    "filter=pkbr filter.prior_ridge=-1": "filter.prior_ridge must be",
    "filter=pkbr filter.prior_ridge=small": "filter.prior_ridge=small",
    "filter=pkbr filter.method=other": "method",
    "filter=pkbr filter.state_kernel.bandwidth=0": "filter.state_kernel.bandwidth",
    "filter=pkbr filter.state_kernel.kind=cubic": "filter.state_kernel.kind=cubic",
    "filter=pkbr filter.state_kernel.nu=1.5": "kind=matern",
    "filter=kbr filter.use_hints=true": "filter.use_hints=true",
    "filter=kf filter._target_=no.such": "no.such cannot be imported",
    "filter=kf filter._target_=no/such": "not a dotted name",
    "filter=kf tune={kf:{ridge:[1]}}": "no key filter.ridge",
    "dataset.train_size=-5": "dataset.train_size",
    "~seed": "seed is missing",
    "seed=-1": "seed=-1",
    "seed=${nothing}": "nothing",
    "seed=1,2": "Add -m",
    "stage=test": "stage=test",
    "stage=evaluate": "needs a saved model",
    "model=out/model": "stage=evaluate",
    "stage=predict model=nowhere": "nowhere",
    "stage=log output_dir=nowhere": "has no results",
    "resume=true": "with -m",
    "train.csv": "KEY=VALUE",
    "--fast": "no option --fast",
    "-cd nowhere": "no config directory",
    "dataset=csv dataset.train=absent.csv": "absent.csv",
    "dataset=csv dataset.train=train.csv filter=ukf": "true equations",
    "-m filter=pkbr filter.rigde=1,2": "no key filter.rigde",
    "-m filter=pkbr,kf filter.prior_ridge=1,2": "no key filter.prior_ridge with filter=kf",
    "-m filter=pkbr,kff": "no config 'filter/kff'",
    "-m sweep=ridges filter=auto": "_ridge with filter=auto",
    "-m seed=0,1 resume=true": "No sweep in",
    "-m seed=range(0)": "no values",
}


@pytest.mark.parametrize(("arguments", "cause"), INVALID_ARGUMENTS.items())
def test_invalid_override_exits_with_status_1_and_writes_no_files(
    kregbayes, directory, arguments, cause
):
    before = set(directory.iterdir())
    result = kregbayes(arguments, status=1)
    assert cause in result.err and len(result.err.splitlines()) <= 5
    assert set(directory.iterdir()) == before


def test_help_and_invalid_overrides_import_neither_mlflow_nor_seaborn():
    script = (
        "import sys; from kregbayes.pipeline.command import main\n"
        "print([main(line.split()) for line in sys.argv[1:]])\n"
        "print(sorted({'mlflow', 'seaborn'} & sys.modules.keys()))"
    )
    lines = ["--help", "--cfg job", *INVALID_ARGUMENTS]
    output = subprocess.check_output([sys.executable, "-c", script, *lines], text=True)
    assert output.startswith(USAGE) and "validation_share" in output
    assert output.splitlines()[-2:] == [str([0, 0] + [1] * len(INVALID_ARGUMENTS)), "[]"]


def test_help_fits_one_screen():
    assert len(USAGE.splitlines()) <= 24 and max(map(len, USAGE.splitlines())) <= 80


def test_training_error_marks_run_failed(kregbayes, store):
    Path("short.csv").write_text("state_x,obs_a\n1,2\n2,3\n3,4\n")
    result = kregbayes("stage=train filter=kf dataset=csv dataset.train=short.csv", status=1)
    (run,) = store.list_runs()
    assert run.info.status == "FAILED"
    assert "Too little" in run.data.tags["error"] and "Too little" in result.err


def test_state_names_with_duplicate_output_columns_are_rejected(kregbayes):
    Path("train.csv").write_text(Path("train.csv").read_text().replace("state_y", "state_x_std"))
    assert "'state_x_std'" in kregbayes("dataset=csv dataset.train=train.csv", status=1).err


def test_slurm_launcher_is_rejected_without_srun(kregbayes, store, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = kregbayes("-m filter=kf hydra/launcher=submitit_slurm", status=1)
    assert "srun" in result.err and "resume" not in result.out
    assert store.list_statuses() == ["FAILED"]


def test_tracking_errors_name_their_cause(kregbayes, store):
    store.client.delete_experiment(store.client.create_experiment("old"))
    assert "was deleted" in kregbayes("filter=kf tracking.experiment=old", status=1).err
    assert "sqlite:///" in kregbayes("filter=kf tracking.uri=runs.db", status=1).err
    unescaped = kregbayes(
        "filter=kf tracking.uri=http://127.0.0.1:hunter#2@127.0.0.1", status=1
    ).err
    assert "%23" in unescaped and "hunter" not in unescaped
    assert "no model at" in kregbayes("stage=predict model=runs:/0123/model", status=1).err
    assert "no model at" in kregbayes("stage=predict model=models:/absent/1", status=1).err


@pytest.mark.parametrize("fails_in_check", [True, False], ids=["check", "validation"])
@pytest.mark.parametrize("error_type", ["InputError", "OSError", "ValueError", "LinAlgError"])
def test_only_faults_in_the_code_print_a_traceback(capsys, error_type, fails_in_check):
    arguments = ["filter=failing", "stage=train", "dataset=csv", "dataset.train=train.csv"]
    arguments += [f"filter.error_type={error_type}", f"filter.fails_in_check={fails_in_check}"]
    # After an InputError in validation, training continues without validation metrics.
    status = main([*PLUGINS, *arguments, "save.figures=false"])
    output = capsys.readouterr().err
    assert "injected failure" in output
    assert ("Traceback" in output) == (error_type in ("ValueError", "LinAlgError"))
    assert status == (0 if error_type == "InputError" and not fails_in_check else 1)


def test_invalid_search_interval_prints_no_traceback(kregbayes):
    result = kregbayes("-m sweep=ridges filter.prior_ridge=tag(log,interval(0,1))", status=1)
    assert "rejected its config" in result.err
