"""beta_weights.png: the signed prior weights, and the share that thresholding removes."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kregbayes.inference.arrays import Array
from kregbayes.pipeline.plotting import format_label
from kregbayes.pipeline.stages.marginals import Marginal, compute_limits, unwrap_angles
from kregbayes.pipeline.stages.trace_layout import (
    NEGATIVE_COLOR,
    PRIOR_COLOR,
    SELECTED_STEP_COUNT,
    TRUTH_COLOR,
    add_legend,
    count_displayed_columns,
    create_trace_figure,
    format_column_label,
)
from kregbayes.pipeline.stages.weights import WeightTrace

_STEM_BIN_COUNT = 300
"""About one bin per pixel."""
_HISTOGRAM_BIN_COUNT = 40
_MAGNIFICATIONS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_NEGATIVE_HEIGHT = 0.7
"""The height of the negative half-axis, relative to the positive one."""
_MIN_VISIBLE_HEIGHT = 0.005
"""Relative to the highest stem. Lower stems are omitted, and do not widen the axis."""


def draw_weights(path: Path, trace: WeightTrace, filter_label: str) -> None:
    """Plot β against each state column at a few steps, and its negative share at all steps."""
    steps, row_count = trace.select_steps(SELECTED_STEP_COUNT), count_displayed_columns(trace)
    heights = [max(3 / row_count, 1.5)] * row_count + [1.2] * trace.has_beta
    size = 12, 1.9 + sum(heights) + 0.75 * (len(heights) - 1)
    title, subtitle = _get_titles(trace)
    title = f"{format_label(filter_label, 60)}: {title}"
    with create_trace_figure(path, trace, size, title, subtitle) as figure:
        grid = figure.add_gridspec(
            len(heights), len(steps), height_ratios=heights, hspace=0.75 / np.mean(heights)
        )
        grid.update(wspace=0.28)
        for column, index in np.ndindex(row_count, len(steps)):
            panel, step = figure.add_subplot(grid[column, index]), steps[index]
            _draw_step(panel, trace, step, column)
            if column == 0:
                share = _format_share(trace.thresholded_shares[step], trace)
                panel.set_title(f"step {step}: {share}" if trace.has_beta else f"step {step}")
            if index == 0:
                panel.set_ylabel("β" if trace.has_beta else "sum of weights")
        add_legend(figure, figure.axes)
        if trace.has_beta:
            _draw_shares(figure.add_subplot(grid[-1, :]), trace, steps)


def _get_titles(trace: WeightTrace) -> tuple[str, str]:
    if not trace.has_beta:
        return "predicted weights", "This filter computes no β, and thresholds nothing."
    if not any(trace.thresholded_shares):
        return "prior weights β", "No weight is negative, so thresholding removes nothing."
    if trace.keeps_negative:
        return "prior weights β", "KBR keeps the negative weights, which thresholding would remove."
    return "prior weights β", "Thresholding, β⁺ = max(β, 0), removes the weights below 0."


def _format_share(share: float, trace: WeightTrace) -> str:
    percentage = "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
    return f"{percentage} of Σ|β| {_get_negative_label(trace)}"


def _get_negative_label(trace: WeightTrace) -> str:
    return "negative" if trace.keeps_negative else "removed"


def _draw_step(panel: Axes, trace: WeightTrace, step: int, column: int) -> None:
    """Draw a stem for each weight. The y data of negative stems is magnified; the ticks are not."""
    prior = Marginal.from_embedding(trace.priors[step], column, trace.periods[column])
    center = prior.get_heaviest_coordinate()
    prior = prior.unwrap_angles(center)
    if not trace.has_beta:  # resampled particles have equal weights, and differ only in density
        prior = prior.sum_bins(_HISTOGRAM_BIN_COUNT)
    truth = unwrap_angles(trace.true_states[step, [column]], center, prior.period)
    magnification = _scale_weight_axis(panel, prior.weights)
    heights = prior.weights * np.where(prior.weights < 0, magnification, 1)
    is_visible = np.abs(heights) >= _MIN_VISIBLE_HEIGHT * np.abs(heights).max()
    stems = Marginal(prior.coordinates[is_visible], heights[is_visible])
    stems = stems.select_extremes(_STEM_BIN_COUNT)
    positive_label = "β > 0: kept" if trace.has_beta else "predicted weights, summed in bins"
    negative_label = "β < 0: kept by KBR" if trace.keeps_negative else "β < 0: removed"
    _draw_stems(panel, stems, 1, PRIOR_COLOR, positive_label)
    _draw_stems(panel, stems, -1, NEGATIVE_COLOR, negative_label)
    if np.isfinite(truth[0]):
        panel.axvline(truth[0], color=TRUTH_COLOR, linestyle="--", lw=1.3, label="true state")
    panel.set_xlim(compute_limits(np.append(stems.coordinates, truth)))
    panel.set_xlabel(format_column_label(trace, column, 36), labelpad=2)
    panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _scale_weight_axis(panel: Axes, weights: Array) -> int:
    """Set the y axis for `weights`, and return the magnification of its negative half."""
    lowest = min(weights.min(), 0.0)
    top = max(weights.max(), -lowest / _NEGATIVE_HEIGHT) or 1.0
    magnification = max(
        (factor for factor in _MAGNIFICATIONS if -lowest * factor <= _NEGATIVE_HEIGHT * top),
        default=1,
    )
    ticks = {0.0: "0", top: f"{top:.2g}"}
    bottom = -0.04 * top
    if lowest < 0:
        bottom = -(_NEGATIVE_HEIGHT + 0.2) * top
        tick = min(lowest * magnification, -0.25 * top)  # clear of the label at 0
        ticks[tick] = f"−{-tick / magnification:.2g}"
        panel.axhspan(bottom, 0, color=NEGATIVE_COLOR, alpha=0.08, linewidth=0)
        if magnification > 1:
            note = f"magnified ×{magnification}"
            panel.text(0.01, 0.015, note, color=NEGATIVE_COLOR, size=9, transform=panel.transAxes)
    panel.set_yticks(list(ticks), list(ticks.values()))
    panel.set_ylim(bottom, 1.08 * top)
    return magnification


def _draw_stems(
    panel: Axes, stems: Marginal, sign: int, color: tuple[float, float, float], label: str
) -> None:
    is_selected = np.sign(stems.weights) == sign
    if not is_selected.any():
        return
    # One line with NaN breaks is faster to draw than a collection.
    x = np.repeat(stems.coordinates[is_selected], 3)
    y = np.outer(stems.weights[is_selected], [0, 1, np.nan]).ravel()
    marker_size = 4 if len(stems.weights) < 100 else 2
    panel.plot(
        x, y, "o-", color=color, lw=0.8, ms=marker_size, markevery=(1, 3), mew=0, label=label
    )


def _draw_shares(panel: Axes, trace: WeightTrace, steps: list[int]) -> None:
    shares = np.array(trace.thresholded_shares)
    edges = np.arange(len(shares) + 1) - 0.5
    panel.stairs(shares, edges, fill=True, color=NEGATIVE_COLOR, alpha=0.45, linewidth=0)
    panel.plot(steps, shares[steps], "o", color=NEGATIVE_COLOR, mec=TRUTH_COLOR, clip_on=False)
    title = f"All steps: on average {_format_share(shares.mean(), trace)} (dots: the steps above)"
    panel.set(title=title, xlabel="validation step", ylabel="share of Σ|β|")
    panel.set(xlim=edges[[0, -1]], ylim=(0, 1.15 * max(shares.max(), 0.001) if shares.any() else 1))
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    panel.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
