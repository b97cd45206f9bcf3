"""A kernel state-space model with latent states, for dynamics that nobody labelled."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from kregbayes.filters.ensemble.context import TrainingContext
from kregbayes.filters.ensemble.filter import MemberFilter
from kregbayes.filters.ensemble.member import Choices, Member
from kregbayes.filters.ensemble.model import VALIDATION_POINT_COUNT
from kregbayes.inference.angles import wrap_difference
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.compiled import compiled
from kregbayes.inference.gaussian import sample_gaussian
from kregbayes.inference.mixtures import Moments
from kregbayes.models.input_model import FilterInputs
from kregbayes.models.latent.data import LatentData
from kregbayes.models.latent.model import LatentModel, LatentState
from kregbayes.models.latent.smoothing import RegressionSmoother
from kregbayes.models.latent.uncertainty import LatentErrorModel
from kregbayes.models.state_scaler import StateScaler
from kregbayes.storage import stored_as

_RESTART_COUNT, _MIN_RESTART_INTERVAL, _MAX_RESTART_ROW_COUNT = 12, 60, 6000
"""The simulated starts from which the transient's variance is learned."""
_INITIAL_DURATIONS = np.inf, 100.0, 10.0
_MIN_VARIANCE = 1e-15


@stored_as("latent_filter")
@dataclass(kw_only=True, eq=False)
class LatentStateFilter(MemberFilter):
    """Drives latent states with the observations and controls, and reads the state from them.

    docs/auto.md describes the method.
    """

    needs_state_space: ClassVar[bool] = False

    def fit_member(self, context: TrainingContext) -> LatentMember:
        training, inputs, scaler = context.training, context.inputs, context.training.scaler
        data, full_data = (LatentData.from_table(x, scaler) for x in context.event_tables)
        elapsed = data.elapsed
        reference = scaler.encode_targets(inputs.direct_estimates)
        model = LatentModel.fit(data, full_data, reference, context.create_generator())
        sample = _RestartSample.from_rows(inputs, elapsed, training.states)
        model = min(
            map(model.set_initial_duration, _INITIAL_DURATIONS),
            key=lambda item: np.nanmean(np.square(sample.compute_errors(item, scaler))),
        )
        means, spreads = _estimate_states(model, scaler, model.create_state(), inputs, elapsed)
        errors, rows = scaler.subtract(means, training.states), data.is_settled
        error_model = LatentErrorModel.from_errors(errors[rows], spreads[rows], scaler.variances)
        sample = sample.insert_gaps()
        error_model = error_model.fit_rates(
            sample.compute_errors(model, scaler), sample.elapsed, sample.inputs.completeness
        )
        smoother = RegressionSmoother.fit(training.states, means, inputs, elapsed, scaler)
        direct_variances = context.estimate_errors**2 + _MIN_VARIANCE
        return LatentMember(model, error_model, smoother, scaler, direct_variances)


class _RestartSample(NamedTuple):
    """Training rows with simulated starts, at which `elapsed` is NaN."""

    inputs: FilterInputs
    elapsed: Array
    states: Array

    @classmethod
    def from_rows(cls, inputs: FilterInputs, elapsed: Array, states: Array) -> Self:
        start = int(np.isfinite(states[:, 0]).argmax())
        rows = np.arange(start, min(start + _MAX_RESTART_ROW_COUNT, len(states)))
        interval = max(len(rows) // _RESTART_COUNT, _MIN_RESTART_INTERVAL)
        restarted = np.where((rows - start) % interval, elapsed[rows], np.nan)
        return cls(inputs.select_rows(rows), restarted, states[rows])

    def insert_gaps(self) -> Self:
        """In every other interval, so that the others show whole transients."""
        is_allowed = np.cumsum(np.isnan(self.elapsed)) % 2 == 1
        return self._replace(inputs=self.inputs.insert_gaps(is_allowed))

    def compute_errors(self, model: LatentModel, scaler: StateScaler) -> Array:
        means = _estimate_states(model, scaler, model.create_state(), self.inputs, self.elapsed)[0]
        return scaler.subtract(means, self.states)


@dataclass
class LatentMemberState:
    """Updated in place.

    Attributes:
        fraction: see `LatentErrorModel.compute_variances`.
        corrections: (2, d), from hints: the shift of the mean, and the factor on the variance.
        moments: of the last row or, before the first, of the prior.
    """

    latent: LatentState
    fraction: Array
    corrections: Array
    moments: tuple[Array, Array]
    has_prior: bool
    is_started: bool = False

    def copy(self) -> Self:
        fraction, corrections = self.fraction.copy(), self.corrections.copy()
        return replace(self, latent=self.latent.copy(), fraction=fraction, corrections=corrections)


@stored_as("latent_member")
@dataclass(frozen=True)
class LatentMember(Member):
    """Its variance adds the systems' disagreement, which grows where they extrapolate.

    As far as that or a transient exceeds `direct_variances` (d,), the direct estimate takes over.
    """

    model: LatentModel
    error_model: LatentErrorModel
    smoother: RegressionSmoother
    scaler: StateScaler
    direct_variances: Array

    @property
    def extrapolates(self) -> bool:
        return True

    @property
    def needs_warmup(self) -> bool:
        return True

    @property
    def fixed_point_count(self) -> int:
        """The sample size for an initial prior."""
        return VALIDATION_POINT_COUNT

    def get_choices(self) -> Choices:
        systems = self.model.fits[-1]
        counts = ",".join(str(len(system.modes)) for system in systems)
        return {"state_counts": counts, "initial_duration": systems[0].initial_duration}

    def drop_fold_fits(self) -> Self:
        return replace(self, model=self.model.drop_fold_fits())

    def create_state(
        self, point_count: int, fold: int, states: Array | None = None, *, smooths: bool = False
    ) -> LatentMemberState:
        mean, variances = np.zeros(len(self.scaler.variances)), self.scaler.variances
        if states is not None:
            offsets = self.scaler.subtract(states, states[0])
            mean, variances = states[0] + offsets.mean(axis=0), offsets.var(axis=0) + _MIN_VARIANCE
        corrections = np.array([np.zeros(len(mean)), np.ones(len(mean))])
        moments, latent = (mean, np.diag(variances)), self.model.create_state()
        return LatentMemberState(latent, np.zeros(1), corrections, moments, states is not None)

    def filter_rows(self, state: LatentMemberState, inputs: FilterInputs) -> tuple[Moments, Mask]:
        elapsed, hints, errors = inputs.elapsed, inputs.hints, self.error_model
        if not state.is_started:
            elapsed, hints = np.r_[np.nan, elapsed[1:]], hints.copy()
            if state.has_prior:  # it acts as a hint, unless the row has one
                prior = state.moments[0], np.sqrt(state.moments[1].diagonal())
                hints[0] = np.where(np.isnan(hints[0, 0]), prior, hints[0])
        means, spreads = _estimate_states(self.model, self.scaler, state.latent, inputs, elapsed)
        variances = errors.compute_variances(elapsed, inputs.completeness, state.fraction)
        excess = variances - errors.settled + errors.spread_scales * spreads
        shares = inputs.confidence[:, None] * excess / (excess + self.direct_variances)
        means = means + shares * self.scaler.subtract(inputs.direct_estimates, means)
        variances = errors.settled + excess  # the direct estimate has a transient too
        decays = errors.compute_decays(inputs.elapsed, inputs.completeness)
        _apply_hints(means, variances, hints, decays, self.scaler.periods, state.corrections)
        stds = np.sqrt(variances)
        covariances = stds[:, :, None] * errors.correlation * stds[:, None]
        state.moments, state.is_started = (means[-1], covariances[-1]), True
        return Moments(means, covariances), np.zeros(len(means), bool)

    def smooth_rows(self, state: LatentMemberState, inputs: FilterInputs) -> Moments:
        means, covariances = self.filter_rows(state, inputs)[0]
        return Moments(self.smoother.smooth_means(means, inputs, self.scaler), covariances)

    def get_sample(self, state: LatentMemberState) -> tuple[Array, Array]:
        points = sample_gaussian(*state.moments)
        return points, np.ones(len(points))


def _estimate_states(
    model: LatentModel,
    scaler: StateScaler,
    state: LatentState,
    inputs: FilterInputs,
    elapsed: Array,
) -> tuple[Array, Array]:
    """The scaled states, and the systems' mean squared deviations from them."""
    outputs = model.select_outputs(
        model.simulate_rows(state, inputs.signals, elapsed), inputs.folds
    )
    # The median ignores a system that extrapolates badly. Sorting is faster than `np.median`.
    ordered, basis = np.sort(outputs, axis=0), model.output_basis
    encoded = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 @ basis.T
    samples = outputs @ basis.T
    if len(basis) > basis.shape[1]:  # the other directions come from the direct estimate
        direct = scaler.encode_targets(inputs.direct_estimates)
        remainder = direct - direct @ basis @ basis.T
        encoded, samples = encoded + remainder, samples + remainder
    means = scaler.decode_targets(encoded)
    deviations = (
        scaler.decode_targets(samples.reshape(-1, len(basis))).reshape(-1, *means.shape) - means
    )
    if len(scaler.angle_indices):
        deviations = scaler.subtract(deviations, np.zeros(1))
    return means, np.square(deviations).mean(axis=0)


@compiled
def _apply_hints(
    means: Array, variances: Array, hints: Array, decays: Array, periods: Array, corrections: Array
) -> None:
    """A scalar Kalman filter on each column's error, which is an autoregression."""
    for row in range(len(means)):
        for j in range(len(periods)):
            shift = corrections[0, j] * decays[row, j]
            factor = 1 - (1 - corrections[1, j]) * decays[row, j] ** 2
            if not np.isnan(hints[row, 0, j]):
                variance = factor * variances[row, j]
                gain = variance / (variance + hints[row, 1, j] ** 2)
                shift += gain * wrap_difference(
                    hints[row, 0, j] - means[row, j] - shift, periods[j]
                )
                factor *= 1 - gain
            corrections[0, j], corrections[1, j] = shift, factor
            means[row, j] += shift
            variances[row, j] = variances[row, j] * factor + _MIN_VARIANCE
