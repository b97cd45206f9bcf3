"""Filter held-out segments of the training rows, each with the model that excludes its fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.model import InducingModel
from kregbayes.filters.kernel_bayes.inducing.settings import Settings
from kregbayes.filters.kernel_bayes.inducing.state import MEAN, RowInputs, create_state, move_state
from kregbayes.filters.kernel_bayes.inducing.trainer import Trainer
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Indices
from kregbayes.models.folds import (
    BLOCK_LENGTH,
    LOSS_EXPONENT,
    compute_block_loss,
    compute_support_weights,
    select_segments,
)
from kregbayes.models.inducing.data import TrainingTable, sample_rows

_SEGMENT_LENGTH = 750
_MAX_ODDS = 1e6
_SUPPORT_ROW_COUNT = 20_000
_BURN_IN, _MIN_SETTLED_FRACTION = 4, 0.75
"""Whether a segment's first rows are ambiguous is chance. In short sequences they are most rows."""


class DirectHints(NamedTuple):
    """The direct estimates of several rows, as hints.

    Attributes:
        moments: (rows, 2, d), as in `RowInputs.hints`.
        confidence: (rows,), from 0 for no hint to 1 for the selected weight.
        override: (rows,), from 0 to 1 for a hint that replaces the posterior.
    """

    moments: Array
    confidence: Array
    override: Array

    def compute_weights(self, weight: float) -> Array:
        """Each row's μ. The confidence and the override act on the hint's share, μ / (1 + μ)."""
        share = weight / (1 + weight) * self.confidence
        share = share + self.override * (1 - share)
        return share / np.maximum(1 - share, 1 / _MAX_ODDS)


def select_validation_segments(
    table: TrainingTable, rows: Indices, row_count: int
) -> list[Indices]:
    """Runs of `rows` within one sequence and one fold, with about `row_count` rows in total."""
    is_first = (np.diff(rows) != 1) | table.is_start[rows[1:]] | (np.diff(table.folds[rows]) != 0)
    runs = np.split(rows, np.flatnonzero(is_first) + 1)
    masks = [table.is_labelled[run] for run in runs]
    return [runs[k][part] for k, part in select_segments(masks, row_count, _SEGMENT_LENGTH)]


@dataclass(frozen=True)
class Validation:
    """`direct_hints` and the user's `hints` (rows, 2, d) have one entry for each of `rows`."""

    trainer: Trainer
    segments: list[Indices]
    direct_hints: DirectHints | None = None
    hints: Array | None = None

    @cached_property
    def rows(self) -> Indices:
        return np.concatenate(self.segments)

    def iterate_segments(self, settings: Settings) -> Iterator[tuple[InducingModel, RowInputs]]:
        table, start, hints = self.trainer.table, 0, self._stack_hints(settings)
        models: dict[int, InducingModel] = {}
        for rows in self.segments:
            if (fold := int(table.folds[rows[0]])) not in models:
                models[fold] = self.trainer.build_model(settings, fold)
            part, start = slice(start, start + len(rows)), start + len(rows)
            arrays = table.observations[rows], table.controls[rows], table.elapsed[rows]
            yield models[fold], models[fold].encode_rows(*arrays, (hints[0][part], hints[1][part]))

    def filter_segments(self, settings: Settings) -> tuple[Estimates, Array]:
        """The estimates before calibration, and the sums of squared residuals at `rows`."""
        results = [
            model.filter_rows(create_state(model.tables, None), inputs)
            for model, inputs in self.iterate_segments(settings)
        ]
        squares = np.concatenate([result[1] for result in results])
        return Estimates.concatenate([result[0] for result in results]), squares

    def filter_runs(self, settings: Settings) -> list[tuple[Indices, Estimates]]:
        """The rows and estimates of each run of adjacent segments, filtered without a restart."""
        runs: list[list[tuple[Indices, Estimates]]] = []
        previous = None
        for rows, (model, inputs) in zip(
            self.segments, self.iterate_segments(settings), strict=True
        ):
            is_adjacent = runs and runs[-1][-1][0][-1] + 1 == rows[0]
            if previous and is_adjacent and not self.trainer.table.is_start[rows[0]]:
                state = move_state(*previous, model.tables)
            else:
                state = create_state(model.tables, None)
                runs.append([])
            runs[-1].append((rows, model.filter_rows(state, inputs)[0]))
            previous = state, model.tables
        return [
            (np.concatenate([rows for rows, _ in run]), Estimates.concatenate([x for _, x in run]))
            for run in runs
        ]

    def select_labelled(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[self.trainer.table.is_labelled[self.rows]]

    def compute_errors(self, means: Array) -> Array:
        """Of the labelled rows among `rows`."""
        table = self.trainer.table
        return self.select_labelled(
            compute_difference(means, table.states[self.rows], table.periods)
        )

    def compute_squares(self, means: Array) -> Array:
        """Each labelled row's mean squared standardised error."""
        errors = self.compute_errors(means) / self.trainer.table.geometry.stds
        return np.mean(np.square(errors), axis=1)

    def compute_block_losses(self, means: Array) -> Array:
        """A power of each block's nmse, without the rows at which a segment is still converging."""
        ages = np.concatenate([np.arange(len(rows)) for rows in self.segments])
        squares, is_settled = (
            self.compute_squares(means) * self._weights,
            self.select_labelled(ages) >= _BURN_IN,
        )
        squares = squares[is_settled] if is_settled.mean() > _MIN_SETTLED_FRACTION else squares
        blocks = np.array_split(squares, max(1, len(squares) // BLOCK_LENGTH))
        return np.array([compute_block_loss(block) / len(block) for block in blocks])

    def compute_loss(self, means: Array) -> float:
        return self.combine_block_losses(self.compute_block_losses(means))

    @staticmethod
    def combine_block_losses(losses: Array) -> float:
        """The nmse, with less weight on the blocks that diverge."""
        return float(losses.mean() ** (1 / LOSS_EXPONENT))

    @cached_property
    def _weights(self) -> Array:
        table = self.trainer.table
        references = sample_rows(table.labelled_rows, _SUPPORT_ROW_COUNT)
        points = table.geometry.embed_angles(table.coordinates)
        weights = compute_support_weights(
            points, table.folds, references, self.select_labelled(self.rows)
        )
        return weights / weights.mean()

    def _stack_hints(self, settings: Settings) -> tuple[Array, Array]:
        hints = np.zeros((len(self.rows), 2, 2, len(self.trainer.table.periods)))
        weights = np.zeros((len(self.rows), 2))
        if self.direct_hints:
            hints[:, 0] = self.direct_hints.moments
            weights[:, 0] = self.direct_hints.compute_weights(settings.direct_hint_weight)
        if self.hints is not None:
            hints[:, 1] = self.hints
            weights[:, 1] = settings.hint_weight * np.isfinite(self.hints[:, MEAN]).any(axis=1)
        return hints, weights
