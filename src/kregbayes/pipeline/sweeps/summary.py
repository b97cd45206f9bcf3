"""The summary of a sweep: its leaderboard, figures, best config and report."""

import re
import shlex
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import OmegaConf

from kregbayes.pipeline import terminal
from kregbayes.pipeline.config.overrides import get_override_key
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.output.manifest import Manifest
from kregbayes.pipeline.output.names import REPORT_DIRECTORY
from kregbayes.pipeline.sweeps.leaderboard import METRICS, Leaderboard
from kregbayes.pipeline.sweeps.report_files import copy_report, list_report_files, write_report
lazy from kregbayes.pipeline.sweeps.figures import draw_leaderboard, draw_metric_by_key

_MAX_PRINTED_ROWS = 20
_BEST_KEYS = ("dataset", "filter", "seed", "smooth", "validation_share", "objective")


def write_summary(
    parent: Job, jobs: list[Job], config_directory: str | None, *, is_search: bool
) -> None:
    finished = [job for job in jobs if job.status == "FINISHED"]
    parent.metrics = {"finished_jobs": len(finished), "failed_jobs": len(jobs) - len(finished)}
    if jobs:
        parent.write_table("jobs.csv", pd.DataFrame(map(_create_job_row, jobs)))
    if not finished:
        return
    leaderboard = Leaderboard.from_jobs(jobs, is_search=is_search)
    table = leaderboard.create_table()
    parent.write_table("leaderboard.csv", table)
    parent.metrics[f"best_{leaderboard.metric}"] = float(table[leaderboard.metric].iloc[0])
    with parent.create_output("leaderboard.png") as path:
        draw_leaderboard(path, leaderboard)
    for key in leaderboard.keys:
        with parent.create_output(_get_figure_name(leaderboard.metric, key)) as path:
            draw_metric_by_key(path, leaderboard, key)
    _print_summary_table(leaderboard.create_terminal_table())
    if leaderboard.metric.startswith("validation_"):
        best = next(job for job in leaderboard.groups[0] if job.status == "FINISHED")
        _write_best_config(parent, best, config_directory)
        values = (
            f"{key}={terminal.format_value(value)}"
            for key, value in leaderboard.get_swept_values(best).items()
        )
        terminal.print_message(
            f"Best by {leaderboard.metric}: {' '.join(values)}\nTo run it again:\n"
            f"  kregbayes -cd {shlex.quote(str(parent.directory))} -cn best"
        )
    _remove_stale_summary(parent, config_directory)
    if parent.config["report"]:
        _print_summary_table(write_report(parent, finished))
        copy_report(parent)


def list_summary_outputs(parent: Job) -> list[str]:
    """The files that `write_summary` may write, whichever metric it ranks by."""
    keys = {"filter", *map(get_override_key, parent.swept_keys)} - {"seed"}
    figures = [_get_figure_name(metric, key) for metric in METRICS for key in keys]
    names = ["jobs.csv", "leaderboard.csv", "leaderboard.png", "best.yaml", *figures]
    return names + [f"{REPORT_DIRECTORY}/{name}" for name in list_report_files(parent)]


def _remove_stale_summary(parent: Job, config_directory: str | None) -> None:
    """Delete the files of an earlier sweep's summary that this one has not replaced."""
    manifest = Manifest.read(parent.directory)
    outputs = {name for name in manifest.digests if "/" not in name and fnmatch(name, "*_by_*.png")}
    # With -cd, best.yaml may be this sweep's own config.
    if not config_directory or Path(config_directory) != parent.directory:
        outputs.add("best.yaml")
    if not parent.config["report"]:
        outputs.add(REPORT_DIRECTORY)
    manifest.remove_files(manifest.list_files(outputs - set(parent.files)))


def _get_figure_name(metric: str, key: str) -> str:
    return f"{metric}_by_{re.sub(r'[^\w.]', '_', key)}.png"


def _create_job_row(job: Job) -> dict[str, Any]:
    return {
        **job.overrides,
        **{name: job.tags[name] for name in ("dataset", "filter", "seed")},
        "status": job.status,
        **{name: job.metrics.get(name) for name in METRICS},
        "folder": job.directory.name,
        "run_id": job.run_id,
        "error": job.error,
    }


def _write_best_config(parent: Job, best: Job, config_directory: str | None) -> None:
    """Write a primary config that reruns the best job."""
    groups = [{f"override {group}": best.tags[group]} for group in ("dataset", "filter")]
    config: dict[str, Any] = {"defaults": ["config", "_self_", *groups]}
    config |= {key: best.config[key] for key in _BEST_KEYS}
    if config_directory:
        config["hydra"] = {"searchpath": [f"file://{config_directory}"]}
    with parent.create_output("best.yaml") as path:
        OmegaConf.save(config, path)


def _print_summary_table(table: pd.DataFrame) -> None:
    terminal.print_table(list(table.columns), table[:_MAX_PRINTED_ROWS].to_numpy(object).tolist())
    if len(table) > _MAX_PRINTED_ROWS:
        terminal.print_message(
            f"... and {len(table) - _MAX_PRINTED_ROWS} more rows in the CSV file."
        )
