"""The schema of format 3: the key, type, shape and index range of each built-in record's fields.

Keys and constants are literals: they describe saved files, which do not change with the code. Any
model that `fit` can produce must match. Nothing here imports a stored class.
"""

from kregbayes.storage.schema import (
    auto,
    baselines,
    common,
    inducing,
    inputs,
    kernel_bayes,
    latent,
    regularization,
)

RECORDS = (
    common.RECORDS
    | kernel_bayes.RECORDS
    | inducing.RECORDS
    | baselines.RECORDS
    | inputs.RECORDS
    | auto.RECORDS
    | latent.RECORDS
    | regularization.RECORDS
)
"""The schema of each built-in class, by the key of its `@stored_as`."""

DIMENSIONS = common.DIMENSIONS | auto.DIMENSIONS

ESTIMATORS = {
    key for key, schema in RECORDS.items() if any(name.endswith("_") for name in schema.fields)
}
"""The records that have learned attributes, and bind all the dimensions that they use."""
