"""Build an `InducingModel` for any settings and fold, reusing the components that they share."""

from functools import cached_property, lru_cache

import numpy as np

from kregbayes.filters.kernel_bayes.inducing.model import InducingModel
from kregbayes.filters.kernel_bayes.inducing.settings import Settings
from kregbayes.filters.kernel_bayes.inducing.state import InducingTables
from kregbayes.filters.kernel_bayes.parameters import Parameters
from kregbayes.inference.arrays import Array
from kregbayes.inference.float32 import Float32Array, Indices, as_float32
from kregbayes.inference.kernels import Gaussian, Kernel, KernelSample
from kregbayes.inference.moments import append_angle_features
from kregbayes.inference.ridge import select_inducing_points
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.inducing.data import ALL_FOLDS, TrainingTable, sample_rows
from kregbayes.models.inducing.embedding import (
    EmbeddingTable,
    KernelFeatureMap,
    compute_feature_moments,
)
from kregbayes.models.inducing.grid import InducingGrid
from kregbayes.models.inducing.likelihood import LikelihoodTable
from kregbayes.models.inducing.observation_map import Channels, ObservationMap
from kregbayes.models.inducing.regression import SEARCH_ROW_COUNT
from kregbayes.models.inducing.switching import VelocityModes
from kregbayes.models.inducing.transition import InducingTransition
from kregbayes.models.inducing.transition_fitting import (
    ControlEncoder,
    IncrementModel,
    TransitionDesign,
)

_FOLD_ROW_COUNT = 20_000
"""A fold's model, which serves only the search, is fitted on a sample of this size."""
_LANDMARK_COUNT, _LANDMARK_ROW_COUNT = 128, 1000
_OPERATOR_RIDGE = 1e-4
_MAX_OPERATOR_STEP_ERROR = 0.25
"""In training steps. The embedding transition learns only from steps this close to 1."""
_RANGE_MARGIN = 0.05
"""As a fraction of the training states' range. An estimate further outside is unfamiliar."""
_CACHE_SIZE = 3 * FOLD_COUNT
"""The components of the best candidate and of the two on its sides."""


class Trainer:
    """`origins` is the lower bound of each angle's range."""

    def __init__(self, table: TrainingTable, parameters: Parameters, origins: Array) -> None:
        self.table, self.parameters, self._origins = table, parameters, origins
        self.channels = Channels.fit(table.observations)
        self._encoder = ControlEncoder.fit(table, parameters.control_kernel)
        self.increments = IncrementModel.fit(
            table, self._encoder, parameters.state_kernel, parameters.prior_ridge
        )
        cache = lru_cache(_CACHE_SIZE)
        self._get_grid, self._get_likelihoods = cache(self._fit_grid), cache(self._tabulate)
        self._get_feature_map, self._get_moments = cache(self._fit_features), cache(self._embed)
        self._get_operator, self._get_map = cache(self._fit_operator), cache(self._fit_map)

    def build_model(
        self, settings: Settings, fold: int, max_squares: float = np.inf
    ) -> InducingModel:
        grid_key = fold, settings.inducing_count, settings.spread
        grid, channels, feature_map = self._get_grid(*grid_key), self.channels, None
        moments: tuple[Array, Float32Array] = (
            np.empty((len(grid.prior), 0)),
            np.empty((len(grid.prior), 0), np.float32),
        )
        if settings.update == "embedding":
            feature_key = settings.observation_scale, settings.rank
            feature_map = self._get_feature_map(*feature_key)
            moments = self._get_moments(grid_key, feature_key, settings.smoothing)
        likelihood = LikelihoodTable(
            channels.columns,
            channels.encoding,
            self._get_likelihoods(grid_key, settings.state_scale, settings.scale_pooling),
            settings.degrees_of_freedom,
            settings.likelihood_exponent,
        )
        is_squared = self.parameters.method == "kbr"
        tables = InducingTables(
            append_angle_features(grid.points, self.table.periods),
            self._columns,
            grid.prior,
            self._build_transition(grid_key, settings),
            likelihood,
            EmbeddingTable(*moments, float(settings.posterior_ridge), is_squared),
            settings.restart_rate,
            float(self.parameters.tolerance),
            max_squares,
            settings.reference_variance,
        )
        return InducingModel(tables, channels.reducer, feature_map, self._encoder)

    def get_observation_map(self, scale: float, fold: int) -> ObservationMap:
        """The folds share one that is fitted on a sample."""
        row_count = len(self.table.labelled_rows)
        return self._get_map(
            scale, row_count if fold == ALL_FOLDS else min(row_count, SEARCH_ROW_COUNT)
        )

    def get_state_kernel(self, settings: Settings) -> Kernel:
        return self.get_observation_map(settings.state_scale, ALL_FOLDS).basis.centres.kernel

    def get_prior_ridge(self, settings: Settings) -> float:
        if settings.transition_model == "embedding":
            return float(self.parameters.prior_ridge or _OPERATOR_RIDGE)
        return float(self.increments.ridge)

    def fit_observation_kernel(self, scale: float) -> Kernel:
        """The user's kernel, or a Gaussian with `scale` times the median bandwidth."""
        default = Gaussian(scale=scale, isotropic=self.channels.reducer is not None)
        return (self.parameters.observation_kernel or default).fit(self._sampled_observations)

    @cached_property
    def complete_rows(self) -> Indices:
        """The labelled rows that have every channel."""
        reducer, rows = self.channels.reducer, self.table.labelled_rows
        columns = reducer.scaler.columns if reducer else self.channels.columns
        is_missing = np.isnan(self.table.observations)[:, columns].any(axis=1)
        return rows[~(is_missing | np.isnan(self.channels.values).any(axis=1))[rows]]

    @cached_property
    def regular_rows(self) -> Indices:
        """The successors at one training step."""
        rows = self.table.successor_rows
        return rows[np.abs(self.table.elapsed[rows] - 1) <= _MAX_OPERATOR_STEP_ERROR]

    @cached_property
    def velocity_modes(self) -> VelocityModes:
        return VelocityModes.fit(self.table, self.table.successor_rows)

    @cached_property
    def _sampled_observations(self) -> Array:
        rows = self.complete_rows if len(self.complete_rows) > 1 else self.table.labelled_rows
        return np.nan_to_num(self.table.observations[sample_rows(rows, _LANDMARK_ROW_COUNT)])

    @cached_property
    def _columns(self) -> Array:
        table, geometry = self.table, self.table.geometry
        states = table.states[table.labelled_rows]
        margins = _RANGE_MARGIN * np.ptp(states, axis=0)
        margins[(table.periods > 0) | (margins == 0)] = np.inf
        variances = np.square(self.increments.increment_stds)[np.argsort(geometry.scaler.order)]
        rows = table.periods, self._origins, 1 / geometry.stds, (1 - variances / 2).clip(0, 1)
        return np.array([*rows, states.min(axis=0) - margins, states.max(axis=0) + margins])

    def _select_rows(self, rows: Indices, fold: int) -> Indices:
        if fold == ALL_FOLDS:
            return rows
        return sample_rows(self.table.exclude_fold(rows, fold), _FOLD_ROW_COUNT)

    def _fit_grid(self, fold: int, count: int, spread: float) -> InducingGrid:
        table = self.table
        rows = sample_rows(table.exclude_fold(table.labelled_rows, fold), _FOLD_ROW_COUNT)
        return InducingGrid.fit(table.geometry, table.coordinates[rows], count, spread)

    def _fit_map(self, scale: float, row_count: int) -> ObservationMap:
        rows, kernel = (
            sample_rows(self.table.labelled_rows, row_count),
            self.parameters.state_kernel,
        )
        return ObservationMap.fit(self.table, self.channels, rows, kernel, scale)

    def _tabulate(
        self, grid_key: tuple[int, int, float], scale: float, pooling: float
    ) -> Float32Array:
        grid = self._get_grid(*grid_key)
        return self.get_observation_map(scale, grid_key[0]).tabulate_parameters(
            grid, grid_key[0], pooling
        )

    def _fit_features(self, scale: float, rank: int) -> KernelFeatureMap:
        sample = KernelSample(self.fit_observation_kernel(scale), self._sampled_observations)
        count, rng = max(_LANDMARK_COUNT, 2 * rank), np.random.default_rng(0)
        indices = select_inducing_points(as_float32(sample.coordinates), count, rng)
        landmarks = KernelSample(sample.kernel, sample.points[np.unique(indices)])
        return KernelFeatureMap.fit(landmarks, sample.points, rank)

    def _embed(
        self, grid_key: tuple[int, int, float], feature_key: tuple[float, int], smoothing: float
    ) -> tuple[Array, Float32Array]:
        rows, grid = self._select_rows(self.complete_rows, grid_key[0]), self._get_grid(*grid_key)
        feature_map = self._get_feature_map(*feature_key)
        return compute_feature_moments(self.table, rows, feature_map, grid, smoothing)

    def _build_transition(
        self, grid_key: tuple[int, int, float], settings: Settings
    ) -> InducingTransition:
        transition = self.increments.build_transition(
            self._get_grid(*grid_key),
            grid_key[0],
            settings.noise_scale,
            has_drift=settings.transition_model == "increment",
        )
        if settings.transition_model == "switching":
            modes = self.velocity_modes
            scaled = modes._replace(noise_stds=settings.noise_scale * modes.noise_stds)
            return transition._replace(**scaled._asdict())
        if settings.transition_model != "embedding":
            return transition
        ridge = self.get_prior_ridge(settings)
        operator = self._get_operator(grid_key, settings.operator_bandwidth, ridge)
        return transition._replace(operator=operator)

    def _fit_operator(
        self, grid_key: tuple[int, int, float], scale: float, ridge: float
    ) -> Float32Array:
        kernel, rows = self.parameters.state_kernel, self.regular_rows
        design = TransitionDesign.fit(self.table, self._encoder, kernel, scale)
        rows = self._select_rows(rows if len(rows) else self.table.successor_rows, grid_key[0])
        return as_float32(design.fit_operator(self._get_grid(*grid_key), rows, ridge))
