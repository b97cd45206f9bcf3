"""Two-filter smoothing.

A β weight is a prior's density over the training density. For a filter that runs backwards in
time, that ratio is the likelihood of the later rows. So the product of the forward and backward
β⁺ is the prior given all other rows, and one more update conditions on the row itself.
"""

import numpy as np

from kregbayes.filters.base import Progress
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact.belief import KernelBayesBelief
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array


def smooth_sequence(
    forward: KernelBayesBelief,
    backward: KernelBayesBelief,
    model: KernelBayesModel,
    sequence: SequenceData,
    progress: Progress,
) -> Estimates:
    """Smooth `sequence`. `backward` has reversed transitions; `model` combines both passes."""
    rank = len(model.transition_model.transition_operator)
    backward_coefficients = _run_backward_pass(backward, sequence, rank)
    estimates = Estimates.allocate(len(sequence), model.layout.states.width)
    for row, observation in enumerate(sequence.observations):
        beta = forward.predict(sequence.controls[row], sequence.elapsed[row])
        hint = sequence.get_hint(row)
        estimate = forward.update(beta, observation, hint)
        if row < len(sequence) - 1:
            joint_beta = np.maximum(
                model.transition_model.compute_beta(backward_coefficients[row]), 0.0
            )
            if beta is not None and not estimate.lost:
                joint_beta *= len(beta) * np.maximum(beta, 0.0)
            joint = KernelBayesBelief(model, None, checks_range=False)
            smoothed = joint.update(joint_beta, observation, hint)
            if not smoothed.lost:
                estimate.mean, estimate.covariance = smoothed.mean, smoothed.covariance
        estimates[row] = estimate
        progress(1)
    return estimates


def _run_backward_pass(belief: KernelBayesBelief, sequence: SequenceData, rank: int) -> Array:
    """Return, for each row but the last, the coefficients of the β that later rows predict."""
    coefficients = np.empty((len(sequence) - 1, rank))
    beta = belief.predict(sequence.controls[-1], 1.0)
    for row in range(len(sequence) - 1, 0, -1):
        belief.update(beta, sequence.observations[row], sequence.get_hint(row))
        beta = belief.predict(sequence.controls[row], sequence.elapsed[row])
        coefficients[row - 1] = belief.coefficients
    return coefficients
