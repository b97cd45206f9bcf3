"""Selection of the rows of a file that are time steps."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kregbayes.datasets.tables.column import Column
from kregbayes.datasets.tables.formats import TableFile
from kregbayes.datasets.tables.numeric import DECIMAL_SEPARATORS, match_numbers
from kregbayes.datasets.tables.roles import NUMERIC_ROLES, IndicesByRole
from kregbayes.inference.arrays import Mask

type ColumnsByRole = dict[str, dict[str, Column]]

_SUMMARY_LABEL = (
    r"(?i)^\s*(grand |sub)?(totals?|sum|summe|mean|average|avg|median|min(imum)?|max(imum)?|count"
    r"|std\.? ?(dev)?\.?|stdev|sd)\s*:?\s*$"
)
_WORD, _RESERVED_WORD = r"^\D*\pL\D*$", r"^[-+]?(true|false|inf|infinity|now|today)$"
_MAX_EDGE_ROWS = 20

_log = logging.getLogger(__name__)


def read_data_rows(
    file: TableFile, names: list[str], indices_by_role: IndicesByRole
) -> ColumnsByRole:
    """Read each role's columns, without empty rows, units, comments and summaries."""
    used_indices = [index for indices in indices_by_role.values() for index in indices.values()]
    # The first column labels a summary, even if it is not used.
    all_indices = sorted({*used_indices, *[0] * bool(file.delimiter)})
    cells = dict(zip(all_indices, file.read_columns(all_indices), strict=True))
    is_data = _find_nonempty_steps(file, indices_by_role, [cells[k] for k in used_indices])
    if is_data.any() and not is_data.all():
        _log.warning("%s: skipped %d empty rows.", file.path, np.count_nonzero(~is_data))
    if file.delimiter and is_data.any():
        is_text = is_data & _find_text_rows(file, indices_by_role, cells, is_data)
        if 0 not in indices_by_role["sequence"].values():
            is_text |= _find_labelled_edge_rows(cells[0], is_data & ~is_text)
        is_text |= _find_summary_rows(cells[0], is_data & ~is_text)
        if is_text.any() and (is_data := is_data & ~is_text).any():
            first = [column[int(is_text.argmax())].as_py() or "" for column in cells.values()]
            _log.warning(
                "%s: skipped %d rows that are not data, such as %.60r.",
                *(file.path, is_text.sum(), file.delimiter.join(first)),
            )
    if not is_data.any():
        raise file.create_no_rows_error()
    if not is_data.all():
        cells = {index: column.filter(is_data) for index, column in cells.items()}

    def format_location(row_index: int) -> str:
        return file.format_location(int(np.flatnonzero(is_data)[row_index]))

    return {
        role: {name: Column(names[k], cells[k], format_location) for name, k in indices.items()}
        for role, indices in indices_by_role.items()
    }


def _find_text_rows(
    file: TableFile,
    indices_by_role: IndicesByRole,
    cells: dict[int, pa.ChunkedArray],
    is_used: Mask,
) -> Mask:
    """Mark the rows with text in place of numbers.

    Between the rows of a file without times, only a comment or a repeated header counts: any other
    may be a time step, so its text is an error.
    """
    time_indices = list(indices_by_role["time"].values())
    indices = time_indices + [k for role in NUMERIC_ROLES for k in indices_by_role[role].values()]
    result = np.zeros(len(is_used), bool)
    if not indices:
        return result
    rows = np.flatnonzero(is_used & ~_match_pattern(cells[indices[0]], r"^\s*[-+.]?\d[^a-df-z]*$"))
    if not len(rows):
        return result
    number_counts, text_counts = np.zeros((2, len(rows)), int)
    is_other_header, names = np.zeros(len(rows), bool), pa.array([file.header[k] for k in indices])
    for index in indices:
        column = cells[index].take(rows)
        is_name = pc.and_(pc.is_in(column, names), pc.not_equal(column, file.header[index]))
        is_other_header |= is_name.fill_null(False).to_numpy()
        text = Column("", column, str).normalized_text
        if index in time_indices:
            is_number = _match_pattern(text, r"\d[-:/. ]\w|^[-+.]?\d+$")
        else:
            is_number = np.any([match_numbers(text, x) for x in DECIMAL_SEPARATORS], axis=0)
        is_present = text.is_valid().to_numpy()
        number_counts += is_present & is_number
        text_counts += is_present & ~is_number
    is_comment = _match_pattern(cells[0].take(rows), r"^\s*(#( |$)|%|//)")
    is_header = pc.equal(cells[indices[0]].take(rows), file.header[indices[0]]).fill_null(False)
    result[rows] = (text_counts > number_counts) | is_comment
    result[rows] |= (number_counts == 0) & bool(time_indices)
    data_rows = np.flatnonzero(is_used & ~result)
    if not len(data_rows):  # the error about a cell says more than one about no rows
        return np.zeros(len(is_used), bool)
    is_skipped = (number_counts == 0) & (bool(time_indices) | (rows > data_rows[-1]))
    result[rows] &= is_skipped | (rows < data_rows[0]) | is_comment | is_header.to_numpy()
    result[rows] &= ~is_other_header  # the rows below it have another column order
    return result


def _find_labelled_edge_rows(first_column: pa.ChunkedArray, is_data: Mask) -> Mask:
    """Mark the first and the last rows if they have a word in a first column of numbers."""
    result, rows = np.zeros(len(is_data), bool), np.flatnonzero(is_data)
    for edge in rows[:_MAX_EDGE_ROWS], rows[::-1][:_MAX_EDGE_ROWS]:
        text = Column("", first_column.take(edge), str).normalized_text
        is_word = _match_pattern(text, _WORD) & ~_match_pattern(text, _RESERVED_WORD)
        count = int(is_word.argmin())
        if 2 * count < len(edge) and _match_pattern(text[count:], r"^[-+]?\d").all():
            result[edge[:count]] = True
    return result


def _find_summary_rows(first_column: pa.ChunkedArray, is_data: Mask) -> Mask:
    """Mark the last rows if each has its own label, such as Total or Mean."""
    result, labels = np.zeros(len(is_data), bool), set()
    rows = np.flatnonzero(is_data)[-_MAX_EDGE_ROWS:][::-1]
    tail = first_column.take(rows)
    for row, label, is_summary in zip(
        rows, tail, _match_pattern(tail, _SUMMARY_LABEL), strict=True
    ):
        if not is_summary:
            break
        if label in labels:  # it names a sequence
            return np.zeros(len(is_data), bool)
        result[row] = True
        labels.add(label)
    return result


def _match_pattern(text: pa.ChunkedArray, pattern: str) -> Mask:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def _find_nonempty_steps(
    file: TableFile, indices_by_role: IndicesByRole, used_columns: list[pa.ChunkedArray]
) -> Mask:
    has_labels = indices_by_role["sequence"] or indices_by_role["time"]
    # In Parquet, and in a file of observations only, an empty row is a step without an observation.
    if not file.delimiter or not (has_labels or indices_by_role["states"]):
        return np.ones(len(used_columns[0]), dtype=bool)
    is_nonempty = _find_nonempty_rows(used_columns)
    if has_labels or is_nonempty.all():
        return is_nonempty
    # A cell in an unused column, such as a saved index, also marks a time step.
    return _find_nonempty_rows(file.read_columns(range(len(file.header))))


def _find_nonempty_rows(columns: list[pa.ChunkedArray]) -> Mask:
    is_nonempty = np.zeros(len(columns[0]), dtype=bool)
    for column in columns:
        if is_nonempty.all():
            break
        is_nonempty |= pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False).to_numpy()
    return is_nonempty
