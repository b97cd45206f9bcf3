"""A filter on inducing states with fixed settings: its tables, and how a row is encoded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.inducing.state import InducingState, InducingTables, RowInputs
from kregbayes.filters.kernel_bayes.inducing.step import filter_rows
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array
from kregbayes.models.inducing.embedding import KernelFeatureMap
from kregbayes.models.inducing.observation_map import ChannelReducer
from kregbayes.models.inducing.transition import SparseRows, precompute_rows
from kregbayes.models.inducing.transition_fitting import ControlEncoder
from kregbayes.storage import stored_as

_NO_POSTERIORS = np.empty((0, 0, 0), np.float32)


@stored_as("inducing_model")
@dataclass(frozen=True)
class InducingModel:
    """`feature_map` is None for the likelihood update, and `reducer` for a narrow table."""

    tables: InducingTables
    reducer: ChannelReducer | None
    feature_map: KernelFeatureMap | None
    control_encoder: ControlEncoder

    @cached_property
    def sparse_rows(self) -> SparseRows:
        return precompute_rows(self.tables.transition)

    @property
    def points(self) -> Array:
        """The inducing states, (m, d)."""
        return self.tables.points[: self.tables.columns.shape[1]].T

    def encode_observations(self, observations: Array) -> tuple[Array, Array]:
        """`RowInputs.channels` and `RowInputs.features` of several rows."""
        channels = self.reducer.transform(observations) if self.reducer else observations.copy()
        if self.feature_map is None:
            return channels, np.empty((len(observations), 0))
        columns = self.reducer.scaler.columns if self.reducer else self.tables.likelihood.columns
        features = self.feature_map.transform(observations)
        features[np.isnan(observations[:, columns]).any(axis=1)] = np.nan
        return channels, features

    def encode_rows(
        self, observations: Array, controls: Array, elapsed: Array, hints: tuple[Array, Array]
    ) -> RowInputs:
        """`hints` are `RowInputs.hints` and `RowInputs.hint_weights`."""
        return RowInputs(
            *self.encode_observations(observations),
            self.control_encoder.transform(controls),
            *(np.array(array, order="C") for array in (elapsed, *hints)),
        )

    def filter_rows(
        self, state: InducingState, inputs: RowInputs, posteriors: Float32Array = _NO_POSTERIORS
    ) -> tuple[Estimates, Array]:
        """The estimates before calibration, and the sums of squared residuals."""
        means, covariances, is_unfamiliar, is_lost, squares = filter_rows(
            self.tables, self.sparse_rows, state, inputs, posteriors
        )
        return Estimates(means, covariances, is_unfamiliar, is_lost), squares
