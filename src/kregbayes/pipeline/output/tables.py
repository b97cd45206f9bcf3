"""The tables that the command writes."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from kregbayes.errors import InputError
from kregbayes.filters.estimates import Estimates

# A spreadsheet evaluates text that starts with one of these characters and is not a number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"\s*[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?\s*"
SUFFIXES = "", "_std", "_lower", "_upper"


def check_state_names(names: Iterable[str]) -> None:
    """Reject state names that give duplicate output columns, as x and x_std do."""
    columns = Counter(["unfamiliar", *(name + suffix for name in names for suffix in SUFFIXES)])
    if (duplicate := columns.most_common(1)[0])[1] > 1:
        raise InputError(
            f"estimates.csv would have two columns named {duplicate[0]!r}. Rename that state."
        )


def create_estimates_table(
    estimates: Estimates, names: list[str], labels: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return the labels, each state's mean, std and 90% interval, and `unfamiliar`."""
    lower, upper = estimates.interval(0.9)
    statistics = dict(zip(SUFFIXES, (estimates.mean, estimates.std, lower, upper), strict=True))
    columns: list[Any] = [] if labels is None else [labels.reset_index(drop=True)]
    for index, name in enumerate(names):
        columns += [
            pd.Series(values[:, index], name=name + suffix) for suffix, values in statistics.items()
        ]
    columns.append(pd.Series(estimates.unfamiliar, name="unfamiliar", dtype="int64"))
    return pd.concat(columns, axis=1)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV in which text that starts like a formula gets a leading apostrophe."""
    header = pd.DataFrame(columns=_escape_formulas(table.columns.to_series()))
    columns = [
        pa.array(column if pd.api.types.is_numeric_dtype(column) else _escape_formulas(column))
        for _, column in table.items()
    ]
    with path.open("wb") as file:
        header.to_csv(file, index=False, lineterminator="\n")
        # Arrow formats numbers ten times as fast as pandas does.
        body = pa.table(columns, names=[str(index) for index in range(len(columns))])
        quoting = "needed" if any(map(_needs_quotes, columns)) else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(body, file, options)


def _needs_quotes(column: pa.Array) -> bool:
    """Arrow quotes all strings or none, and quotes would turn numeric labels into text."""
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return is_text and bool(column.to_pandas().str.contains('[",\r\n]', na=False).any())


def _escape_formulas(values: pd.Series[Any]) -> pd.Series[Any]:
    text = values.astype("string")
    has_formula_prefix = text.str.contains(_FORMULA, na=False)
    if not has_formula_prefix.any():
        return text
    return text.mask(has_formula_prefix & ~text.str.fullmatch(_NUMBER, na=False), "'" + text)
