"""One column of unparsed cells, and errors that name a cell's location."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Mask

MISSING_VALUE_TOKENS = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil"),
    *("missing", "\\n", "-", "--", "–", "—", "?", "."),
    *("#div/0!", "#value!", "#num!", "#ref!", "#null!"),
)
"""How spreadsheets, databases and statistics packages write a missing value, in lower case."""

_MAX_QUOTED_LENGTH = 60
"""Characters of a cell that an error message quotes, so that the message stays short."""

_NULL_STRING = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Column:
    """One column of a file. `format_location` maps a row index to its file and line."""

    name: str
    cells: pa.ChunkedArray
    format_location: Callable[[int], str]

    @cached_property
    def text(self) -> pa.ChunkedArray:
        """The cells as stripped strings; null where empty."""
        try:
            text = pc.utf8_trim_whitespace(self.cells.cast(pa.string()))
        except pa.ArrowException:
            cause = f"cells of type {self.cells.type} cannot be converted to text."
            raise self.create_error(0, cause) from None
        return pc.if_else(pc.equal(text, ""), _NULL_STRING, text)

    @cached_property
    def normalized_text(self) -> pa.ChunkedArray:
        """`text` in lower case, with ASCII digits; null for each of `MISSING_VALUE_TOKENS`."""
        is_ascii = pc.all(pc.string_is_ascii(self.text)).as_py()
        text = pc.ascii_lower(self.text if is_ascii else pc.utf8_normalize(self.text, "NFKC"))
        return pc.if_else(pc.is_in(text, pa.array(MISSING_VALUE_TOKENS)), _NULL_STRING, text)

    def create_error(self, row_index: int, cause: str) -> InputError:
        return InputError(f"{self.format_location(row_index)}, column {self.name!r}: {cause}")

    def reject_cells(self, is_invalid: Mask, cause: str) -> None:
        """Raise an `InputError` that quotes the first invalid cell, if there is one."""
        if is_invalid.any():
            row_index = int(is_invalid.argmax())
            try:
                cell = self.cells[row_index].as_py()
            except OverflowError:  # a Parquet date outside the range of `datetime`
                cell = self.text[row_index].as_py()
            quoted = "an empty cell" if cell in (None, "") else repr(str(cell)[:_MAX_QUOTED_LENGTH])
            raise self.create_error(row_index, f"{quoted} {cause}")
