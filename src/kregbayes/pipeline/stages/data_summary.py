"""The table of what was read, which lets a user stop a long fit on misread files."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Dataset, Recording
from kregbayes.filters.times import subtract_times
from kregbayes.pipeline import terminal
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.names import DATA_SUMMARY

_MAX_PRINTED_ROWS = 12
"""For each role. The file has all."""
_ROLES = {"states": "state", "observations": "observation", "controls": "control", "hints": "hint"}


def write_data_summary(job: Job, dataset: Dataset, *, quiet: bool) -> None:
    table = _create_summary(dataset)
    job.write_table(DATA_SUMMARY, table)
    if not quiet:
        terminal.print_table(list(table.columns), _shorten_rows(table))


def _create_summary(dataset: Dataset) -> pd.DataFrame:
    assert dataset.files is not None
    splits = {"train": dataset.train, "test": dataset.test}
    has_images = dataset.frame_shape is not None
    values = {
        name: dict(_describe_recording(recording, has_images))
        for name, recording in splits.items()
        if recording is not None
    }
    keys = [
        *((path, "file") for path in dataset.files.paths),
        *dict.fromkeys(key for descriptions in values.values() for key in descriptions),
        *((name, "ignored") for name in dataset.files.ignored_columns),
    ]
    rows = [(*key, *(split.get(key, "") for split in values.values())) for key in keys]
    return pd.DataFrame(rows, columns=["name", "role", *values])


def _describe_recording(
    recording: Recording, has_images: bool
) -> Iterator[tuple[tuple[str, str], str]]:
    sequences = recording.sequences()
    yield ("sequences", ""), f"{len(sequences):,}"
    yield ("rows", ""), f"{len(recording):,}"
    yield ("time step", ""), _describe_time_step(recording, sequences)
    for name in () if recording.labels is None else recording.labels:
        yield (str(name), "label"), ""
    for field, role in _ROLES.items():
        if (table := getattr(recording, field)) is None:
            continue
        if has_images and field == "observations":
            table = table.iloc[:, :1].set_axis([f"image, {table.shape[1]:,} pixels"], axis=1)
        for name, fraction in table.isna().mean().items():
            yield (name, role), f"{fraction:.1%} missing"


def _describe_time_step(recording: Recording, sequences: list[np.ndarray]) -> str:
    if (times := recording.seconds) is None:
        return "even (no time column)"
    steps = np.concatenate(
        [subtract_times(times[rows[1:]], times[rows[:-1]]) for rows in sequences]
    )
    if not len(steps):
        return ""
    low, median, high = (f"{value:.4g}" for value in np.quantile(steps, [0, 0.5, 1]))
    return median if low == high else f"{median} ({low} to {high})"


def _shorten_rows(table: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    for role, rows in table.groupby("role", sort=False):
        yield from rows[:_MAX_PRINTED_ROWS].itertuples(index=False)
        if len(rows) > _MAX_PRINTED_ROWS:
            yield f"and {len(rows) - _MAX_PRINTED_ROWS:,} more", str(role)
