"""`KernelBayesFilter` settings with little or no search, for tests that are not about it."""

from kregbayes import Gaussian

EXACT = {
    "exact": True,
    **dict.fromkeys(["state_kernel", "observation_kernel", "control_kernel"], Gaussian()),
    "prior_ridge": 1e-3,
    "posterior_ridge": 1e-2,
    "hint_weight": 1e-2,
}
INDUCING = {
    "inducing_count": 64,
    "update": "likelihood",
    "transition_model": "increment",
    "direct_hint_weight": 0,
}
EXACT_OVERRIDES = (
    "filter.exact=true filter.prior_ridge=1e-3 filter.posterior_ridge=1e-2 filter.hint_weight=1e-2 "
    "filter.state_kernel.scale=1 filter.observation_kernel.scale=1 filter.control_kernel.scale=1"
)
"""`EXACT` on the command line."""
