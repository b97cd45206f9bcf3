"""The parameters that `KernelBayesFilter` and its two engines share."""

from dataclasses import dataclass

from kregbayes.inference.kernels import Kernel


@dataclass(kw_only=True, eq=False)
class KernelBayesFields:
    """`KernelBayesFilter` documents them. None means unset."""

    method: str = "pkbr"
    state_kernel: Kernel | None = None
    observation_kernel: Kernel | None = None
    control_kernel: Kernel | None = None
    prior_ridge: float | None = None
    posterior_ridge: float | None = None
    hint_weight: float | None = None
    tolerance: float = 1e-3
    exact: bool | None = None
    inducing_count: int | None = None
    rank: int | None = None
    transition_model: str | None = None
    update: str | None = None
    direct_hint_weight: float | None = None
