"""File formats. Each is a subclass of `TableFile`, which `open_table` selects by file extension."""

from collections.abc import Callable
from pathlib import Path

from kregbayes.datasets.tables.formats.base import TableFile, translate_read_errors
from kregbayes.datasets.tables.formats.delimited import DelimitedFile
from kregbayes.datasets.tables.formats.parquet import ParquetFile
from kregbayes.datasets.tables.formats.workbook import WorkbookFile

__all__ = ["TableFile", "is_table_path", "open_table"]

_PARQUET_SUFFIXES, _WORKBOOK_SUFFIXES = (".parquet", ".pq"), (".xlsx", ".xlsm")
_TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".dat"


def is_table_path(path: Path) -> bool:
    """Whether a file in a directory is read. Hidden, lock, readme and empty files are not."""
    name = path.name.lower().removesuffix(".gz")
    is_table = name.endswith((*_TEXT_SUFFIXES, *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES))
    return (
        is_table
        and not name.startswith((".", "~$", "readme", "licen"))
        and path.is_file()
        and path.stat().st_size > 0
    )


def open_table(path: Path, is_known_name: Callable[[str], bool]) -> TableFile:
    """Read the header of `path`. `is_known_name` identifies the header line of a text file."""
    with translate_read_errors(path):
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            return ParquetFile(path)
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            return WorkbookFile(path, is_known_name)
        return DelimitedFile(path, is_known_name)
