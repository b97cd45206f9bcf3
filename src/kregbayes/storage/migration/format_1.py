"""The migration of a model's tree from format 1, whose keys were class and field names."""

from typing import Any

from kregbayes.storage.migration import auto, core
from kregbayes.storage.migration.renaming import Node, Renaming
from kregbayes.storage.registry import find_base_key, get_user_class

_RENAMINGS = core.RENAMINGS | auto.RENAMINGS
_RENAMINGS_BY_KEY = {renaming.key: renaming for renaming in _RENAMINGS.values()}


def migrate_node(node: Any) -> Any:
    match node:
        case {"record": name} if name in _RENAMINGS:
            return _migrate_record({"record": _RENAMINGS[name].key}, node, _RENAMINGS[name])
        case {"record": name}:
            # A user's subclass has the fields of its built-in base.
            base_key = find_base_key(get_user_class(name)) or ""
            renaming = _RENAMINGS_BY_KEY.get(base_key, Renaming(name))
            return _migrate_record({"user_record": name}, node, renaming)
        case dict():
            return {key: migrate_node(item) for key, item in node.items()}
        case list():
            return list(map(migrate_node, node))
    return node


def _migrate_record(result: Node, node: Node, renaming: Renaming) -> Node:
    for group in ("fields", "learned"):
        result[group] = {
            renaming.field_keys.get(name, name): migrate_node(item)
            for name, item in node[group].items()
        }
    if renaming.restructure:
        renaming.restructure(result)
    return result
