"""The initial latent system: a linear regression on lags, reduced to a few modes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled
from kregbayes.inference.float32 import Indices
from kregbayes.inference.ridge import solve_ridge
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.latent.data import LatentData
from kregbayes.models.latent.system import FEATURE_COUNT, LatentSystem, split_parameters

_LAG_COUNTS, _MAX_FEATURE_COUNT, _MIN_ROWS_PER_LAG = (4, 16, 48, 128), 500, 8
_MIN_LAG_GAIN = 0.02
"""In the logarithm of the held-out error."""
_SPANS = 6, 25, 100, 400
"""Time constants, in rows, of the moving averages. Those with the most effect become modes."""
_MIN_HANKEL_LENGTH, _MIN_SINGULAR_VALUE, _MAX_RATE = 17, 1e-3, 3.0
_MAX_PROJECTION = 6.0
"""In standard deviations, during training."""
# The prior deviations of the parameters, for signals of unit variance.
_RATE_STD, _LINEAR_STD, _KERNEL_STD, _PROJECTION_STD, _INITIAL_STD = 1.0, 0.5, 0.3, 1.5, 0.2


class Structure(NamedTuple):
    """`order` is the number of states from the impulse response, to which slow modes are added."""

    order: int
    span_count: int
    projection_count: int
    is_multiquadric: bool
    bandwidth: float


class _Mode(NamedTuple):
    """The pole is exp(−rate + i frequency). `drive` is complex if the frequency is not 0."""

    rate: float
    frequency: float
    drive: Array


@dataclass(frozen=True)
class ImpulseResponse:
    """`lags` (lags, inputs, outputs) includes the moving averages that are shorter than it.

    Attributes:
        averages: the weights (inputs, outputs) of the moving averages by span, in order of effect.
    """

    lags: Array
    averages: dict[int, Array]

    @classmethod
    def fit(cls, data: LatentData) -> Self:
        inputs, rows = data.inputs[:, :-1], np.arange(len(data.inputs))
        max_span = min(len(rows) // _MIN_ROWS_PER_LAG, 2 * int(data.ages.max()))
        spans = [span for span in _SPANS if span < max_span]
        averages = [_filter_mode(inputs + 0j, data.ages, 1 / span, 0.0).real for span in spans]
        max_count = min(max_span, _MAX_FEATURE_COUNT // inputs.shape[1])
        best = None
        for count in [count for count in _LAG_COUNTS if count <= max_count] or _LAG_COUNTS[:1]:
            lagged = [inputs[rows - np.minimum(lag, data.ages)] for lag in range(count)]
            fit = data.fit_ridge(np.hstack([*lagged, *averages, data.inputs[:, -1:]]))
            if best is None or fit.loss < best.loss - _MIN_LAG_GAIN * data.targets.shape[1]:
                best = fit
        assert best is not None
        weights = best.weights[-1, :-1].reshape(-1, inputs.shape[1], data.targets.shape[1])
        count = len(weights) - len(spans)
        lags = np.zeros((max(count + 1, _MIN_HANKEL_LENGTH), *weights.shape[1:]))
        lags[:count], slow = weights[:count], dict(zip(spans, weights[count:], strict=True))
        for span in (span for span in spans if span < count):
            decays = -np.expm1(-1 / span) * np.exp(-np.arange(len(lags)) / span)
            lags += decays[:, None, None] * slow[span]
        effects = {span: np.std(x @ slow[span]) for span, x in zip(spans, averages, strict=True)}
        return cls(lags, {span: slow[span] for span in sorted(spans, key=lambda x: -effects[x])})

    def compute_input_basis(self, count: int) -> Array:
        """The `count` directions (inputs, count) of the inputs with the most effect."""
        weights = np.hstack([*self.lags, *self.averages.values()])
        return np.linalg.eigh(weights @ weights.T)[1][:, -count:]

    def list_modes(self, order: int, span_count: int) -> list[_Mode]:
        """The Ho-Kalman realization of `lags`, then the slow modes."""
        size, input_count = (len(self.lags) - 1) // 2, self.lags.shape[1]
        hankel, shifted = (
            np.block([[self.lags[i + j + shift].T for j in range(size)] for i in range(size)])
            for shift in (1, 2)
        )
        left, values, right = np.linalg.svd(hankel, full_matrices=False)
        order = min(order, max(int(np.sum(values > _MIN_SINGULAR_VALUE * values[0])), 1))
        roots = np.sqrt(values[:order]) + 1e-30
        poles, vectors = np.linalg.eig(
            (left[:, :order] / roots).T @ shifted @ (right[:order].T / roots)
        )
        drives = np.linalg.pinv(vectors) @ (roots[:, None] * right[:order, :input_count])
        rates = (-np.log(np.abs(poles) + 1e-30)).clip(1 / (4 * len(self.lags)), _MAX_RATE)
        modes = [
            _Mode(rate, np.angle(pole), drive) if pole.imag else _Mode(rate, 0.0, drive.real)
            for rate, pole, drive in zip(rates, poles, drives, strict=True)
            if pole.imag >= 0
        ]
        for span, weights in list(self.averages.items())[:span_count]:
            directions = np.linalg.svd(weights, full_matrices=False).U.T[:2]
            modes += [_Mode(1 / span, 0.0, direction) for direction in directions]
        return modes


def initialize_system(
    data: LatentData, response: ImpulseResponse, structure: Structure, rng: np.random.Generator
) -> tuple[LatentSystem, Array]:
    """Return a system with a linear fit for each fold, and its parameters' prior deviations."""
    modes, inputs = response.list_modes(structure.order, structure.span_count), data.inputs
    columns = [column for k, mode in enumerate(modes) for column in _split_mode(data, k, mode)]
    indices, signs, gains, drives, states = map(np.array, zip(*columns, strict=True))
    (n, c), r, states = (len(signs), inputs.shape[1]), structure.projection_count, states.T
    readouts = data.fit_ridge(np.hstack([states, inputs])).weights[:FOLD_COUNT]
    count = 2 * len(modes) + n * (c + r + 1) + r * (n + c + FEATURE_COUNT)
    system = LatentSystem(
        *(indices, signs, gains, solve_ridge(inputs, states, 1e-2).T.copy()),
        *(structure.is_multiquadric, structure.bandwidth),
        np.tile([[-_MAX_PROJECTION], [_MAX_PROJECTION]], (FOLD_COUNT, 1, r)),
        np.zeros((FOLD_COUNT, count + readouts.shape[2] * (n + c + r))),
    )
    sources = np.hstack([np.roll(states, 1, axis=0), inputs[:, :-1]])
    for values, readout in zip(system.parameters, readouts, strict=True):
        blocks = split_parameters(system, values)
        blocks.poles[:] = np.transpose([(np.log(mode.rate), mode.frequency) for mode in modes])
        blocks.drive[:, : c - 1], blocks.readout[:, : n + c] = drives, readout.T
        # A nonlinearity most often acts on an output, or on the input.
        outputs = np.hstack([states, inputs]) @ readout[:, :2]
        drive = np.r_[np.zeros(n), drives[np.abs(readout[:n]).sum(axis=1).argmax()]]
        random = np.hstack([rng.normal(size=(r, n)), np.zeros((r, c - 1))])
        directions = np.vstack([solve_ridge(sources, outputs, 1e-3).T, drive, random])[:r]
        projected = sources @ directions.T
        stds = projected.std(axis=0)[:, None] + 1e-12
        blocks.projection[:] = np.column_stack([directions, -projected.mean(axis=0)]) / stds
        blocks.expansion[:] = rng.normal(0, 0.3, blocks.expansion.shape)
        blocks.expansion[:, :2] = rng.choice([-0.7, 0.7], (r, 2))
    return system, _build_prior_stds(system)


def _split_mode(
    data: LatentData, index: int, mode: _Mode
) -> list[tuple[int, int, float, Array, Array]]:
    """The index, sign, gain, drive and trajectory of each of the mode's real states."""
    signal = data.inputs[:, :-1] @ mode.drive.astype(complex)
    scale = np.sqrt(np.mean(np.abs(signal) ** 2)) + 1e-30
    states = _filter_mode(signal[:, None] / scale, data.ages, mode.rate, mode.frequency)[:, 0]
    parts = [(-1, np.real), (1, np.imag)] if mode.frequency else [(0, np.real)]
    gain = 1 / (np.sqrt(np.mean(np.abs(states) ** 2) / len(parts)) + 1e-6)
    return [(index, sign, gain, f(mode.drive) / scale, gain * f(states)) for sign, f in parts]


@compiled
def _filter_mode(signals: np.ndarray, ages: Indices, rate: float, frequency: float) -> np.ndarray:
    pole, gain, result = np.exp(-rate + 1j * frequency), -np.expm1(-rate), signals.copy()
    for row in range(len(result)):
        for j in range(result.shape[1]):
            result[row, j] = gain * signals[row, j] + (
                pole * result[row - 1, j] if ages[row] else 0
            )
    return result


def _build_prior_stds(system: LatentSystem) -> Array:
    (n, c), stds = system.initial_gains.shape, np.ones(system.parameters.shape[1])
    blocks, poles = (
        split_parameters(system, stds),
        split_parameters(system, system.parameters[0])[0],
    )
    blocks.poles[0] = _RATE_STD
    blocks.poles[1] = np.maximum(np.exp(poles[0]), 0.1 * poles[1]).clip(0, 0.5)
    blocks.drive[:], blocks.readout[:] = _KERNEL_STD, _KERNEL_STD
    blocks.drive[:, :c] = blocks.readout[:, n : n + c] = _LINEAR_STD / np.sqrt(c - 1)
    blocks.readout[:, :n], blocks.initial[:] = _LINEAR_STD, _INITIAL_STD
    blocks.projection[:] = _PROJECTION_STD / np.sqrt(n + c)
    return stds
