"""An ensemble of latent systems, from the standardised signals to the encoded state."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Indices
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.latent.data import LatentData
from kregbayes.models.latent.initialization import ImpulseResponse, Structure, initialize_system
from kregbayes.models.latent.system import LatentSystem, simulate_system
from kregbayes.models.latent.training import LatentTrainer
from kregbayes.storage import stored_as

MAX_INPUT_COUNT, MAX_OUTPUT_COUNT = 16, 4
"""The cost of an iteration is quadratic in the first, and cubic in the second."""
_STRUCTURES = (
    Structure(6, 3, 3, False, 0.8),
    Structure(4, 2, 4, True, 0.4),
    Structure(12, 2, 4, False, 0.8),
    Structure(2, 3, 3, True, 0.8),
    Structure(4, 1, 5, False, 0.5),
    Structure(8, 2, 4, True, 0.4),
)
"""Tried in this order, and again from other initial values, until the budget is spent."""
_MAX_SYSTEM_COUNT, _LEVEL_SYSTEM_COUNT, _MAX_LOSS_RATIO = 18, 3, 2.0
_MAX_ROW_COUNT = 10_000
"""Over the square root of the number of inputs."""
_BUDGET, _LEADING_BUDGET = 4.0, 15.0
"""In the seconds of `LatentTrainer.cost`. The second applies if the reference is far behind."""
_LEADING_RATIO, _TRAILING_RATIO = 0.7, 1.5
_MAX_SIGNAL = 1e4
"""In standard deviations. It keeps the Jacobian's squares within single precision."""
_AUTOCORRELATION_LAGS = 1, 5
_NO_WEIGHTS, _NO_JACOBIAN = np.empty((0, 0)), np.empty((0, 0), np.float32)


class LatentState(NamedTuple):
    """Updated in place: each signal's held value, and each fit's state in each system."""

    signals: Array
    systems: list[Array]

    def copy(self) -> LatentState:
        return LatentState(self.signals.copy(), [states.copy() for states in self.systems])


@stored_as("latent_model")
@dataclass(frozen=True)
class LatentModel:
    """`fits` has the systems without each fold, then those on all rows.

    Attributes:
        decays: each signal's factor in one step without a value, towards its mean.
        input_basis, output_basis: orthonormal columns, the modelled directions.
    """

    decays: Array
    input_basis: Array
    output_basis: Array
    fits: list[list[LatentSystem]]

    @classmethod
    def fit(
        cls, data: LatentData, full_data: LatentData, reference: Array, rng: np.random.Generator
    ) -> Self:
        """Select on `data`, which may be a sample of `full_data`. Both are from `from_table`.

        `reference` has another model's held-out estimates, whose error sets the budget.
        """
        signals, targets = data.inputs, data.targets[data.is_labelled]
        output_basis = np.eye(targets.shape[1])
        if len(output_basis) > MAX_OUTPUT_COUNT:
            output_basis = np.linalg.eigh(targets.T @ targets)[1][:, -MAX_OUTPUT_COUNT:]
        model = cls(_fit_decays(signals, data.elapsed), np.eye(signals.shape[1]), output_basis, [])
        row_count = round(
            _MAX_ROW_COUNT / np.sqrt(min(signals.shape[1], MAX_INPUT_COUNT) / 2).clip(1)
        )
        if signals.shape[1] > MAX_INPUT_COUNT:
            response = ImpulseResponse.fit(model._encode_data(data).sample_segments(row_count))
            model = replace(model, input_basis=response.compute_input_basis(MAX_INPUT_COUNT))
        errors = (reference - data.targets) @ output_basis
        loss = _compute_reference_loss(errors, data.folds, data.is_labelled)
        sample = model._encode_data(data).sample_segments(row_count)
        systems, trainers = _fit_systems(sample, loss, rng)
        is_sample = len(sample.inputs) < len(full_data.inputs)
        all_rows = model._encode_data(full_data) if is_sample else None
        return replace(model, fits=[systems, [x.fit_all_rows(all_rows) for x in trainers]])

    def drop_fold_fits(self) -> Self:
        return replace(self, fits=self.fits[-1:])

    def set_initial_duration(self, duration: float) -> Self:
        """See `LatentSystem.initial_duration`."""
        fits = [[x._replace(initial_duration=duration) for x in systems] for systems in self.fits]
        return replace(self, fits=fits)

    def create_state(self) -> LatentState:
        systems = [np.zeros((FOLD_COUNT, len(system.modes) + 1)) for system in self.fits[0]]
        return LatentState(np.zeros(len(self.decays)), systems)

    def simulate_rows(self, state: LatentState, signals: Array, elapsed: Array) -> Array:
        """The outputs (systems, fits, rows, outputs). `elapsed` is NaN at a sequence's start."""
        arguments = self._encode_signals(signals, elapsed, state.signals), elapsed
        return np.array([
            [
                simulate_system(system, fit, states[fit], *arguments, _NO_WEIGHTS, _NO_JACOBIAN)[0]
                for fit in range(FOLD_COUNT)
            ]
            for system, states in zip(self.fits[0], state.systems, strict=True)
        ])  # fmt: skip

    def select_outputs(self, outputs: Array, folds: Indices) -> Array:
        """(fits, rows, outputs): all fits or, during training, those without each row's fold."""
        if len(self.fits) > 1:
            return outputs[:, folds, np.arange(len(folds))]
        return outputs.reshape(-1, *outputs.shape[2:])

    def _encode_signals(self, signals: Array, elapsed: Array, held: Array) -> Array:
        inputs = np.ones((len(signals), self.input_basis.shape[1] + 1))
        signals = signals.clip(-_MAX_SIGNAL, _MAX_SIGNAL)
        inputs[:, :-1] = _fill_missing(signals, elapsed, self.decays, held) @ self.input_basis
        return inputs

    def _encode_data(self, data: LatentData) -> LatentData:
        inputs = self._encode_signals(data.inputs, data.elapsed, np.zeros(len(self.decays)))
        return replace(data, inputs=inputs, targets=data.targets @ self.output_basis)


def _fit_systems(
    data: LatentData, reference_loss: float, rng: np.random.Generator
) -> tuple[list[LatentSystem], list[LatentTrainer]]:
    response, results, cost, budget = ImpulseResponse.fit(data), [], 0.0, _BUDGET
    for index in range(_MAX_SYSTEM_COUNT):
        structure = _STRUCTURES[index % len(_STRUCTURES)]
        trainer = LatentTrainer(data, *initialize_system(data, response, structure, rng))
        results.append((*trainer.fit_folds(budget if index else _LEADING_BUDGET / 2), trainer))
        cost, min_loss = cost + trainer.cost, min(loss for _, loss, _ in results)
        is_leading = min_loss < _LEADING_RATIO * reference_loss
        budget = _LEADING_BUDGET if is_leading else _BUDGET
        # The first fits may have ended in local minima, which another start can leave.
        is_trailing = min_loss > _TRAILING_RATIO * reference_loss and cost > _BUDGET / 8
        level_count = _LEVEL_SYSTEM_COUNT if cost > _BUDGET / 4 else len(_STRUCTURES)
        is_level = not is_leading and len(results) >= level_count
        if is_trailing or is_level or cost * (index + 2) / (index + 1) > budget:
            break
    kept = [result for result in results if result[1] <= _MAX_LOSS_RATIO * min_loss]
    return [system for system, *_ in kept], [trainer for *_, trainer in kept]


def _compute_reference_loss(errors: Array, folds: Indices, is_labelled: Mask) -> float:
    """The geometric mean over the folds and the outputs, as in `LatentTrainer`."""
    parts = (errors[is_labelled & (folds == fold)] for fold in np.unique(folds[is_labelled]))
    return float(np.exp(np.mean([np.log(np.mean(part**2, axis=0) + 1e-12) for part in parts])))


def _fit_decays(signals: Array, elapsed: Array) -> Array:
    """From the autocorrelation's ratio at two lags, which white noise does not change."""
    count, (near, far) = signals.shape[1], _AUTOCORRELATION_LAGS
    held = _fill_missing(signals, elapsed, np.ones(count), np.zeros(count))
    first, second = (np.sum(held[lag:] * held[:-lag], axis=0) for lag in (near, far))
    is_correlated = first > 0.1 * np.square(held).sum(axis=0)
    ratios = second / np.where(is_correlated, first, np.inf)
    return ratios.clip(0, 1) ** (1 / (far - near))


@compiled
def _fill_missing(signals: Array, elapsed: Array, decays: Array, held: Array) -> Array:
    result = signals.copy()
    for row in range(len(result)):
        for j in range(len(held)):
            if np.isnan(result[row, j]):
                result[row, j] = (
                    0 if np.isnan(elapsed[row]) else held[j] * decays[j] ** elapsed[row]
                )
            held[j] = result[row, j]
    return result
