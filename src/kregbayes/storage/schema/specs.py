"""The kinds of declaration that the schema uses. Each checks one value."""

import dataclasses
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Protocol

import numpy as np

from kregbayes.errors import InputError
from kregbayes.storage.registry import get_record_key, is_object_class
from kregbayes.storage.schema.dimensions import Dimension, Scope, Size


class Spec(Protocol):
    """A declaration of the values that a field may have."""

    def check_value(self, value: Any, context: Context) -> None:
        """Raise ValueError if `value` does not match, and bind the dimensions that it defines."""


@dataclass(frozen=True)
class RecordSchema:
    """The declaration of one stored class.

    Attributes:
        fields: checked in order, so a field follows those that bind its expressions' dimensions.
            A key is a field's stable key, or a dotted path to a nested attribute. A key in
            parentheses labels a constraint, whose spec receives the whole record.
        dimensions: the dimensions that each instance binds for itself and its nested records.
        attribute_names: the attribute of each key that differs from it. A field that is renamed in
            the code gets an entry here, and the format stays the same.
    """

    fields: Mapping[str, Spec]
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)
    attribute_names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    """A value's path from the model's root, its dimensions, and the schema of each class."""

    path: str
    scope: Scope
    records: Mapping[str, RecordSchema]

    def extend_path(self, suffix: str) -> Context:
        return Context(self.path + suffix, self.scope, self.records)

    def raise_mismatch(self, expected: str, actual: object) -> NoReturn:
        raise InputError(f"{self.path}: expected {expected}, found {actual}")

    def check_size(self, size: Size, actual: int, label: str) -> None:
        if expected := self.scope.unify_size(size, actual, self.path):
            self.raise_mismatch(f"{label} {expected}", actual)

    def check_type(self, value: Any, *types: type) -> None:
        # Exact types: a bool is not a valid size, and a NamedTuple is a record.
        if type(value) not in types:
            expected = " or ".join(kind.__name__ for kind in types)
            self.raise_mismatch(expected, _describe_value(value))


@dataclass(frozen=True)
class Bounds:
    """An inclusive range, which excludes NaN."""

    minimum: float
    maximum: Size | None = None

    def check_value(self, value: Any, context: Context) -> None:
        scope, minimum = context.scope, self.minimum
        maximum = math.inf if self.maximum is None else scope.evaluate_size(self.maximum)
        extremes = [value]
        if isinstance(value, np.ndarray):
            extremes = [value.min(), value.max()] if value.size else []
        for extreme in extremes:
            if not minimum <= extreme <= maximum:
                formula = f" ({self.maximum})" if isinstance(self.maximum, str) else ""
                context.raise_mismatch(f"values from {minimum} to {maximum}{formula}", extreme)


class Scalar:
    """A value of one of `types`."""

    def __init__(self, *types: type, bounds: Bounds | None = None) -> None:
        self.types, self.bounds = types, bounds

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, *self.types)
        if self.bounds:
            self.bounds.check_value(value, context)


class Choice:
    """One of the strings `options`."""

    def __init__(self, *options: str) -> None:
        self.options = options

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, str)
        if value not in self.options:
            context.raise_mismatch(" or ".join(map(repr, self.options)), repr(value))


@dataclass(frozen=True)
class SizeValue:
    """An integer that equals `size`."""

    size: Size

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, int)
        context.check_size(self.size, value, "value")


class Array:
    """A NumPy array. `dtypes` is one dtype's name, or several joined by " or "."""

    def __init__(self, dtypes: str, *shape: Size, bounds: Bounds | None = None) -> None:
        self.dtypes, self.shape, self.bounds = dtypes, shape, bounds

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, np.ndarray)
        if value.dtype not in self.dtypes.split(" or "):
            context.raise_mismatch(f"dtype {self.dtypes}", value.dtype)
        if value.ndim != len(self.shape):
            shape = ", ".join(map(str, self.shape))
            context.raise_mismatch(f"rank {len(self.shape)} ({shape})", f"shape {value.shape}")
        for axis, (size, actual) in enumerate(zip(self.shape, value.shape, strict=True)):
            if expected := context.scope.unify_size(size, actual, context.path):
                context.raise_mismatch(f"axis {axis} of size {expected}", f"shape {value.shape}")
        if self.bounds:
            self.bounds.check_value(value, context)


class Indices(Array):
    """An int64 array of indices into an axis of size `into`."""

    def __init__(self, *shape: Size, into: str) -> None:
        super().__init__("int64", *shape, bounds=Bounds(0, f"{into} - 1"))


@dataclass(frozen=True)
class Broadcastable:
    """A number, or a sequence or array of numbers, that broadcasts to `shape`."""

    shape: tuple[int, ...]

    def check_value(self, value: Any, context: Context) -> None:
        try:
            is_valid = np.broadcast_to(value, self.shape).dtype.kind in "biuf"
        except ValueError:
            is_valid = False
        if not is_valid:
            expected = f"numbers that broadcast to shape {self.shape}"
            context.raise_mismatch(expected, _describe_value(value))


@dataclass(frozen=True)
class ListOf:
    """A list of `length` items."""

    item: Spec
    length: Size

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, list)
        context.check_size(self.length, len(value), "length")
        for index, item in enumerate(value):
            self.item.check_value(item, context.extend_path(f"[{index}]"))


class TupleOf:
    """A tuple with one item for each spec."""

    def __init__(self, *items: Spec) -> None:
        self.items = items

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, tuple)
        context.check_size(len(self.items), len(value), "length")
        for index, spec in enumerate(self.items):
            spec.check_value(value[index], context.extend_path(f"[{index}]"))


@dataclass(frozen=True)
class DictOf:
    """A dict, with `length` entries if that is given."""

    key: Spec
    item: Spec
    length: Size | None = None

    def check_value(self, value: Any, context: Context) -> None:
        context.check_type(value, dict)
        if self.length is not None:
            context.check_size(self.length, len(value), "length")
        for key, item in value.items():
            self.key.check_value(key, context.extend_path(" (key)"))
            self.item.check_value(item, context.extend_path(f"[{key!r}]"))


@dataclass(frozen=True)
class Nullable:
    """None, or a value that matches `spec`."""

    spec: Spec

    def check_value(self, value: Any, context: Context) -> None:
        if value is not None:
            self.spec.check_value(value, context)


class Unchecked:
    """Any value. For a parameter that accepts many types and sets no size or index."""

    def check_value(self, value: Any, context: Context) -> None:
        return


class UserObject:
    """An instance of a class from `register_object_class`. Its attributes are not checked."""

    def check_value(self, value: Any, context: Context) -> None:
        if not is_object_class(type(value)):
            context.raise_mismatch("a hint model", _describe_value(value))


class Record:
    """An instance of one of the built-in records `keys`, or of a user's stored class.

    Each keyword defines a dimension of the nested record as a `Size` of the enclosing one.
    """

    def __init__(self, *keys: str, **aliases: Size) -> None:
        self.keys, self.aliases = keys, aliases

    def check_value(self, value: Any, context: Context) -> None:
        record_key = get_record_key(type(value))
        if record_key is None and _is_record(value):
            return
        if record_key is None or record_key not in self.keys:
            context.raise_mismatch(" or ".join(self.keys), _describe_value(value))
        schema = context.records[record_key]
        context = replace(context, scope=Scope(schema.dimensions, context.scope, self.aliases))
        for key, spec in schema.fields.items():
            if key.startswith("("):
                spec.check_value(value, context.extend_path(f" {key}"))
                continue
            item, item_context = value, context.extend_path(f".{key}")
            for name in schema.attribute_names.get(key, key).split("."):
                if not hasattr(item, name):
                    item_context.raise_mismatch("a value", "no such attribute")
                item = getattr(item, name)
            spec.check_value(item, item_context)


@dataclass(frozen=True)
class NestedEstimator:
    """A fitted built-in estimator `key`, whose layout has the sizes of the enclosing one.

    It has dimensions of its own, so `validate_model` checks its other fields separately.
    """

    key: str

    def check_value(self, value: Any, context: Context) -> None:
        if get_record_key(type(value)) != self.key:
            context.raise_mismatch(self.key, _describe_value(value))
        layout = getattr(value, "layout_", None)
        Record("layout").check_value(layout, context.extend_path(".layout_"))


@dataclass(frozen=True)
class Computed:
    """A value that `compute` derives from fields that are already checked."""

    compute: Callable[[Any], Any]
    spec: Spec

    def check_value(self, value: Any, context: Context) -> None:
        self.spec.check_value(self.compute(value), context)


@dataclass(frozen=True)
class Equal:
    """Two sequences, derived from fields that are already checked, with the same items."""

    actual: Callable[[Any], Sequence[Any] | np.ndarray]
    expected: Callable[[Any], Sequence[Any] | np.ndarray]

    def check_value(self, value: Any, context: Context) -> None:
        actual, expected = np.asarray(self.actual(value)), np.asarray(self.expected(value))
        if not np.array_equal(actual, expected):
            context.raise_mismatch(str(expected.tolist()), actual.tolist())


def get_fields(record: Any) -> dict[str, Any]:
    names = getattr(record, "_fields", None) or [item.name for item in dataclasses.fields(record)]
    return {name: getattr(record, name) for name in names}


def get_learned_attributes(record: Any) -> dict[str, Any]:
    attributes = getattr(record, "__dict__", {})
    return {name: value for name, value in attributes.items() if name.endswith("_")}


def get_attributes(value: Any) -> dict[str, Any]:
    """Return a record's fields and learned attributes by name; nothing for any other value."""
    return get_fields(value) | get_learned_attributes(value) if _is_record(value) else {}


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) or hasattr(value, "_fields")


def _describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} array of shape {value.shape}"
    if value is None:
        return "None"
    type_name = type(value).__name__
    return type_name if _is_record(value) else f"{type_name} {reprlib.repr(value)}"
