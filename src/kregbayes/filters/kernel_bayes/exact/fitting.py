"""Fitting of the exact filter: select the unset parameters, fit on all rows, and calibrate."""

from dataclasses import dataclass, replace
from functools import cached_property

from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes.exact import validation
from kregbayes.filters.kernel_bayes.exact.folds import select_held_out_rows, split_folds
from kregbayes.filters.kernel_bayes.exact.model import KernelBayesModel
from kregbayes.filters.kernel_bayes.exact.parameters import ExactParameters
from kregbayes.filters.kernel_bayes.exact.sample import TrainingSample
from kregbayes.filters.kernel_bayes.exact.search import Point
from kregbayes.filters.kernel_bayes.exact.search_space import get_scale
from kregbayes.filters.kernel_bayes.exact.tuning import select_parameters
from kregbayes.filters.layout import Layout
from kregbayes.filters.sequences import SequenceData

__all__ = ["ExactFit", "ExactParameters", "fit_exact_model"]

_MAX_HELD_OUT_ROWS = 2048
"""Bounds the number of steps that `ExactFit.held_out` filters."""

type Choices = dict[str, float | int | str]


@dataclass(frozen=True)
class ExactFit:
    """The result of `fit_exact_model`. It holds the training sample, and is not saved.

    Attributes:
        validation_blocks: for the calibration of `ExactSmoother`.
        choices: the parameters in use, and the held-out nmse without hints.
        parameters: with the selected values.
    """

    model: KernelBayesModel
    validation_blocks: list[validation.ValidationBlock]
    choices: Choices
    parameters: ExactParameters
    sample: TrainingSample

    @cached_property
    def held_out(self) -> list[tuple[SequenceData, Estimates]]:
        """Segments with true states, and their calibrated out-of-fold estimates, hints included.

        This refits the model once per fold. A sample too small for any fold has no segments.
        """
        sample, results = self.sample, []
        rows = select_held_out_rows(sample, _MAX_HELD_OUT_ROWS)
        for fold in split_folds(sample, rows, len(sample.states)):
            model = self.parameters.fit_model(self.model.layout, fold.training)
            model = replace(model, calibrator=self.model.calibrator)
            results += fold.filter_segments(model, use_hints=True, checks_range=True)
        return results


def fit_exact_model(
    parameters: ExactParameters, layout: Layout, sequences: list[SequenceData]
) -> ExactFit:
    """Fit the filter on `sequences`, with each unset parameter selected on blocked folds."""
    sample = TrainingSample.from_sequences(sequences)
    selection = select_parameters(parameters, layout, sample)
    model = selection.parameters.fit_model(layout, sample)
    blocks = validation.select_validation_blocks(sample)
    # Masking leaves a block's transitions in the model, which flatters a narrow selected kernel.
    predictions = selection.predictions or validation.filter_masked_blocks(model, blocks)
    model = replace(model, calibrator=validation.fit_filter_calibrator(model, predictions, sample))
    choices = _describe_model(model) | _describe_scales(parameters, layout, selection.point)
    choices["held_out_nmse"] = predictions.compute_nmse(layout)
    return ExactFit(model, blocks, choices, selection.parameters, sample)


def _describe_model(model: KernelBayesModel) -> Choices:
    rule = model.rule
    bandwidths = rule.states_.kernel.bandwidth.tolist()
    return {
        "prior_ridge": float(rule.prior_ridge),
        "posterior_ridge": float(rule.posterior_ridge_),
        "hint_weight": model.hint_weight,
        "rank": rule.solver.rank,
    } | {f"state_bandwidth.{j}": bandwidth for j, bandwidth in enumerate(bandwidths)}


def _describe_scales(parameters: ExactParameters, layout: Layout, point: Point) -> Choices:
    """Return the factors on the median bandwidth, for the kernels without a given bandwidth."""
    kernels = {"observation": parameters.observation_kernel}
    if layout.controls.width:
        kernels["control"] = parameters.control_kernel
    return {
        f"{name}_scale": get_scale(point, name) if kernel is None else float(kernel.scale)
        for name, kernel in kernels.items()
        if kernel is None or kernel.bandwidth is None
    }
