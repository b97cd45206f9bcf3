"""Time the join of a truth file and two sensor files: `python -m benchmarks.joining`."""

import argparse
import resource
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.speed.measuring import measure_time, print_table
from kregbayes.datasets.tables import Tables

RATE_RATIOS = {"obs_a": 1, "state_x": 0.7, "obs_b": 0.1}
"""Each file's column, and its sampling rate over that of the first."""


def measure_join(row_count):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for name, ratio in RATE_RATIOS.items():
            times = (np.arange(round(ratio * row_count)) / ratio + rng.random()).round(3)
            table = pa.table({"time": times, name: rng.normal(size=len(times)).round(4)})
            pyarrow.csv.write_csv(table, Path(directory, f"{name}.csv"))
        seconds = measure_time(lambda: Tables(directory).load(0, test=False))[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return row_count, seconds, 1e6 * seconds / row_count, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    rows = map(measure_join, sorted(parser.parse_args().rows))
    print_table(["Rows", "Seconds", "µs a row", "Peak, MiB"], rows)


if __name__ == "__main__":
    main()
