"""What the command saves with a model about its training."""

from dataclasses import dataclass, field
from typing import Any

from kregbayes.filters.base import Filter


@dataclass(frozen=True)
class ModelMetadata:
    """How a model was trained. One that was saved from Python has the defaults.

    Attributes:
        name: the filter's name on the command line.
        dataset: the data set's name on the command line.
        roles: the data set's keys that named its sequence, time and image columns.
        options: see `Files.options`. Older models were trained on unscaled floating-point images.
    """

    name: str
    use_hints: bool
    config: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    dataset: str | None = None
    options: dict[str, Any] = field(default_factory=lambda: {"white_level": 1.0})

    @classmethod
    def from_model(cls, model: Filter) -> ModelMetadata:
        defaults: Any = {"name": type(model).__name__, "use_hints": model.hint_refusal is None}
        return cls(**(defaults | getattr(model, "origin_", {})))
