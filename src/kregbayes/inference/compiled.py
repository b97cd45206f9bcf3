"""Compilation of the inner loops."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

# Sums may be reassociated, so that loops vectorise. NaN stays defined: it marks missing values.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}

_MAX_EXPONENT = 64.0
"""exp(−64) is below 1e-27, which is negligible beside a kernel's maximum of 1."""
_SQUARING_COUNT = 8
"""Dividing the exponent by 2⁸ leaves at most 1/4, where 12 Taylor terms reach double precision."""


def _compute_checksum() -> int:
    """Return the CRC-32 of the path and content of every source file outside `pipeline`.

    Numba inlines the functions and freezes the constants that compiled code imports, from any
    module. No such module imports `pipeline`, so an edit there keeps the cache.
    """
    package, checksum = Path(__file__).parents[1], 0
    for directory, subdirectories, names in package.walk():
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        if directory == package and "pipeline" in subdirectories:
            subdirectories.remove("pipeline")
        prefix = directory.relative_to(package).as_posix()
        for name in sorted(names):
            # An editor's lock file, such as `.#rules.py`, is no module and may be unreadable.
            if name.endswith(".py") and not name.startswith("."):
                checksum = zlib.crc32(f"{prefix}/{name}\0".encode(), checksum)
                checksum = zlib.crc32((directory / name).read_bytes(), checksum)
    return checksum


_CHECKSUM = _compute_checksum()


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and cache the machine code for later processes.

    The cache is beside the source or, for a read-only install, in the user's cache directory.
    """
    return _compile_function(function, forceinline=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, but always inlined into its callers, which takes longer to compile.

    Numba optimises a callee again for each caller, and all then use the copy that loads first. If
    the copies round differently, results depend on the order of calls and on the cache's state.
    """
    return _compile_function(function, forceinline=True)


def _compile_function[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # Numba invalidates a function's cache only when its file changes, though it inlines callees.
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # neither cache directory is writable
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


@compiled
def exp_negative(exponent: float) -> float:
    """Return exp(−exponent) for exponent ≥ 0, to 13 digits; 0 from `_MAX_EXPONENT` upwards.

    Unlike a call to the C library's `exp`, this vectorises in a compiled loop.
    """
    argument = -min(exponent, _MAX_EXPONENT) / 2**_SQUARING_COUNT
    series = 1 / 39916800
    for factorial in (3628800.0, 362880.0, 40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0):
        series = series * argument + 1 / factorial
    for _ in range(_SQUARING_COUNT):
        series *= series
    return series if exponent < _MAX_EXPONENT else 0.0
