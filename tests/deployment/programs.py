"""Finding and running the programs that the deployment tests need."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SCRIPTS = Path(sys.executable).parent
IS_ROOT = os.geteuid() == 0


def skip_or_fail(reason):
    """Skip the test, unless this is a run that must make every check."""
    if os.environ.get("KREGBAYES_REQUIRE_PROGRAMS"):
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(title, *names, extra_directories=()):
    """The first of `names` on PATH or in the directories `extra_directories`."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, extra_directories)])
    for name in names:
        if found := shutil.which(name, path=path):
            return Path(found)
    return skip_or_fail(f"{title} is not installed: there is no {' or '.join(names)} on PATH.")


def build_environment(**values):
    """This process's, without the settings of the user's own MLflow or PostgreSQL."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "PG", "POSTGRES"))}
    return kept | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""} | values


def run_command(*command, **options):
    """The output of a command that must succeed."""
    options.setdefault("env", build_environment())
    completed = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout
