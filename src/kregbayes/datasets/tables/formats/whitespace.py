"""Reduce runs of whitespace to one space, since PyArrow splits at a single character."""

import io
import re
from typing import IO, Any

_BLOCK_BYTES = 2**20
_DATE_AND_TIME = re.compile(rb"(\d+[-/.]\d+[-/.]\d+)[ \t]+(\d+:\d\d)")


def join_dates(text: bytes) -> bytes:
    """Make one cell of each date and the time of day after it."""
    return _DATE_AND_TIME.sub(rb"\1T\2", text)


class SqueezedStream(io.RawIOBase):
    """The lines of `source`, without leading, trailing or repeated spaces and tabs."""

    def __init__(self, source: IO[bytes], *, joins_dates: bool) -> None:
        self._joins_dates = joins_dates
        self._source, self._pending = io.BufferedReader(source), memoryview(b"")  # type: ignore[type-var]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending and (block := self._source.read(_BLOCK_BYTES)):
            block = _squeeze_block(block + self._source.readline(_BLOCK_BYTES))
            self._pending = memoryview(join_dates(block) if self._joins_dates else block)
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def close(self) -> None:
        self._source.close()
        super().close()


def _squeeze_block(block: bytes) -> bytes:
    # These replacements are ten times as fast as a regular expression.
    block = block.replace(b"\t", b" ")
    while b"  " in block:
        block = block.replace(b"  ", b" ")
    for line_end in b"\n", b"\r":
        block = block.replace(b" " + line_end, line_end).replace(line_end + b" ", line_end)
    return block.strip(b" ")
