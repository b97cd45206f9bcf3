"""The migration of a model's tree, one format at a time."""

from typing import Any

from kregbayes.storage.migration import format_1, format_2

FORMAT_VERSION = 3

_STEPS = {1: format_1.migrate_node, 2: format_2.migrate_node}


def migrate_tree(tree: Any, version: int) -> Any:
    """Return `tree`, which has the format `version`, in the current format."""
    for step in range(version, FORMAT_VERSION):
        tree = _STEPS[step](tree)
    return tree
