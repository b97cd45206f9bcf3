"""Count the times of several files from one origin."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kregbayes.datasets.tables.dates import DAY_SECONDS
from kregbayes.datasets.tables.parsing import FileTable
from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array


def get_times(table: FileTable) -> Array:
    if table.recording.seconds is None:
        raise InputError(
            f"{table.path} has no time column, which is needed to join it with the other files. "
            "Name it with dataset.time=NAME or, if the files differ, dataset.time=[NAME,NAME]."
        )
    return table.recording.seconds


def convert_to_common_clock(
    tables: list[FileTable], assign_days: Callable[[Array, Array], Array]
) -> list[FileTable]:
    """Count all times from the first table's origin. Numbers count from 1970 beside dates."""
    zones = {table.clock.has_zone: table.path for table in tables if table.clock}
    if {True, False} <= zones.keys():
        raise InputError(
            f"The times of {zones[True]} have a time zone, but those of {zones[False]} do not. "
            "Name their zone, as in dataset.time_zone=Europe/Berlin."
        )
    origins = _resolve_origins(tables)
    offsets = origins - origins[0]
    if any(table.clock and table.clock.is_time_of_day for table in tables):
        local = origins + [table.clock.utc_offset if table.clock else 0 for table in tables]
        ends = np.array([get_times(table).max() for table in tables])
        offsets = assign_days(local % DAY_SECONDS, ends)
    results = []
    for table, offset in zip(tables, offsets - offsets[0], strict=True):
        recording = replace(table.recording, seconds=get_times(table) + offset)
        results.append(table._replace(recording=recording, clock=tables[0].clock))
    return results


def _resolve_origins(tables: list[FileTable]) -> Array:
    """Files that share a date format have one order of day and month."""
    origins = [table.clock.origins if table.clock else {"": 0.0} for table in tables]
    ambiguous = max(origins, key=len)
    keys = [key for key in ambiguous if all(key in x or not x.keys() & ambiguous for x in origins)]
    first, *others = (
        np.array([x.get(key, next(iter(x.values()))) for x in origins]) for key in keys or [""]
    )
    if any(np.ptp(other - first) > 1 for other in others):
        raise InputError(
            f"{tables[origins.index(ambiguous)].path}: the order of day, month and year is "
            f"ambiguous. Add {' or '.join(f'dataset.time_format={key}' for key in keys)}."
        )
    return first


def order_days(starts: Array, durations: Array) -> Array:
    """Return the times of day `starts` of consecutive files, which begin after the longest gap."""
    order = np.argsort(starts)
    gaps = np.diff(starts[order], append=starts.min() + DAY_SECONDS) - durations[order]
    first = order[0 if gaps[-1] > 0.99 * gaps.max() else gaps.argmax() + 1]
    return starts + DAY_SECONDS * (starts < starts[first])


def overlap_days(starts: Array, durations: Array) -> Array:
    """Return each of the times of day `starts` on the day that overlaps the first file most."""
    candidates = starts + DAY_SECONDS * np.array([[0], [-1], [1]])
    ends = np.minimum(candidates + durations, starts[0] + durations[0])
    return np.choose((ends - np.maximum(candidates, starts[0])).argmax(axis=0), candidates)
