"""Terminal output. Users' text is never parsed as markup, and control codes are replaced."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
lazy from rich.table import Table

from kregbayes.pipeline.passwords import redact_passwords

_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_message(text: str) -> None:
    # One write keeps parallel jobs' lines from interleaving. A closed terminal must not fail a job.
    with suppress(OSError):
        print(_sanitize_text(text) + "\n", end="", flush=True)


def print_warning(text: str) -> None:
    with suppress(OSError):
        print(_sanitize_text(text) + "\n", end="", file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table without truncation, at any terminal width."""
    table = Table(*map(format_value, header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(format_value, row))
    text = io.StringIO()
    Console(file=text, markup=False, emoji=False, color_system=None, width=1000).print(table)
    print_message("\n".join(line.rstrip() for line in text.getvalue().splitlines()))


def format_value(value: object) -> str:
    """Format a value for a table."""
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"
    return _sanitize_text(str(value))


@contextmanager
def show_progress(
    title: str, total: int | None, *, quiet: bool
) -> Iterator[Callable[[int], object]]:
    """Show a progress bar. The yielded function advances it by a number of units of `total`."""
    if quiet or not sys.stderr.isatty():
        if not quiet:
            print_message(f"{title} ...")
        yield lambda done: None
        return
    columns = title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.advance(task, done)


def _sanitize_text(text: str) -> str:
    return _CONTROL_CODES.sub("?", redact_passwords(text))
