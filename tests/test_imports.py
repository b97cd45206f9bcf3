"""Imports point one way, with no cycle, and the library's import stays light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import kregbayes

PACKAGE = Path(kregbayes.__file__).parent
PIPELINE_ONLY = ["hydra", "omegaconf", "mlflow", "seaborn", "matplotlib"]
# Each layer may import only those before it.
LAYERS = ["storage", "inference", "models", "filters", "datasets", "pipeline"]


def list_imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


IMPORTS = {get_module_name(path): set(list_imported_names(path)) for path in PACKAGE.rglob("*.py")}


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_layer_imports_no_higher_layer(layer):
    prefix = f"kregbayes.{layer}"
    names = set().union(*(names for module, names in IMPORTS.items() if module.startswith(prefix)))
    forbidden = PIPELINE_ONLY + [f"kregbayes.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]]
    assert "numpy" in names
    assert not [name for name in names if name.startswith(tuple(forbidden))]


def test_modules_have_no_import_cycle():
    graph = {
        module: {name if name in IMPORTS else name.rpartition(".")[0] for name in names}
        for module, names in IMPORTS.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= IMPORTS.keys()


def test_importing_the_package_loads_only_numerical_libraries():
    program = "import kregbayes, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numpy" in loaded
    assert not {*PIPELINE_ONLY, "kregbayes.pipeline", "pandas", "filterpy", "sklearn"} & set(loaded)
    assert not {"scipy.optimize", "scipy.spatial", "scipy.special"} & set(loaded)
