"""The jobs of a sweep, grouped by their settings and ranked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from kregbayes.pipeline.config.overrides import shorten_key
from kregbayes.pipeline.job import Job
from kregbayes.pipeline.terminal import format_value

METRICS = (
    "nmse",
    "mse",
    "validation_nmse",
    "validation_mse",
    "coverage_90",
    "crps",
    "fit_seconds",
    "step_microseconds",
)
_BAR_LENGTH = 10


def compute_half_width(values: Iterable[float]) -> float:
    """Return the half-width of the mean's 95% Student interval, or NaN for one value."""
    sample = np.fromiter(values, float)
    if len(sample) < 2:
        return math.nan
    return float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / math.sqrt(len(sample)))


@dataclass(frozen=True)
class Leaderboard:
    """Means over seeds for each setting.

    Attributes:
        keys: the swept keys, apart from the seed.
        metric: the ranking metric.
        groups: the jobs of each setting, best first.
    """

    keys: list[str]
    metric: str
    groups: list[list[Job]]

    @classmethod
    def from_jobs(cls, jobs: list[Job], *, is_search: bool) -> Leaderboard:
        """Rank `jobs`, of which at least one finished."""
        override_keys = dict.fromkeys(key for job in jobs for key in job.overrides if key != "seed")
        keys = [key for key in override_keys if len({job.overrides.get(key) for job in jobs}) > 1]
        keys = keys or ["filter"]
        groups: dict[str, list[Job]] = {}
        for job in jobs:
            groups.setdefault(repr([job.overrides.get(key) for key in keys]), []).append(job)
        # A sweep over a filter's parameters is model selection, which must not use the test rows.
        is_model_selection = is_search or any(key.startswith("filter.") for key in keys)
        preferred = [jobs[0].config["objective"], "validation_mse"] if is_model_selection else []
        metric_names = {name for job in jobs if job.status == "FINISHED" for name in job.metrics}
        metric = next(name for name in (*preferred, *METRICS) if name in metric_names)

        def mean(group: list[Job]) -> float:
            return float(np.mean(_list_metric_values(group, metric) or math.inf))

        return cls(keys, metric, sorted(groups.values(), key=mean))

    def create_table(self) -> pd.DataFrame:
        """A row for each setting, with each metric's mean and the half-width of its interval."""
        rows = []
        for group in self.groups:
            row = self.get_swept_values(group[0])
            finished = sum(job.status == "FINISHED" for job in group)
            row |= {"runs": finished, "failed": len(group) - finished}
            for name in dict.fromkeys([self.metric, *METRICS]):
                if values := _list_metric_values(group, name):
                    row |= {name: np.mean(values), f"{name}_ci95": compute_half_width(values)}
            rows.append(row)
        return pd.DataFrame(rows)

    def create_terminal_table(self) -> pd.DataFrame:
        """Return an abbreviated table for the terminal."""
        table = self.create_table()
        extras = ["coverage_90", "fit_seconds", "step_microseconds"] if len(self.keys) == 1 else []
        shown = table[[*self.keys, "runs", *(["failed"] if table["failed"].any() else [])]].copy()
        for name in (self.metric, "nmse", *extras):
            if name in table:
                shown[name] = table[name].map(format_value)
        shown[self.metric] += table[f"{self.metric}_ci95"].map(
            lambda half_width: "" if math.isnan(half_width) else f" ± {half_width:.2g}"
        )
        lengths = (_BAR_LENGTH * table[self.metric] / table[self.metric].max()).fillna(0)
        bars = ["#" * math.ceil(length) for length in lengths]
        shown.insert(list(shown).index(self.metric) + 1, "", bars)
        return shown.rename(columns=shorten_key)

    def create_job_table(self) -> pd.DataFrame:
        """A row for each job that has the metric, best setting first."""
        jobs = [
            job for group in self.groups for job in group if _list_metric_values([job], self.metric)
        ]
        return pd.DataFrame(
            self.get_swept_values(j) | {self.metric: j.metrics[self.metric]} for j in jobs
        )

    def get_swept_values(self, job: Job) -> dict[str, Any]:
        """Return the job's value of each swept key, as a number if possible."""
        values = {key: job.overrides.get(key, job.tags.get(key, "")) for key in self.keys}
        return {key: _parse_value(value) for key, value in values.items()}


def _list_metric_values(jobs: list[Job], name: str) -> list[float]:
    return [job.metrics[name] for job in jobs if job.status == "FINISHED" and name in job.metrics]


def _parse_value(text: str) -> int | float | str:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text.strip("'\"")
