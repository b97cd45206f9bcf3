"""A disk cache of rendered frames.

Parallel jobs need no lock: a file is named by the hash of its inputs and is created atomically.
"""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from kregbayes.datasets.simulated import scene
from kregbayes.inference.arrays import Array

_FRAMES_PER_FILE = 50
"""The step between the recipe's training sizes, so that all sizes reuse the same files."""

_KEY_LENGTH = 32
"""Hexadecimal digits of the hash in a file name; 128 bits make a collision negligible."""

_READ_ERRORS = OSError, ValueError, EOFError, KeyError, BadZipFile
"""What `np.load` raises for a missing or corrupt archive, which is a cache miss."""


def load_frames(radii: Array, angles: Array, cache_directory: str | None) -> NDArray[np.uint8]:
    """Return `scene.render_frames(radii, angles)`, rendering only the uncached frames."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike Path.expanduser, this does not raise for a user without a home directory.
    directory = Path(os.path.expanduser(cache_directory or f"{cache_home}/kregbayes"))  # noqa: PTH111
    starts = range(0, len(radii), _FRAMES_PER_FILE)
    segments = [slice(start, start + _FRAMES_PER_FILE) for start in starts]
    return np.concatenate(
        [_load_segment(radii[segment], angles[segment], directory) for segment in segments]
    )


def _load_segment(radii: Array, angles: Array, directory: Path) -> NDArray[np.uint8]:
    inputs = Path(scene.__file__).read_bytes() + radii.tobytes() + angles.tobytes()
    path = directory / f"frames-{hashlib.sha256(inputs).hexdigest()[:_KEY_LENGTH]}.npz"
    with contextlib.suppress(*_READ_ERRORS), path.open("rb") as file:
        return np.load(file, allow_pickle=False)["frames"]
    frames = scene.render_frames(radii, angles)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.npz")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        np.savez(temporary_path, frames=frames)
        temporary_path.replace(path)
    except OSError:  # an unwritable cache only costs time
        with contextlib.suppress(OSError):
            temporary_path.unlink()
    return frames
