"""The files of a recipe's report: in the sweep's directory, and their copy in multirun/RECIPE."""

import inspect
import shutil
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pandas as pd

from kregbayes.datasets.digests import compute_file_digest
from kregbayes.pipeline import terminal
from kregbayes.pipeline.building import import_object
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.locking import lock_directory
from kregbayes.pipeline.output.manifest import Manifest
from kregbayes.pipeline.output.names import REPORT_DIRECTORY
from kregbayes.pipeline.output.tables import write_table

_TABLE = "table.csv"
_COPIES = Path("multirun")


def list_report_files(parent: Job) -> list[str]:
    """The file names that are known in advance: the table, and the module's `OUTPUT_NAMES`."""
    if not parent.config["report"]:
        return []
    module = inspect.getmodule(import_object(parent.config["report"], "report"))
    return [_TABLE, *getattr(module, "OUTPUT_NAMES", ())]


def write_report(parent: Job, jobs: list[Job]) -> pd.DataFrame:
    with parent.create_output(REPORT_DIRECTORY, parent.config["report"]) as directory:
        directory.mkdir()
        table = import_object(parent.config["report"], "report")(jobs, directory)
        write_table(table, directory / _TABLE)
    return table


def check_report_copy(parent: Job) -> None:
    """Raise if `copy_report` would replace a file of the user's."""
    if recipe := _get_recipe(parent):
        names = [f"{recipe}/{name}" for name in list_report_files(parent)]
        _read_copy_manifest(parent, recipe).check_replaceable(names)


def register_report_copy(parent: Job) -> None:
    """List an earlier copy in its manifest, before the sweep replaces the copy's original."""
    if recipe := _get_recipe(parent):
        with _lock_copies(parent):
            _read_copy_manifest(parent, recipe).save()


def copy_report(parent: Job) -> None:
    if recipe := _get_recipe(parent):
        with _lock_copies(parent), Manifest.read(_COPIES).stage_files() as staging_directory:
            for name in Manifest.read(parent.directory).list_files([REPORT_DIRECTORY]):
                path = staging_directory / recipe / Path(name).relative_to(REPORT_DIRECTORY)
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(parent.directory / name, path)
        terminal.print_message(f"Report: {(_COPIES / recipe).resolve()}")


def _get_recipe(parent: Job) -> str | None:
    """The name of the sweep's recipe, if the sweep has a report to copy."""
    return parent.tags.get("recipe") if parent.config["report"] else None


def _lock_copies(parent: Job) -> AbstractContextManager[None]:
    is_locked = _COPIES.resolve() == parent.directory
    return nullcontext() if is_locked else lock_directory(_COPIES, blocking=True)


def _read_copy_manifest(parent: Job, recipe: str) -> Manifest:
    """Release 0.1.0 listed no copies. They are the files that equal a sweep's original."""
    manifest = Manifest.read(_COPIES)
    if not any(name.startswith(f"{recipe}/") for name in manifest.digests):
        report_directories = [
            parent.directory / REPORT_DIRECTORY,
            *_COPIES.glob(f"*/{REPORT_DIRECTORY}"),
        ]
        for path in filter(Path.is_file, (_COPIES / recipe).rglob("*")):
            name = path.relative_to(_COPIES / recipe)
            originals = (directory / name for directory in report_directories)
            digests = map(compute_file_digest, filter(Path.is_file, originals))
            if compute_file_digest(path) in digests:
                manifest.add_files([path], is_inferred=True)
    return manifest
