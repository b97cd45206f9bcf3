import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests

from kregbayes import KalmanFilter, load
from kregbayes.pipeline.installation import compute_code_digest
from kregbayes.pipeline.serving import ServedFilter
from tests.pipeline.harness import find_free_port, start_mlflow_service

TRAIN = (
    "dataset=csv dataset.train=train.csv dataset.test=test.csv output_dir=out validation_share=0 "
    "filter=kregbayes filter.inducing_count=64 filter.update=likelihood"
)


@pytest.fixture
def model_uri(kregbayes, store, monkeypatch):
    """A logged model. Its test rows have gaps, whole numbers and a few hints."""
    test = pd.read_csv("test.csv")
    test.loc[5:9, "obs_a"] = np.nan
    test.assign(hint_x=test["state_x"][::7]).to_csv("test.csv", index=False)
    kregbayes(TRAIN, "save.figures=false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    return f"runs:/{store.list_runs()[0].info.run_id}/model"


def assert_equals_estimates(predictions):
    expected = pd.read_csv("out/estimates.csv").drop(columns=["sequence", "time"])
    pd.testing.assert_frame_equal(predictions, expected, atol=1e-7)


def test_logged_model_is_registrable_pyfunc(kregbayes, model_uri):
    model = mlflow.pyfunc.load_model(model_uri)
    inputs = model.metadata.signature.inputs
    assert inputs.required_input_names() == ["obs_a", "obs_b", "obs_count", "ctrl_push"]
    assert_equals_estimates(model.predict(pd.read_csv("test.csv")))

    directory = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path="copy"))
    kinds = {path.suffix for path in directory.iterdir()}
    assert kinds == {"", ".json", ".npz", ".txt", ".whl", ".yaml"}
    assert load(directory).method == "pkbr"

    mlflow.register_model(model_uri, "tracker")
    registered = mlflow.pyfunc.load_model("models:/tracker/1")
    assert_equals_estimates(registered.predict(pd.read_csv("test.csv")))
    predict = "stage=predict model=models:/tracker/1 dataset=csv dataset.test=test.csv"
    kregbayes(predict, "output_dir=again save.figures=false")
    assert Path("again/estimates.csv").read_text() == Path("out/estimates.csv").read_text()


def test_registered_model_is_read_from_the_store_in_tracking_uri(kregbayes, store, monkeypatch):
    kregbayes(TRAIN, "save.figures=false")
    store.client.create_registered_model("tracker")
    store.client.create_model_version("tracker", f"runs:/{store.list_runs()[0].info.run_id}/model")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    predict = "stage=predict model=models:/tracker/1 dataset=csv dataset.test=../test.csv"
    kregbayes(predict, "output_dir=. save.figures=false", [f"tracking.uri={store.uri}"])
    assert Path("estimates.csv").read_text() == Path("../out/estimates.csv").read_text()
    assert not Path("mlflow.db").exists()


def test_requirements_install_running_code_without_package_index(model_uri, directory):
    mlflow.artifacts.download_artifacts(model_uri, dst_path="copy")
    (requirements,) = Path("copy").rglob("requirements.txt")
    wheel_path, *others = requirements.read_text().splitlines()
    assert f"numpy=={np.__version__}" in others
    assert not [line for line in others if line.startswith(("kregbayes", "pytest"))]
    pip = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--no-cache"]
    pip += ["--no-index", "--no-deps", "--target", directory / "site", wheel_path]
    subprocess.run(pip, cwd=requirements.parent, check=True)
    program = "from kregbayes.pipeline.installation import *\n"
    program += "print(compute_code_digest(), CONFIG_DIRECTORY)"
    output = subprocess.check_output([sys.executable, "-c", program], cwd="site", text=True)
    assert output == f"{compute_code_digest()} {directory}/site/kregbayes/conf\n"


@pytest.mark.parametrize("manager", ["local", pytest.param("uv", marks=pytest.mark.extended)])
def test_served_predictions_equal_saved_estimates(model_uri, manager, directory, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENV_ROOT", str(directory.parent / "environments"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    port = find_free_port()
    rows = pd.read_csv("test.csv").astype(object).replace(np.nan, None).to_dict(orient="split")
    url = f"http://127.0.0.1:{port}/invocations"
    with start_mlflow_service(
        ["models", "serve", "-m", model_uri, "--env-manager", manager], port, "ping"
    ):
        replies = [
            requests.post(url, json={"dataframe_split": rows}),
            requests.post(url, Path("test.csv").read_text(), headers={"Content-Type": "text/csv"}),
        ]
    for reply in replies:
        assert reply.ok, reply.text
        assert_equals_estimates(pd.DataFrame(reply.json()["predictions"]))


@pytest.mark.parametrize("dtype", [str, int, float])
def test_compact_dates_are_read_as_dates(dtype):
    table = pd.read_csv("train.csv").drop(columns="sequence")
    dates = pd.Series(pd.date_range("2024-01-01", periods=len(table)))
    served = ServedFilter(KalmanFilter().fit(table[["state_x"]], table[["obs_a"]], times=dates))
    actual = served.predict(table.assign(time=dates.dt.strftime("%Y%m%d").astype(dtype)))
    pd.testing.assert_frame_equal(actual, served.predict(table.assign(time=dates)))


@pytest.mark.parametrize("name", ["obs_a", "sequence", "time"])
def test_model_without_times_reads_only_its_observation_column(name):
    table = pd.read_csv("train.csv")
    observations = table[["obs_a"]].set_axis([name], axis=1)
    model = KalmanFilter().fit([table[["state_x"]]], [observations])
    request = pd.DataFrame({"time": np.nan, name: observations[name]})
    expected = model.filter(observations.to_numpy()).mean
    np.testing.assert_allclose(ServedFilter(model).predict(request)[["state_x"]], expected)
