"""Detection of the header line and the delimiter of a text file."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

WHITESPACE = " "
"""Stands for any run of spaces and tabs."""
DELIMITERS = ";,\t|" + WHITESPACE
"""In order of precedence. The semicolon is first because such files can have decimal commas."""

_DEFAULT_DELIMITER = ";"
"""For a single column, so that a decimal comma does not split a cell."""

_NUMERIC_CELL = re.compile(r"[-+−]?[.,]?\d[-+\d.,:/ eETZ]*")
"""A number, or a numeric date or time."""
_COMMENT_PREFIX = re.compile(r"^\s*(?:[#%]+|//)\s+")


class Header(NamedTuple):
    """`known_count` of its `names` could have a role. Without any, it may be a row of data."""

    line_index: int
    delimiter: str
    names: list[str]
    known_count: int
    is_quoted: bool = False


def split_line(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == WHITESPACE else line
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def mark_numeric_cells(cells: list[str]) -> list[bool]:
    return [_NUMERIC_CELL.fullmatch(cell.strip()) is not None for cell in cells]


def count_numeric_cells(cells: list[str]) -> int:
    return sum(mark_numeric_cells(cells))


def is_data_row(cells: list[str], column_count: int) -> bool:
    """Whether `cells` are mostly numbers, or have numbers for half of `column_count` columns."""
    numeric_count = count_numeric_cells(cells)
    is_comment = "".join(cells[:1]).lstrip().startswith(("#", "%", "//"))
    return not is_comment and 2 * numeric_count > min(sum(map(bool, cells)), column_count - 1)


def find_header(lines: list[str], is_known_name: Callable[[str], bool]) -> Header:
    """Return the line and delimiter with the most known names, above the first data row."""
    best = Header(0, _DEFAULT_DELIMITER, [], 0)
    for index, line in enumerate(lines):
        # A single known name may be a word in a title, so the search continues past it.
        if best.known_count > 1:
            cells = split_line(line, best.delimiter)
            if len(cells) >= len(best.names) and count_numeric_cells(cells):
                break
        best = max(best, _split_header(index, line, is_known_name), key=_rank_header)
    return best if best.known_count else _find_unknown_header(lines)


def _split_header(index: int, line: str, is_known_name: Callable[[str], bool]) -> Header:
    line, headers = _COMMENT_PREFIX.sub("", line), []
    for delimiter in _list_delimiters(line):
        names = split_line(line, delimiter)
        count = sum(map(is_known_name, names))
        headers.append(Header(index, delimiter, names, count, line.startswith('"')))
        if delimiter == "\t" and count:  # then any spaces are within names
            break
    return max(headers, key=_rank_header)


def _rank_header(header: Header) -> tuple[int, bool, int]:
    """A title is split at its spaces too, so whitespace must give more known names."""
    return header.known_count, header.delimiter != WHITESPACE, len(header.names)


def _list_delimiters(line: str) -> list[str]:
    delimiters = [delimiter for delimiter in DELIMITERS[:-1] if delimiter in line]
    if delimiters in ([], ["\t"]):
        return [*(delimiters or [_DEFAULT_DELIMITER]), WHITESPACE]
    return delimiters


def _find_unknown_header(lines: list[str]) -> Header:
    """For an error message: the first line as wide as the last data row, or else the first line."""
    candidates = [
        (count_numeric_cells(cells), delimiter, len(cells))
        for line in lines[-3:]
        for delimiter in _list_delimiters(line)
        if (cells := split_line(line, delimiter))
    ]
    _, delimiter, width = max(candidates, key=lambda x: x[0], default=(0, _DEFAULT_DELIMITER, 1))
    rows = [split_line(_COMMENT_PREFIX.sub("", line), delimiter) for line in lines]
    # A wide header may lack the name of R's row names, or of a trailing delimiter.
    tolerance = int(width > 4)
    matches = (k for k, row in enumerate(rows) if any(row) and abs(len(row) - width) <= tolerance)
    index = next(matches, 0)
    return Header(index, delimiter, rows[index], 0)
