"""The URI of a tracking store, the timeouts of requests to it, and their errors."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mlflow.exceptions import MlflowException
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from kregbayes.errors import InputError
from kregbayes.pipeline.config.hydra_internals import override_environment
from kregbayes.pipeline.errors import TrackingError
from kregbayes.pipeline.passwords import encode_password, redact_passwords, register_passwords

# MLflow's messages on migrations and retries are verbose, and may quote the URI.
logging.getLogger("mlflow").setLevel(logging.ERROR)
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

# With its defaults, MLflow would retry for four minutes.
_REQUEST_DEFAULTS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "30", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}
_CONNECTION_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "4",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "PGCONNECT_TIMEOUT": "8",
}


def resolve_tracking_uri(configured_uri: str | None) -> str:
    """Return the effective URI, with an absolute SQLite path and a percent-encoded password."""
    uri = configured_uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    register_passwords(uri)
    if uri.startswith("sqlite:///"):
        url = make_url(uri)
        uri = url.set(database=str(Path(url.database or "").resolve())).render_as_string()
    elif "://" not in uri and uri != "databricks":
        # Without a scheme, a password cannot be identified, so the message omits the value.
        raise InputError(
            "tracking.uri is neither a server, such as http://127.0.0.1:5000, nor a database, such "
            "as sqlite:///mlflow.db."
        )
    uri = encode_password(uri)
    register_passwords(uri)
    return uri


def set_connection_timeouts() -> AbstractContextManager[None]:
    """Use short timeouts in a block, so that an unreachable store is reported within seconds."""
    return _set_default_variables(_CONNECTION_DEFAULTS)


def set_request_timeouts() -> AbstractContextManager[None]:
    return _set_default_variables(_REQUEST_DEFAULTS)


@contextmanager
def translate_errors(tracking_uri: str) -> Iterator[None]:
    """Run a block with the request timeouts, and raise the store's errors as TrackingError."""
    try:
        with set_request_timeouts():
            yield
    except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
        raise TrackingError(
            f"MLflow tracking at {redact_passwords(tracking_uri)} failed: {summarize_error(error)}"
        ) from None


def summarize_error(error: BaseException) -> str:
    """Return the first line of the root cause, which the wrapping exceptions only repeat.

    MLflow passes on the errors of its transport and of a server's database only as text.
    """
    if "API request to" in str(error):
        while cause := error.__cause__ or error.__context__:
            error = cause
    # SQLAlchemy puts a line on autoflush before the database's message.
    message = re.sub(r"\(raised as a result of Query-invoked autoflush.*\n", "", str(error))
    return redact_passwords(message.strip()).partition("\n")[0][:300]


def _set_default_variables(values: dict[str, str]) -> AbstractContextManager[None]:
    """Set, for a block, the environment variables that the user has not set."""
    return override_environment({name: values[name] for name in values.keys() - os.environ.keys()})
