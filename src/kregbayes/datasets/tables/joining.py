"""Join the files of one recording by time, into the rows of its observations."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Recording
from kregbayes.datasets.tables.clocks import (
    convert_to_common_clock,
    get_times,
    order_days,
    overlap_days,
)
from kregbayes.datasets.tables.concatenation import concatenate_field
from kregbayes.datasets.tables.parsing import FileTable
from kregbayes.errors import InputError
from kregbayes.filters.alignment.resampling import (
    average_controls,
    check_same_clock,
    select_last_samples,
)
from kregbayes.filters.alignment.sensors import merge_sample_times
from kregbayes.filters.alignment.sequences import Resampler, pair_sequences, resample_sequences
from kregbayes.filters.tables import compute_sequence_indices, group_rows
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices

_RESAMPLERS: dict[str, Resampler] = {"controls": average_controls, "hints": select_last_samples}


def chain_tables(tables: list[FileTable]) -> FileTable:
    """Concatenate consecutive parts of one log in time order."""
    if len(tables) == 1:
        return tables[0]
    tables = convert_to_common_clock(tables, order_days)
    tables.sort(key=lambda table: get_times(table)[0])
    for first, second in pairwise(tables):
        if get_times(second)[0] < get_times(first)[-1] or first.sequence_labels is not None:
            raise InputError(
                f"{first.path} and {second.path} have the same columns and overlapping times, but "
                "a directory is one sequence. If they are separate recordings, name them with a "
                f"glob, as in '{first.path.parent / f'*{first.path.suffix}'}'. To select one "
                "file's column x, name it FILE.x or DIRECTORY.x."
            )
    recordings = [table.recording for table in tables]
    fields: Any = {
        name: concatenate_field(recordings, name)
        for name in ("observations", "states", "controls", "hints", "labels")
    }
    seconds = np.concatenate(list(map(get_times, tables)))
    return tables[0]._replace(recording=Recording(**fields, seconds=seconds))


def join_tables(
    tables: list[FileTable], create_interpolator: Callable[[pd.DataFrame], Resampler]
) -> Recording:
    """`create_interpolator` receives one file's true states."""
    if len(tables) == 1:
        return tables[0].recording
    # The labels are those of the file with the most observations.
    tables = sorted(tables, key=lambda x: -len(x.recording) * (x.recording.observations.size > 0))
    tables = convert_to_common_clock(tables, overlap_days)
    for table in tables[1:]:
        check_same_clock(
            get_times(table), get_times(tables[0]), str(table.path), str(tables[0].path)
        )
    sensors = [table for table in tables if table.recording.observations.size]
    times, sequence_labels, sensor_rows = _merge_sensors(sensors)
    fields: dict[str, list[pd.DataFrame]] = {
        x: [] for x in ("observations", "states", "controls", "hints")
    }
    for table, rows in zip(tables, [*sensor_rows, *[None] * len(tables)], strict=False):
        pairs = pair_sequences(
            table.sequence_labels, sequence_labels, len(table.recording), len(times)
        )
        for name, frames in fields.items():
            if (frame := getattr(table.recording, name)) is None or not frame.size:
                continue
            values, result = frame.to_numpy(), np.full((len(times), frame.shape[1]), np.nan)
            if rows is not None and name != "states":
                result[rows] = values
            else:
                resample = create_interpolator(frame) if name == "states" else _RESAMPLERS[name]
                resample_sequences(
                    resample, get_times(table), values, times, pairs, result, str(table.path)
                )
            frames.append(pd.DataFrame(result, columns=frame.columns, copy=False))
    joined: Any = {name: pd.concat(frames, axis=1) for name, frames in fields.items() if frames}
    return Recording(
        **joined,
        labels=_merge_labels(sensors, sensor_rows, len(times)),
        sequence=None if sequence_labels is None else compute_sequence_indices(sequence_labels),
        seconds=times,
    )


def _merge_sensors(sensors: list[FileTable]) -> tuple[Array, pd.Series | None, list[Indices]]:
    """Return the rows' times and sequence labels, and the row of each file's samples."""
    first, times = sensors[0], list(map(get_times, sensors))
    if len(sensors) == 1:
        return times[0], first.sequence_labels, [np.arange(len(times[0]))]
    if len({table.sequence_labels is None for table in sensors}) > 1:
        paths = " and ".join(str(table.path) for table in sensors)
        raise InputError(f"Only some of {paths} have a sequence column. Add it to all or none.")
    if first.sequence_labels is None:
        row_times, rows = merge_sample_times(times)
        return row_times, None, rows
    labels = pd.concat([table.sequence_labels for table in sensors], ignore_index=True)
    all_times, starts = np.concatenate(times), np.cumsum(list(map(len, times)))[:-1]
    all_rows, parts, row_count = np.empty(len(all_times), np.int64), [], 0
    for samples in group_rows(compute_sequence_indices(labels)):
        row_times, rows = merge_sample_times(
            np.split(all_times[samples], samples.searchsorted(starts))
        )
        all_rows[samples] = row_count + np.concatenate(rows)
        parts.append(pd.DataFrame({"time": row_times, "label": labels[samples[0]]}))
        row_count += len(row_times)
    merged = pd.concat(parts, ignore_index=True)
    return merged["time"].to_numpy(), merged["label"], np.split(all_rows, starts)


def _merge_labels(sensors: list[FileTable], sensor_rows: list[Indices], count: int) -> Any:
    """Each row has the labels of its latest sample, under the first file's names."""
    frames: list[Any] = [table.recording.labels for table in sensors]
    if len(sensors) == 1:
        return frames[0]
    if len({frame.iloc[:, -1].dtype.kind in "iuf" for frame in frames}) > 1:
        frames = [frame.astype(str) for frame in frames]
    labels = pd.concat([frame.set_axis(frames[0].columns, axis=1) for frame in frames])
    samples = np.empty(count, np.int64)
    order = np.argsort(np.concatenate(list(map(get_times, sensors))), kind="stable")
    samples[np.concatenate(sensor_rows)[order]] = order
    return labels.iloc[samples].reset_index(drop=True)
