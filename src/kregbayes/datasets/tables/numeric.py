"""Parsing of numbers, including those with localized decimal and thousands separators."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kregbayes.datasets.tables.column import Column
from kregbayes.inference.arrays import MAX_MAGNITUDE, Array, Mask

_THOUSANDS_PATTERNS = {".": "[, '’\xa0\u202f]", ",": "[. '’\xa0\u202f]"}
"""The thousands separators that can accompany each decimal separator."""

DECIMAL_SEPARATORS = tuple(_THOUSANDS_PATTERNS)


def parse_numbers(
    columns: Sequence[Column],
    decimal_separator: str | None,
    delimiter: str | None,
    missing_values: Sequence[float],
) -> Array:
    """Return a (rows, columns) array. If None, `decimal_separator` is inferred from all columns."""
    cast_columns = [_cast_to_floats(column, decimal_separator) for column in columns]
    has_failed_cast = any(numbers is None for numbers in cast_columns)
    if decimal_separator is None and (delimiter == ";" or has_failed_cast):
        decimal_separator = _infer_decimal_separator(list(filter(_is_text, columns)), delimiter)
    table = np.empty((len(columns), len(columns[0].cells)))
    for output, column, numbers in zip(table, columns, cast_columns, strict=True):
        if numbers is None or (decimal_separator == "," and _is_text(column)):
            numbers = _parse_localized_numbers(column, decimal_separator or ".")
        column.reject_cells(
            (np.abs(numbers) > MAX_MAGNITUDE) & ~np.isin(numbers, missing_values),
            "is infinite or too large. Correct it, leave the cell empty, or mark it as missing, "
            "as in dataset.missing_values=[inf,-inf].",
        )
        output[:] = numbers
    return table.T


def match_numbers(normalized_text: pa.ChunkedArray, decimal_separator: str) -> Mask:
    """Return which cells are null, or are numbers with this `decimal_separator`."""
    integer = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS_PATTERNS[decimal_separator]}\d{{3}})+)"
    mantissa = rf"({integer}([{decimal_separator}]\d*)?|[{decimal_separator}]\d+)"
    number = rf"[-+−]?({mantissa}(e[-+]?\d+)?|inf|infinity)"
    matches = pc.match_substring_regex(normalized_text, f"^({number}|true|false)$")
    return matches.fill_null(True).to_numpy()


def _is_text(column: Column) -> bool:
    types = pa.types
    checks = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    return not any(is_type(column.cells.type) for is_type in (*checks, types.is_temporal))


def _cast_to_floats(column: Column, decimal_separator: str | None) -> Array | None:
    """The fast path, for numbers that are not localized. Return None if it does not apply."""
    if _is_text(column) and decimal_separator == ",":
        return None
    try:
        return column.cells.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowException:
        return None


def _infer_decimal_separator(columns: Sequence[Column], delimiter: str | None) -> str:
    mismatch_counts = {
        separator: sum(
            (~match_numbers(column.normalized_text, separator)).sum() for column in columns
        )
        for separator in DECIMAL_SEPARATORS
    }
    if any(mismatch_counts.values()):
        return min(mismatch_counts, key=lambda separator: mismatch_counts[separator])
    # Both separators match every cell. A semicolon delimiter suggests a decimal comma, so with it
    # a point is ambiguous; with any other delimiter, a comma is.
    default, ambiguous, name = (",", ".", "point") if delimiter == ";" else (".", ",", "comma")
    for column in columns:
        column.reject_cells(
            pc.match_substring(column.normalized_text, ambiguous).fill_null(False).to_numpy(),
            f"could have a decimal {name} or a thousands {name}. Set the decimal separator: "
            "dataset.decimal=comma or dataset.decimal=point.",
        )
    return default


def _parse_localized_numbers(column: Column, decimal_separator: str) -> Array:
    text = column.normalized_text
    column.reject_cells(
        ~match_numbers(text, decimal_separator),
        f"is not a number with the decimal separator {decimal_separator!r}. Correct it, leave the "
        "cell empty to mark it as missing, or remove the row if it contains no data.",
    )
    text = pc.replace_substring_regex(text, _THOUSANDS_PATTERNS[decimal_separator], "")
    for token, replacement in ((decimal_separator, "."), ("−", "-"), ("true", "1"), ("false", "0")):
        text = pc.replace_substring(text, token, replacement)
    return text.cast(pa.float64()).to_numpy()
