"""The pipeline's imports point one way, and one module isolates Hydra's internals."""

from pathlib import Path

from kregbayes import pipeline
from tests.test_imports import list_imported_names

PACKAGE = Path(pipeline.__file__).parent
# Each module or package may import only those that precede it.
LAYERS = [
    *("installation", "passwords", "errors", "plotting", "preemption", "signals", "terminal"),
    *("startup", "config", "output", "building", "runner", "model_metadata", "job", "serving"),
    *("tracking", "stages", "sweeps", "reports", "command"),
]
PUBLIC_HYDRA_NAMES = ("hydra.initialize", "hydra.errors", "hydra.types", "hydra.core.hydra_config")


IMPORTS = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): list(list_imported_names(path))
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"
}


def list_dependencies(module):
    return {
        other
        for other in IMPORTS
        for name in IMPORTS[module]
        if f"{name}.".startswith(f"kregbayes.pipeline.{other}.")
    }


def test_modules_import_no_higher_layer():
    def get_layer_index(module):
        return LAYERS.index(module.partition(".")[0])

    assert not [
        (module, other)
        for module in IMPORTS
        for other in list_dependencies(module)
        if get_layer_index(other) > get_layer_index(module)
    ]


def test_one_module_imports_hydra_internals():
    modules = {
        module
        for module, names in IMPORTS.items()
        for name in names
        if name.startswith("hydra") and not name.startswith(PUBLIC_HYDRA_NAMES)
    }
    assert modules == {"config.hydra_internals"}
