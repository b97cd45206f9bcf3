"""Refuse a table that cannot fit in memory, before it is loaded."""

import resource
from pathlib import Path

import psutil

from kregbayes.errors import InputError

_ROW_BYTES, _CELL_BYTES = 20, 75
"""Just under the measured peak of reading a file and fitting the cheapest filter."""
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_memory(path: Path, row_count: int, column_count: int) -> None:
    required, available = (
        row_count * (_ROW_BYTES + _CELL_BYTES * column_count),
        _measure_free_memory(),
    )
    if required > available:
        raise InputError(
            f"{path} has {row_count:,} rows of {column_count:,} columns in use, which need about "
            f"{required / 1e9:.1f} GB of memory, but the limit leaves {available / 1e9:.1f} GB. "
            "Use fewer rows or columns, or more memory."
        )


def _measure_free_memory() -> int:
    """Bytes that this process can still get, under the limits of the machine and of a container."""
    usage, limits = psutil.Process().memory_info(), [psutil.virtual_memory().total]
    if _CGROUP_LIMIT.is_file() and (text := _CGROUP_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    free = min(limits) - usage.rss
    address_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return free if address_limit == resource.RLIM_INFINITY else min(free, address_limit - usage.vms)
