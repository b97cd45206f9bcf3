"""scikit-learn's parameter conventions, without importing it."""

from collections import defaultdict
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.kernels import Gaussian, Kernel

_SEPARATOR = "__"
"""Joins the names of a component and of its parameter, as in `state_kernel__scale`."""


@dataclass(kw_only=True, eq=False)
class Estimator:
    """Fields are parameters; attributes that end in an underscore are what `fit` learned.

    A parameter whose value is a dataclass or an estimator is a component with nested parameters.
    A kernel that is None has those of the default, `Gaussian()`.
    """

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """Return the constructor's arguments by name and, if `deep`, the nested parameters too.

        Unlike in scikit-learn, `deep` is False by default, so that the constructor accepts the
        result.
        """
        return _get_nested_parameters(self) if deep else _get_fields(self)

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, nested ones included, and discard what `fit` learned."""
        self.__dict__ = vars(_replace_parameters(self, parameters, prefix=""))
        return self

    def _discard_fit(self) -> None:
        """Keep only the attributes from before the first fit, such as those of `__post_init__`.

        The previous `__dict__` is not modified, so that a failed `fit` can restore it.
        """
        names = vars(self).get("_unfitted_attribute_names")
        if names is None:
            is_loaded = self._is_fitted()
            names = {
                name
                for name in vars(self)
                if not (is_loaded and name.endswith("_"))
                and not isinstance(getattr(type(self), name, None), cached_property)
            }
        self.__dict__ = {name: value for name, value in vars(self).items() if name in names}
        self._unfitted_attribute_names = names

    def _is_fitted(self) -> bool:
        return any(name.endswith("_") for name in vars(self))

    def _check_fitted(self) -> None:
        if not self._is_fitted():
            raise InputError(f"This {type(self).__name__} is not fitted yet: call fit first.")


def _get_fields(owner: Any) -> dict[str, Any]:
    return {field.name: getattr(owner, field.name) for field in fields(owner) if field.init}


def _get_component(owner: Any, name: str, value: Any) -> Any:
    """Return the object with the nested parameters of `owner`'s `name`=`value`, or None."""
    if value is None:
        is_kernel = any(item.name == name and item.type == Kernel | None for item in fields(owner))
        return Gaussian() if is_kernel else None
    has_parameters = is_dataclass(value) or hasattr(value, "get_params")
    return value if has_parameters and not isinstance(value, type) else None


def _get_nested_parameters(owner: Any) -> dict[str, Any]:
    if not is_dataclass(owner):
        return owner.get_params(deep=True)
    parameters = {}
    for name, value in _get_fields(owner).items():
        parameters[name] = value
        if (component := _get_component(owner, name, value)) is not None:
            for nested_name, nested_value in _get_nested_parameters(component).items():
                parameters[name + _SEPARATOR + nested_name] = nested_value
    return parameters


def _replace_parameters(owner: Any, parameters: dict[str, Any], prefix: str) -> Any:
    """Return a copy of the dataclass `owner` with `parameters`; `prefix` is its path in errors."""
    values = _get_fields(owner)
    nested: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in parameters.items():
        name, separator, nested_name = key.partition(_SEPARATOR)
        if name not in values:
            raise InputError(
                f"{prefix + key!r} is not among the parameters of {type(owner).__name__}: "
                f"{sorted(values)}."
            )
        if separator:
            nested[name][nested_name] = value
        else:
            values[name] = value
    for name, changes in nested.items():
        component, path = _get_component(owner, name, values[name]), prefix + name + _SEPARATOR
        if component is None:
            raise InputError(
                f"{path + next(iter(changes))!r} cannot be set: {prefix + name} is "
                f"{values[name]!r}, which is neither a dataclass nor an estimator."
            )
        # set_params(**get_params(deep=True)) must leave an unset kernel unset.
        if name in parameters and values[name] is None and _has_values(component, changes):
            continue
        if is_dataclass(component):
            values[name] = _replace_parameters(component, changes, path)
        else:
            values[name] = component.set_params(**changes)
    return replace(owner, **values)


def _has_values(component: Any, parameters: dict[str, Any]) -> bool:
    values = _get_fields(component)
    return all(
        name in values and np.array_equal(values[name], value) for name, value in parameters.items()
    )
