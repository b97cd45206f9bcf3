"""Pass many arrays to a compiled function at the cost of one.

Numba converts each array of a tuple in every call, which takes longer than a small filter's step.
"""

from typing import Any

from numba import types
from numba.experimental import structref

from kregbayes.inference.compiled import compiled


@structref.register
class _BoxType(types.StructRef):  # type: ignore[misc]
    pass


class Box(structref.StructRefProxy):  # type: ignore[misc]
    """Compiled code reads the `contents`, which are converted once. `create_box` returns one."""

    contents: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return create_box, (self.contents,)


structref.define_proxy(Box, _BoxType, ["contents"])


def create_box(contents: Any) -> Box:
    box = _create_box(contents)
    box.contents = contents
    return box


@compiled
def _create_box(contents: Any) -> Box:
    return Box(contents)
