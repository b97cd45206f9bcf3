"""The figures of a sweep."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from kregbayes.pipeline.config.overrides import shorten_key
from kregbayes.pipeline.plotting import create_figure, format_label
from kregbayes.pipeline.sweeps.leaderboard import Leaderboard, compute_half_width
from kregbayes.pipeline.terminal import format_value

_MAX_SETTINGS = 20
_MAX_LINE_POINTS = 12


def draw_leaderboard(path: Path, leaderboard: Leaderboard) -> None:
    """Plot the best settings, each with its mean and 95% interval over seeds."""
    table = leaderboard.create_table().dropna(subset=leaderboard.metric)[:_MAX_SETTINGS]
    names = [
        format_label(", ".join(map(format_value, row)), 60)
        for row in table[leaderboard.keys].to_numpy(object)
    ]
    means, half_width = table[leaderboard.metric], table[f"{leaderboard.metric}_ci95"].fillna(0)
    with create_figure(path, (8, 1.5 + 0.35 * len(table))) as figure:
        axes = figure.subplots()
        bars = axes.barh(
            range(len(table)), means, xerr=half_width if half_width.any() else None, height=0.6
        )
        axes.bar_label(bars, [f"{mean:.3g}" for mean in means], padding=4)
        axes.set_yticks(range(len(table)), names)
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        axes.margins(x=0.15)
        interval = ", with the 95% interval over seeds" if half_width.any() else ""
        axes.set(xlabel=f"{leaderboard.metric} (lower is better){interval}", xlim=(0, None))
        figure.suptitle(
            format_label(", ".join(map(shorten_key, leaderboard.keys)), 100), fontsize="medium"
        )


def draw_metric_by_key(path: Path, leaderboard: Leaderboard, key: str) -> None:
    """Plot each job's metric against the swept `key`, with a colour for each filter."""
    points, metric = leaderboard.create_job_table(), leaderboard.metric
    hue = "filter" if "filter" in leaderboard.keys and key != "filter" else None
    with create_figure(path, (7, 4.5)) as figure:
        axes = figure.subplots()
        plot_options = {"x": key, "y": metric, "hue": hue, "ax": axes}
        if pd.api.types.is_numeric_dtype(points[key]):
            sns.scatterplot(points, alpha=0.6, **plot_options)
            if points[key].nunique() <= min(_MAX_LINE_POINTS, len(points) // 2):
                sns.lineplot(points, errorbar=_compute_interval, legend=False, **plot_options)
            if _spans_decades(points[key]):
                axes.set_xscale("log")
        else:
            points[key] = points[key].map(str)
            # Bars would mislead on a log scale, which has no zero baseline.
            dodge = 0.8 - 0.8 / points[hue].nunique() if hue else False
            marker_options = {"linestyle": "none", "marker": "_", "markersize": 20, "capsize": 0.1}
            sns.pointplot(
                points,
                errorbar=_compute_interval,
                dodge=dodge,
                linewidth=1.5,
                **marker_options,
                **plot_options,
            )
            sns.stripplot(
                points, jitter=False, dodge=bool(hue), alpha=0.6, legend=False, **plot_options
            )
            names = [format_label(name, 30) for name in points[key].unique()]
            rotation: Any = {"rotation": 30, "ha": "right"} if len("".join(names)) > 50 else {}
            axes.set_xticks(range(len(names)), names, **rotation)
        if _spans_decades(points[metric]):
            axes.set_yscale("log")
        axes.set(xlabel=format_label(key, 80), title=f"{metric} of each job")


def _compute_interval(values: pd.Series[float]) -> tuple[float, float]:
    half_width = float(np.nan_to_num(compute_half_width(values)))
    return values.mean() - half_width, values.mean() + half_width


def _spans_decades(values: pd.Series[float]) -> bool:
    return bool(0 < 30 * values.min() < values.max())
