"""Conversion of one table file to numbers. The file may have only some of a recording's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kregbayes.datasets.pixels import create_pixel_table
from kregbayes.datasets.recording import Recording
from kregbayes.datasets.tables.column import Column
from kregbayes.datasets.tables.dates import DateParser, Times, contains_dates
from kregbayes.datasets.tables.formats import TableFile
from kregbayes.datasets.tables.images import FrameReader
from kregbayes.datasets.tables.labels import (
    check_times,
    create_numeric_time_labels,
    parse_sequence_ids,
    select_time_column,
)
from kregbayes.datasets.tables.numeric import parse_numbers
from kregbayes.datasets.tables.roles import NUMERIC_ROLES, IndicesByRole
from kregbayes.datasets.tables.rows import ColumnsByRole, read_data_rows
from kregbayes.filters.sentinels import find_sentinels, mask_sentinels, report_sentinels
from kregbayes.filters.times import spread_repeated_times
from kregbayes.inference.arrays import Array

_SENTINEL_REMEDY = " To keep them, add dataset.detect_missing=false."


class FileColumns(NamedTuple):
    """An open file, the `names` by which its columns are selected, and those that have a role."""

    file: TableFile
    names: list[str]
    indices: IndicesByRole


class FileTable(NamedTuple):
    """One file's rows. `recording.observations` has no columns if the file has no observation.

    Attributes:
        clock: the origin of `recording.seconds`, if the times are not numbers.
        sequence_labels: the text of the sequence column.
    """

    path: Path
    recording: Recording
    clock: Times | None
    sequence_labels: pd.Series | None


@dataclass(frozen=True)
class FileParser:
    """See `Tables` for the settings. `sentinels` has those found so far, by column."""

    decimal_separator: str | None
    date_parser: DateParser
    missing_values: Sequence[float]
    detects_missing: bool
    frame_reader: FrameReader
    has_named_time: bool
    sentinels: dict[str, list[float]] = field(default_factory=dict)

    def parse_file(self, source: FileColumns) -> FileTable:
        file, columns = source.file, read_data_rows(*source)
        sequence, image = (next(iter(columns[x].values()), None) for x in ("sequence", "image"))
        time = select_time_column([*columns["time"].values()], is_named=self.has_named_time)
        date_parser = self.date_parser.adapt_to_column(time) if time else self.date_parser
        has_dates = time is not None and bool(date_parser.time_format or contains_dates(time))
        tables, seconds = self._parse_numbers(columns, None if has_dates else time, file)
        if image is not None:
            tables["observations"] = create_pixel_table(
                self.frame_reader.read_frames(image, file.path)
            )
        index = pd.RangeIndex(len(next(iter(tables.values()))))
        labels, clock = {}, None
        sequence_ids = np.zeros(len(index), np.intp)
        if sequence is not None:
            labels[sequence.name], sequence_ids = (
                sequence.text.to_pandas(),
                parse_sequence_ids(sequence),
            )
        if time is not None:
            if seconds is None:
                clock = date_parser.parse_column(time, sequence_ids)
                seconds, labels[time.name] = clock.seconds, time.text.to_pandas()
            else:
                labels[time.name] = create_numeric_time_labels(time, seconds)
            check_times(time, seconds, sequence_ids)
        recording = Recording(
            tables.get("observations", pd.DataFrame(index=index)),
            states=tables.get("states"),
            controls=tables.get("controls"),
            hints=tables.get("hints"),
            labels=pd.DataFrame(labels) if labels else None,
            sequence=None if sequence is None else sequence_ids,
            seconds=seconds,
        )
        sequence_labels = None if sequence is None else labels[sequence.name]
        return FileTable(file.path, _spread_times(recording), clock, sequence_labels)

    def _parse_numbers(
        self, columns: ColumnsByRole, time: Column | None, file: TableFile
    ) -> tuple[dict[str, pd.DataFrame], Array | None]:
        """Parse all roles and a numeric `time` together, as they share a decimal separator."""
        groups = {role: columns[role] for role in NUMERIC_ROLES if columns[role]}
        data = [column for group in groups.values() for column in group.values()]
        if not (all_columns := [*data, *filter(None, [time])]):
            return {}, None
        numbers = parse_numbers(
            all_columns, self.decimal_separator, file.delimiter, self.missing_values
        )
        values = numbers[:, : len(data)]
        values[np.isin(values, self.missing_values)] = np.nan
        if self.detects_missing:
            values = self._remove_sentinels(values, groups, file.path)
        blocks = np.hsplit(values, np.cumsum(list(map(len, groups.values())), dtype=int))
        tables = {
            role: pd.DataFrame(block, columns=list(group), copy=False)
            for (role, group), block in zip(groups.items(), blocks, strict=False)
        }
        return tables, None if time is None else numbers[:, -1]

    def _remove_sentinels(self, values: Array, groups: ColumnsByRole, path: Path) -> Array:
        """Those of a column in earlier files count too."""
        roles = [role for role, group in groups.items() for _ in group]
        names = [name for group in groups.values() for name in group]
        start = roles.index("controls") if "controls" in roles else 0
        found = find_sentinels(values, slice(start, start + roles.count("controls")))
        for name, sentinels in zip(names, found, strict=True):
            self.sentinels[name] = sorted({*self.sentinels.get(name, []), *sentinels})
        found = [self.sentinels[name] for name in names]
        report_sentinels(values, found, names, str(path), _SENTINEL_REMEDY)
        return mask_sentinels(values, found)


def _spread_times(recording: Recording) -> Recording:
    if recording.seconds is None or np.diff(recording.seconds).all():
        return recording
    seconds, observations = recording.seconds.copy(), recording.observations.to_numpy(float)
    states = (
        np.empty((len(seconds), 0)) if recording.states is None else recording.states.to_numpy()
    )
    for rows in recording.sequences():
        seconds[rows] = spread_repeated_times(seconds[rows], observations[rows], states[rows])
    return replace(recording, seconds=seconds)
