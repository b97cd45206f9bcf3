from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import ttest_rel

from kregbayes.datasets.camera import Camera
from kregbayes.pipeline.reports.errors import compare_paired

IN_THIS_PROCESS = "hydra/launcher=basic"


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def without_search(monkeypatch):
    """Make any fit that selects a kernel, a ridge or a hint weight fail."""
    monkeypatch.delattr("kregbayes.filters.kernel_bayes.exact.tuning.SearchSpace")
    monkeypatch.delattr("kregbayes.filters.kernel_bayes.filter.fit_inducing_model")


def get_logged_means(store):
    jobs = [run.data for run in store.list_runs() if "mse" in run.data.metrics]
    errors = pd.Series([job.metrics["mse"] for job in jobs], [job.tags["filter"] for job in jobs])
    return errors.groupby(level=0).mean().to_dict()


@pytest.mark.usefixtures("without_search")
@pytest.mark.extended
def test_toy_recipe_report_matches_logged_metrics(kregbayes, store):
    kregbayes("-m experiment=toy seed=0,1 dataset.validation_size=50", IN_THIS_PROCESS)
    mse = pd.read_csv("multirun/toy/table.csv", index_col="method")["mse"]
    assert mse.drop("hint alone").to_dict() == pytest.approx(get_logged_means(store), rel=1e-3)
    assert len(mse) == 8
    assert max(mse["pkbr"], mse["kregbayes"]) < 1.5 * mse["particle"] < mse["ukf"] < mse["ekf"]
    assert mse["hint alone"] > 10 * mse["particle"]
    report = {path.name for path in Path("multirun/toy").iterdir()}
    assert report == {"table.csv", "comparisons.csv", "running_mse.png"}
    assert "report" in store.list_files(store.list_runs()[0])


@pytest.mark.extended
@pytest.mark.usefixtures("without_search")
def test_camera_recipe_report_matches_logged_metrics(kregbayes, store):
    sizes = "dataset.train_size=40,60 dataset.validation_size=30 dataset.test_size=30"
    kregbayes("-m experiment=camera seed=0", sizes, IN_THIS_PROCESS)
    table = pd.read_csv("multirun/camera/table.csv")
    mse = table.pivot_table("mse", "train_size", "method")
    means = get_logged_means(store)
    assert mse[list(means)].mean().to_dict() == pytest.approx(means, rel=1e-3)
    assert (mse["kregbayes"] < 0.55 * mse["pkbr"]).all()
    # No hint on the circle r = 6 is nearer to the truth than the circle is.
    radii = np.hypot(*Camera(test_size=30).load(0, train=False).test.states.to_numpy()[1:].T)
    assert (mse["hint alone"] > np.mean((radii - 6) ** 2)).all()
    figures = {path.name for path in Path("multirun/camera").glob("*.png")}
    assert figures == {"frames.png", "mse_by_train_size.png", "distances.png"}


@pytest.mark.extended
def test_image_files_give_same_estimates_as_camera_dataset(kregbayes):
    data = Camera(train_size=40, test_size=10).load(0)
    for name, recording in {"train": data.train, "test": data.test}.items():
        frames = np.rint(255 * recording.observations.to_numpy()).astype(np.uint8)
        paths = [f"{name}{row}.png" for row in range(len(frames))]
        for path, frame in zip(paths, frames, strict=True):
            Image.fromarray(frame.reshape(data.frame_shape)).save(path)
        recording.states.assign(image=paths).to_csv(f"{name}.csv", index=False)
    common = "filter=pkbr save.figures=false"
    kregbayes(common, "dataset=camera dataset.train_size=40 dataset.test_size=10 output_dir=a")
    kregbayes(common, "stage=train dataset=csv dataset.train=train.csv output_dir=b")
    kregbayes("stage=predict model=b/model dataset=csv dataset.test=test.csv output_dir=c")
    expected, actual = (pd.read_csv(f"{out}/estimates.csv")[["state_x", "state_y"]] for out in "ac")
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_paired_intervals_equal_a_paired_t_test_and_cover_the_true_ratio():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        difficulty = rng.uniform(1, 3, (30, 1))
        errors = pd.DataFrame(difficulty * rng.normal([1, 2], 0.2, (30, 2)), columns=["a", "b"])
        row = compare_paired(errors, [("a", "b"), ("a", "absent")]).squeeze()
        covered += abs(row["ratio"] - 0.5) < row["ratio_ci95"]
    bounds = row["difference"] + np.array([-1, 1]) * row["difference_ci95"]
    assert bounds == pytest.approx(ttest_rel(errors["a"], errors["b"]).confidence_interval())
    assert covered == pytest.approx(190, abs=8)
