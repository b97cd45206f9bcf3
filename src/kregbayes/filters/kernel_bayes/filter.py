"""The filter of Song, Zhu and Ren, on inducing states or with the exact equations."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import cast

from threadpoolctl import threadpool_limits

from kregbayes.errors import InputError
from kregbayes.filters.base import Progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact.belief import KernelBayesBelief
from kregbayes.filters.kernel_bayes.exact.fitting import fit_exact_model
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.smoothing_models import ExactSmoother
from kregbayes.filters.kernel_bayes.exact.validation import ValidationBlock
from kregbayes.filters.kernel_bayes.fields import KernelBayesFields
from kregbayes.filters.kernel_bayes.inducing.belief import InducingBelief
from kregbayes.filters.kernel_bayes.inducing.fitting import CalibratedModel, fit_inducing_model
from kregbayes.filters.kernel_bayes.parameters import Parameters
from kregbayes.filters.quaternions.filter import QuaternionFilter
from kregbayes.filters.regularization.filter import RegularizedFilter
from kregbayes.filters.regularization.held_out import HeldOutSegment
from kregbayes.filters.sequences import SequenceData
from kregbayes.filters.stream import Belief
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.float32 import find_complete_rows
from kregbayes.inference.kernels import Gaussian
from kregbayes.inference.rules import KBR_HINT_ERROR, KernelBayesRule
from kregbayes.storage import stored_as


@stored_as("kernel_bayes_filter")
@dataclass(kw_only=True, eq=False)
class KernelBayesFilter(KernelBayesFields, QuaternionFilter, RegularizedFilter):
    """The paper's filter. Its belief is a weighting of inducing states, or of the training states.

    A parameter that is None is selected on blocked folds; any other is used as given.
    docs/method.md describes the method.

    Attributes:
        method: "pkbr" or "kbr". pKBR with hints is kRegBayes.
        state_kernel, observation_kernel, control_kernel: such as `Gaussian(0.3)`.
        prior_ridge: λ, the ridge of the β weights and of the transition.
        posterior_ridge: δ, the ridge of the update.
        hint_weight: μ, the weight of a hint in the loss; the β⁺ weights sum to 1.
        tolerance: the approximate error relative to the dense equations; larger is faster.
        exact: whether to apply the paper's equations to all training rows. None is true for up to
            64 rows, or 2,048 if a kernel or a ridge is set, unless one of the following is set.
        inducing_count: the number of inducing states.
        rank: the number of observation features.
        transition_model: "increment", "random_walk", "switching" or "embedding".
        update: "embedding" or "likelihood".
        direct_hint_weight: μ of the automatic hint from the observation history; 0 for none.
        choices_: after `fit`, the settings in use, by name.
    """

    # Not annotated, which would make it a parameter. Only the exact smoother needs any.
    validation_blocks_ = cast("list[ValidationBlock] | None", None)

    @property
    def rule_(self) -> KernelBayesRule:
        """The fitted kernels and ridges, with the training pairs or, if not exact, a sample."""
        return self.model_.rule

    @property
    def prior_ridge_(self) -> float:
        """The prior ridge in use."""
        return self.rule_.prior_ridge

    @property
    def posterior_ridge_(self) -> float:
        """The posterior ridge in use."""
        return self.rule_.posterior_ridge_

    @property
    def hint_weight_(self) -> float:
        """The hint weight in use."""
        return self.model_.hint_weight

    @property
    def hint_refusal(self) -> str | None:
        return KBR_HINT_ERROR if self.method == "kbr" else None

    def is_exact(self, row_count: int) -> bool:
        """Whether a fit on `row_count` labelled rows would use the exact engine."""
        return self._get_parameters().is_exact(row_count)

    def check_parameters(self) -> None:
        super().check_parameters()
        self._get_parameters().check_values()

    def _fit(self, sequences: list[SequenceData]) -> None:
        parameters, kernel = self._get_parameters(), self.control_kernel
        # Configs set the plain Gaussian for every kernel, whether or not there are controls.
        is_plain = kernel is None or (kernel.bandwidth is None and kernel == Gaussian())
        if not (is_plain or self.layout_.controls.width):
            raise InputError("control_kernel is set, but fit received no controls.")
        row_count = sum(int(find_complete_rows(item.get_states()).sum()) for item in sequences)
        is_exact = parameters.is_exact(row_count)
        fit_model = fit_exact_model if is_exact else fit_inducing_model
        # The matrices of a search are small: threads would cost time, and change the rounding.
        with threadpool_limits(None if is_exact else 1):
            fit = fit_model(parameters, self.layout_, sequences)
        self.model_: KernelBayesModel | CalibratedModel = fit.model
        self.validation_blocks_ = getattr(fit, "validation_blocks", None)
        self.choices_ = {"engine": "exact" if is_exact else "inducing", **fit.choices}
        if self.hint_model is not None:
            self.choices_ |= self._fit_hint_model([HeldOutSegment(*item) for item in fit.held_out])

    def _begin(self, initial: Embedding | None) -> Belief:
        if isinstance(self.model_, CalibratedModel):
            return InducingBelief(self.model_, initial)
        return KernelBayesBelief(self.model_, initial)

    def _smooth(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        if isinstance(self.model_, CalibratedModel):
            belief = InducingBelief(self.model_, initial)
            if self.bounds_ is not None:
                belief.set_bounds(self.bounds_)
            return belief.smooth_sequence(sequence, progress)
        return self._exact_smoother.smooth_sequence(sequence, initial, progress)

    @cached_property
    def _exact_smoother(self) -> ExactSmoother:
        assert isinstance(self.model_, KernelBayesModel) and self.validation_blocks_
        return ExactSmoother.fit(self.model_, self.validation_blocks_)

    def _get_parameters(self) -> Parameters:
        return Parameters(**{field.name: getattr(self, field.name) for field in fields(Parameters)})
