"""The report of the toy recipe: the paper's Figure 1, and errors beside run times."""

from pathlib import Path

import numpy as np
import pandas as pd

from kregbayes.datasets.toy import noise_free_angles
from kregbayes.inference.angles import compute_difference
from kregbayes.pipeline.building import load_dataset
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.tables import write_table
from kregbayes.pipeline.plotting import create_figure
from kregbayes.pipeline.reports import errors
from kregbayes.pipeline.sweeps.leaderboard import compute_half_width

OUTPUT_NAMES = ("comparisons.csv", "running_mse.png")
_HINT = "hint alone"
_PAIRS = (
    *(("ukf", "ekf"), ("kbr", "ukf"), ("pkbr", "ukf"), ("kregbayes", "ukf")),
    *(("pkbr", "kbr"), ("kregbayes", "pkbr")),
    *((method, "particle") for method in ("kbr", "pkbr", "kregbayes", "regbayes")),
)
_NEAR_OPTIMAL = ("kbr", "pkbr", "kregbayes", "particle", "regbayes")


def write(jobs: list[Job], directory: Path) -> pd.DataFrame:
    scores = errors.collect_scores(jobs)
    by_seed = errors.pivot_mse_by_seed(scores)
    jobs_by_seed = {job.config["seed"]: job for job in jobs}
    by_seed[_HINT] = pd.Series({seed: _compute_hint_mse(job) for seed, job in jobs_by_seed.items()})
    write_table(
        errors.round_table(errors.compare_paired(by_seed, _PAIRS)), directory / "comparisons.csv"
    )
    _draw_running_errors(jobs, directory / "running_mse.png")
    costs = scores.groupby("method")[["coverage_90", "fit_seconds", "step_microseconds"]].mean()
    return errors.round_table(errors.summarize_mse(by_seed).join(costs).reset_index(names="method"))


def _compute_hint_mse(job: Job) -> float:
    test = load_dataset(job.config).test
    assert test is not None and test.states is not None
    true_states = test.states.to_numpy()
    hints = noise_free_angles(true_states[0], np.arange(len(true_states))[:, None])
    return float(np.mean(compute_difference(hints, true_states, np.array([2 * np.pi])) ** 2))


def _draw_running_errors(jobs: list[Job], path: Path) -> None:
    with create_figure(path, size=(10, 4.2)) as figure:
        overview, detail = figure.subplots(1, 2)
        for method in errors.sort_methods(job.tags["filter"] for job in jobs):
            curves = pd.DataFrame(dict(job.curve) for job in jobs if job.tags["filter"] == method)
            # The first row's state may be given, and a log scale cannot show an error of 0.
            curves = curves.iloc[:, 1:]
            mean, half_width = curves.mean(), curves.apply(compute_half_width)
            style = errors.get_style(method)
            for axes in (overview, detail) if method in _NEAR_OPTIMAL else (overview,):
                axes.plot(mean, linestyle="--" if method == "regbayes" else "-", **style)
                axes.fill_between(
                    mean.index,
                    mean - half_width,
                    mean + half_width,
                    color=style["color"],
                    alpha=0.12,
                    lw=0,
                )
        overview.set(yscale="log", title="All filters", ylabel="mean running MSE (rad²)")
        overview.set_ylim(bottom=0.7 * min(np.min(line.get_ydata()) for line in overview.lines))
        overview.yaxis.set_major_formatter("{x:g}")
        detail.set(title="The kernel and particle filters")
        for axes in (overview, detail):
            axes.set(xlabel="time step", xmargin=0)
        figure.legend(*overview.get_legend_handles_labels(), loc="outside right center")
        seeds = len({job.config["seed"] for job in jobs})
        figure.suptitle(f"Toy dynamics: means of {seeds} data sets, with 95% confidence bands")
