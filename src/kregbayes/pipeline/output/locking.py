"""The lock of an output directory. The operating system releases that of a killed process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kregbayes.errors import InputError
from kregbayes.pipeline.output.manifest import STATE_DIRECTORY

# Long enough to outlast another process's `is_locked`.
_TIMEOUT_SECONDS = 0.5


@contextmanager
def lock_directory(directory: Path, *, blocking: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on `directory` during the block."""
    (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        lock = _create_lock(directory).acquire(-1 if blocking else _TIMEOUT_SECONDS)
    except Timeout:
        raise InputError(f"{directory} is locked by another process.") from None
    with lock:
        yield


def is_locked(directory: Path) -> bool:
    """Whether a process, this one included, holds the lock of `directory`."""
    try:
        (directory / STATE_DIRECTORY).stat()
        with _create_lock(directory).acquire(blocking=False):
            return False
    except FileNotFoundError:
        return False
    except Timeout:
        return True


def _create_lock(directory: Path) -> FileLock:
    return FileLock(directory / STATE_DIRECTORY / "lock")
