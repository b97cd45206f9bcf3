import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf

from kregbayes import KalmanFilter, KernelBayesFilter, Laplace, Matern, load
from kregbayes.pipeline.installation import CONFIG_DIRECTORY
from tests.filter_settings import EXACT, EXACT_OVERRIDES
from tests.pipeline.harness import PLUGINS

CSV = "dataset=csv dataset.train=train.csv dataset.test=test.csv"
NO_FIGURES = "save.figures=false"
PKBR = f"filter=pkbr {EXACT_OVERRIDES}"
STATES = ["state_x", "state_y"]


def read_metrics(directory="out"):
    return json.loads(Path(directory, "metrics.json").read_text())


def split_columns(table, *prefixes):
    """Each role's columns, as one table a sequence."""
    groups = [group for _, group in table.groupby("sequence")]
    return [[group.filter(regex=f"^{prefix}") for group in groups] for prefix in prefixes]


def format_tags(choices):
    return {f"chosen.{key}": str(value) for key, value in choices.items()}


def stack_means(estimates):
    return np.vstack([part.mean for part in estimates])


def test_job_logs_one_finished_run_with_all_outputs(kregbayes, store):
    pd.read_csv("train.csv")[:28].to_csv("train.csv", index=False)  # too few rows for a search
    result = kregbayes(CSV, "filter=pkbr seed=3 output_dir=out")
    (run,) = store.list_runs()
    assert run.info.status == "FINISHED"
    assert run.info.run_name == "pkbr on train.csv, seed 3"
    assert {"dataset": "csv", "filter": "pkbr", "seed": "3"}.items() <= run.data.tags.items()
    assert run.data.params["filter.posterior_ridge"] == "0.01"
    assert len(run.data.tags["digest.train.csv"]) == 64
    assert run.data.metrics == read_metrics()
    assert store.list_files(run) == {
        *("model", "estimates.csv", "metrics.json", "config.yaml", "data_summary.csv"),
        *("estimates.png", "running_error.png", "calibration.png"),
        *("beta_weights.png", "beta_weights.csv", "thresholding.csv", "embeddings.png"),
    }
    assert OmegaConf.load("out/config.yaml").seed == 3
    assert run.info.run_id in result.out and "nmse" in result.out

    estimates, true_states = pd.read_csv("out/estimates.csv"), pd.read_csv("test.csv")
    errors = estimates[STATES] - true_states[STATES]
    lower, upper = (estimates.filter(like=end).to_numpy() for end in ("_lower", "_upper"))
    inside = (lower <= true_states[STATES]) & (true_states[STATES] <= upper)
    assert estimates[["sequence", "time"]].equals(true_states[["sequence", "time"]])
    assert read_metrics()["mse"] == pytest.approx((errors**2).sum(axis=1).mean())
    assert read_metrics()["nmse"] == pytest.approx(
        ((errors**2).mean() / true_states[STATES].var(ddof=0)).mean()
    )
    assert read_metrics()["coverage_90"] == pytest.approx(inside.to_numpy().mean())
    curve = store.client.get_metric_history(run.info.run_id, "running_mse")
    assert [point.value for point in sorted(curve, key=lambda point: point.step)] == pytest.approx(
        list((errors**2).sum(axis=1).expanding().mean())
    )

    beta = pd.read_csv("out/beta_weights.csv").groupby("step")["beta"]
    fractions = beta.apply(lambda weights: -weights.clip(upper=0).sum() / weights.abs().sum())
    assert list(pd.read_csv("out/thresholding.csv")["thresholded_share"]) == pytest.approx(
        list(fractions)
    )
    assert 0 < read_metrics()["thresholded_share"] == pytest.approx(fractions.mean())


def test_default_job_is_accurate_and_logs_choices(kregbayes, store):
    kregbayes("dataset.train_size=300 output_dir=out")
    (run,) = store.list_runs()
    assert (run.data.tags["dataset"], run.data.tags["filter"]) == ("toy", "auto")
    # The toy's hints drift from the truth. Followed blindly, they give an MSE of 0.4.
    assert run.data.params["filter.use_hints"] == "True" and read_metrics()["mse"] < 0.1
    choices = load("out/model").choices_
    assert choices and format_tags(choices).items() <= run.data.tags.items()
    assert {"beta_weights.png", "embeddings.png", "beta_weights.csv"} <= store.list_files(run)
    beta = pd.read_csv("out/beta_weights.csv")["beta"]
    assert beta.min() < 0 < beta.max() and run.data.metrics["thresholded_share"] > 0
    assert run.data.metrics["kregbayes_weight"] == choices["kregbayes.weight"]


@pytest.mark.parametrize("validation_share", [0, 0.5])
def test_kregbayes_weight_is_that_of_the_final_model(kregbayes, validation_share):
    pd.read_csv("train.csv")[:60].to_csv("train.csv", index=False)
    arguments = f"filter.members=[kregbayes,kf] validation_share={validation_share}"
    kregbayes(CSV, NO_FIGURES, arguments, "output_dir=out")
    assert read_metrics()["kregbayes_weight"] == load("out/model").choices_["kregbayes.weight"] > 0


def test_kregbayes_job_has_the_library_defaults_and_logs_its_choices(kregbayes, store):
    kregbayes(CSV, NO_FIGURES, "filter=kregbayes output_dir=out")
    (run,), model = store.list_runs(), load("out/model")
    assert model.get_params() == KernelBayesFilter().get_params()
    assert model.choices_["engine"] == "inducing"
    assert format_tags(model.choices_).items() <= run.data.tags.items()
    config = OmegaConf.load("out/config.yaml").filter
    for name in config.keys() & model.choices_.keys():
        assert run.data.params[f"filter.{name}"] == str(model.choices_[name]), name
        assert config[name] is None, name


@pytest.mark.parametrize("name", ["job", "best"])
def test_config_of_release_0_1_0_runs_with_the_exact_equations(kregbayes, name):
    directory = Path(__file__).parents[2] / "saved_outputs/release-0.1.0/job"
    config = OmegaConf.load(directory / "config.yaml")
    best_keys = "dataset", "filter", "seed", "smooth", "validation_share", "objective"
    keys = best_keys if name == "best" else config.keys()
    # That release's sweeps wrote this list to best.yaml. A job's config needs it to be run.
    defaults = ["config", "_self_", {"override dataset": "toy"}, {"override filter": "pkbr"}]
    Path("old").mkdir()
    OmegaConf.save({"defaults": defaults} | {key: config[key] for key in keys}, f"old/{name}.yaml")
    arguments = f"-cd old -cn {name}", NO_FIGURES
    kregbayes(*arguments, "output_dir=same")
    assert read_metrics("same")["mse"] == pytest.approx(read_metrics(directory)["mse"], rel=0.01)
    # Without settings, this many rows would be fitted on inducing states.
    kregbayes(*arguments, "dataset.train_size=100 output_dir=larger")
    assert load("larger/model").choices_["engine"] == "exact"


def test_validation_rows_are_held_out_and_included_in_final_fit(kregbayes):
    kregbayes(CSV, NO_FIGURES, "filter=kf output_dir=out")
    train, test = pd.read_csv("train.csv"), pd.read_csv("test.csv")
    inputs = "obs", "ctrl", "time"
    trial = KalmanFilter().fit(*split_columns(train[:240], "state", *inputs))
    errors = stack_means(trial.filter(*split_columns(train[240:], *inputs))) - train[240:][STATES]
    assert read_metrics()["validation_mse"] == pytest.approx((errors**2).sum(axis=1).mean())
    full_model = KalmanFilter().fit(*split_columns(train, "state", *inputs))
    expected = stack_means(full_model.filter(*split_columns(test, *inputs)))
    np.testing.assert_allclose(
        stack_means(load("out/model").filter(*split_columns(test, *inputs))), expected
    )
    np.testing.assert_allclose(pd.read_csv("out/estimates.csv")[STATES], expected)


def test_training_succeeds_with_too_few_rows_to_validate(kregbayes):
    pd.read_csv("train.csv")[:11].to_csv("train.csv", index=False)
    result = kregbayes(CSV, NO_FIGURES, "filter=kf output_dir=out")
    assert "no validation metrics" in result.err
    assert "mse" in read_metrics() and "validation_mse" not in read_metrics()


def test_separate_stages_reuse_column_roles_and_equal_stage_all(kregbayes, store):
    names = {"sequence": "trip", "time": "t", "state_x": "x", "state_y": "y", "obs_a": "a"}
    for file in ("train.csv", "test.csv"):
        pd.read_csv(file).rename(columns=names).to_csv(file, index=False)
    pd.read_csv("test.csv").drop(columns=["x", "y"]).iloc[:, ::-1].to_csv("new.csv", index=False)
    roles = "dataset.states=[x,y] dataset.observations=a dataset.sequence=trip dataset.time=t"
    kregbayes(CSV, NO_FIGURES, roles, PKBR, "output_dir=all")
    kregbayes("stage=train dataset=csv dataset.train=train.csv output_dir=out", PKBR, roles)
    trained = store.list_runs()[-1]
    assert {"model", "beta_weights.png"} <= store.list_files(trained)
    assert "mse" not in trained.data.metrics and "validation_mse" in trained.data.metrics

    kregbayes(
        "stage=evaluate model=out/model dataset=csv dataset.test=test.csv output_dir=e", NO_FIGURES
    )
    assert read_metrics("e")["mse"] == read_metrics("all")["mse"]
    assert store.list_runs()[-1].data.tags["filter"] == "pkbr"
    model_override = f"model=runs:/{trained.info.run_id}/model"
    kregbayes("stage=predict dataset=csv dataset.test=new.csv output_dir=p", model_override)
    assert Path("p/estimates.csv").read_text() == Path("all/estimates.csv").read_text()
    assert "mse" not in read_metrics("p")

    assert "trained on dataset=csv" in kregbayes("stage=predict model=out", status=1).err
    evaluate = "stage=evaluate model=out/model dataset=csv"
    assert "stage=predict" in kregbayes(evaluate, "dataset.test=new.csv", status=1).err
    angles = "dataset.test=test.csv dataset.periods={x:360}"
    assert "no period for x" in kregbayes(evaluate, angles, status=1).err
    assert "trained pkbr" in kregbayes(evaluate, "dataset.test=test.csv filter=kf", status=1).err


def test_model_fitted_on_arrays_in_python_can_be_evaluated(kregbayes):
    train, test = (pd.read_csv(file).drop(columns="sequence") for file in ("train.csv", "test.csv"))
    test.to_csv("test.csv", index=False)
    model = KernelBayesFilter(**EXACT).fit(
        train[STATES].to_numpy(), train.filter(like="obs").to_numpy()
    )
    model.save("model")
    kregbayes(
        "stage=evaluate model=model dataset=csv dataset.test=test.csv output_dir=out", NO_FIGURES
    )
    expected = model.filter(test.filter(like="obs").to_numpy()).mean
    np.testing.assert_allclose(pd.read_csv("out/estimates.csv")[STATES], expected)


def test_interleaved_sequences_keep_the_order_of_the_input(kregbayes):
    kregbayes(CSV, NO_FIGURES, "filter=kf output_dir=plain")
    order = np.arange(80).reshape(2, 40).T.ravel()
    pd.read_csv("test.csv", dtype=str).iloc[order].to_csv("test.csv", index=False)
    kregbayes(CSV, "filter=kf output_dir=mixed")
    plain, mixed = (pd.read_csv(f"{name}/estimates.csv") for name in ("plain", "mixed"))
    np.testing.assert_allclose(mixed, plain.iloc[order])


def test_existing_model_is_replaced_only_with_overwrite(kregbayes):
    kregbayes(CSV, PKBR, "output_dir=out")
    Path("out/notes.txt").write_text("mine")
    assert "overwrite=true" in kregbayes(CSV, "filter=kf output_dir=out", status=1).err
    assert isinstance(load("out/model"), KernelBayesFilter)
    kregbayes(CSV, NO_FIGURES, "filter=kf output_dir=out overwrite=true")
    assert isinstance(load("out/model"), KalmanFilter)
    assert not list(Path("out").glob("*.png")) and Path("out/notes.txt").exists()


def test_smoothing_and_forecasting_equal_the_library(kregbayes):
    kregbayes(CSV, NO_FIGURES, PKBR, "output_dir=out smooth=true forecast=3")
    model, test = load("out/model"), pd.read_csv("test.csv")
    smoothed = stack_means(model.smooth(*split_columns(test, "obs", "ctrl", "time")))
    np.testing.assert_allclose(pd.read_csv("out/estimates.csv")[STATES], smoothed, atol=1e-9)
    stream = model.start()
    for _, row in test[40:].iterrows():
        stream.step(row.filter(like="obs"), row["ctrl_push"], row["time"])
    forecast = pd.read_csv("out/forecast.csv")
    assert forecast[["sequence", "steps_ahead"]].to_numpy().tolist() == [
        [sequence, step] for sequence in (0, 1) for step in (1, 2, 3)
    ]
    expected = stream.forecast(3, np.full(3, row["ctrl_push"])).mean
    np.testing.assert_allclose(forecast[STATES][3:], expected, atol=1e-9)


@pytest.mark.extended
def test_smoothing_has_lower_mse_than_filtering(kregbayes):
    for smooth in ("false", "true"):
        kregbayes(NO_FIGURES, f"filter=kregbayes smooth={smooth} output_dir=smooth_{smooth}")
    assert read_metrics("smooth_true")["mse"] < read_metrics("smooth_false")["mse"]


def test_unfamiliar_row_is_flagged_and_counted(kregbayes):
    test = pd.read_csv("test.csv")
    test.loc[17, ["obs_a", "obs_b"]] = 1e4
    test.to_csv("test.csv", index=False)
    kregbayes(CSV, NO_FIGURES, PKBR, "output_dir=out")
    flags = pd.read_csv("out/estimates.csv")["unfamiliar"]
    assert flags[17] == 1 and read_metrics()["unfamiliar_rows"] == flags.sum() < 5


def test_hints_are_passed_to_kregbayes_but_not_pkbr(kregbayes):
    pd.read_csv("train.csv")[:100].to_csv("train.csv", index=False)
    kregbayes(CSV, NO_FIGURES, "filter=pkbr validation_share=0 output_dir=plain")
    pd.read_csv("test.csv", dtype=str).eval("hint_x = state_x").to_csv("test.csv", index=False)
    for name in ("pkbr", "kregbayes", "kbr", "kf"):
        kregbayes(CSV, NO_FIGURES, f"filter={name} validation_share=0 output_dir={name}")
    assert (
        read_metrics("kregbayes")["mse"]
        < read_metrics("pkbr")["mse"]
        == read_metrics("plain")["mse"]
    )


@pytest.mark.parametrize("method", ["kbr", "pkbr"])
def test_command_has_the_defaults_of_the_library_without_hints(kregbayes, method):
    pd.read_csv("train.csv")[:25].to_csv("train.csv", index=False)
    kregbayes(CSV, NO_FIGURES, f"filter={method} output_dir=out")
    expected = KernelBayesFilter(method=method, direct_hint_weight=0)
    assert load("out/model").get_params() == expected.get_params()


def test_kernel_keys_configure_kernels(kregbayes):
    states = "filter.state_kernel.kind=laplace filter.state_kernel.bandwidth=0.3"
    observations = "filter.observation_kernel={kind: matern, nu: 2.5, scale: 2}"
    kregbayes(NO_FIGURES, "filter=kbr dataset.train_size=100 output_dir=out", states, observations)
    model = load("out/model")
    assert (model.method, model.state_kernel) == ("kbr", Laplace(bandwidth=0.3))
    assert model.observation_kernel == Matern(nu=2.5, scale=2)


@pytest.mark.extended
def test_every_filter_runs_on_the_toy_with_the_same_keys(kregbayes, store):
    names = sorted(path.stem for path in (CONFIG_DIRECTORY / "filter").glob("*.yaml"))
    kregbayes("-m filter=glob(*) dataset.train_size=300")
    _, *runs = store.list_runs()
    assert [run.data.tags["filter"] for run in runs] == names
    assert len({frozenset(run.data.metrics) for run in runs}) == 1
    assert len({frozenset(run.data.params) for run in runs}) == 1
    ridges = {run.data.tags["filter"]: run.data.params["filter.prior_ridge"] for run in runs}
    selected_ridge = runs[names.index("kbr")].data.tags["chosen.prior_ridge"]
    assert (ridges["kbr"], ridges["kf"]) == (selected_ridge, "n/a")
    weights = {run.data.tags["filter"]: run.data.metrics["kregbayes_weight"] for run in runs}
    assert (weights["kregbayes"], weights["kbr"], weights["kf"]) == (1, 0, 0)
    # An estimate that ignores the observations has an nmse of 1 or more.
    assert all(run.data.metrics["nmse"] < 0.7 for run in runs)


def test_special_characters_are_escaped_in_all_outputs(kregbayes, store):
    names = {"state_x": "=cmd|x", "state_y": r"$\nope$ [/b] 角度"}
    directory = Path("données (l'été) [b]")
    directory.mkdir()
    for file in ("train.csv", "test.csv"):
        table = pd.read_csv(file).rename(columns=names)
        table["sequence"] = table["sequence"].map({0: "@SUM(1,2)", 1: "-3"})
        table.to_csv(directory / file, index=False)
    result = kregbayes(
        f"dataset=csv {PKBR}",
        [f"dataset.{part}={directory}/{part}.csv" for part in ("train", "test")],
        [f"dataset.states={list(names.values())}".replace("\\\\", "\\"), "output_dir=résultat (1)"],
    )
    assert f"pkbr on {directory}/train.csv" in result.out
    estimates = pd.read_csv("résultat (1)/estimates.csv", dtype=str)
    assert {"'=cmd|x", "'=cmd|x_std", names["state_y"]} <= set(estimates)
    assert set(estimates["sequence"]) == {"'@SUM(1,2)", "-3"}
    assert store.list_statuses() == ["FINISHED"]


@pytest.mark.parametrize("name", ["state_x", "état"])
def test_periods_are_set_as_typed_without_quotes(kregbayes, name):
    for file in ("train.csv", "test.csv"):
        table = pd.read_csv(file).eval("state_x = 50 * state_x % 360")
        table.rename(columns={"state_x": name}).to_csv(file, index=False)
    angles = f"dataset.states=[{name}, state_y] dataset.periods={{{name}: 360}}"
    kregbayes(CSV, NO_FIGURES, angles, PKBR, "output_dir=out")
    assert list(load("out/model").layout_.periods) == [360, 0]
    assert read_metrics()["mse"] < 20**2


def test_custom_dataset_and_filter_load_from_config_directory(kregbayes, store):
    kregbayes(PLUGINS, NO_FIGURES, "dataset=walk dataset.rows=150 filter=gated output_dir=out")
    (run,) = store.list_runs()
    assert (run.data.tags["dataset"], run.data.tags["filter"]) == ("walk", "gated")
    assert run.data.tags["chosen.rows"] == "150"
    assert run.data.tags["chosen.weight of _a_b_c_d_"] == "1"
    assert "dataset.rows=many" in kregbayes(PLUGINS, "dataset=walk dataset.rows=many", status=1).err
