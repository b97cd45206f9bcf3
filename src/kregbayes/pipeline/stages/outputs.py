"""Which files a job writes, whether it may replace those that exist, and which become stale."""

import os
from collections.abc import Iterable
from pathlib import Path

from kregbayes.pipeline.config.settings import Settings
from kregbayes.pipeline.job import Job, flatten_config
from kregbayes.pipeline.output.manifest import Manifest
from kregbayes.pipeline.output.names import DATA_SUMMARY, MODEL_DIRECTORY
from kregbayes.storage import DESCRIPTION

_MODEL_DESCRIPTION = f"{MODEL_DIRECTORY}/{DESCRIPTION}"
_WEIGHT_OUTPUTS = ("beta_weights.csv", "beta_weights.png", "embeddings.png", "thresholding.csv")
_TRAINING_OUTPUTS = (MODEL_DIRECTORY, DATA_SUMMARY, "tuning.csv", *_WEIGHT_OUTPUTS)
_EVALUATION_OUTPUTS = (
    "estimates.csv",
    "forecast.csv",
    "estimates.png",
    "running_error.png",
    "calibration.png",
)


def check_outputs(job: Job, settings: Settings) -> None:
    """Raise if an output of `job` would replace one of its inputs, or a file of the user's."""
    names = _list_outputs(job, settings)
    if inputs := _select_inputs(job, names):
        raise FileExistsError(
            f"{job.directory / inputs[0]} is an input of this job, and its output {inputs[0]} "
            "would replace it. Choose another output_dir."
        )
    Manifest.read(job.directory).check_replaceable(names)


def check_overwrite(job: Job, settings: Settings, previous: Job | None) -> None:
    """Raise if `job` would replace a model or a finished job's results without `overwrite`."""
    if settings.overwrite:
        return
    manifest = Manifest.read(job.directory)
    if settings.trains and manifest.owns_file(_MODEL_DESCRIPTION):
        content = f"{job.directory / MODEL_DIRECTORY} contains an earlier model"
    # A failed job replaces the record of a finished one, but not its metrics.
    elif manifest.owns_file("metrics.json") or (
        previous.status == "FINISHED" or previous.is_sweep
        if previous
        else any(map(manifest.owns_file, _list_outputs(job, settings)))
    ):
        content = f"{job.directory} contains an earlier run's results"
    else:
        return
    raise FileExistsError(f"{content}. Choose another output_dir, or add overwrite=true.")


def remove_stale_outputs(job: Job, settings: Settings) -> None:
    """Delete earlier jobs' results, so that none is mistaken for a result of `job`.

    A job that does not train keeps the model and the other outputs of training.
    """
    manifest = Manifest.read(job.directory)
    outputs = _EVALUATION_OUTPUTS + (_TRAINING_OUTPUTS if settings.trains else ())
    names = manifest.list_files(set(outputs) - set(job.files))
    manifest.remove_files(set(names) - set(_select_inputs(job, names)))


def _list_outputs(job: Job, settings: Settings) -> list[str]:
    evaluates, draws = settings.stage != "train", settings.save.figures is not False
    scores = evaluates and settings.stage != "predict"
    conditions = {
        ("config.yaml", "metrics.json"): True,
        (_MODEL_DESCRIPTION,): settings.trains and settings.save.model,
        (DATA_SUMMARY,): settings.trains and "train" in settings.dataset,
        ("tuning.csv",): settings.trains and job.tags["filter"] in (settings.tune or {}),
        _WEIGHT_OUTPUTS: settings.trains and draws,
        ("estimates.csv",): evaluates and settings.save.estimates,
        ("forecast.csv",): settings.forecast > 0,
        ("estimates.png",): evaluates and draws,
        ("running_error.png", "calibration.png"): scores and draws,
    }
    return [name for names, is_written in conditions.items() if is_written for name in names]


def _select_inputs(job: Job, names: Iterable[str]) -> list[str]:
    """Those of the files `names` in the job's directory that its data set names or has read."""
    values = [*job.digests]
    for value in flatten_config(job.config["dataset"]).values():
        values += value if isinstance(value, list) else [value]
    # Unlike Path.expanduser, this accepts a column name that starts with a tilde.
    texts = (os.path.expanduser(value) for value in values if isinstance(value, str))  # noqa: PTH111
    inputs = list(filter(Path.is_file, map(Path, texts)))
    return [
        name
        for name in names
        if (job.directory / name).is_file() and any(map((job.directory / name).samefile, inputs))
    ]
