"""Delimited text files, such as CSV and TSV, optionally compressed."""

import codecs
import csv
import io
import logging
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from kregbayes.datasets.tables.formats.base import (
    MAX_TABLE_COLUMNS,
    TableFile,
    check_limit,
    create_encoding_error,
)
from kregbayes.datasets.tables.formats.header import (
    DELIMITERS,
    WHITESPACE,
    Header,
    count_numeric_cells,
    find_header,
    is_data_row,
    mark_numeric_cells,
    split_line,
)
from kregbayes.datasets.tables.formats.whitespace import SqueezedStream, join_dates
from kregbayes.errors import InputError
from kregbayes.filters.column_names import normalize_name
from kregbayes.filters.sequences import MAX_ROWS

MAX_BYTES = 8 * 2**30
"""The limit on the decompressed size, since the cells in use are loaded as text."""

MAX_HEADER_LINES = 200
"""The header is searched in this many lines, which allows for a logger's metadata above it."""

_SAMPLE_LINES = 20
"""Below the header, which tell the width of a row."""

_BLOCK_BYTES = 8 * 2**20
"""A row must fit in one block; this allows 80 bytes per cell at `MAX_TABLE_COLUMNS`."""

_MAX_SKIPPED_LINES = 100_000
"""Each costs a call into Python."""

_log = logging.getLogger(__name__)


class _FileScan(NamedTuple):
    line_count: int  # below the header
    has_quote: bool
    unterminated_line: str


class DelimitedFile(TableFile):
    """PyArrow reads the cells. It reports no line numbers, so `csv` locates the errors."""

    delimiter: str

    def __init__(self, path: Path, is_known_name: Callable[[str], bool]) -> None:
        self.path = path
        with self._open_source() as stream:
            raw_lines = _read_first_lines(stream, path)
        lines = [line.decode("utf-8-sig", errors="ignore") for line in raw_lines]
        delimiter_count = max(line.count(x) for line in lines for x in DELIMITERS[:-1])
        check_limit(path, delimiter_count, MAX_TABLE_COLUMNS, "columns")
        header = find_header(lines[:MAX_HEADER_LINES], is_known_name)
        check_limit(path, len(header.names), MAX_TABLE_COLUMNS, "columns")
        self._header_index, self.delimiter = header.line_index, header.delimiter
        first_rows = b"".join(raw_lines[header.line_index + 1 :][:_SAMPLE_LINES])
        rows = self._split_lines(first_rows)
        # Between spaces, a date and a time are two cells, even under one name.
        self._joins_dates = (
            self.delimiter == WHITESPACE
            and "date" not in map(normalize_name, header.names)
            and max(map(len, rows), default=0) > len(header.names)
        )
        rows = self._split_lines(join_dates(first_rows)) if self._joins_dates else rows
        self.header = _match_row_width(header, rows)
        self.header_problem = _diagnose_header(header, rows)
        sample = next((row for row in rows[::-1] if len(row) == len(self.header)), [])
        self._is_numeric = mark_numeric_cells(sample)
        self._data_offset = sum(map(len, raw_lines[: self._header_index + 1]))
        # With a single column, a blank line is the only way to write an empty cell.
        self._skips_blank_lines = len(self.header) > 1

    def format_location(self, row_index: int) -> str:
        line_numbers = (
            number for number, cells in self._iterate_records() if not self._is_skipped(cells)
        )
        return f"{self.path}, line {next(islice(line_numbers, row_index, None))}"

    def _split_lines(self, text: bytes) -> list[list[str]]:
        return [split_line(x.decode(errors="ignore"), self.delimiter) for x in text.splitlines()]

    def _open_source(self) -> Any:
        return pa.input_stream(self.path)  # decompresses according to the extension

    @contextmanager
    def _open_rows(self) -> Iterator[Any]:
        with self._open_source() as stream:
            stream.read(self._data_offset)
            if self.delimiter == WHITESPACE:
                yield io.BufferedReader(SqueezedStream(stream, joins_dates=self._joins_dates))
            else:
                yield stream

    def _count_rows(self) -> int:
        return self._scan.line_count

    @cached_property
    def _scan(self) -> _FileScan:
        line_count, has_quote, block = -self._header_index - 1, False, b""
        with self._open_source() as stream:
            file_size = self.path.stat().st_size
            for index, block in enumerate(iter(lambda: stream.read(_BLOCK_BYTES), b"")):
                check_limit(self.path, max(file_size, index * _BLOCK_BYTES), MAX_BYTES, "bytes")
                line_count += block.count(b"\n") or block.count(b"\r")
                has_quote = has_quote or b'"' in block
                if line_count > MAX_ROWS:
                    break
        last_line = block[max(block.rfind(b"\n"), block.rfind(b"\r")) + 1 :].decode(
            errors="replace"
        )
        return _FileScan(line_count + bool(last_line), has_quote, last_line)

    def _read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        # Columns are named by index, because the header may contain duplicates.
        names = list(map(str, indices))
        try:
            table = self._read_table(names)
        except pa.ArrowInvalid:
            self._check_records()
            raise
        if self._scan.has_quote and len(table) < self._scan.line_count:
            self._check_records()
        return [table[name] for name in names]

    def _read_table(self, names: list[str]) -> pa.Table:
        skipped: list[str] = []

        def handle_invalid_row(row: Any) -> str:
            if not row.text.strip():
                return "skip"
            skipped.append(row.text)
            try:
                is_skipped = self._is_skipped(split_line(row.text, self.delimiter))
            except csv.Error:
                return "error"
            return "skip" if is_skipped and len(skipped) <= _MAX_SKIPPED_LINES else "error"

        with self._open_rows() as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(self.header)))),
                    block_size=_BLOCK_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=self._skips_blank_lines,
                    invalid_row_handler=handle_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=names,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        if skipped:
            _log.warning(
                "%s: skipped %d lines that are not whole rows, such as %.60r.",
                *(self.path, len(skipped), skipped[0]),
            )
        return table

    def _iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's first line number and its cells. This is slow; use it for errors."""
        with self._open_rows() as stream:
            text = io.TextIOWrapper(stream, encoding="utf-8", errors="replace", newline="")
            reader = csv.reader(text, delimiter=self.delimiter)
            line_number = first_line_number = self._header_index + 2
            try:
                for cells in reader:
                    yield line_number, cells
                    line_number = first_line_number + reader.line_num
            except csv.Error:  # a cell exceeds `csv.field_size_limit`
                raise self._create_quote_error(line_number) from None

    def _check_records(self) -> None:
        """Reject an unclosed quote, a row with the wrong cell count, and a file without rows."""
        line_number = None
        for line_number, cells in self._iterate_records():
            if any(map(self._contains_rows, cells)):
                raise self._create_quote_error(line_number)
            if len(cells) != len(self.header) and cells and not self._is_skipped(cells):
                raise InputError(
                    f"{self.path}, line {line_number}: the row has {len(cells)} cells, but the "
                    f"header has {len(self.header)}. Give each column one cell, even if empty, and "
                    f"quote a cell that contains {self.delimiter!r}."
                )
        if line_number is None:
            raise self.create_no_rows_error()

    def _is_skipped(self, cells: list[str]) -> bool:
        """Whether a line with another cell count is blank, is text, or is a truncated last one."""
        if len(cells) == len(self.header) or not (cells or self._skips_blank_lines):
            return False
        if len(cells) < len(self.header) and cells == self._unterminated_cells:
            return True
        # A row may also be mostly text, such as labels and notes.
        is_numeric, count = mark_numeric_cells(cells), min(len(cells), len(self.header))
        is_similar = any(is_numeric[:count]) and is_numeric[:count] == self._is_numeric[:count]
        return not (is_similar or is_data_row(cells, len(self.header)))

    @cached_property
    def _unterminated_cells(self) -> list[str]:
        return split_line(self._scan.unterminated_line, self.delimiter)

    def _contains_rows(self, cell: str) -> bool:
        """Return whether a multiline `cell` has one row's delimiters for each additional line."""
        if "\n" not in cell and "\r" not in cell:
            return False
        extra_line_count = sum(map(bool, cell.splitlines()[1:]))
        expected_count = extra_line_count * (len(self.header) - 1)
        return extra_line_count > 0 and cell.count(self.delimiter) == expected_count

    def _create_quote_error(self, line_number: int) -> InputError:
        return InputError(
            f"{self.path}, line {line_number}: an unclosed quote merges the following rows into "
            "one cell. Close the quote, or remove it."
        )


def _match_row_width(header: Header, rows: list[list[str]]) -> list[str]:
    """Return the names, with an empty one for R's row names or for a trailing delimiter."""
    names, rows = header.names, [row for row in rows if is_data_row(row, len(header.names))]
    width = statistics.mode(map(len, rows or [names]))
    rows = [row for row in rows if len(row) == width]
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in rows):
        return (names + [""] * width)[:width]
    first_cells = [row[0] for row in rows]
    # Between commas, row numbers could also be the integer parts of decimal commas.
    is_row_name = header.is_quoted or (
        header.delimiter != "," and first_cells == list(map(str, range(1, len(rows) + 1)))
    )
    is_unique = len(set(first_cells)) == len(rows)
    return ["", *names] if width == len(names) + 1 and is_row_name and is_unique else names


def _diagnose_header(header: Header, rows: list[list[str]]) -> str | None:
    if len(header.names) == 1 and any(
        delimiter in header.names[0] and rows and delimiter in "".join(rows[0])
        for delimiter in DELIMITERS[:-1]
    ):
        return (
            "has each row in one quoted cell, as a spreadsheet saves a file that it did not split "
            "into columns. Split the column there, or remove the quotes."
        )
    if not header.known_count and 2 * count_numeric_cells(header.names) > len(header.names):
        return (
            f"has no header: line {header.line_index + 1} holds numbers. Add a first line with the "
            "column names, such as time, state_x and obs_a."
        )
    return None


def _read_first_lines(stream: Any, path: Path) -> list[bytes]:
    """Return the lines that may contain the header, after validating the first block's encoding."""
    block = stream.read(_BLOCK_BYTES)
    codecs.utf_8_decode(block)  # unlike bytes.decode, this accepts a truncated last character
    if b"\0" in block:  # UTF-16 without a byte-order mark is valid UTF-8
        raise create_encoding_error(path)
    if not block.strip():
        raise InputError(f"{path} is empty.")
    return block.splitlines(keepends=True)[: MAX_HEADER_LINES + _SAMPLE_LINES]
