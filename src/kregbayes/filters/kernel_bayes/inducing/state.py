"""The arrays of a step on inducing states: its tables, its belief and its inputs."""

from typing import NamedTuple

import numpy as np

from kregbayes.inference.angles import wrap_difference
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import inlined
from kregbayes.inference.moments import compute_moments
from kregbayes.models.inducing.embedding import EmbeddingTable
from kregbayes.models.inducing.likelihood import LikelihoodTable
from kregbayes.models.inducing.transition import (
    InducingTransition,
)
from kregbayes.storage import stored_as

# The rows of `InducingTables.columns`.
PERIOD, ORIGIN, INVERSE_STD, AUTOCORRELATION, MINIMUM, MAXIMUM = range(6)
# The rows of `InducingState.weights`, and of its `residuals` and of a hint.
ALPHA, BETA = range(2)
MEAN, VARIANCE = range(2)


@stored_as("inducing_tables")
class InducingTables(NamedTuple):
    """What a step reads, for m inducing states.

    Attributes:
        points: the inducing states, as `append_angle_features` returns them.
        columns: (6, d). MINIMUM and MAXIMUM enclose the training states, with a margin.
        prior: (m,), the training distribution.
        restart_rate: the weight of `prior` in each prediction, so that no state is excluded.
        tolerance: a state with a smaller fraction of the largest weight is not moved.
        max_squares: a row with a larger sum of squared residuals is unfamiliar.
        reference_variance: the median of the posterior's mean standardised variance.
    """

    points: Array
    columns: Array
    prior: Array
    transition: InducingTransition
    likelihood: LikelihoodTable
    embedding: EmbeddingTable
    restart_rate: float
    tolerance: float
    max_squares: float
    reference_variance: float


class InducingState(NamedTuple):
    """Updated in place.

    Attributes:
        weights: (2, m). A hint's weight in ALPHA is on its nearest inducing state. BETA is signed.
        residuals: (2, d), the part of the MEAN and the VARIANCE that ALPHA does not represent.
        mode_shares: (K, m), see `predict_modes`.
        row_count: (1,), the rows so far.
    """

    weights: Array
    residuals: Array
    mode_shares: Array
    row_count: Array

    def copy(self) -> InducingState:
        return InducingState(*(array.copy() for array in self))


class RowInputs(NamedTuple):
    """One row or, with one more leading axis, several.

    Attributes:
        channels: see `LikelihoodTable.columns`.
        features: φ(x); NaN if the row lacks a channel.
        controls: see `ControlEncoder`.
        hints: (h, 2, d), the MEAN, which may be partly NaN, and the VARIANCE of each.
        hint_weights: (h,), each one's μ, which is 0 if it is absent.
    """

    channels: Array
    features: Array
    controls: Array
    elapsed: Array
    hints: Array
    hint_weights: Array

    def select_rows(self, rows: slice) -> RowInputs:
        return RowInputs(*(array[rows] for array in self))


def create_state(tables: InducingTables, initial: tuple[Array, Array] | None) -> InducingState:
    """The state before the first row. `initial` is a prior's points (n, d) and weights."""
    mode_count = len(tables.transition.velocities)
    state = InducingState(
        np.tile(tables.prior, (2, 1)),
        np.zeros((2, tables.columns.shape[1])),
        np.full((mode_count, len(tables.prior)), 1 / mode_count),
        np.zeros(1),
    )
    if initial is not None:
        state.weights[ALPHA] = 0
        points, weights = initial
        shares, periods = weights / weights.sum(), tables.columns[PERIOD]
        add_points(tables, points.copy(), shares, state.weights[ALPHA])
        state.weights[BETA] = state.weights[ALPHA]
        # Except in an angle, the prior may be far from every inducing state.
        grid_mean = compute_grid_moments(tables, state.weights[ALPHA])[0]
        state.residuals[MEAN] = np.where(periods > 0, 0, shares @ (points - grid_mean))
    return state


def move_state(
    state: InducingState, source: InducingTables, target: InducingTables
) -> InducingState:
    """The same belief on the inducing states of another fold's model."""
    points = source.points[: source.columns.shape[1]].T + state.residuals[MEAN]
    moved = create_state(target, (points, state.weights[ALPHA].clip(0)))
    return moved._replace(row_count=state.row_count)


@inlined
def compute_grid_moments(tables: InducingTables, weights: Array) -> tuple[Array, Array]:
    return compute_moments(tables.points, weights, tables.columns[PERIOD], tables.columns[ORIGIN])


@inlined
def add_points(tables: InducingTables, points: Array, shares: Array, weights: Array) -> None:
    """Add the share of each of `points` (n, d) to the weight of its nearest inducing state."""
    for k in range(len(points)):
        if not shares[k]:
            continue
        squares = np.zeros(len(weights))
        for j in range(points.shape[1]):
            period, scale = tables.columns[PERIOD, j], tables.columns[INVERSE_STD, j]
            values, value = tables.points[j], points[k, j]
            for i in range(len(squares)):
                squares[i] += (scale * wrap_difference(values[i] - value, period)) ** 2
        nearest = 0
        for i in range(len(squares)):
            nearest = i if squares[i] < squares[nearest] else nearest
        weights[nearest] += shares[k]
