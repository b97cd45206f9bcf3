"""The layout and labels that the figures of a `WeightTrace` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kregbayes.pipeline.plotting import PALETTE, create_figure, format_label
from kregbayes.pipeline.stages.weights import WeightTrace

PRIOR_COLOR, POSTERIOR_COLOR, NEGATIVE_COLOR = PALETTE[0], PALETTE[2], PALETTE[3]
TRUTH_COLOR = "0.1"
SELECTED_STEP_COUNT = 3

_MAX_COLUMNS = 4
_TOP_INCHES, _BOTTOM_INCHES, _LEFT_INCHES, _RIGHT_INCHES = 1.3, 0.6, 1.0, 0.25
_STYLE: dict[Any, Any] = {
    "axes.titley": 1.0,  # an automatic position measures all tick labels
    "axes.grid": False,
    "axes.formatter.limits": (-4, 5),
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def count_displayed_columns(trace: WeightTrace) -> int:
    return min(len(trace.names), _MAX_COLUMNS)


@contextmanager
def create_trace_figure(
    path: Path, trace: WeightTrace, size: tuple[float, float], title: str, subtitle: str
) -> Iterator[Figure]:
    """As `create_figure`, with titles, and fixed margins that leave room for `add_legend`."""
    width, height = size
    if (column_count := count_displayed_columns(trace)) < len(trace.names):
        title += f" (the first {column_count} of {len(trace.names)} state columns)"
    with create_figure(path, size) as figure, matplotlib.rc_context(_STYLE):
        # With up to 20 panels, the constrained layout takes longer than the drawing.
        figure.set_layout_engine(None)
        left = _LEFT_INCHES / width
        figure.subplots_adjust(
            left, _BOTTOM_INCHES / height, 1 - _RIGHT_INCHES / width, 1 - _TOP_INCHES / height
        )
        figure.suptitle(title, x=left, y=1 - 0.12 / height, ha="left", weight="bold")
        figure.text(left, 1 - 0.55 / height, subtitle, color="0.3")
        yield figure


def add_legend(figure: Figure, panels: Sequence[Axes]) -> None:
    """Add one entry for each distinct label in `panels`, below the subtitle."""
    entries: dict[str, Artist] = {}
    for panel in panels:
        handles, labels = panel.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    corner = figure.subplotpars.left, 1 - 0.9 / figure.get_figheight()
    figure.legend(entries.values(), entries, loc=corner, ncols=5, frameon=False, borderpad=0)


def format_column_label(trace: WeightTrace, column: int, max_length: int) -> str:
    """Return the column's name, with its period, since an angle's axis may exceed its range."""
    period = trace.periods[column]
    suffix = f" (mod {period:.3g})" if period else ""
    return format_label(trace.names[column], max_length - len(suffix)) + suffix
