"""Saved models: one JSON description and one archive of arrays, with no pickle.

docs/model-format.md describes the format.
"""

from kregbayes.storage.archive import DESCRIPTION, list_model_files, read_model, write_model
from kregbayes.storage.migration import FORMAT_VERSION
from kregbayes.storage.registry import stored, stored_as

__all__ = [
    "DESCRIPTION",
    "FORMAT_VERSION",
    "list_model_files",
    "read_model",
    "stored",
    "stored_as",
    "write_model",
]
