"""Formatting of errors for the terminal and for a job's record."""

import traceback

from kregbayes.errors import InputError
from kregbayes.pipeline.passwords import redact_passwords


class TrackingError(Exception):
    """The MLflow store was unreachable, or rejected a request."""


def format_error(error: BaseException) -> str:
    """Return the message of an expected error, or the traceback of a fault in the code."""
    if isinstance(error, InputError | OSError | TrackingError):
        return redact_passwords(str(error))
    if isinstance(error, MemoryError):
        return f"There is not enough memory. {error}"
    return redact_passwords("".join(traceback.format_exception(error)))
