"""The parameters of the exact filter, and the uncalibrated model that they define."""

import numpy as np

from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample, impute_observations
from kregbayes.filters.kernel_bayes.exact.transition import (
    EmbeddingTransitionModel,
    TransitionPairs,
)
from kregbayes.filters.kernel_bayes.exact.validation import compute_min_kernel_value
from kregbayes.filters.kernel_bayes.fields import KernelBayesFields
from kregbayes.filters.layout import Layout
from kregbayes.inference.arrays import check_positive
from kregbayes.inference.kernels import check_kernel
from kregbayes.inference.rules import (
    DEFAULT_HINT_WEIGHT,
    DEFAULT_PRIOR_RIDGE,
    KernelBayesRule,
    resolve_posterior_ridge,
)
from kregbayes.models.calibration.power_law import PowerLawCalibrator


class ExactParameters(KernelBayesFields):
    """The exact engine ignores the parameters of inducing states."""

    def check_values(self) -> None:
        """Raise `InputError` for an invalid parameter."""
        self.create_rule().check_parameters()
        check_kernel(self.control_kernel, "control_kernel")
        if self.hint_weight is not None:
            check_positive(self.hint_weight, "hint_weight", allow_zero=True)

    def create_rule(self) -> KernelBayesRule:
        """Return the unfitted rule, with the default for each unset parameter."""
        return KernelBayesRule(
            method=self.method,
            state_kernel=self.state_kernel,
            observation_kernel=self.observation_kernel,
            prior_ridge=DEFAULT_PRIOR_RIDGE if self.prior_ridge is None else self.prior_ridge,
            # The fitted rule is saved with a number, so a later default cannot change the model.
            posterior_ridge=resolve_posterior_ridge(self.method, self.posterior_ridge),
            tolerance=self.tolerance,
        )

    def get_hint_weight(self) -> float:
        return DEFAULT_HINT_WEIGHT if self.hint_weight is None else float(self.hint_weight)

    def fit_model(self, layout: Layout, sample: TrainingSample) -> KernelBayesModel:
        """Return the uncalibrated model of `sample`, with the default for each unset parameter."""
        state_kernel = check_kernel(self.state_kernel, "state_kernel")
        states, rule = state_kernel.bind_points(sample.states, layout.periods), self.create_rule()
        rule.state_kernel = states.kernel
        rule.fit(sample.states, impute_observations(sample.rows.observations, states))
        control_kernel = check_kernel(self.control_kernel, "control_kernel")
        pairs = TransitionPairs.from_sample(sample, control_kernel)
        return KernelBayesModel(
            layout,
            EmbeddingTransitionModel.fit(rule, pairs),
            create_identity_calibrator(layout, sample),
            compute_min_kernel_value(rule.observations_),
            self.get_hint_weight(),
        )


def create_identity_calibrator(layout: Layout, sample: TrainingSample) -> PowerLawCalibrator:
    """Return the calibrator that has the variances of the sample's states, and changes nothing."""
    variances = np.diagonal(layout.build_embedding(sample.states).covariance()).copy()
    return PowerLawCalibrator.create_identity(variances)
