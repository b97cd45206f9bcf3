"""The figures of the evaluation stage."""

from pathlib import Path

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from kregbayes.filters.estimates import Estimates
from kregbayes.inference.arrays import Array
from kregbayes.pipeline.plotting import PALETTE, create_figure, format_label
from kregbayes.pipeline.runner import RowIndices
from kregbayes.pipeline.stages.metrics import Evaluation

_MAX_ROWS = 5000
_MAX_PANELS = 6


def draw_estimates(
    path: Path,
    estimates: Estimates,
    true_states: Array | None,
    names: list[str],
    periods: Array,
    sequences: list[RowIndices],
) -> None:
    """Plot each state column's estimate and true value, with the sequences concatenated."""
    rows = np.concatenate(sequences)[:_MAX_ROWS]
    starts = np.cumsum([len(sequence) for sequence in sequences])
    starts = starts[starts < len(rows)]
    plotted, panel_count = estimates[rows], min(len(names), _MAX_PANELS)
    lower, upper = plotted.interval(0.9)
    with create_figure(path, (11, 1.2 + 2 * panel_count)) as figure:
        axes = figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0]
        for column, panel in enumerate(axes):
            period, mean = periods[column], plotted.mean[:, column]
            break_indices = _find_line_breaks(mean, starts, period)
            x, low, high, middle = (
                np.insert(values.astype(float), break_indices, np.nan)
                for values in (np.arange(len(rows)), lower[:, column], upper[:, column], mean)
            )
            panel.fill_between(x, low, high, alpha=0.3, linewidth=0, label="90% interval")
            if true_states is not None:
                _draw_truth(panel, true_states[rows, column], starts, period)
            panel.plot(x, middle, color=PALETTE[0], linewidth=1, label="estimate")
            if plotted.unfamiliar.any():
                flagged = np.flatnonzero(plotted.unfamiliar)
                panel.plot(flagged, mean[flagged], "x", color=PALETTE[3], ms=4, label="unfamiliar")
            panel.set_title(format_label(names[column], 80), loc="left")
            panel.margins(x=0.005)
        truncation_note = f" (the first {len(rows):,} of {len(estimates.mean):,})"
        axes[-1].set_xlabel("row" + (truncation_note if len(rows) < len(estimates.mean) else ""))
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
        if panel_count < len(names):
            figure.suptitle(f"The first {panel_count} of {len(names)} state columns", x=0.2)


def draw_running_error(path: Path, curve: list[tuple[int, float]]) -> None:
    rows, errors = zip(*curve, strict=True)
    with create_figure(path, (7, 4)) as figure:
        axes = sns.lineplot(x=rows, y=errors, estimator=None, ax=figure.subplots())
        axes.set(xlabel="rows", ylabel="cumulative MSE", title="Running error", ylim=(0, None))


def draw_calibration(path: Path, evaluation: Evaluation) -> None:
    levels = np.r_[np.linspace(0.05, 0.95, 19), 0.99]
    fractions = [evaluation.compute_coverage(level) for level in levels]
    with create_figure(path, (5, 5)) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], "--", color="0.5", linewidth=1, label="ideal")
        sns.lineplot(x=levels, y=fractions, marker="o", label="this filter", ax=axes)
        axes.set(
            xlabel="level of the interval",
            ylabel="fraction of true values inside",
            title="Calibration: below the line is overconfident",
            aspect="equal",
        )


def _draw_truth(panel: Axes, values: Array, starts: RowIndices, period: float) -> None:
    break_indices = _find_line_breaks(values, starts, period)
    x, y = (
        np.insert(array, break_indices, np.nan) for array in (np.arange(float(len(values))), values)
    )
    # A line would not show a true state that has no neighbour.
    marker = "." if np.isnan(values).any() else ""
    panel.plot(x, y, color="0.1", lw=0.8, marker=marker, ms=2, zorder=3, label="truth")


def _find_line_breaks(values: Array, starts: RowIndices, period: float) -> RowIndices:
    """Return the indices at which a line breaks: sequence starts and angle wrap-arounds."""
    wraps = np.flatnonzero(np.abs(np.diff(values)) > (period / 2 or np.inf)) + 1
    return np.union1d(starts, wraps)
