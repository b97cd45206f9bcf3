"""The migration of a model's tree from format 2, whose kernel Bayes filters were all exact."""

from typing import Any

from kregbayes.storage.registry import find_base_key, get_user_class


def migrate_node(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(migrate_node, node))
    if not isinstance(node, dict):
        return node
    node = {key: migrate_node(item) for key, item in node.items()}
    if _get_record_key(node) == "kernel_bayes_filter":
        node["fields"].setdefault("exact", True)
        if node["learned"]:
            node["learned"].setdefault("choices_", {"dict": [["engine", "exact"]]})
    return node


def _get_record_key(node: dict[str, Any]) -> str | None:
    """A user's subclass has the fields of its built-in base."""
    match node:
        case {"record": str(key), "fields": _}:
            return key
        case {"user_record": str(name), "fields": _}:
            return find_base_key(get_user_class(name))
    return None
