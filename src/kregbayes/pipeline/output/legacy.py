"""Identify the files of an output directory of release 0.1.0, which wrote no manifest.

Its job.json is not sufficient: it omits the files of a killed job and of earlier jobs in the same
directory, and it lists `model` and `report` as whole directories, where users may keep files too.
So each file is identified by its name and by a signature in its first bytes.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kregbayes.storage import list_model_files

# The PNG chunk that states 110 dots per inch, the resolution of all its figures.
_FIGURE = rb"pHYs\x00\x00\x10\xeb"
_SIGNATURES = {
    "config.yaml": rb"\Astage: \w+\r?\nmodel: ",
    "metrics.json": rb'\n "(fit_seconds|step_microseconds)": ',
    "estimates.csv": rb'\A.*_upper"?,unfamiliar\n',
    "forecast.csv": rb'\A.*steps_ahead,.*_upper"?\n',
    "tuning.csv": rb"\Afilter\..*,validation_mse",
    "beta_weights.csv": rb"\Astep,.*,beta,posterior\n",
    "thresholding.csv": rb"\Astep,thresholded_share,",
    "estimates.png": _FIGURE,
    "running_error.png": _FIGURE,
    "calibration.png": _FIGURE,
    "beta_weights.png": _FIGURE,
    "jobs.csv": rb"\A.*,folder,run_id,error\n",
    "leaderboard.csv": rb"\A.*,runs,failed,",
    "leaderboard.png": _FIGURE,
    "*mse_by_*.png": _FIGURE,
    "fit_seconds_by_*.png": _FIGURE,
    "step_microseconds_by_*.png": _FIGURE,
    "best.yaml": rb"\Adefaults:\r?\n- config\r?\n- _self_\r?\n- override dataset",
    "multirun.yaml": rb"(?s)\Ahydra:.*\nstage: \w+\r?\nmodel: .*\nvalidation_share: ",
    "optimization_results.yaml": rb"\Aname: optuna\r?\n",
    "report/running_mse.png": _FIGURE,
    "report/distances.png": _FIGURE,
    "report/frames.png": _FIGURE,
    "report/mse_by_train_size.png": _FIGURE,
    "report/comparisons.csv": rb"\A(\n\Z|.*\brival\b)",
}
# The files that Hydra writes in `hydra.output_subdir`.
HYDRA_SIGNATURES = {
    "config.yaml": _SIGNATURES["config.yaml"],
    "hydra.yaml": rb"\Ahydra:\r?\n  run:",
    "overrides.yaml": rb"\A(- .*=|- ~|\[\])",
}
_HEAD_BYTE_COUNT = 2**20


@dataclass
class LegacyOutputs:
    """The files of a directory without a manifest, by the strength of the evidence.

    Attributes:
        identified: outputs that may be replaced and deleted.
        inferred: probable outputs, which may be replaced but not deleted.
        report_candidates: all files in `report/`, by the function that wrote a report there.
    """

    identified: list[Path] = field(default_factory=list)
    inferred: list[Path] = field(default_factory=list)
    report_candidates: dict[str, list[Path]] = field(default_factory=dict)


def find_legacy_outputs(directory: Path) -> LegacyOutputs:
    outputs = LegacyOutputs()
    record = _read_record(directory)
    if record is None:
        return outputs
    listed_names = record.get("files", [])
    model_paths = list_model_files(directory / "model")
    # Only the command saves `origin_`, but it survives loading and saving from Python.
    if model_paths and b'"origin_": ' in model_paths[0].read_bytes():
        (outputs.identified if "model" in listed_names else outputs.inferred).extend(model_paths)
    for pattern, signature in _SIGNATURES.items():
        for path in directory.glob(pattern):
            if _matches_signature(path, signature):
                # A wildcard also matches a user's copy of a figure.
                is_certain = "*" not in pattern or path.name in listed_names
                (outputs.identified if is_certain else outputs.inferred).append(path)
    for path in directory.glob("*/hydra.yaml"):
        signatures = {path.with_name(name): value for name, value in HYDRA_SIGNATURES.items()}
        if all(map(_matches_signature, signatures, signatures.values(), strict=True)):
            outputs.inferred.extend(signatures)
    _add_report_files(outputs, directory, record)
    return outputs


def is_plausible_output(path: Path) -> bool:
    """Whether the file has the signature of outputs of its name, or the name has no signature."""
    signature = (_SIGNATURES | HYDRA_SIGNATURES).get(path.name)
    return signature is None or _matches_signature(path, signature)


def _read_record(directory: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((directory / "job.json").read_bytes())
    except FileNotFoundError, NotADirectoryError, json.JSONDecodeError, UnicodeDecodeError:
        return None
    return record if isinstance(record, dict) else None


def _matches_signature(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTE_COUNT)
    # A process that was killed before its first flush left an empty file.
    return not head or bool(re.search(signature, head))


def _add_report_files(outputs: LegacyOutputs, directory: Path, record: dict[str, Any]) -> None:
    """A user's report function has no signatures, but it ran between two known writes."""
    function_name = record.get("config", {}).get("report")
    if not isinstance(function_name, str):
        return
    first_path, last_path = directory / "leaderboard.csv", directory / "report" / "table.csv"
    paths = list(filter(Path.is_file, last_path.parent.rglob("*")))
    if "report" in record.get("files", []):
        outputs.report_candidates[function_name] = paths
    if not last_path.is_file():
        return
    outputs.identified.append(last_path)
    end = last_path.stat().st_mtime
    # Later modification times are those of a copy, and identify nothing.
    if first_path.is_file() and end <= (record.get("ended") or 0):
        start = first_path.stat().st_mtime
        outputs.inferred += [
            path
            for path in paths
            if start <= path.stat().st_mtime <= end and path not in outputs.identified
        ]
