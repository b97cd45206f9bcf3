"""Wall time, excluding Numba's compilation and cache loading, which only the first job incurs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from numba.core.event import Event, Listener, install_listener, install_timer

from kregbayes.pipeline import terminal


@dataclass
class Timing:
    seconds: float = 0.0


class _CompilationNotice(Listener):  # type: ignore[misc]
    """Prints a notice at the first compilation in a process."""

    is_printed = False

    def on_start(self, event: Event) -> None:
        if not _CompilationNotice.is_printed:
            _CompilationNotice.is_printed = True
            terminal.print_message(
                "Compiling, for up to a minute or two. Later runs reuse the result."
            )

    def on_end(self, event: Event) -> None:
        pass


@contextmanager
def measure_time() -> Iterator[Timing]:
    """Yield a `Timing`, whose `seconds` is set when the block ends."""
    timing, start = Timing(), time.perf_counter()
    compilation_seconds: list[float] = []
    with (
        install_timer("numba:compiler_lock", compilation_seconds.append),
        install_listener("numba:compile", _CompilationNotice()),
    ):
        yield timing
    timing.seconds = time.perf_counter() - start - sum(compilation_seconds)
