"""Shared by the paper's two reports: each method's MSE by seed, and paired comparisons."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from kregbayes.pipeline.job import Job
from kregbayes.pipeline.plotting import PALETTE
from kregbayes.pipeline.sweeps.leaderboard import compute_half_width

# Each method's name in the paper and its colour, in the order of the tables.
_STYLES = {
    "kf": ("KF", PALETTE[3]),
    "ekf": ("EKF", PALETTE[3]),
    "ukf": ("UKF", PALETTE[4]),
    "kbr": ("KBR", PALETTE[1]),
    "pkbr": ("pKBR", PALETTE[0]),
    "kregbayes": ("kRegBayes", PALETTE[2]),
    "particle": ("particle", "black"),
    "regbayes": ("RegBayes", PALETTE[5]),
}


def sort_methods(methods: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(methods))
    return [name for name in _STYLES if name in names] + [n for n in names if n not in _STYLES]


def get_style(method: str) -> dict[str, Any]:
    """Matplotlib's `label` and `color` for a method."""
    label, colour = _STYLES.get(method, (method, PALETTE[7]))
    return {"label": label, "color": colour}


def collect_scores(jobs: Iterable[Job]) -> pd.DataFrame:
    """A row for each job: its method, seed, training size and metrics."""
    return pd.DataFrame(
        {
            "method": job.tags["filter"],
            "seed": job.config["seed"],
            "train_size": job.config["dataset"]["train_size"],
            **job.metrics,
        }
        for job in jobs
    )


def pivot_mse_by_seed(scores: pd.DataFrame) -> pd.DataFrame:
    """The MSE, with a row for each seed and a column for each method."""
    errors = scores.pivot_table(values="mse", index="seed", columns="method")
    return errors[sort_methods(scores["method"])]


def summarize_mse(errors: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean over the seeds, with the half-width of its 95% interval."""
    half_width = errors.apply(lambda values: compute_half_width(values.dropna()))
    return pd.DataFrame(
        {
            "seeds": errors.count(),
            "mse": errors.mean(),
            "mse_ci95": half_width,
            "median": errors.median(),
        }
    )


def compare_paired(errors: pd.DataFrame, pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """Compare each method with its baseline on their common seeds, with 95% intervals.

    The ratio is that of the means; its interval is from the delta method.
    """
    rows = []
    for method, baseline in pairs:
        paired_mse = errors.reindex(columns=[method, baseline]).dropna()
        if len(paired_mse):
            method_mse, baseline_mse = paired_mse[method], paired_mse[baseline]
            ratio = method_mse.mean() / baseline_mse.mean()
            rows.append(
                {
                    "method": method,
                    "rival": baseline,
                    "difference": (method_mse - baseline_mse).mean(),
                    "difference_ci95": compute_half_width(method_mse - baseline_mse),
                    "ratio": ratio,
                    "ratio_ci95": compute_half_width(method_mse - ratio * baseline_mse)
                    / baseline_mse.mean(),
                    "wins": int((method_mse < baseline_mse).sum()),
                    "seeds": len(paired_mse),
                }
            )
    return pd.DataFrame(rows)


def round_table(table: pd.DataFrame) -> pd.DataFrame:
    """Round to four significant digits, which is more than the intervals support."""
    return table.map(lambda value: float(f"{value:.4g}") if isinstance(value, float) else value)
