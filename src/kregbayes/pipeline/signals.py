"""Convert SIGINT and SIGTERM to one exception, which is deferred in critical sections."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kregbayes.pipeline.preemption import defer_sigterm

# A signal often arrives twice, for the process and for its group. The duplicate must not
# interrupt the cleanup.
_DEBOUNCE_SECONDS = 5.0


class Interrupted(KeyboardInterrupt):
    """The process received SIGINT or SIGTERM."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


@dataclass
class _SignalState:
    signal: int = 0
    time: float = -_DEBOUNCE_SECONDS
    is_deferred: bool = False


_state = _SignalState()


@contextmanager
def handle_signals() -> Iterator[None]:
    """Raise `Interrupted` on a signal, even if compiled code catches or wraps the exception."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers = {
        signal_number: signal.signal(signal_number, _handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    except Exception:
        _raise_if_requested()
        raise
    else:
        _raise_if_requested()
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
        if previous_handlers[signal.SIGINT] is not _handle_signal:
            _state.signal, _state.time = 0, -_DEBOUNCE_SECONDS


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer a signal until the end of the block, unless the signal is repeated."""
    was_deferred, previous_signal = _state.is_deferred, _state.signal
    _state.is_deferred = True
    try:
        yield
    finally:
        _state.is_deferred = was_deferred
    if not was_deferred and not previous_signal:
        _raise_if_requested()


def _handle_signal(signal_number: int, frame: object) -> None:
    if signal_number == signal.SIGTERM and defer_sigterm():
        return
    if time.monotonic() - _state.time > _DEBOUNCE_SECONDS:
        is_repeated = bool(_state.signal)
        _state.signal, _state.time = signal_number, time.monotonic()
        if is_repeated or not _state.is_deferred:
            _raise_if_requested()


def _raise_if_requested() -> None:
    if _state.signal:
        raise Interrupted(_state.signal)
