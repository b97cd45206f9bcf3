"""The description of how one format-1 record becomes a format-2 record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

type Node = dict[str, Any]


@dataclass(frozen=True)
class Renaming:
    """The names of a format-1 class in format 2.

    Attributes:
        key: the record's key.
        field_keys: the key of each field or learned attribute that does not keep its name.
        restructure: changes the renamed node in place, after its children were migrated.
    """

    key: str
    field_keys: Mapping[str, str] = field(default_factory=dict)
    restructure: Callable[[Node], None] | None = None
