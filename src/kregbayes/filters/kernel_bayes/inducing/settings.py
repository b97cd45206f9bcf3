"""The hyperparameters of a filter on inducing states."""

import math
from typing import NamedTuple


class Settings(NamedTuple):
    """One candidate. The defaults start the search; a field of `Parameters` overrides its own.

    Attributes:
        spread: see `InducingGrid.fit`.
        state_scale: the bandwidth of the observation map, in the states' standard deviations.
        noise_scale: multiplies the increments' deviation, as their errors may be correlated.
        operator_bandwidth: the same for the embedding transition.
        scale_pooling: see `ObservationMap.tabulate_parameters`.
        observation_scale: multiplies the median bandwidth of the observation kernel.
        smoothing: see `compute_feature_moments`.
    """

    inducing_count: int = 512
    spread: float = 0.0
    state_scale: float = 0.5
    transition_model: str = "increment"
    noise_scale: float = 1.0
    operator_bandwidth: float = 0.25
    restart_rate: float = 1e-9
    update: str = "likelihood"
    likelihood_exponent: float = 1.0
    degrees_of_freedom: float = 6.0
    scale_pooling: float = math.inf
    observation_scale: float = 0.35
    posterior_ridge: float = 1e-2
    rank: int = 32
    smoothing: float = 0.7
    direct_hint_weight: float = 0.0
    hint_weight: float = 0.0
    reference_variance: float = 1.0
