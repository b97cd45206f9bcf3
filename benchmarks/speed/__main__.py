"""Time kregbayes and comparable filters, on one thread, and print Markdown tables."""

import argparse
import os
import platform
from pathlib import Path

# Set before NumPy is imported; child processes inherit it.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

from benchmarks.speed import commands, features, fits, scaling, steps


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    sections = {
        "steps": steps.report_toy_steps,
        "recordings": lambda: steps.report_recording_steps(options.recordings),
        "fits": lambda: fits.report_fits(options.recordings),
        "rows": lambda: scaling.report_training_size(options.plot),
        "length": scaling.report_sequence_length,
        "width": scaling.report_dimensions,
        "features": features.report_features,
        "startup": commands.report_startup,
        "commands": commands.report_jobs,
    }
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument(
        "--recordings",
        nargs="+",
        type=Path,
        default=[],
        help="directories with train.csv and test.csv",
    )
    parser.add_argument("--plot", type=Path, default=Path("outputs/scaling.png"))
    options = parser.parse_args()
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in options.only:
        print(f"\n## {name}\n", flush=True)
        sections[name]()


if __name__ == "__main__":
    main()
