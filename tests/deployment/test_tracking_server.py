"""The same jobs against an MLflow server on PostgreSQL, and what its UI shows of them."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import requests
from playwright.sync_api import expect

from kregbayes.pipeline.config.settings import Tracking
from kregbayes.pipeline.errors import TrackingError
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.tracking.logger import connect
from tests.deployment.browser import chromium
from tests.deployment.programs import SCRIPTS, build_environment, run_command
from tests.deployment.servers import (
    SERVICES,
    SPECIAL_PASSWORD,
    start_postgres,
    start_tracking_server,
)
from tests.pipeline.harness import simulate_table

FILTERS = ["kf", "kbr", "pkbr"]
TIMEOUT = 120_000  # milliseconds; only keeps a broken test from hanging


@pytest.fixture(scope="module")
def database():
    with start_postgres() as variables:
        yield variables


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def tracking_uri(database, server_directory):
    with start_tracking_server(database, server_directory) as tracking_uri:
        yield tracking_uri


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("work")
    simulate_table(300, seed=0).to_csv(directory / "train.csv", index=False)
    simulate_table(200, seed=1).to_csv(directory / "test.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def kregbayes(tracking_uri, working_directory):
    def command(arguments):
        words = [*arguments.split(), "dataset=csv", "dataset.test=test.csv"]
        run_command(
            SCRIPTS / "kregbayes",
            *words,
            cwd=working_directory,
            env=build_environment(MLFLOW_TRACKING_URI=tracking_uri),
        )

    return command


@pytest.fixture(scope="module")
def sweep(kregbayes, working_directory):
    """The jobs of a parallel sweep, by filter."""
    kregbayes(
        f"-m filter={','.join(FILTERS)} dataset.train=train.csv output_dir=sweep "
        "hydra/launcher=joblib hydra.launcher.n_jobs=2"
    )
    return {
        job.tags["filter"]: job for job in Job.read(working_directory / "sweep").list_children()
    }


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def compare_page(browser, tracking_uri, sweep):
    """The compare view of the sweep's jobs, reached by the clicks that the manual names."""
    with browser.new_page(viewport={"width": 1400, "height": 820}) as page:
        page.set_default_timeout(TIMEOUT)
        expect.set_options(timeout=TIMEOUT)
        # Asked about its chat assistant, the server would search this machine for providers.
        page.route("**/mlflow/assistant/**", lambda route: route.abort())
        page.goto(f"{tracking_uri}/#/experiments")
        page.get_by_role("button", name="Close", exact=True).click()
        page.get_by_role("button", name="Model training").click()
        page.get_by_role("link", name="kregbayes").click()
        page.get_by_role("gridcell", name="sweep: filter").get_by_role("button").click()
        for job in sweep.values():
            row = page.get_by_role("row").filter(has=page.locator(f"a[href$='{job.run_id}']"))
            row.get_by_role("checkbox", name="row selection").check()
        page.get_by_role("button", name="Compare").click()
        page.wait_for_url("**/compare-runs?*")
        yield page, page.url


@pytest.fixture
def comparison(compare_page):
    page, url = compare_page
    page.goto(url)
    return page


def get_metric_values(sweep, metric):
    return {name: job.metrics[metric] for name, job in sweep.items()}


def run_query(database, statement, *values):
    settings = {name.removeprefix("PG").lower(): value for name, value in database.items()}
    settings["dbname"] = settings.pop("database")
    with closing(psycopg.connect(**settings)) as connection, connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall()


def test_job_is_recorded_and_its_model_predicts_from_the_server(
    kregbayes, working_directory, database, server_directory
):
    kregbayes("filter=pkbr dataset.train=train.csv output_dir=job")
    run_id = Job.read(working_directory / "job").run_id
    [(status, location)] = run_query(
        database, "select status, artifact_uri from runs where run_uuid = %s", run_id
    )
    assert status == "FINISHED"
    assert location.startswith("mlflow-artifacts:/")
    metrics = run_query(
        database, "select key, value from latest_metrics where run_uuid = %s", run_id
    )
    assert dict(metrics) == Job.read(working_directory / "job").metrics
    [uploaded] = server_directory.glob(f"mlartifacts/*/{run_id}/artifacts/estimates.csv")
    assert uploaded.read_bytes() == (working_directory / "job" / "estimates.csv").read_bytes()

    kregbayes(f"stage=predict model=runs:/{run_id}/model output_dir=again")
    assert (working_directory / "again" / "estimates.csv").read_bytes() == uploaded.read_bytes()
    assert not list(working_directory.glob("ml*"))


def test_sweep_is_one_parent_with_a_child_for_each_job(
    sweep, working_directory, database, server_directory
):
    parent = Job.read(working_directory / "sweep").run_id
    children = run_query(
        database,
        "select run_uuid, status from runs join tags using (run_uuid) "
        "where key = 'mlflow.parentRunId' and value = %s",
        parent,
    )
    assert len(children) == len(FILTERS)
    assert dict(children) == {job.run_id: "FINISHED" for job in sweep.values()}
    assert list(server_directory.glob(f"mlartifacts/*/{parent}/artifacts/leaderboard.png"))


def test_long_run_name_is_shortened_to_the_column_width(kregbayes, working_directory, database):
    path = Path("d" * 200, "f" * 200 + ".csv")
    (working_directory / path.parent).mkdir()
    shutil.copy(working_directory / "train.csv", working_directory / path)
    kregbayes(f"filter=kf seed=7 dataset.train={path} save.figures=false output_dir=long")
    [(name, status)] = run_query(
        database,
        "select name, status from runs where run_uuid = %s",
        Job.read(working_directory / "long").run_id,
    )
    assert status == "FINISHED"
    assert name == f"kf on {'d' * 118}…{'f' * 112}.csv, seed 7"


def test_plain_postgresql_uri_connects_and_errors_name_their_cause(
    tracking_uri, database, tmp_path, monkeypatch
):
    for name, value in database.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    logger = connect(Tracking(uri="postgresql://", experiment="direct"))
    job = Job(tmp_path, "name", {}, [], {"stage": "all"})
    logger.start_run(job)
    assert run_query(database, "select name from runs where run_uuid = %s", job.run_id) == [
        ("name",)
    ]

    # Each run's artifact path extends this one, beyond its column's 200 characters.
    experiment = {"name": "long", "artifact_location": f"/{'a' * 190}"}
    requests.post(f"{tracking_uri}/api/2.0/mlflow/experiments/create", json=experiment, timeout=60)
    for uri in ("postgresql://", tracking_uri):
        with pytest.raises(TrackingError, match=r"too long for type character varying\(200\)"):
            connect(Tracking(uri=uri, experiment="long")).start_run(
                Job(tmp_path, "name", {}, [], {})
            )


def test_server_accepts_only_allowed_host_names(tracking_uri):
    def status(host):
        path = "api/2.0/mlflow/experiments/get?experiment_id=0"
        return requests.get(
            f"{tracking_uri}/{path}", headers={"Host": host}, timeout=60
        ).status_code

    in_compose = SERVICES["job"]["environment"]["MLFLOW_TRACKING_URI"].removeprefix("http://")
    assert status(in_compose) == status("localhost:5001") == 200
    assert status("other.invalid") == 403


def test_database_needs_its_password_and_the_server_logs_none(sweep, database, server_directory):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        run_query(database | {"PGPASSWORD": "wrong"}, "select 1")
    log = (server_directory / "server.log").read_text(encoding="utf-8")
    assert "runs/create" in log
    assert SPECIAL_PASSWORD not in log


def test_compare_view_shows_names_and_metrics(comparison, sweep):
    names = comparison.get_by_role("row", name="Run Name:")
    for name in FILTERS:
        expect(names.get_by_text(re.compile(f"^{name} on train.csv, seed 0$"))).to_be_visible()
    for metric in ("mse", "nmse"):
        expect(comparison.get_by_role("link", name=metric, exact=True)).to_be_visible()
        for value in get_metric_values(sweep, metric).values():
            expect(comparison.get_by_text(f"{round(value, 3)}", exact=True).first).to_be_visible()


def test_parallel_coordinates_map_each_filter_to_its_metric(comparison, sweep, tmp_path):
    plot = comparison.locator(".js-plotly-plot")
    expect(plot.locator(".axis-title").first).to_have_text("filter")
    comparison.screenshot(path=tmp_path / "mlflow-compare.png")
    filters, *_, metric = plot.evaluate("plot => plot.data[0].dimensions")
    names = [filters["ticktext"][position] for position in filters["values"]]
    expected = get_metric_values(sweep, metric["label"])
    assert dict(zip(names, metric["values"], strict=True)) == pytest.approx(expected)


def test_running_errors_are_overlaid_as_curves(comparison, sweep, tmp_path):
    comparison.get_by_role("link", name="running_mse").click()
    comparison.wait_for_url("**/metric?*")
    plot = comparison.locator(".js-plotly-plot")
    # MLflow draws each run twice: as it is, and smoothed.
    expect(plot.locator(".scatterlayer .js-line")).to_have_count(2 * len(FILTERS))
    comparison.screenshot(path=tmp_path / "mlflow-curves.png")
    curves = plot.evaluate("plot => plot.data")
    ends = sorted({curve["y"][-1] for curve in curves})
    assert ends == pytest.approx(sorted(get_metric_values(sweep, "mse").values()))
    assert all(len(set(curve["x"])) == len(curve["y"]) > 100 for curve in curves)
