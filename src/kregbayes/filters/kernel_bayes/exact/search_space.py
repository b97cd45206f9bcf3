"""The lattice of bandwidth scales and ridges over the parameters that are unset."""

from dataclasses import dataclass, replace

import numpy as np

from kregbayes.filters.kernel_bayes.exact.parameters import ExactParameters
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample, impute_observations
from kregbayes.filters.kernel_bayes.exact.search import Direction, Point
from kregbayes.filters.layout import Layout
from kregbayes.inference.kernels import Gaussian, Kernel, check_kernel

_SCALE_STEP = 2.0
_RIDGE_STEP = 10.0
_SCALE_OFFSETS = -4, 3
"""From 1/16 to 8 median distances: from interpolation to an almost linear kernel."""
_PRIOR_RIDGE_OFFSETS = -2, 1
"""λ from 1e-5 to 1e-2."""
_POSTERIOR_RIDGE_OFFSETS = -2, 1
"""pKBR's δ from 1e-4 to 1e-1. A smaller one needs the slower direct solver."""
_MAX_SEPARATE_STATE_COLUMNS = 4
"""More columns share one scale, since each costs two or more evaluations."""
_MAX_ANISOTROPIC_COLUMNS = 128
"""Wider observations are usually images, where standardising amplifies the noise of dark pixels."""


def list_unset_names(parameters: ExactParameters, layout: Layout) -> list[str]:
    """Return the names of the kernels and ridges that the search selects."""
    names = ["state_kernel", "observation_kernel", "prior_ridge", "posterior_ridge"]
    names += ["control_kernel"] * bool(layout.controls.width)
    return [name for name in names if getattr(parameters, name) is None]


@dataclass(frozen=True)
class SearchSpace:
    """The candidates for the unset parameters.

    Attributes:
        origin: the parameters at offset 0, with each kernel fitted to the whole sample.
        directions: in the order of their usual gain.
        alternative_kernel: the observation kernel at an offset of 1 in "anisotropy".
    """

    origin: ExactParameters
    directions: list[Direction]
    alternative_kernel: Kernel | None

    @classmethod
    def from_sample(
        cls, parameters: ExactParameters, layout: Layout, sample: TrainingSample
    ) -> SearchSpace:
        state_kernel = check_kernel(parameters.state_kernel, "state_kernel")
        states = state_kernel.bind_points(sample.states, layout.periods)
        observations = impute_observations(sample.rows.observations, states)
        is_wide = observations.shape[1] > _MAX_ANISOTROPIC_COLUMNS
        observation_kernel = parameters.observation_kernel or Gaussian(isotropic=is_wide)
        control_kernel = None
        if layout.controls.width:
            controls = sample.rows.controls[sample.successor_indices]
            control_kernel = check_kernel(parameters.control_kernel, "control_kernel").fit(controls)
        origin = replace(
            parameters,
            state_kernel=states.kernel,
            observation_kernel=observation_kernel.fit(observations),
            control_kernel=control_kernel,
        )
        unset_names = list_unset_names(parameters, layout)
        directions = _list_directions(unset_names, layout.states.width)
        if is_wide and "observation_kernel" in unset_names:
            directions.insert(0, Direction(("anisotropy",), 0, 1))
            return cls(origin, directions, Gaussian().fit(observations))
        return cls(origin, directions, None)

    def get_parameters(self, point: Point) -> ExactParameters:
        """Return the parameters at `point`."""
        origin, rule = self.origin, self.origin.create_rule()
        assert origin.state_kernel is not None and rule.posterior_ridge is not None
        column_count = len(origin.state_kernel.bandwidth)
        state_scales = [get_scale(point, f"state.{j}") for j in range(column_count)]
        kernel = self.alternative_kernel if point.get("anisotropy") else origin.observation_kernel
        return replace(
            origin,
            state_kernel=_scale_kernel(origin.state_kernel, state_scales),
            observation_kernel=_scale_kernel(kernel, get_scale(point, "observation")),
            control_kernel=_scale_kernel(origin.control_kernel, get_scale(point, "control")),
            prior_ridge=rule.prior_ridge / _RIDGE_STEP ** -point.get("prior_ridge", 0),
            posterior_ridge=rule.posterior_ridge / _RIDGE_STEP ** -point.get("posterior_ridge", 0),
        )


def get_scale(point: Point, name: str) -> float:
    """Return the factor on the median bandwidth for the coordinate `name`."""
    return _SCALE_STEP ** point.get(name, 0)


def _scale_kernel(kernel: Kernel | None, scale: float | list[float]) -> Kernel | None:
    return kernel and replace(kernel, bandwidth=kernel.bandwidth * np.asarray(scale))


def _list_directions(unset_names: list[str], column_count: int) -> list[Direction]:
    columns = tuple(f"state.{j}" for j in range(column_count))
    directions = [
        ("state_kernel", Direction(columns, *_SCALE_OFFSETS)),
        ("observation_kernel", Direction(("observation",), *_SCALE_OFFSETS)),
        ("posterior_ridge", Direction(("posterior_ridge",), *_POSTERIOR_RIDGE_OFFSETS)),
        ("prior_ridge", Direction(("prior_ridge",), *_PRIOR_RIDGE_OFFSETS)),
        ("control_kernel", Direction(("control",), *_SCALE_OFFSETS)),
    ]
    if 1 < column_count <= _MAX_SEPARATE_STATE_COLUMNS:
        directions += [("state_kernel", Direction((name,), *_SCALE_OFFSETS)) for name in columns]
    return [direction for name, direction in directions if name in unset_names]
