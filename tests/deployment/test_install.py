"""The command, installed in a new environment and run outside the checkout."""

import json
import sys

import pandas as pd
import pytest

from tests.deployment.programs import REPOSITORY, build_environment, run_command

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", params=["wheel", "git"])
def command(request, tmp_path_factory):
    """The git URL gives the last commit, not the work tree."""
    is_wheel = request.param == "wheel"
    source = request.getfixturevalue("wheel") if is_wheel else f"git+{REPOSITORY.as_uri()}"
    directory = tmp_path_factory.mktemp("environment")
    if is_wheel:  # uv saves the gate a minute; the git URL covers pip
        run_command(sys.executable, "-m", "venv", "--without-pip", directory)
        run_command(sys.executable, "-m", "uv", "pip", "install", "--python", directory, source)
    else:
        run_command(sys.executable, "-m", "venv", directory)
        run_command(directory / "bin" / "pip", "install", "--no-compile", source)
    return directory / "bin" / "kregbayes"


def test_main_job_runs_and_compiles_only_once(command, tmp_path):
    variables = build_environment(NUMBA_DEBUG_CACHE="1")
    first, second = (
        run_command(command, f"output_dir={n}", cwd=tmp_path, env=variables) for n in "ab"
    )
    assert "data saved" in first and first.count("Compiling") == 1
    assert "data saved" not in second and "Compiling" not in second
    a, b = (json.loads((tmp_path / n / "metrics.json").read_bytes()) for n in "ab")
    assert a["nmse"] == b["nmse"] < 0.1
    assert (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize("recipe", ["toy", "camera"])
def test_recipe_runs_on_small_dataset(command, recipe, tmp_path):
    small_overrides = ["seed=0,1", "dataset.train_size=50", "dataset.validation_size=30"]
    small_overrides += ["dataset.test_size=30", "output_dir=sweep"]
    variables = build_environment(XDG_CACHE_HOME=str(tmp_path / "cache"))
    run_command(
        command, "-m", f"experiment={recipe}", *small_overrides, cwd=tmp_path, env=variables
    )
    assert set(pd.read_csv(tmp_path / "sweep" / "jobs.csv").status) == {"FINISHED"}
    assert len(pd.read_csv(tmp_path / "sweep" / "report" / "table.csv"))
    assert list((tmp_path / "sweep" / "report").glob("*.png"))
