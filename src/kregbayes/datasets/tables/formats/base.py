"""The interface of a table file, its size limits and its read errors."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from kregbayes.datasets.tables.memory import check_memory
from kregbayes.errors import InputError
from kregbayes.filters.sequences import MAX_CELLS, MAX_ROWS

MAX_TABLE_COLUMNS = 100_000
"""Bounds the time to match a header's names; ten times the pixel count of a 100 × 100 frame."""


class TableFile(ABC):
    """A file with a header and unparsed cells.

    Attributes:
        header: the column names, stripped of whitespace.
        delimiter: the cell delimiter of a text file; None for a binary format.
        header_problem: why `header` may not hold the names, for the error about a missing column.
    """

    path: Path
    header: list[str]
    delimiter: str | None = None
    header_problem: str | None = None

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        """Read the columns at `indices`. The cells of a text file are strings, or null if empty."""
        with translate_read_errors(self.path):
            row_count = self._count_rows()
            check_limit(self.path, row_count, MAX_ROWS, "rows")
            check_limit(self.path, row_count * len(indices), MAX_CELLS, "cells in use")
            check_memory(self.path, row_count, len(indices))
            return self._read_columns(indices)

    def create_no_rows_error(self) -> InputError:
        return InputError(f"{self.path} has a header but no rows.")

    @abstractmethod
    def format_location(self, row_index: int) -> str:
        """Return the path and the line or row number, for an error message."""

    @abstractmethod
    def _count_rows(self) -> int:
        """Return an upper bound on the row count, without loading the rows."""

    @abstractmethod
    def _read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]: ...


def check_limit(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{path} exceeds the limit of {limit:,} {unit}.")


def create_encoding_error(path: Path) -> InputError:
    return InputError(
        f'{path} is not text in the UTF-8 encoding. Save it as "CSV UTF-8", or as a '
        "workbook (.xlsx) or Parquet file (.parquet)."
    )


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert I/O, decoding and parser errors to an `InputError` that names `path`."""
    try:
        yield
    except (UnicodeDecodeError, OSError, csv.Error, pa.ArrowException) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise create_encoding_error(path) from None
        raise InputError(f"{path} cannot be read: {error}") from None
