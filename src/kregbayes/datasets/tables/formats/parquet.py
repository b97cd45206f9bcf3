"""Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from kregbayes.datasets.tables.formats.base import MAX_TABLE_COLUMNS, TableFile, check_limit


class ParquetFile(TableFile):
    def __init__(self, path: Path) -> None:
        self.path, self._metadata = path, pyarrow.parquet.read_metadata(path)
        self._field_names = self._metadata.schema.to_arrow_schema().names
        check_limit(path, len(self._field_names), MAX_TABLE_COLUMNS, "columns")
        self.header = [name.strip() for name in self._field_names]

    def format_location(self, row_index: int) -> str:
        return f"{self.path}, row {row_index + 1}"

    def _count_rows(self) -> int:
        return self._metadata.num_rows

    def _read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        names = [self._field_names[index] for index in indices]
        table = pyarrow.parquet.ParquetFile(self.path).read(names)
        return [table[name] for name in names]
