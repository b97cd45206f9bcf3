"""Convert between a model and a JSON tree that refers to named arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kregbayes.errors import InputError
from kregbayes.storage.registry import (
    BUILT_IN_CLASSES,
    find_base_key,
    get_object_class,
    get_record_key,
    get_user_class,
    is_object_class,
    is_user_class,
)
from kregbayes.storage.schema import RECORDS
from kregbayes.storage.schema.specs import get_fields, get_learned_attributes


def encode_value(value: Any, arrays: dict[str, Any]) -> Any:
    """The tree of `value`. Its arrays are added to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "__array__"):
        value = np.asarray(value)
        if value.dtype.hasobject:
            raise InputError("An array of dtype object cannot be saved: it would need pickle.")
        # One array that several records share is written once.
        name = next((name for name, array in arrays.items() if array is value), f"a{len(arrays)}")
        arrays[name] = value
        return {"array": name}
    if key := get_record_key(type(value)):
        return {"record": key} | _encode_attributes(value, arrays)
    if is_object_class(type(value)):
        return _encode_object(value, arrays)
    if is_user_class(type(value)):
        return {"user_record": type(value).__name__} | _encode_attributes(value, arrays)
    if isinstance(value, Mapping):
        return {"dict": [encode_value(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, Sequence):
        items = [encode_value(item, arrays) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    raise InputError(f"A {type(value).__name__} cannot be saved: mark its class with @stored.")


def decode_node(node: Any, arrays: Mapping[str, Any]) -> Any:
    match node:
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(decode_node(items, arrays))
        case {"dict": pairs}:
            return dict(decode_node(pairs, arrays))
        case {"record": key}:
            return _decode_record(BUILT_IN_CLASSES[key], node, arrays)
        case {"user_record": name}:
            return _decode_record(get_user_class(name), node, arrays)
        case {"user_object": name, "module": module, "attributes": attributes}:
            instance: Any = object.__new__(get_object_class(module, name))
            for attribute, item in attributes.items():
                object.__setattr__(instance, attribute, decode_node(item, arrays))
            return instance
        case list():
            return [decode_node(item, arrays) for item in node]
    return node


def _encode_object(instance: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    cls, attributes = type(instance), {}
    state: Any = object.__getstate__(instance)
    # With `__slots__`, the state is a pair: the `__dict__` or None, and the slots.
    for group in state if isinstance(state, tuple) else [state]:
        for name, value in (group or {}).items():
            try:
                attributes[name] = encode_value(value, arrays)
            except InputError as error:
                raise InputError(f"{cls.__name__}.{name}: {error}") from None
    return {"user_object": cls.__name__, "module": cls.__module__, "attributes": attributes}


def _get_attribute_names(cls: type) -> Mapping[str, str]:
    """A user's subclass inherits the keys of its built-in base."""
    key = find_base_key(cls)
    if key and key not in RECORDS:
        raise LookupError(f"The record {key!r} is not declared in kregbayes/storage/schema.")
    return RECORDS[key].attribute_names if key else {}


def _encode_attributes(record: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    keys = {name: key for key, name in _get_attribute_names(type(record)).items()}
    groups = {"fields": get_fields(record), "learned": get_learned_attributes(record)}
    return {
        group: {keys.get(name, name): encode_value(value, arrays) for name, value in values.items()}
        for group, values in groups.items()
    }


def _decode_record(cls: type, node: dict[str, Any], arrays: Mapping[str, Any]) -> Any:
    names = _get_attribute_names(cls)
    fields, learned = (
        {names.get(key, key): decode_node(item, arrays) for key, item in node[group].items()}
        for group in ("fields", "learned")
    )
    record = cls(**fields)
    for name, value in learned.items():
        # Any other name could replace a cached property, which is not validated.
        if not name.endswith("_"):
            raise InputError(f"{cls.__name__}'s learned attribute {name!r} must end in '_'")
        setattr(record, name, value)
    return record
