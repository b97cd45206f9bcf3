"""The shared style of all figures."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import seaborn as sns
from matplotlib.figure import Figure

PALETTE = sns.color_palette("colorblind")

_STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("notebook", font_scale=0.85),
    "font.sans-serif": ["DejaVu Sans"],
}


@contextmanager
def create_figure(path: Path, size: tuple[float, float] = (8, 4.5)) -> Iterator[Figure]:
    """A figure of `size` inches, which is saved to `path` when the block ends."""
    with matplotlib.rc_context(_STYLE), PALETTE, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        figure.savefig(path, dpi=110)


def format_label(text: str, max_length: int = 40) -> str:
    """Return `text` on one line of about `max_length` characters, with mathtext's $ escaped."""
    line = " ".join(text.split())
    return (
        line
        if len(line) <= max_length
        else f"{line[: max_length // 3]}…{line[-max_length * 2 // 3 :]}"
    ).replace("$", r"\$")
