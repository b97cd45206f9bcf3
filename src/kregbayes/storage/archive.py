"""The two files of a saved model, their checksum, and their atomic replacement."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

from kregbayes.errors import InputError
from kregbayes.storage.encoding import decode_node, encode_value
from kregbayes.storage.migration import FORMAT_VERSION, migrate_tree
from kregbayes.storage.registry import UnknownRecordError
from kregbayes.storage.validation import validate_model

DESCRIPTION = "model.json"

_ARCHIVE_NAME = re.compile(r"arrays-[0-9a-f]{12}\.npz")
_DAMAGE_ERRORS = (
    AttributeError,
    BadZipFile,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


def write_model(model: object, directory: str | os.PathLike[str]) -> None:
    """Save `model`. An earlier model in `directory` stays whole until the new one is complete.

    Raises FileExistsError if `directory` has a model.json that is not a kregbayes model.
    """
    directory = Path(directory)
    arrays: dict[str, Any] = {}
    tree = encode_value(model, arrays)
    if directory.is_file():
        raise InputError(f"{directory} is a file, but a model is saved as a directory.")
    description_path = directory / DESCRIPTION
    previous_files = list_model_files(directory)
    if not previous_files and description_path.exists(follow_symlinks=False):
        raise FileExistsError(
            f"{description_path} exists and is not a readable kregbayes model, so it was not "
            "replaced. Save to another directory, or remove that file."
        )
    directory.mkdir(parents=True, exist_ok=True)
    archive = directory / f"arrays-{uuid.uuid4().hex[:12]}.npz"
    temporary_path = archive.with_suffix(".tmp")
    try:
        _write_durably(archive, lambda file: np.savez(file, allow_pickle=False, **arrays))
        description = {
            "format": FORMAT_VERSION,
            "arrays": archive.name,
            "sha256": _compute_checksum(tree, archive),
            "model": tree,
        }
        _write_durably(
            temporary_path, lambda file: file.write(json.dumps(description, indent=1).encode())
        )
    except BaseException:
        archive.unlink(missing_ok=True)
        temporary_path.unlink(missing_ok=True)
        raise
    temporary_path.replace(description_path)
    for path in previous_files:
        if path != description_path:
            path.unlink(missing_ok=True)


def list_model_files(directory: Path) -> list[Path]:
    """Return the existing files of the model in `directory`: model.json, then its archive.

    The list is empty if model.json is missing, unreadable or not a kregbayes model. The archive
    is not opened, so the checksum is not verified.
    """
    description_path = directory / DESCRIPTION
    try:
        if not description_path.is_file():
            return []
        description = json.loads(description_path.read_bytes())
    except OSError, ValueError, RecursionError:
        return []
    match description:
        case {"format": int(), "arrays": str(archive_name), "sha256": str(), "model": _}:
            # Callers delete these paths, so accept only a name that `write_model` generates.
            if _ARCHIVE_NAME.fullmatch(archive_name) and (directory / archive_name).is_file():
                return [description_path, directory / archive_name]
            return [description_path]
    return []


def read_model(directory: str | os.PathLike[str]) -> Any:
    """The model in `directory`, migrated to the current format and validated."""
    directory = Path(directory)
    if not (directory / DESCRIPTION).is_file():
        raise InputError(f"{directory} is not a saved model: it has no {DESCRIPTION}.")
    try:
        description = json.loads((directory / DESCRIPTION).read_bytes())
        version = description["format"]
        if version <= FORMAT_VERSION:
            tree, archive = description["model"], directory / Path(description["arrays"]).name
            if version not in range(1, FORMAT_VERSION + 1) or description[
                "sha256"
            ] != _compute_checksum(tree, archive):
                raise InputError("its checksum or format number does not match")
            with np.load(archive, allow_pickle=False) as arrays:
                model = decode_node(migrate_tree(tree, version), dict(arrays))
            validate_model(model)
            return model
    except UnknownRecordError, PermissionError:
        raise
    except _DAMAGE_ERRORS as error:
        raise InputError(f"The model in {directory} is damaged or was altered: {error}.") from None
    raise InputError(
        f"The model in {directory} has format {version}, which is newer than this release reads "
        f"({FORMAT_VERSION}). Upgrade kregbayes."
    )


def _write_durably(path: Path, write_content: Callable[[BinaryIO], object]) -> None:
    with path.open("wb") as file:
        write_content(file)
        file.flush()
        os.fsync(file.fileno())


def _compute_checksum(tree: Any, archive: Path) -> str:
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps(tree, sort_keys=True).encode())
    return digest.hexdigest()
