"""Merge the sample times of several sensors into rows, without interpolating or dropping one."""

from typing import Any

import numpy as np
lazy import pandas as pd

from kregbayes.filters.times import compute_median_step
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices

MAX_DELAY = 0.25
"""In the rows' time steps. A sample this near to a row shares it, and any other gets its own."""


def merge_sample_times(sensor_times: list[Array]) -> tuple[Array, list[Indices]]:
    """Return the rows' times, and the row of each sample. The fastest sensor should be first.

    A row has at most one sample of each sensor, and the time of the latest, so it has no later one.
    """
    row_times, sensor_rows = sensor_times[0], [np.arange(len(sensor_times[0]))]
    tolerance: Any = MAX_DELAY * compute_median_step(row_times)
    for times in sensor_times[1:]:
        table = pd.DataFrame({"time": row_times, "row": np.arange(len(row_times))})
        matches = pd.merge_asof(
            pd.DataFrame({"time": times}),
            table,
            on="time",
            tolerance=tolerance,
            direction="nearest",
        )
        rows = matches["row"].fillna(-1).to_numpy(np.int64, copy=True)
        # Several samples near one row get their own, which keeps their order.
        is_shared = (rows >= 0) & (np.diff(rows, prepend=-1) != 0) & (np.diff(rows, append=-1) != 0)
        row_times = row_times.copy()
        row_times[rows[is_shared]] = np.maximum(row_times[rows[is_shared]], times[is_shared])
        rows[~is_shared] = len(row_times) + np.arange(np.count_nonzero(~is_shared))
        row_times = np.r_[row_times, times[~is_shared]]
        order = np.argsort(row_times, kind="stable")  # which merges sorted runs in linear time
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        row_times, sensor_rows = row_times[order], [ranks[x] for x in (*sensor_rows, rows)]
    return row_times, sensor_rows
