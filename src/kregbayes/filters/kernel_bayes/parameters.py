"""The parameters of `KernelBayesFilter`, their validation, and the engine that they select."""

from numbers import Integral

import numpy as np

from kregbayes.errors import InputError
from kregbayes.filters.kernel_bayes.exact.parameters import ExactParameters
from kregbayes.inference.arrays import check_positive
from kregbayes.inference.rules import KBR_HINT_ERROR

_MAX_EXACT_ROW_COUNT = 2048
"""Above this, a step of the exact equations takes too long for a default."""
_MAX_TINY_ROW_COUNT = 64
"""With so few rows, the exact equations have the lower error."""
_OPTIONS = {
    "update": ("embedding", "likelihood"),
    "transition_model": ("increment", "random_walk", "switching", "embedding"),
}
_INTEGER_RANGES = {"inducing_count": (2, 4096), "rank": (1, 128)}
"""A transition has m² entries, and the update's moments have m r²."""
_EMBEDDING_NAMES = ("observation_kernel", "posterior_ridge", "rank")
_EQUATION_NAMES = (
    *("state_kernel", "observation_kernel", "control_kernel"),
    *("prior_ridge", "posterior_ridge"),
)


class Parameters(ExactParameters):
    """A copy of a filter's parameters, for its fit."""

    def check_values(self) -> None:
        super().check_values()
        if not isinstance(self.exact, bool | np.bool_ | None):
            raise InputError(f"exact must be true, false or unset, not {self.exact!r}.")
        for name, options in _OPTIONS.items():
            if (value := getattr(self, name)) is not None and str(value) not in options:
                raise InputError(f"{name} must be one of {', '.join(options)}, not {value!r}.")
        for name, (low, high) in _INTEGER_RANGES.items():
            value = getattr(self, name)
            is_integer = isinstance(value, Integral) and not isinstance(value, bool)
            if value is not None and not (is_integer and low <= value <= high):
                raise InputError(f"{name} must be an integer from {low} to {high}, not {value!r}.")
        if self.direct_hint_weight is not None:
            check_positive(self.direct_hint_weight, "direct_hint_weight", allow_zero=True)
        self._check_conflicts()

    def is_exact(self, row_count: int) -> bool:
        """Whether a fit on `row_count` labelled rows applies the paper's equations to all."""
        if self.exact is not None:
            return bool(self.exact)
        max_count = (
            _MAX_EXACT_ROW_COUNT if self._list_set(*_EQUATION_NAMES) else _MAX_TINY_ROW_COUNT
        )
        return row_count <= max_count and not self._inducing_names

    @property
    def requires_embedding(self) -> bool:
        """Whether a parameter is set that only the paper's update uses."""
        is_named = self.method == "kbr" or self.update == "embedding"
        return is_named or bool(self._list_set(*_EMBEDDING_NAMES))

    @property
    def _inducing_names(self) -> list[str]:
        names = self._list_set(*_INTEGER_RANGES, *_OPTIONS)
        return [*names, "direct_hint_weight"] if self.direct_hint_weight else names

    def _list_set(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _check_conflicts(self) -> None:
        if self.exact and self._inducing_names:
            name = self._inducing_names[0]
            raise InputError(f"{name} applies to inducing states, which exact=True excludes.")
        if self.update == "likelihood" and self.requires_embedding:
            names = self._list_set(*_EMBEDDING_NAMES) or ['method="kbr"']
            raise InputError(f'{names[0]} has no effect with update="likelihood".')
        if self.method == "kbr" and self.direct_hint_weight:
            raise InputError(KBR_HINT_ERROR)
