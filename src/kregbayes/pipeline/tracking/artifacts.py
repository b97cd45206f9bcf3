"""Upload of a job's outputs, and download of a logged model."""

import tempfile
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException

from kregbayes.errors import InputError
from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.hydra_internals import override_environment
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.manifest import Manifest
from kregbayes.pipeline.output.names import MODEL_DIRECTORY
from kregbayes.pipeline.passwords import redact_passwords
from kregbayes.pipeline.tracking.connection import set_request_timeouts, summarize_error
lazy from kregbayes.pipeline.serving import write_pyfunc_files


def upload_artifacts(client: mlflow.MlflowClient, run_id: str, job: Job) -> None:
    """Upload the unmodified outputs of `job`, and the files that make its model a pyfunc."""
    manifest = Manifest.read(job.directory)
    names = manifest.list_files(job.files)
    skipped = [name for name in names if not manifest.owns_file(name)]
    for name in names:
        if name in skipped:
            terminal.print_warning(
                f"{job.directory / name} was modified or deleted; it is not uploaded."
            )
        else:
            subdirectory = name.rpartition("/")[0] or None
            client.log_artifact(run_id, str(job.directory / name), subdirectory)
    model_files = manifest.list_files([MODEL_DIRECTORY])
    if model_files and set(model_files) <= set(names) - set(skipped):
        with tempfile.TemporaryDirectory() as directory:
            write_pyfunc_files(job.directory / MODEL_DIRECTORY, Path(directory), run_id)
            client.log_artifacts(run_id, directory, MODEL_DIRECTORY)


def download_model_files(tracking_uri: str, model_uri: str, directory: str) -> str:
    # For a models:/ URI, MLflow reads the environment and ignores the arguments.
    variables = dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"), tracking_uri)
    try:
        with set_request_timeouts(), override_environment(variables):
            return mlflow.artifacts.download_artifacts(
                model_uri, dst_path=directory, tracking_uri=tracking_uri, registry_uri=tracking_uri
            )
    except (MlflowException, OSError) as error:
        raise InputError(
            f"There is no model at {model_uri} in {redact_passwords(tracking_uri)}. "
            f"{summarize_error(error)}"
        ) from None
