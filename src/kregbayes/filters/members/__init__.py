"""The filters that `AutoFilter(members=...)` can name.

Each public module here defines one subclass of `Filter`, and its name is the member's name.
"""

import inspect
import pkgutil
from importlib import import_module

from kregbayes.filters.base import Filter


def _find_filter_class(module_name: str) -> type[Filter]:
    module = import_module(f"{__name__}.{module_name}")
    classes = [cls for _, cls in inspect.getmembers(module, inspect.isclass)]
    filters = [c for c in classes if issubclass(c, Filter) and c.__module__ == module.__name__]
    if len(filters) != 1:
        raise ImportError(f"{module.__name__} must define one Filter, but defines {len(filters)}.")
    return filters[0]


# Imported eagerly, so that `load` knows their stored classes.
MEMBER_CLASSES = {
    info.name: _find_filter_class(info.name)
    for info in pkgutil.iter_modules(__path__)
    if not info.name.startswith("_")
}
