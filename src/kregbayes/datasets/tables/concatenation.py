"""Concatenation of the recordings of several files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kregbayes.datasets.recording import Recording
from kregbayes.errors import InputError
from kregbayes.filters.column_names import normalize_name


def concatenate_recordings(recordings_by_path: dict[Path, Recording]) -> Recording:
    """Return one recording, in which each row's file is a label and no sequence spans two files."""
    _check_same_fields(recordings_by_path)
    recordings = _unify_label_names(list(recordings_by_path.values()))
    labels = concatenate_field(recordings, "labels")
    file_labels = pd.Series(
        np.repeat(list(map(str, recordings_by_path)), list(map(len, recordings))),
        name="file_path" if labels is not None and "file" in labels else "file",
    )
    times = [recording.seconds for recording in recordings if recording.seconds is not None]
    return Recording(
        pd.concat([recording.observations for recording in recordings], ignore_index=True),
        states=concatenate_field(recordings, "states"),
        controls=concatenate_field(recordings, "controls"),
        hints=concatenate_field(recordings, "hints"),
        labels=pd.concat([file_labels, labels], axis=1),
        sequence=_renumber_sequences(recordings),
        seconds=np.concatenate(times) if times else None,
    )


def _check_same_fields(recordings: dict[Path, Recording]) -> None:
    for field, description in (("seconds", "a time column"), ("controls", "control columns")):
        path_by_presence = {
            getattr(recording, field) is not None: path for path, recording in recordings.items()
        }
        if len(path_by_presence) > 1:
            raise InputError(
                f"{path_by_presence[True]} has {description}, but {path_by_presence[False]} does "
                "not. Give all files the same columns."
            )


def _unify_label_names(recordings: list[Recording]) -> list[Recording]:
    """Rename each label column to its spelling in the first file that has it."""
    spellings: dict[str, str] = {}

    def get_first_spelling(name: str) -> str:
        return spellings.setdefault(normalize_name(name), name)

    return [
        recording
        if recording.labels is None
        else replace(recording, labels=recording.labels.rename(columns=get_first_spelling))
        for recording in recordings
    ]


def concatenate_field(recordings: list[Recording], field: str) -> pd.DataFrame | None:
    """Concatenate an optional table, with NaN for the recordings that lack it."""
    tables = [getattr(recording, field) for recording in recordings]
    if all(table is None for table in tables):
        return None
    padded_tables = (
        pd.DataFrame(index=range(len(recording))) if table is None else table
        for table, recording in zip(tables, recordings, strict=True)
    )
    return pd.concat(padded_tables, ignore_index=True)


def _renumber_sequences(recordings: list[Recording]) -> NDArray[np.intp]:
    """Return consecutive sequence IDs that are distinct across `recordings`."""
    row_counts = list(map(len, recordings))
    offsets = np.repeat(np.cumsum([0, *row_counts[:-1]]), row_counts)
    local_ids = [
        np.zeros(len(recording), np.intp) if recording.sequence is None else recording.sequence
        for recording in recordings
    ]
    return np.unique(offsets + np.concatenate(local_ids), return_inverse=True)[1]
