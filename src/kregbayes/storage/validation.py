"""Check that a loaded model matches the schema, because compiled loops have no bounds checks."""

from dataclasses import replace

from kregbayes.storage.registry import get_record_key
from kregbayes.storage.schema import DIMENSIONS, ESTIMATORS, RECORDS
from kregbayes.storage.schema.common import ENCODED_FILTER
from kregbayes.storage.schema.dimensions import Scope
from kregbayes.storage.schema.specs import Context, NestedEstimator, Record, get_attributes


def validate_model(value: object, path: str = "model") -> None:
    """Raise InputError at the first inconsistent field of any built-in estimator in `value`.

    Of a user's class, only the `Layout` and nested built-in estimators are checked: even a subclass
    of a built-in filter may store other shapes.
    """
    record_key, attributes = get_record_key(type(value)), get_attributes(value)
    # An unfitted estimator has no learned arrays, and `fit` checks its parameters.
    is_fitted = any(name.endswith("_") for name in attributes)
    context = Context(path, Scope(DIMENSIONS), RECORDS)
    if record_key in ESTIMATORS and "encoded_filter_" in attributes:
        NestedEstimator(str(record_key)).check_value(attributes["encoded_filter_"], context)
        Record("layout").check_value(
            attributes.get("layout_"), replace(context, scope=Scope(DIMENSIONS))
        )
        ENCODED_FILTER.check_value(value, context.extend_path(".encoded_filter_ (widths)"))
    elif record_key == "layout" or (record_key in ESTIMATORS and is_fitted):
        Record(str(record_key)).check_value(value, context)
    if attributes:
        for name, item in attributes.items():
            validate_model(item, f"{path}.{name}")
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            validate_model(item, f"{path}[{key!r}]")
