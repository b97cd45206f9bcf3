"""The classes that can be saved. Loading builds only these, so a file cannot name code to run.

Built-in classes and users' classes have separate namespaces.
"""

from collections.abc import Callable

from kregbayes.errors import InputError

BUILT_IN_CLASSES: dict[str, type] = {}
"""By record key."""

_built_in_keys: dict[type, str] = {}
_user_classes: dict[str, type] = {}
_object_classes: dict[tuple[str, str], type] = {}
"""By module and class name."""


class UnknownRecordError(InputError):
    """An undamaged model holds a class that has not been imported."""


def stored[Record: type](cls: Record) -> Record:
    """Let a user's dataclass or NamedTuple be saved, under its class name and field names.

    Attributes that end in an underscore, as a fitted filter's do, are saved with the fields.
    """
    registered = _user_classes.get(cls.__name__, cls)
    if registered.__module__ != cls.__module__:
        raise InputError(f"{registered.__module__} already stores a class named {cls.__name__}.")
    _user_classes[cls.__name__] = cls
    return cls


def stored_as[Record: type](key: str) -> Callable[[Record], Record]:
    """Let a built-in class be saved as the record that `storage.schema` declares under `key`."""

    def register_class(cls: Record) -> Record:
        BUILT_IN_CLASSES[key], _built_in_keys[cls] = cls, key
        return cls

    return register_class


def get_record_key(cls: type) -> str | None:
    """The key of a built-in class; None for any other, a subclass included."""
    return _built_in_keys.get(cls)


def find_base_key(cls: type) -> str | None:
    """The key of the first built-in class in the method resolution order of `cls`."""
    return next(filter(None, map(get_record_key, cls.__mro__)), None)


def is_user_class(cls: type) -> bool:
    """A class that was defined again, as in a notebook, still counts in its earlier instances."""
    registered = _user_classes.get(cls.__name__)
    return registered is not None and registered.__module__ == cls.__module__


def get_user_class(name: str) -> type:
    if name not in _user_classes:
        raise UnknownRecordError(
            f"The model holds a {name}, which is not part of kregbayes. "
            "Import the module that defines it, then load the model."
        )
    return _user_classes[name]


def register_object_class(cls: type) -> None:
    """Let instances of `cls` be saved as their attributes, and loaded without its constructor."""
    _object_classes[cls.__module__, cls.__name__] = cls


def is_object_class(cls: type) -> bool:
    return (cls.__module__, cls.__name__) in _object_classes


def get_object_class(module: str, name: str) -> type:
    """The class from `module` or, since a script's class may have moved, the only one so named."""
    if (module, name) in _object_classes:
        return _object_classes[module, name]
    classes = [cls for (_, other_name), cls in _object_classes.items() if other_name == name]
    if len(classes) == 1:
        return classes[0]
    source = "Define or import that class" if module == "__main__" else f"Import {module}"
    raise UnknownRecordError(
        f"The model holds a {module}.{name}, which is not part of kregbayes. {source}, then load "
        f"the model. On the command line, add filter.hint_model._target_={module}.{name}."
    )
