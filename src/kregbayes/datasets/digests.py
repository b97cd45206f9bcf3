"""SHA-256 digests that identify the input of a job."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_table_digest(tables: Iterable[pd.DataFrame | None]) -> str:
    """Hash the values of the numeric `tables`, in row-major order. None is skipped."""
    digest = hashlib.sha256()
    for table in tables:
        if table is not None:
            digest.update(np.ascontiguousarray(table).data)
    return digest.hexdigest()
