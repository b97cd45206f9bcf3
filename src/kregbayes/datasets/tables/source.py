"""The data source that `dataset=csv` configures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from kregbayes.datasets.digests import compute_file_digest, compute_table_digest
from kregbayes.datasets.pixels import parse_frame_shape
from kregbayes.datasets.recording import Dataset, Files, Recording
from kregbayes.datasets.tables.concatenation import concatenate_recordings
from kregbayes.datasets.tables.dates import DateParser
from kregbayes.datasets.tables.images import FrameReader
from kregbayes.datasets.tables.parsing import FileParser
from kregbayes.datasets.tables.paths import check_disjoint, expand_paths
from kregbayes.datasets.tables.reader import RecordingReader
from kregbayes.datasets.tables.roles import ColumnRoles
from kregbayes.datasets.tables.state_settings import StateSettings
from kregbayes.errors import InputError
from kregbayes.filters.sequences import MAX_CELLS, MAX_ROWS
from kregbayes.inference.arrays import check_positive

TEST_FRACTION = 0.2
"""The fraction of rows that is held out if there is no test file: the conventional 80/20 split."""

_DECIMAL_SEPARATORS = {None: None, "point": ".", "comma": ","}
_SAVED_OPTIONS = "time_zone", "missing_values", "detect_missing"


@dataclass(frozen=True)
class Tables:
    """Text, Parquet or Excel files. docs/your-data.md describes them.

    Attributes:
        train, test: a file, a directory, a glob or a list of them. Without `test`, the last
            fifth of the training rows is held out.
        states, observations, controls: column names, instead of `state_*`, `obs_*` and `ctrl_*`.
        sequence, time, image: the name of that column, if it differs from the attribute's name.
        periods: the period of each state column that is an angle.
        bounds: the [lower, upper] bounds of state columns, with None for an open side.
        decimal: the decimal separator, for a file in which it is ambiguous.
        time_format: the `strptime` format of the dates, for a file in which it is ambiguous.
        quaternions: the four state columns of each rotation; None for the evident ones.
        time_zone: of the dates that have none.
        missing_values: numbers that mean missing.
        detect_missing: false keeps the values that would be taken as sentinels.
        white_level: of floating-point images; None selects it from the training images.
    """

    train: str | Sequence[str] | None = None
    test: str | Sequence[str] | None = None
    states: Sequence[str] | None = None
    observations: Sequence[str] | None = None
    controls: Sequence[str] | None = None
    sequence: str | None = None
    time: str | Sequence[str] | None = None
    image: str | None = None
    periods: Mapping[str, float] | None = None
    decimal: Literal["point", "comma"] | None = None
    time_format: str | None = None
    bounds: Mapping[str | int, Sequence[float | None]] | None = None
    quaternions: Sequence[Sequence[str | int]] | None = None
    time_zone: str | None = None
    missing_values: Sequence[float] | float | None = None
    detect_missing: bool | None = None
    white_level: float | None = None

    def load(self, seed: int, *, train: bool = True, test: bool = True) -> Dataset:
        uses_holdout = train and test and self.test is None
        training_paths = expand_paths(self.train, "train") if train else []
        test_paths = expand_paths(self.test, "test") if test and not uses_holdout else []
        check_disjoint(training_paths, test_paths)
        reader = self._create_reader()
        training_split = _read_files(reader, training_paths, requires_states=True)
        test_split = _read_files(reader, test_paths, requires_states=False)
        if uses_holdout and training_split is not None:
            training_split, test_split = _split_recording(training_split)
        digests = {str(path): compute_file_digest(path) for path in reader.paths}
        frame_reader, settings, names = (
            reader.parser.frame_reader,
            reader.state_settings,
            reader.roles.states or [],
        )
        if frame_reader.shape:
            splits = filter(None, (training_split, test_split))
            digests["pixels"] = compute_table_digest(split.observations for split in splits)
        options = {key: getattr(self, key) for key in _SAVED_OPTIONS}
        return Dataset(
            training_split,
            test_split,
            periods=settings.resolve_periods(names),
            bounds=settings.resolve_bounds(names),
            quaternions=settings.resolve_quaternions(names),
            frame_shape=frame_reader.shape,
            digests=digests,
            files=Files(
                list(map(str, reader.paths)),
                list(reader.ignored_columns),
                options | {"white_level": frame_reader.white_level},
                reader.parser.sentinels,
                reader.parser.missing_values,
            ),
        )

    def _create_reader(self) -> RecordingReader:
        if self.decimal not in _DECIMAL_SEPARATORS:
            raise InputError(f"dataset.decimal must be point or comma, not {self.decimal!r}.")
        if self.white_level is not None:
            check_positive(self.white_level, "dataset.white_level")
        roles = ColumnRoles(
            self.states, self.observations, self.controls, self.sequence, self.time, self.image
        )
        # The observation columns of a model that was trained on images are pixel names.
        frame_shape = parse_frame_shape(self.observations) if self.observations else None
        if frame_shape:
            roles = replace(roles, observations=None, image=self.image or "image")
        parser = FileParser(
            _DECIMAL_SEPARATORS[self.decimal],
            DateParser(self.time_format, self.time_zone),
            np.ravel([] if self.missing_values is None else self.missing_values).tolist(),
            self.detect_missing is not False,
            FrameReader(frame_shape, self.white_level),
            has_named_time=self.time is not None,
        )
        return RecordingReader(
            roles, parser, StateSettings(self.periods, self.bounds, self.quaternions)
        )


def _read_files(
    reader: RecordingReader, paths: list[Path], *, requires_states: bool
) -> Recording | None:
    recordings: dict[Path, Recording] = {}
    row_count = 0
    for path, recording in reader.read_recordings(paths, requires_states=requires_states):
        if path in recordings:
            raise InputError(
                f"{path} would be joined with several files that have the same columns. Put them "
                "in one directory with it, and name that directory."
            )
        recordings[path] = recording
        row_count += len(recording)
        if row_count > MAX_ROWS or row_count * recording.observations.shape[1] > MAX_CELLS:
            raise InputError(
                f"With {path}, the files exceed the limit of {MAX_ROWS:,} rows or "
                f"{MAX_CELLS:,} values."
            )
    if len(recordings) > 1:
        return concatenate_recordings(recordings)
    return next(iter(recordings.values()), None)


def _split_recording(recording: Recording) -> tuple[Recording, Recording]:
    """Return the training rows, and the last `TEST_FRACTION` of the rows for testing."""
    row_indices = np.arange(len(recording))
    training_count = int((1 - TEST_FRACTION) * len(recording))
    return recording.take(row_indices[:training_count]), recording.take(
        row_indices[training_count:]
    )
