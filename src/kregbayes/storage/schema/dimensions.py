"""Named dimensions: the first field that uses one binds it, and later fields must match."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from types import CodeType

type Size = int | str
"""A constant, a dimension's name, or a Python expression of dimensions."""


@dataclass(frozen=True)
class Dimension:
    """The declaration of a named size.

    Attributes:
        minimum: the smallest size that it may be bound to.
        formula: for a derived dimension, its expression of other dimensions.
    """

    minimum: int = 1
    formula: str | None = None


@dataclass
class Scope:
    """The dimensions that are visible in one record.

    Attributes:
        dimensions: the dimensions that this scope owns; other names resolve in `parent`.
        aliases: names that stand for a `Size` of `parent`.
        bindings: each bound dimension's size, and the path of the field that bound it.
    """

    dimensions: Mapping[str, Dimension]
    parent: Scope | None = None
    aliases: Mapping[str, Size] = field(default_factory=dict)
    bindings: dict[str, tuple[int, str]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> int:
        owner, size = self._resolve_size(name)
        if isinstance(size, str) and size in owner.dimensions:
            formula = owner.dimensions[size].formula
            return self.evaluate_size(formula) if formula else owner.bindings[size][0]
        if owner.parent is None and size == name:
            raise KeyError(name)
        return owner.evaluate_size(size)

    def evaluate_size(self, size: Size) -> int:
        """Return the value of `size`, whose dimensions must be bound."""
        if isinstance(size, int):
            return size
        # Expressions are literals in the schema; nothing from a model file is evaluated.
        return eval(_compile_expression(size), {"__builtins__": {}}, self)  # type: ignore[arg-type]

    def unify_size(self, size: Size, actual: int, path: str) -> str | None:
        """Bind or compare `size`. Return a description of the expected value on a mismatch."""
        owner, name = self._resolve_size(size)
        if isinstance(name, str) and name in owner.dimensions:
            dimension = owner.dimensions[name]
            if not dimension.formula:
                if actual < dimension.minimum:
                    return f"{name} >= {dimension.minimum}"
                expected, source = owner.bindings.setdefault(name, (actual, path))
                return None if actual == expected else f"{expected} ({name}, as in {source})"
        expected = self.evaluate_size(size)
        if actual == expected:
            return None
        return f"{expected} ({name})" if isinstance(name, str) else str(expected)

    def _resolve_size(self, size: Size) -> tuple[Scope, Size]:
        """Follow aliases and parents to the scope that defines `size`."""
        is_name = isinstance(size, str) and size.isidentifier()
        if self.parent is None or not is_name:
            return self, size
        if size in self.aliases:
            return self.parent._resolve_size(self.aliases[str(size)])
        return (self, size) if size in self.dimensions else self.parent._resolve_size(size)


@cache
def _compile_expression(expression: str) -> CodeType:
    return compile(expression, "<schema>", "eval")
