"""Expansion and validation of the paths in `dataset.train` and `dataset.test`."""

import glob
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from kregbayes.datasets.tables.formats import is_table_path
from kregbayes.errors import InputError

_log = logging.getLogger(__name__)


def expand_paths(patterns: str | Sequence[str] | None, key: str) -> list[Path]:
    """Return the distinct files or directories that match `patterns`, from `dataset.<key>`."""
    if not patterns:
        raise InputError(f"dataset.{key} is not set. Name a file, as in dataset.{key}={key}.csv.")
    paths: dict[Path, Path] = {}
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        paths |= {path.resolve(): path for path in _expand_pattern(pattern, key)}
    return list(paths.values())


def check_disjoint(training_paths: list[Path], test_paths: list[Path]) -> None:
    """Reject a partial overlap. Identical sets are deliberate, and only cause a warning."""
    training, test = (
        {file.resolve() for path in paths for file in list_tables(path) or [path]}
        for paths in (training_paths, test_paths)
    )
    if training == test:
        _log.warning("The test files are the training files, which biases the test metrics.")
    elif overlap := training & test:
        raise InputError(
            f"{min(overlap)} is in both dataset.train and dataset.test, which would bias the test "
            "metrics. Remove it from one of them."
        )


def _expand_pattern(pattern: str, key: str) -> list[Path]:
    if "\0" in str(pattern):  # `os` raises ValueError for it
        raise InputError(f"dataset.{key}: the path {pattern!r} contains a null character.")
    expanded = os.path.expanduser(pattern)  # noqa: PTH111
    # An existing path is literal, even if it contains glob characters such as brackets.
    names = [expanded] if Path(expanded).exists() else glob.glob(expanded, recursive=True)  # noqa: PTH207
    matches = sorted(map(Path, names))
    files = list(filter(Path.is_file, matches))
    # Beside tables, a directory holds their images, or is part of a recursive glob.
    directories = [] if any(map(is_table_path, files)) else [x for x in matches if list_tables(x)]
    if not (paths := directories or files):
        description = "table in the directory" if Path(expanded).is_dir() else "file"
        raise InputError(f"dataset.{key}: there is no {description} {Path(expanded).absolute()}.")
    return paths


def list_tables(directory: Path) -> list[Path]:
    """Return the table files in `directory` and its subdirectories."""
    return sorted(filter(is_table_path, directory.rglob("*"))) if directory.is_dir() else []
