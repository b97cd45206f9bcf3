"""The base class of a user's physical model, and the checked call of its `predict`."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from kregbayes.errors import InputError
from kregbayes.inference.arrays import Array, convert_to_floats
from kregbayes.storage.registry import register_object_class


class HintModel(ABC):
    """Approximate dynamics, which a filter weights by cross-validation.

    A subclass is a plain class or a dataclass. Its attributes are saved with the filter, so they
    must be numbers, strings, arrays, None, other hint models, or lists, tuples and dicts of these.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register_object_class(cls)

    @abstractmethod
    def predict(self, state: Array, control: Array, elapsed: float) -> Any:
        """Return this row's state (d,), with NaN in the columns that the model does not predict.

        It is called several times for each row, at states around the previous estimate, so the
        result must depend only on the arguments.

        Args:
            state: (d,), the previous row's, in the units and column order of training.
            control: (c,), what acted since the previous row; empty without controls.
            elapsed: in the unit of `times`, which is seconds for dates; 1 without times.
        """

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """Return the constructor's arguments, if each is an attribute of the same name."""
        names = inspect.signature(type(self)).parameters
        has_attributes = all(hasattr(self, name) for name in names)
        return {name: getattr(self, name) for name in names} if has_attributes else {}

    def set_params(self, **parameters: Any) -> Self:
        """Call the constructor again with `parameters` replaced, to update derived attributes."""
        current = self.get_params()
        if unknown_names := sorted(parameters.keys() - current.keys()):
            raise InputError(
                f"{unknown_names[0]!r} is not among the parameters of {type(self).__name__}: "
                f"{sorted(current)}."
            )
        if all(value is current[name] for name, value in parameters.items()):
            return self
        for name, value in type(self)(**current).get_params().items():
            if value is not current[name] and not np.array_equal(value, current[name]):
                raise InputError(
                    f"set_params needs {type(self).__name__} to store its argument {name!r} "
                    "unchanged. Pass a new hint_model instead."
                )
        type(self).__init__(self, **(current | parameters))
        return self

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's default rejects a constructor that converts or renames its arguments."""
        return copy.deepcopy(self)


def check_hint_model(value: Any) -> None:
    if value is not None and not isinstance(value, HintModel):
        raise InputError(
            f"hint_model must be an instance of a subclass of kregbayes.HintModel, not {value!r}."
        )


def call_hint_model(model: HintModel, state: Array, control: Array, elapsed: float) -> Array:
    """Return `model.predict` as (d,). It gets copies, so it may modify its arguments."""
    name = f"{type(model).__name__}.predict"
    try:
        result = model.predict(state.copy(), control.copy(), elapsed)
    except OverflowError:  # Python's floats raise where NumPy's return inf
        return np.full(len(state), np.nan)
    except Exception as error:
        raise InputError(
            f"hint_model: {name} raised {error!r} for state={state.tolist()}, "
            f"control={control.tolist()}, elapsed={elapsed:g}."
        ) from error
    hint = np.atleast_1d(convert_to_floats(result, f"hint_model: the result of {name}"))
    if result is None or hint.shape != state.shape:
        description = "None" if result is None else f"shape {np.shape(result)}"
        raise InputError(
            f"hint_model: {name} must return one value for each state column, shape "
            f"{state.shape}, but returned {description}. Use NaN for a column without a hint."
        )
    return hint
