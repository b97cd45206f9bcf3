"""Joined files on the command line, and the summary of what was read."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from kregbayes import load
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.serving import ServedFilter
from tests.pipeline.harness import simulate_table

COMMON = "dataset=csv save.figures=false"


def test_joined_files_are_summarised_and_the_model_keeps_the_options(kregbayes, store):
    table = simulate_table(100, seed=0).assign(**{"=note": "x"}).drop(columns="sequence")
    table.loc[:7, "obs_a"] = 0.125
    table.filter(regex="time|state").rename(columns={"time": "timestamp"}).to_csv("truth.csv")
    table.drop(columns=["state_x", "state_y"]).to_csv("sensors.csv")
    data = "dataset.train=[truth.csv,sensors.csv] dataset.missing_values=[0.125]"
    result = kregbayes(COMMON, data, "filter=kf output_dir=out")
    assert result.out.index("10.0% missing") < result.out.index("Training")
    summary = pd.read_csv("out/data_summary.csv", index_col="name", keep_default_na=False)
    assert summary.loc["rows"].tolist() == ["", "80", "20"]
    assert summary.loc["time step", "train"] == "0.5"
    assert summary.loc["obs_a"].tolist() == ["observation", "10.0% missing", "0.0% missing"]
    assert summary.loc[["truth.csv", "'=note"], "role"].tolist() == ["file", "ignored"]
    assert "data_summary.csv" in store.list_files(*store.list_runs())

    kregbayes(COMMON, "stage=predict model=out dataset.test=sensors.csv output_dir=new")
    expected = load("out/model").filter(table.replace(0.125, np.nan)).mean[:, 0]
    assert_allclose(pd.read_csv("new/estimates.csv")["state_x"], expected)
    assert_allclose(ServedFilter(load("out/model")).predict(table)["state_x"], expected)


def test_quaternion_metrics_ignore_the_sign(kregbayes):
    table = simulate_table(200, seed=0)
    quaternions = Rotation.from_rotvec(table[["state_x", "state_y"]].assign(z=3)).as_quat()
    metrics = []
    for name, signs in ("a", 1), ("b", np.random.default_rng(0).choice([-1, 1], (200, 1))):
        table[list("ijkr")] = quaternions * signs
        table.to_csv("train.csv")
        data = "dataset.train=train.csv dataset.states=[i,j,k,r] dataset.quaternions=[[R,i,j,k]]"
        kregbayes("dataset=csv filter=kf", data, f"output_dir={name} save.figures={name == 'b'}")
        metrics.append(Job.read(Path(name)).metrics["nmse"])
    assert metrics[0] == metrics[1] < 1
