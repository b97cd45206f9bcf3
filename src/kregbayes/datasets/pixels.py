"""Images as observations: one column per pixel, with grayscale values from 0 to 1."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from kregbayes.inference.arrays import Array

type FrameShape = tuple[int, int]
"""(height, width) in pixels."""

UINT8_WHITE = 255
"""The value of white in an 8-bit image."""


def create_pixel_table(frames: Array) -> pd.DataFrame:
    """Flatten (T, height, width) `frames` to a table whose column names encode the frame shape."""
    columns = _create_pixel_names(*frames.shape[1:])
    return pd.DataFrame(frames.reshape(len(frames), -1), columns=columns, copy=False)


def parse_frame_shape(column_names: Sequence[str]) -> FrameShape | None:
    """Return the frame shape if `column_names` are those of a pixel table, else None."""
    match = re.fullmatch(r"pixel\[(\d+),(\d+)\]", str(column_names[-1]))
    return None if match is None else (int(match[1]) + 1, int(match[2]) + 1)


@cache
def _create_pixel_names(height: int, width: int) -> pd.Index:
    return pd.Index([f"pixel[{row},{column}]" for row, column in np.ndindex(height, width)])
