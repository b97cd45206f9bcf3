"""The conditional mean embedding: a regression of ψ(state) on the observation, without a prior."""

from dataclasses import dataclass
from typing import Any, Self

from kregbayes.inference.arrays import Periods, check_positive
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.estimator import Estimator
from kregbayes.inference.kernels import Kernel
from kregbayes.inference.rules import KernelBayesRule


@dataclass(kw_only=True, eq=False)
class ConditionalEmbedding(Estimator):
    """The states' distribution given an observation, under the sample's marginal prior.

    Its weights are α = (K + nλI)⁻¹ k(x).

    Attributes:
        observation_kernel: by default a Gaussian with the median bandwidth.
        ridge: λ.
        periods: the period of each state column that is an angle.
        tolerance: as in `KernelBayesRule`.
    """

    observation_kernel: Kernel | None = None
    ridge: float = 1e-3
    periods: Periods | None = None
    tolerance: float = 1e-3

    def fit(self, states: Any, observations: Any) -> Self:
        """Learn from n pairs: `states` (n, d) and `observations` (n, m)."""
        self.rule_ = KernelBayesRule(
            observation_kernel=self.observation_kernel,
            prior_ridge=check_positive(self.ridge, "ridge"),
            posterior_ridge=self.ridge,
            periods=self.periods,
            tolerance=self.tolerance,
        ).fit(states, observations)
        return self

    def posterior(self, observation: Any) -> Embedding:
        """Return the embedding of the states, given one `observation` (m,)."""
        self._check_fitted()
        return self.rule_.posterior(None, observation)
