"""Keep the garbage collector from repeatedly traversing the objects that imports create.

The objects of MLflow, pandas and Numba live until exit. Collections during their import, and again
at exit, would take seconds in every process of a sweep.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class _StartupState:
    is_paused: bool = False
    is_finished: bool = False


_state = _StartupState()


@contextmanager
def pause_collection_during_startup() -> Iterator[None]:
    """Disable garbage collection until `finish_startup` is called or the block ends."""
    if gc.isenabled() and not _state.is_finished:
        _state.is_paused = True
        gc.disable()
    try:
        yield
    finally:
        _resume_collection()


def finish_startup() -> None:
    """Exempt the existing objects from collection. Only the first call in a process does so."""
    if _state.is_paused:
        _state.is_finished = True
        gc.freeze()
        _resume_collection()


def _resume_collection() -> None:
    if _state.is_paused:
        _state.is_paused = False
        gc.enable()
