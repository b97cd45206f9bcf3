import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from mlflow import MlflowClient

from kregbayes.pipeline.command import main
from tests.pipeline.harness import simulate_table


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Creating the tables takes seconds, so each test starts from a copy."""
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch, empty_store):
    """The working directory, with a space in its name, an empty store and two tables."""
    path = tmp_path / "my work"
    path.mkdir()
    monkeypatch.chdir(path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    shutil.copy(empty_store, path)
    simulate_table(300, seed=0).to_csv("train.csv", index=False)
    simulate_table(80, seed=1).to_csv("test.csv", index=False)
    return path


@pytest.fixture
def kregbayes(capsys):
    """Run the command in this process. Text is split at spaces; a list is taken as it is."""

    def run(*parts, status=0):
        arguments = [word for p in parts for word in (p.split() if isinstance(p, str) else p)]
        capsys.readouterr()
        result = CommandResult(main(arguments), *capsys.readouterr())
        assert result.status == status, result.err
        assert "Traceback" not in result.err
        return result

    return run


class Store:
    def __init__(self, uri):
        self.uri, self.client = uri, MlflowClient(uri)

    def list_runs(self):
        """Oldest first."""
        experiments = [e.experiment_id for e in self.client.search_experiments()]
        return self.client.search_runs(experiments, order_by=["start_time ASC"])

    def list_statuses(self):
        return sorted(run.info.status for run in self.list_runs())

    def list_files(self, run):
        return {file.path for file in self.client.list_artifacts(run.info.run_id)}


@pytest.fixture
def store(directory):
    return Store(f"sqlite:///{Path(directory, 'mlflow.db')}")
