"""The smoother of a fitted exact filter."""

from dataclasses import dataclass, replace

from kregbayes.filters.base import Progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact.belief import KernelBayesBelief
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.smoother import smooth_sequence
from kregbayes.filters.kernel_bayes.exact.transition import EmbeddingTransitionModel
from kregbayes.filters.kernel_bayes.exact.validation import (
    ValidationBlock,
    fit_smoother_calibrator,
)
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.embedding import Embedding


@dataclass(frozen=True)
class ExactSmoother:
    """The models of the forward pass, of the backward pass, and of their combination."""

    forward: KernelBayesModel
    backward: KernelBayesModel
    joint: KernelBayesModel

    @classmethod
    def fit(cls, model: KernelBayesModel, blocks: list[ValidationBlock]) -> ExactSmoother:
        """Fit the reversed transitions of `model`, and calibrate the smoother on `blocks`."""
        pairs = model.transition_model.pairs.reverse_time()
        backward = replace(model, transition_model=EmbeddingTransitionModel.fit(model.rule, pairs))
        calibrator = fit_smoother_calibrator(model, backward, blocks)
        return cls(model, backward, replace(model, calibrator=calibrator))

    def smooth_sequence(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        forward = KernelBayesBelief(self.forward, initial)
        backward = KernelBayesBelief(self.backward, None, checks_range=False)
        return smooth_sequence(forward, backward, self.joint, sequence, progress)
