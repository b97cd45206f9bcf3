"""embeddings.png: the prior and posterior embeddings against the true state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from kregbayes.inference.arrays import Array
from kregbayes.pipeline.plotting import format_label
from kregbayes.pipeline.stages.marginals import (
    Limits,
    Marginal,
    compute_limits,
    select_bandwidth,
    unwrap_angles,
)
from kregbayes.pipeline.stages.trace_layout import (
    NEGATIVE_COLOR,
    POSTERIOR_COLOR,
    PRIOR_COLOR,
    SELECTED_STEP_COUNT,
    TRUTH_COLOR,
    add_legend,
    count_displayed_columns,
    create_trace_figure,
    format_column_label,
)
from kregbayes.pipeline.stages.weights import WeightTrace

_GRID_SIZE = 240
_COLORS = {"prior": PRIOR_COLOR, "posterior": POSTERIOR_COLOR}
_COLORMAPS = {
    role: LinearSegmentedColormap.from_list(role, [NEGATIVE_COLOR, "white", color], N=255)
    for role, color in _COLORS.items()
}
_SUBTITLE = (
    "Σ wᵢ k(yᵢ, ·) along each state column, with a Gaussian kernel of bandwidth h for display. "
    "Each is scaled to its maximum; orange is negative."
)


@dataclass(frozen=True)
class _ColumnTrace:
    """One state column of a trace. `marginals` has each step's "prior" and "posterior"."""

    marginals: dict[str, list[Marginal]]
    true_states: Array
    bandwidth: float

    @classmethod
    def from_trace(cls, trace: WeightTrace, column: int) -> Self:
        marginals = {
            role: [Marginal.from_embedding(step, column, trace.periods[column]) for step in samples]
            for role, samples in (("prior", trace.priors), ("posterior", trace.posteriors))
        }
        return cls(
            marginals, trace.true_states[:, column], select_bandwidth(marginals["posterior"])
        )

    def compute_overall_limits(self) -> Limits:
        """Return the range of the true states and of all but the widest posteriors."""
        intervals = np.array([step.compute_interval(0.8) for step in self.marginals["posterior"]])
        widths = np.ptp(intervals, axis=1)
        # The first posteriors may span all training states, and would flatten the trajectory.
        narrow_intervals = intervals[widths <= np.quantile(widths, 0.8)]
        return compute_limits(np.append(narrow_intervals, self.true_states), 3 * self.bandwidth)

    def create_grid(self, limits: Limits) -> tuple[Array, float]:
        """Return a grid over at most one period, and a bandwidth that the grid resolves."""
        period = self.marginals["prior"][0].period
        excess = max(limits[1] - limits[0] - period, 0) / 2 if period else 0
        grid = np.linspace(limits[0] + excess, limits[1] - excess, _GRID_SIZE)
        return grid, float(np.clip(self.bandwidth, 1.5 * (grid[1] - grid[0]), np.ptp(grid)))


def draw_embeddings(path: Path, trace: WeightTrace, filter_label: str) -> None:
    """Plot each state column's embeddings in one row: over all steps, then at a few steps."""
    steps, row_count = trace.select_steps(SELECTED_STEP_COUNT), count_displayed_columns(trace)
    size = 14, 1.6 + max(3.8, 2.1 * row_count)
    title = f"{format_label(filter_label, 60)}: prior and posterior embeddings"
    prior_title = "prior (signed β)" if trace.has_beta else "prior (predicted weights; no β)"
    with create_trace_figure(path, trace, size, title, _SUBTITLE) as figure:
        widths = [3, 3] + [1] * len(steps)
        rows = figure.subplots(
            row_count,
            len(widths),
            squeeze=False,
            width_ratios=widths,
            gridspec_kw={"wspace": 0.3, "hspace": 0.14},
        )
        for column, panels in enumerate(rows):
            column_trace = _ColumnTrace.from_trace(trace, column)
            _draw_heatmaps(panels[:2], column_trace, steps)
            for panel, step in zip(panels[2:], steps, strict=True):
                _draw_step(panel, column_trace, step)
            panels[0].set_ylabel(format_column_label(trace, column, 22 if row_count > 1 else 40))
            for panel in panels:
                panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
                panel.set_xticks([])
        titles = [prior_title, "posterior", *(f"step {step}" for step in steps)]
        for panel, panel_title in zip(rows[0], titles, strict=True):
            panel.set_title(panel_title)
        for panel in rows[-1, :2]:
            panel.set_xlabel("validation step")
            panel.set_xticks(range(0, len(trace.priors), 10 if len(trace.priors) > 10 else 1))
        add_legend(figure, figure.axes)


def _draw_heatmaps(panels: list[Axes], trace: _ColumnTrace, steps: list[int]) -> None:
    grid, bandwidth = trace.create_grid(trace.compute_overall_limits())
    half_cell = (grid[1] - grid[0]) / 2
    extent = -0.5, len(trace.true_states) - 0.5, grid[0] - half_cell, grid[-1] + half_cell
    for panel, (role, marginals) in zip(panels, trace.marginals.items(), strict=True):
        values = np.transpose([step.evaluate_embedding(grid, bandwidth) for step in marginals])
        panel.imshow(
            values,
            _COLORMAPS[role],
            vmin=-1,
            vmax=1,
            extent=extent,
            origin="lower",
            aspect="auto",
            interpolation="nearest",
            interpolation_stage="data",
        )
        panel.set(xlim=extent[:2], ylim=extent[2:])
        truth = unwrap_angles(trace.true_states, grid.mean(), marginals[0].period)
        panel.plot(truth, "o", color=TRUTH_COLOR, ms=2.5, mew=0)
        panel.vlines(steps, *extent[2:], color="0.5", linewidth=0.7, linestyle=":")
    _annotate_bandwidth(panels[-1], bandwidth)


def _draw_step(panel: Axes, trace: _ColumnTrace, step: int) -> None:
    """Draw both embeddings with the state on the y axis, as in the heatmaps, but zoomed in."""
    posterior = trace.marginals["posterior"][step]
    center = posterior.get_heaviest_coordinate()
    marginals = {role: steps[step].unwrap_angles(center) for role, steps in trace.marginals.items()}
    truth = unwrap_angles(trace.true_states[[step]], center, posterior.period)
    intervals = [marginal.compute_interval(0.95) for marginal in marginals.values()]
    limits = compute_limits(np.append(intervals, truth), 3 * trace.bandwidth)
    grid, bandwidth = trace.create_grid(limits)
    lowest = 0.0
    for role, marginal in marginals.items():
        values = marginal.evaluate_embedding(grid, bandwidth)
        panel.fill_betweenx(grid, values, color=_COLORS[role], alpha=0.25, linewidth=0)
        panel.plot(values, grid, color=_COLORS[role], linewidth=1.3, label=role)
        panel.fill_betweenx(grid, np.minimum(values, 0), color=NEGATIVE_COLOR, linewidth=0)
        lowest = min(lowest, values.min())
    if np.isfinite(truth[0]):
        panel.axhline(
            truth[0], color=TRUTH_COLOR, ls="--", marker="o", ms=3, lw=1, label="true state"
        )
    panel.set(xlim=(lowest - 0.05, 1.08), ylim=grid[[0, -1]])
    _annotate_bandwidth(panel, bandwidth)


def _annotate_bandwidth(panel: Axes, bandwidth: float) -> None:
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
    text = f"h = {bandwidth:.2g}"
    panel.annotate(
        text, (1, 0), (-3, 4), "axes fraction", "offset points", ha="right", size=8, bbox=box
    )
