"""Reading of the image files that a table's `image` column names."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from PIL import Image, ImageOps

from kregbayes.datasets.pixels import UINT8_WHITE, FrameShape
from kregbayes.datasets.tables.column import Column
from kregbayes.errors import InputError
from kregbayes.filters.sequences import MAX_CELLS
from kregbayes.inference.arrays import Array

MAX_PIXELS = 64_000_000
"""The limit for one image, which takes 256 MB as float32."""

MAX_SIDE = 128
"""Larger images are downscaled to this side length, which still distinguishes camera poses."""

_DRAFT_SIDE = 4 * MAX_SIDE
"""A JPEG decodes faster at a reduced size. This one leaves several pixels per output pixel."""

_UINT16_WHITE = 65535
_MAX_OVERSHOOT = 2
"""Of a floating-point pixel over white, since such images are seldom clipped."""

_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM"]
"""An allowlist, because some of Pillow's other decoders run external programs."""

_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, TypeError),
    *(IndexError, OverflowError, struct.error),
)
"""What Pillow raises for a corrupt file, invalid EXIF data or an unsupported color mode."""


@dataclass
class FrameReader:
    """The first images fix the `shape`, and the `white_level` of floating-point images."""

    shape: FrameShape | None
    white_level: float | None

    def read_frames(self, column: Column, table_path: Path) -> Array:
        """(rows, height, width), from 0 to 1. An empty cell gives NaN pixels."""
        paths = _resolve_image_paths(column, table_path.parent)
        if self.shape is None:
            if (first_path := next(filter(None, paths), None)) is None:
                raise InputError(f"{table_path}: the column {column.name!r} names no image.")
            self.shape = _compute_frame_shape(_decode_image(first_path)[0])
        height, width = self.shape
        if len(paths) * height * width > MAX_CELLS:
            raise InputError(
                f"{table_path}: {len(paths):,} images of {width} × {height} pixels exceed the "
                f"limit of {MAX_CELLS:,} values. Use fewer or smaller images."
            )
        frames, float_rows = np.full((len(paths), height, width), np.nan), []
        for row, path in enumerate(paths):
            if path is not None:
                frames[row], white_level = _read_frame(path, self.shape)
                frames[row] /= white_level or 1
                float_rows += [] if white_level else [row]
        if float_rows and self.white_level is None:
            peak = max(np.nan_to_num(frames[row]).max() for row in float_rows)
            self.white_level = next(
                (x for x in (1, UINT8_WHITE) if peak <= _MAX_OVERSHOOT * x), _UINT16_WHITE
            )
        for row in float_rows:
            frames[row] /= self.white_level or 1
        return frames


def _resolve_image_paths(column: Column, table_directory: Path) -> list[Path | None]:
    """Resolve each path against `table_directory`, else the working directory; None if missing."""
    paths: list[Path | None] = []
    cells = pc.if_else(column.normalized_text.is_valid(), column.text, None)
    for row_index, cell in enumerate(cells):
        path = None
        if cell.is_valid:
            relative_path = Path(cell.as_py().replace("\\", "/"))
            candidates = table_directory / relative_path, relative_path
            path = next(filter(Path.is_file, candidates), None)
            if path is None:
                raise column.create_error(row_index, f"there is no image file {candidates[0]}.")
        paths.append(path)
    return paths


def _compute_frame_shape(image: Image.Image) -> FrameShape:
    scale = min(1, MAX_SIDE / max(image.size))
    return max(1, round(scale * image.height)), max(1, round(scale * image.width))


def _read_frame(path: Path, shape: FrameShape) -> tuple[Array, int | None]:
    image, white_level = _decode_image(path)
    height, width = shape
    scale = max(shape) / max(image.size)
    # Rounding to whole pixels explains a difference of up to 1.
    if max(abs(scale * image.height - height), abs(scale * image.width - width)) > 1:
        raise InputError(
            f"The image {path} is {image.width} × {image.height} pixels, but the first training "
            f"image has the aspect ratio {width} × {height}. Crop all images to that ratio."
        )
    resized = image.resize((width, height), Image.Resampling.BOX)
    if np.isinf(pixels := np.asarray(resized, dtype=float)).any():
        raise InputError(f"The image {path} has an infinite pixel.")
    return pixels, white_level


def _decode_image(path: Path) -> tuple[Image.Image, int | None]:
    """Return the upright image in float grayscale, and its white level unless it holds floats."""
    try:
        with Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            mode = file.mode
            file.draft(None, (_DRAFT_SIDE, _DRAFT_SIDE))
            image = _convert_to_gray(ImageOps.exif_transpose(file))
    except Image.DecompressionBombError:
        raise InputError(f"The image {path} has more than {MAX_PIXELS:,} pixels.") from None
    except _DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"The image {path} cannot be read: {cause}.") from None
    return image, _UINT16_WHITE if mode.startswith("I") else None if mode == "F" else UINT8_WHITE


def _convert_to_gray(image: Image.Image) -> Image.Image:
    """Transparency is black. If the color is constant, the content is the alpha channel."""
    if not image.has_transparency_data or image.mode.startswith("I"):
        return image.convert("F")
    gray, alpha = (
        np.asarray(x.convert("F"))
        for x in (image.convert("RGBA"), image.convert("RGBA").getchannel("A"))
    )
    if alpha.min() < UINT8_WHITE and len(np.unique(gray[alpha > 0])) < 2:
        return Image.fromarray(alpha)
    return Image.fromarray(gray * (alpha / UINT8_WHITE))
