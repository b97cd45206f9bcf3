"""Copies of a model in which exactly one value has a wrong type, shape, length or index."""

import copy
import dataclasses

import numpy as np

OUT_OF_RANGE = 10**8


def list_children(value):
    """Return (path suffix, key, child) for each stored child of `value`."""
    if hasattr(value, "_fields") or dataclasses.is_dataclass(value):
        names = getattr(value, "_fields", None) or [
            *(field.name for field in dataclasses.fields(value)),
            *(name for name in vars(value) if name.endswith("_")),
        ]
        return [(f".{name}", name, getattr(value, name)) for name in names]
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(f"[{key!r}]", key, child) for key, child in items]
    return []


def walk_values(value, path="model", keys=()):
    """Yield the path, the keys from the root and the value of each descendant of `value`."""
    for suffix, key, child in list_children(value):
        yield path + suffix, (*keys, key), child
        yield from walk_values(child, path + suffix, (*keys, key))


def replace_value(parent, keys, replacement):
    """Return a copy of `parent` with `replacement` at `keys`, without running constructors."""
    if not keys:
        return replacement
    key = keys[0]
    if hasattr(parent, "_fields"):
        return parent._replace(**{key: replace_value(getattr(parent, key), keys[1:], replacement)})
    if isinstance(parent, tuple):
        return tuple(replace_value(list(parent), keys, replacement))
    result = copy.copy(parent)
    items = result if isinstance(result, dict | list) else vars(result)
    items[key] = replace_value(items[key], keys[1:], replacement)
    return result


def mutate_array(array):
    """Yield each mutation's name and result."""
    for axis, size in enumerate(array.shape):
        if size:
            yield f"truncate axis {axis}", np.delete(array, -1, axis)
        if size > 1:
            yield f"empty axis {axis}", array.take([], axis)
        padding = [(0, int(other == axis)) for other in range(array.ndim)]
        yield f"extend axis {axis}", np.pad(array, padding, "edge" if size else "constant")
    yield "change rank", array.ravel() if array.ndim > 1 else array[None]
    yield "retype", np.zeros_like(array, np.int32 if array.dtype.kind == "f" else np.float64)
    if array.dtype.kind == "i" and array.size:
        for index in (-2, OUT_OF_RANGE):
            changed = array.copy()
            changed.flat[-1] = index
            yield f"set index {index}", changed
