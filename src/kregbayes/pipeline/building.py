"""Instantiate data sets and filters from their configs.

A config names a class as its `_target_`. The class's annotations are the schema of the other keys,
so a new data set or filter needs no registration. `hydra.utils.instantiate` validates no value, and
wraps invalid input and faults in the code in the same exception.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, get_type_hints

from pydantic import ConfigDict, StrictBool, TypeAdapter, ValidationError

from kregbayes.datasets.recording import Dataset
from kregbayes.errors import InputError
from kregbayes.filters.base import Filter
from kregbayes.inference.kernels import Gaussian, Kernel, Laplace, Matern
from kregbayes.pipeline.config.settings import convert_validation_error

_VALIDATOR_CONFIG = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
_USE_HINTS: TypeAdapter[Any] = TypeAdapter(list[StrictBool])


def instantiate_config(
    config: Mapping[str, Any], key: str, supplied: Mapping[str, Any] | None = None
) -> Any:
    """Call the `_target_` of `config`, whose dotted path is `key`.

    Each value in `supplied` is passed to the targets that accept it, unless their config sets it.
    """
    supplied = supplied or {}
    target = import_object(config.get("_target_"), f"{key}._target_")
    parameters = inspect.signature(target).parameters
    arguments = {name: value for name, value in supplied.items() if name in parameters}
    for name, value in config.items():
        if name == "_target_" or (value is None and name in arguments):
            continue
        if name not in parameters:
            raise InputError(f"There is no key {key}.{name}.")
        if isinstance(value, Mapping) and "_target_" in value:
            arguments[name] = instantiate_config(value, f"{key}.{name}", supplied)
        else:
            arguments[name] = _validate_value(value, _get_validator(target, name), f"{key}.{name}")
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{key}: {error}.") from None
    try:
        instance = target(**arguments)
        if isinstance(instance, Filter):
            instance.check_parameters()
    except InputError as error:
        names_parameter = str(error).partition(" ")[0] in parameters
        raise InputError(f"{key}{'.' if names_parameter else ': '}{error}") from None
    return instance


def import_object(path: Any, key: str) -> Callable[..., Any]:
    """Import the class or function with the dotted `path`, which is the value of `key`."""
    if not all(name.isidentifier() for name in str(path).replace(":", ".", 1).split(".")):
        raise InputError(f"{key}: {path} cannot be imported (it is not a dotted name).")
    try:
        return pkgutil.resolve_name(str(path))
    except (ImportError, AttributeError) as error:
        raise InputError(f"{key}: {path} cannot be imported ({error}).") from None


def build_filter(config: Mapping[str, Any], seed: int, dataset: Dataset | None = None) -> Filter:
    """Return an unfitted filter for `dataset`. Without one, this only validates `config`."""
    dataset = dataset or Dataset(None, None)
    supplied = {
        "seed": seed,
        "periods": dataset.periods or None,
        "bounds": dataset.bounds or None,
        "quaternions": dataset.quaternions,
        "system": dataset.system,
        "frame_shape": dataset.frame_shape,
    }
    _validate_value(config.get("use_hints", True), _USE_HINTS, "filter.use_hints")
    parameters = {name: value for name, value in config.items() if name != "use_hints"}
    model = instantiate_config(parameters, "filter", supplied)
    if not isinstance(model, Filter):
        raise InputError(f"filter._target_: {config['_target_']} is not a kregbayes.Filter.")
    if config.get("use_hints") and model.hint_refusal:
        raise InputError(f"filter.use_hints=true is invalid. {model.hint_refusal}")
    return model


def load_dataset(config: Mapping[str, Any]) -> Dataset:
    """Load the data set of the job with this resolved config, for a report."""
    return instantiate_config(config["dataset"], "dataset").load(config["seed"])


def kernel(
    kind: Literal["gaussian", "laplace", "matern"] = "gaussian",
    bandwidth: float | list[float] | None = None,
    scale: float | None = None,
    nu: float | None = None,
    isotropic: bool | None = None,
    frame_shape: tuple[int, int] | None = None,
) -> Kernel | None:
    """Return the kernel that the keys describe, or None, for the filter to select one.

    Pixels share a unit, so `frame_shape` makes the default bandwidth isotropic.
    """
    if nu is not None and kind != "matern":
        raise InputError("nu is used only with kind=matern.")
    if kind == "gaussian" and bandwidth is None and scale is None and not isotropic:
        return None
    kernel_class: Any = {"gaussian": Gaussian, "laplace": Laplace, "matern": Matern}[kind]
    instance = kernel_class(
        bandwidth=bandwidth,
        scale=1.0 if scale is None else scale,
        isotropic=frame_shape is not None if isotropic is None else isotropic,
        **({} if nu is None else {"nu": nu}),
    )
    return instance


def _validate_value(value: Any, validator: TypeAdapter[Any], key: str) -> Any:
    try:
        return validator.validate_python([value])[0]
    except ValidationError as error:
        if error.errors()[0]["type"] == "sequence_str":  # accept a string for a list of one
            return _validate_value([value], validator, key)
        raise convert_validation_error(key, error) from None


@cache
def _get_validator(target: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    annotation: Any = get_type_hints(target).get(name, Any)
    # Inside a list, since pydantic accepts no config for a bare dataclass.
    return TypeAdapter(list[annotation], config=_VALIDATOR_CONFIG)
