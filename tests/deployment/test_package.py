"""The contents and the declared dependencies of the distributions."""

import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deployment.programs import PROJECT, REPOSITORY
from tests.test_imports import list_imported_names

# Hydra finds these by itself.
PLUGINS = {"hydra-joblib-launcher", "hydra-optuna-sweeper", "hydra-submitit-launcher"}
# MLflow is split into several distributions of one package.
MLFLOW_DISTRIBUTIONS = {"mlflow-skinny", "mlflow-tracing"}


def list_file_names(directory, pattern):
    return {
        path.relative_to(directory).as_posix() for path in directory.glob(pattern) if path.is_file()
    }


def test_wheel_contains_only_code_type_marker_and_configs(wheel):
    with zipfile.ZipFile(wheel) as contents:
        names = {name for name in contents.namelist() if ".dist-info/" not in name}
    code = list_file_names(REPOSITORY / "src", "**/*.py")
    configs = {f"kregbayes/{name}" for name in list_file_names(REPOSITORY, "conf/**/*.yaml")}
    assert names == code | configs | {"kregbayes/py.typed"}


def test_sdist_contains_no_results_caches_or_passwords(sdist):
    paths = [Path(name) for name in list_file_names(sdist, "**/*")]
    assert Path("LICENSE") in paths
    excluded_names = {".env", "__pycache__", "mlflow.db", "mlruns", "outputs", ".venv"}
    assert not [path for path in paths if excluded_names & set(path.parts)]


def test_declared_dependencies_are_those_that_the_source_imports():
    files = (REPOSITORY / "src").rglob("*.py")
    modules = {name.partition(".")[0] for file in files for name in list_imported_names(file)}
    providers = packages_distributions()
    imported = {
        canonicalize_name(distribution)
        for module in modules - sys.stdlib_module_names - {"kregbayes"}
        for distribution in providers[module]
    }
    declared = {Requirement(text).name for text in PROJECT["dependencies"]}
    assert imported - MLFLOW_DISTRIBUTIONS == declared - PLUGINS
