"""A hidden Markov model whose states are the training rows.

Probability moves along the training trajectories at a random speed, and a kernel moves some of it
to nearby rows. Rows with similar states form a cluster, which has one likelihood.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from kregbayes.inference.arrays import Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import ONE, ZERO, Float32Array, Indices, as_float32
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.models.dynamics.transition import RegressionTransitionModel
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.training_set import TrainingSet
from kregbayes.storage import stored_as

_CLUSTER_COUNT = 256
_JUMP_RATE, _JUMP_BANDWIDTH = 0.1, 0.2
RESTART_RATE = 1e-5
"""The probability of a jump to any row in one step, so that the filter can recover."""


@stored_as("trajectory_hmm")
class TrajectoryHmm(NamedTuple):
    """The labelled training rows, in order.

    Attributes:
        centroids: (coordinates, clusters).
        clusters: each row's cluster.
        row_fractions: (folds, rows), each row's fraction of its cluster; 0 if it is held out.
        has_successor: (folds, rows), 1 where the trajectory continues to the next row.
        jump_probabilities: (folds, clusters, clusters), to each cluster from each.
        marginals, priors: (folds, clusters), of all rows, and of a sequence's first row.
    """

    centroids: Float32Array
    clusters: Indices
    row_fractions: Float32Array
    has_successor: Float32Array
    jump_probabilities: Float32Array
    marginals: Float32Array
    priors: Float32Array

    def drop_fold_fits(self) -> TrajectoryHmm:
        return TrajectoryHmm(
            self.centroids, self.clusters, *(array[-1:].copy() for array in self[2:])
        )

    def reverse_time(self) -> TrajectoryHmm:
        return self._replace(
            clusters=self.clusters[::-1].copy(),
            row_fractions=as_float32(self.row_fractions[:, ::-1]),
            has_successor=as_float32(np.roll(self.has_successor[:, ::-1], -1, axis=1)),
        )


def fit_trajectory_hmm(
    training: TrainingSet, transition: RegressionTransitionModel, rng: np.random.Generator
) -> TrajectoryHmm:
    """In the coordinates and the metric of `transition`."""
    rows = np.flatnonzero(training.is_labelled)
    data = training.build_regression_data(tuple(transition.smoothing_factors), training.states)
    points = np.nan_to_num(data.points[rows])
    scaled = as_float32(points * transition.residual_tree.metric)
    seeds = np.unique(select_inducing_points(scaled, _CLUSTER_COUNT, rng))
    nearest = np.argmin(np.square(scaled[seeds]).sum(axis=1) - 2 * scaled @ scaled[seeds].T, axis=1)
    used, clusters = np.unique(nearest, return_inverse=True)
    seeds = seeds[used]
    squares = np.square(scaled[seeds, None] - scaled[seeds]).sum(axis=2) / _JUMP_BANDWIDTH**2
    # The kernel's heavy tail lets probability leave a trajectory that ends far from all others.
    kernel = np.exp(-squares.clip(0, 60) / 2) + 1e-3 / (1 + squares.clip(0, 1e4)) ** 3
    is_start = training.is_start[rows]
    is_connected = (np.diff(rows) == 1) & ~is_start[1:]
    fits = []
    for fold in range(FOLD_COUNT + 1):
        is_kept = _select_rows(training.folds[rows] != fold, clusters, seeds)
        sizes, starts = np.bincount(clusters, is_kept), np.bincount(clusters, is_kept & is_start)
        jumps, marginal = kernel * (sizes / np.sqrt(kernel @ sizes))[:, None], sizes / sizes.sum()
        # With several training sequences, up to half of the prior is at their first states.
        start_count = max(starts.sum(), 1)
        start_weight = (start_count - 1) / 2 / start_count
        prior = (1 - start_weight) * marginal + start_weight * starts / start_count
        fractions, has_successor = (
            is_kept / sizes.clip(1)[clusters],
            np.r_[is_connected & is_kept[1:], False],
        )
        fits.append((fractions, has_successor, jumps / jumps.sum(axis=0), marginal, prior))
    return TrajectoryHmm(
        as_float32(points[seeds].T), clusters, *map(as_float32, zip(*fits, strict=True))
    )


def _select_rows(is_training: Mask, clusters: Indices, seeds: Indices) -> Mask:
    """Also exclude a cluster of mostly held-out rows, since its centroid is a held-out state."""
    is_leaked = (np.bincount(clusters, is_training) < np.bincount(clusters) / 2) & ~is_training[
        seeds
    ]
    is_kept = is_training & ~is_leaked[clusters]
    return is_kept if is_kept.any() else is_training


@compiled
def sum_by_cluster(hmm: TrajectoryHmm, row_weights: Float32Array) -> Float32Array:
    sums = np.zeros(hmm.centroids.shape[1], np.float32)
    for i in range(len(row_weights)):
        sums[np.uint64(hmm.clusters[i])] += row_weights[i]
    return sums


@compiled
def predict_row_weights(
    hmm: TrajectoryHmm, fold: int, weights: Float32Array, elapsed: float
) -> None:
    """Advance `weights` in place by `elapsed`, which is at most one training step."""
    fractions, has_successor = hmm.row_fractions[fold], hmm.has_successor[fold]
    flows, jump_probability = np.empty(len(weights), np.float32), float32(_JUMP_RATE * elapsed)
    for _ in range(2):  # in each half step, probability either advances one row or stays
        for i in range(len(weights)):
            flows[i] = weights[i] * has_successor[i] * float32(elapsed / 2)
            weights[i] -= flows[i]
        successors = weights[1:]
        for i in range(len(successors)):
            successors[i] += flows[i]
    for i in range(len(weights)):  # at the end of a trajectory, all probability jumps
        is_inside = has_successor[i] > ZERO and fractions[i] > ZERO
        flows[i] = weights[i] * (jump_probability if is_inside else ONE)
        weights[i] -= flows[i]
    inflows = np.dot(hmm.jump_probabilities[fold], sum_by_cluster(hmm, flows))
    for k in range(len(inflows)):
        inflows[k] += float32(RESTART_RATE * elapsed) * hmm.marginals[fold, k]
    for i in range(len(weights)):
        weights[i] += inflows[np.uint64(hmm.clusters[i])] * fractions[i]
