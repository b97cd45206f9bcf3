"""Excel workbooks. A sheet becomes comma-separated text, so it gets the same header detection."""

import csv
import io
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import openpyxl

from kregbayes.datasets.tables.formats.base import check_limit
from kregbayes.datasets.tables.formats.delimited import MAX_HEADER_LINES, DelimitedFile
from kregbayes.datasets.tables.formats.header import find_header
from kregbayes.errors import InputError

MAX_WORKBOOK_BYTES = 2**30
"""Decompressed: about 25,000,000 cells."""
_MAX_SHEET_ROWS = 2**20
"""Excel's own limit."""

_log = logging.getLogger(__name__)


class WorkbookFile(DelimitedFile):
    """The first sheet whose header has the most known names. A line number is the sheet's row."""

    def __init__(self, path: Path, is_known_name: Callable[[str], bool]) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(item.file_size for item in archive.infolist())
            check_limit(path, size, MAX_WORKBOOK_BYTES, "bytes when decompressed")
            # openpyxl warns of styles and extensions, which do not affect the values.
            with warnings.catch_warnings(action="ignore"):
                self._text = _read_best_sheet(path, is_known_name)
        except InputError, MemoryError:
            raise
        except Exception as error:  # openpyxl passes on those of its XML and ZIP parsers
            raise InputError(f"{path} cannot be read as an Excel workbook: {error}") from None
        super().__init__(path, is_known_name)

    def _open_source(self) -> Any:
        return pa.BufferReader(self._text)


def _read_best_sheet(path: Path, is_known_name: Callable[[str], bool]) -> bytes:
    def format_first_rows(sheet: Any) -> list[str]:
        sheet.reset_dimensions()  # some programs write wrong ones
        return _format_rows(islice(sheet.values, MAX_HEADER_LINES), None).splitlines() or [""]

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        headers = [find_header(format_first_rows(x), is_known_name) for x in workbook.worksheets]
        header = max(headers, key=lambda item: item.known_count)
        sheet = workbook.worksheets[headers.index(header)]
        for other, other_header in zip(workbook.worksheets, headers, strict=True):
            if other is not sheet and other_header.known_count > 1:
                _log.warning(
                    "%s: read the sheet %r, but not %r. To use that too, save it as its own file.",
                    *(path, sheet.title, other.title),
                )
        rows = islice(sheet.values, _MAX_SHEET_ROWS)
        return _format_rows(rows, len(header.names)).encode()


def _format_rows(rows: Iterable[tuple[Any, ...]], width: int | None) -> str:
    """With `width` cells in each row that has any. Cells right of the header are notes."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            " ".join(cell.split()) if isinstance(cell, str) else cell
            for cell in (*row[:width], *[None] * ((width or 0) - len(row)))
        ]
        if row
        else []
        for row in rows
    )
    return text.getvalue()
