"""The report of the camera recipe: the paper's Figures 2 to 4, and the errors behind them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

from kregbayes.datasets.camera import TEST_RADII, next_on_circle
from kregbayes.datasets.recording import Dataset
from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array
from kregbayes.pipeline.building import load_dataset
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.tables import write_table
from kregbayes.pipeline.plotting import create_figure
from kregbayes.pipeline.reports import errors

OUTPUT_NAMES = ("comparisons.csv", "distances.png", "frames.png", "mse_by_train_size.png")
_HINT, _OPEN_LOOP_HINT = "hint alone", "hint, no frames"
_PAIRS = (
    *(("kregbayes", baseline) for baseline in ("pkbr", "kbr", "kf", _HINT)),
    *(("pkbr", "kbr"), ("pkbr", "kf"), ("kbr", "kf")),
)
_FRAME_COUNT = 8


def write(jobs: list[Job], directory: Path) -> pd.DataFrame:
    scores = pd.concat([errors.collect_scores(jobs), pd.DataFrame(_score_hints(jobs))])
    by_size = {size: errors.pivot_mse_by_seed(rows) for size, rows in scores.groupby("train_size")}

    def stack_tables(tables: Iterator[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(tables, keys=list(by_size), names=["train_size", None])
        return errors.round_table(table.reset_index("train_size").reset_index(drop=True))

    table = stack_tables(
        errors.summarize_mse(mse_table).reset_index() for mse_table in by_size.values()
    )
    comparisons = stack_tables(
        errors.compare_paired(mse_table, _PAIRS) for mse_table in by_size.values()
    )
    write_table(comparisons, directory / "comparisons.csv")
    _draw_frames(load_dataset(jobs[0].config), directory / "frames.png")
    _draw_errors(table, directory / "mse_by_train_size.png")
    size = scores["train_size"].min()
    smallest = [job for job in jobs if job.config["dataset"]["train_size"] == size]
    _draw_distances(smallest, size, directory / "distances.png")
    return table


def _read_positions(job: Job) -> Array:
    if not (job.directory / "estimates.csv").is_file():
        raise InputError("The camera's report reads each job's estimates: keep save.estimates on.")
    return pd.read_csv(job.directory / "estimates.csv")[["state_x", "state_y"]].to_numpy()


def _score_hints(jobs: list[Job]) -> Iterator[dict[str, Any]]:
    """Yield the MSE of kRegBayes's hints, and of the hint rule iterated on its own output.

    Both start at the second row, since the first has no hint.
    """
    states_by_key: dict[tuple[int, int], Array] = {}
    for job in jobs:
        if job.tags["filter"] != "kregbayes":
            continue
        seed, sizes = job.config["seed"], job.config["dataset"]
        if (key := (seed, sizes["test_size"])) not in states_by_key:
            test = load_dataset(job.config).test
            assert test is not None and test.states is not None
            states_by_key[key] = test.states.to_numpy()
        estimates = _read_positions(job)
        open_loop_hints = [estimates[0]]
        for _ in estimates[1:]:
            open_loop_hints.append(next_on_circle(open_loop_hints[-1]))
        for method, hints in (
            (_HINT, next_on_circle(estimates[:-1])),
            (_OPEN_LOOP_HINT, open_loop_hints[1:]),
        ):
            mse = np.square(hints - states_by_key[key][1:]).sum(axis=1).mean()
            yield {"method": method, "seed": seed, "train_size": sizes["train_size"], "mse": mse}


def _draw_frames(dataset: Dataset, path: Path) -> None:
    with create_figure(path, size=(10, 3.2)) as figure:
        recordings = {"training": dataset.train, "test": dataset.test}
        for row, (name, recording) in zip(
            figure.subplots(2, _FRAME_COUNT), recordings.items(), strict=True
        ):
            assert recording is not None and recording.states is not None and dataset.frame_shape
            arrays = recording.observations.to_numpy(), recording.states.to_numpy()
            for axes, frame, position in zip(row, *arrays, strict=False):
                axes.imshow(frame.reshape(dataset.frame_shape), cmap="gray", vmin=0, vmax=1)
                axes.set(xticks=[], yticks=[], title=f"r = {np.hypot(*position):.1f}")
            row[0].set(ylabel=name)


def _draw_errors(table: pd.DataFrame, path: Path) -> None:
    with create_figure(path) as figure:
        axes = figure.subplots()
        methods = errors.sort_methods(name for name in table["method"] if name != _OPEN_LOOP_HINT)
        for index, method in enumerate(methods):
            rows = table[table["method"] == method]
            axes.errorbar(
                rows["train_size"] + 2 * (index - (len(methods) - 1) / 2),  # keeps the bars apart
                rows["mse"],
                rows["mse_ci95"],
                fmt="--" if method == _HINT else "o-",
                elinewidth=1,
                **errors.get_style(method),
            )
        axes.set(
            title=f"Camera position: means of {table['seeds'].max()} seeds, with 95% intervals",
            xlabel="training frames",
            ylabel="MSE",
            xticks=table["train_size"].unique(),
            yscale="log",
            # A wide interval may reach below zero, so the means set the limits.
            ylim=(table["mse"].min() / 2, table["mse"].max() * 2),
        )
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        figure.legend(loc="outside right center")


def _draw_distances(jobs: list[Job], size: int, path: Path) -> None:
    methods = errors.sort_methods(job.tags["filter"] for job in jobs)
    with create_figure(path, size=(10, 3.2)) as figure:
        panels = figure.subplots(1, len(methods), sharex=True, sharey=True, squeeze=False)[0]
        for axes, method in zip(panels, methods, strict=True):
            positions = np.vstack([_read_positions(j) for j in jobs if j.tags["filter"] == method])
            distances, style = np.hypot(*positions.T), errors.get_style(method)
            inside = np.mean((distances >= TEST_RADII[0]) & (distances <= TEST_RADII[1]))
            axes.axvspan(*TEST_RADII, color="0.9", zorder=0)
            weights = np.full(len(distances), 1 / len(distances))
            axes.hist(distances, np.arange(0, 12.1, 0.25), weights=weights, lw=0, **style)
            axes.set(
                title=f"{style['label']}: {inside:.0%} inside", xlabel="distance from the centre"
            )
        panels[0].set(ylabel="fraction of estimates")
        figure.suptitle(f"Estimates after {size} training frames; the truth lies in the grey band")
