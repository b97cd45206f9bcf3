"""The β and posterior weights of a filter over the first validation rows."""

import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from kregbayes.datasets.recording import Recording
from kregbayes.filters.stream import Stream
from kregbayes.inference.arrays import Array
from kregbayes.inference.embedding import Embedding
from kregbayes.pipeline.runner import FilterRunner

_STEP_COUNT = 60
_MAX_TABLE_ROWS = 30_000


@dataclass(frozen=True)
class WeightTrace:
    """For each step: β before thresholding, the posterior and the true state.

    Attributes:
        periods: (d,), each state column's period, or 0 if it is not an angle.
        has_beta: False if `priors` are the predicted weights of a filter that computes no β.
        keeps_negative: whether the update uses β without thresholding, as KBR does.
    """

    priors: list[Embedding]
    posteriors: list[Embedding]
    true_states: Array
    names: list[str]
    periods: Array
    has_beta: bool = True
    keeps_negative: bool = False

    @cached_property
    def thresholded_shares(self) -> list[float]:
        """Σ|β⁻| / Σ|β| at each step."""
        return [
            float(np.maximum(-prior.weights, 0).sum() / (np.abs(prior.weights).sum() or 1))
            for prior in self.priors
        ]

    def select_steps(self, count: int) -> list[int]:
        """Return the step of median thresholded share in each of `count` consecutive ranges.

        Steps with a negative weight take precedence, and then those with a true state.
        """
        shares = np.array(self.thresholded_shares)
        priorities = 2 * (shares > 0) + np.isfinite(self.true_states).any(axis=1)
        selected = []
        for steps in np.array_split(np.arange(len(shares)), min(count, len(shares))):
            candidates = steps[priorities[steps] == priorities[steps].max()]
            order = np.argsort(shares[candidates], kind="stable")
            selected.append(int(candidates[order[len(order) // 2]]))
        return selected

    def create_table(self) -> pd.DataFrame:
        """Return each point with its two weights, at evenly spaced steps that include the last."""
        step_count = np.clip(_MAX_TABLE_ROWS // len(self.posteriors[-1]), 1, len(self.priors))
        tables = []
        for step in np.linspace(len(self.priors) - 1, 0, step_count).round().astype(int)[::-1]:
            prior, posterior = self.priors[step], self.posteriors[step]
            # The posterior has the prior's points, then the hints', unless the update moved them.
            is_aligned = np.array_equal(prior.points, posterior.points[: len(prior)])
            offset = 0 if is_aligned else len(prior)
            points = np.vstack([prior.points[:offset], posterior.points])
            weights = np.full((len(points), 2), np.nan)
            weights[: len(prior), 0], weights[offset:, 1] = prior.weights, posterior.weights
            tables.append(np.column_stack([np.full(len(points), step), points, weights]))
        return pd.DataFrame(np.vstack(tables), columns=["step", *self.names, "beta", "posterior"])

    def create_summary_table(self) -> pd.DataFrame:
        """Return statistics of the weights, with one row per step."""
        columns: dict[str, object] = {
            "step": range(len(self.priors)),
            "thresholded_share": self.thresholded_shares,
        }
        for name, samples in (("beta", self.priors), ("posterior", self.posteriors)):
            weights = [sample.weights for sample in samples]
            columns |= {
                f"{name}_points": [len(w) for w in weights],
                f"{name}_negative_points": [np.sum(w < 0) for w in weights],
                f"{name}_sum": [w.sum() for w in weights],
                f"{name}_min": [w.min() for w in weights],
                f"{name}_max": [w.max() for w in weights],
                f"{name}_effective_size": [w.sum() ** 2 / (w @ w or 1) for w in weights],
            }
        return pd.DataFrame(columns)


def trace_weights(runner: FilterRunner, recording: Recording) -> WeightTrace | None:
    """Filter the first rows of `recording`. Return None if the filter has no β."""
    priors, posteriors, rows = [], [], []
    for step, (row, stream, _) in enumerate(islice(runner.iterate_steps(recording), _STEP_COUNT)):
        if (prior := stream.prior) is not None:
            priors.append(prior)
            posteriors.append(stream.posterior)
            rows.append(row)
        elif step:  # the first row has no prediction, and so may have no β
            return None
    return _create_trace(runner, recording, priors, posteriors, rows, has_beta=True)


def trace_predictions(runner: FilterRunner, recording: Recording) -> WeightTrace | None:
    """As `trace_weights`, with the predicted weights instead of β."""
    priors: list[Embedding] = []
    posteriors, rows = [], []

    def predict(stream: Stream, control: Any, time: Any) -> None:
        fork = copy.deepcopy(stream)
        fork.step(None, control, time)
        priors.append(fork.posterior)

    for row, stream, _ in islice(runner.iterate_steps(recording, before_step=predict), _STEP_COUNT):
        posteriors.append(stream.posterior)
        rows.append(row)
    return _create_trace(runner, recording, priors, posteriors, rows, has_beta=False)


def _create_trace(
    runner: FilterRunner,
    recording: Recording,
    priors: list[Embedding],
    posteriors: list[Embedding],
    rows: list[int],
    *,
    has_beta: bool,
) -> WeightTrace | None:
    true_states = runner.get_true_states(recording)
    if not priors or true_states is None:
        return None
    return WeightTrace(
        priors,
        posteriors,
        true_states[rows],
        runner.get_state_names(recording),
        runner.model.layout_.periods,
        has_beta=has_beta,
        keeps_negative=getattr(runner.model, "method", None) == "kbr",
    )
