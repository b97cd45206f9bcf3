"""Minimise a latent system's free-run error by Levenberg-Marquardt, on all folds in step."""

import numpy as np

from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.autocorrelation import compute_correlation_times
from kregbayes.inference.float32 import as_float32
from kregbayes.inference.ridge import NormalEquations, solve_ridge_path
from kregbayes.models.folds import FOLD_COUNT
from kregbayes.models.latent.data import LatentData
from kregbayes.models.latent.system import LatentSystem, simulate_system

_MAX_ITERATION_COUNT, _MAX_STALL_COUNT, _MIN_GAIN = 60, 7, 0.01
_MAX_FINAL_ITERATION_COUNT = 4
"""On all rows, from each fold's fit. No more are taken than lowered the held-out error."""
_BLOCK_LENGTH = 16_384
"""The rows whose Jacobian is in memory at once."""
_INITIAL_DAMPING, _FINAL_DAMPING, _DAMPING_FACTOR, _MAX_TRIAL_COUNT = 1e-2, 1e-3, 4.0, 6
_ROUNDING_JITTER = 1e-6
"""Of the Gram matrix's diagonal, since the Jacobian is in single precision."""
_MIGRATION_INTERVAL, _MIGRATION_RATIO = 4, 2.0
"""A fold in a local minimum takes the fit of another with this much less error on its rows."""
_MIN_VARIANCE = 1e-12
_EXTRAPOLATION_RATIO = 1.5
"""Of a projection's training range. Beyond it, the nonlinearity is constant."""
# Nanoseconds for one row: fixed, for each parameter, and for each entry of an output's Gram matrix.
_ROW_COST, _PARAMETER_COST, _GRAM_COST = 800.0, 12.0, 0.03


class LatentTrainer:
    """Fits `system` in place. `cost` estimates the seconds so far, without reading a clock."""

    def __init__(self, data: LatentData, system: LatentSystem, prior_stds: Array) -> None:
        self._data, self._system, self._stds, self.cost = data, system, prior_stds, 0.0
        self._priors, self._dampings = system.parameters.copy(), [_INITIAL_DAMPING] * FOLD_COUNT
        self._jacobian = np.empty((data.targets[:_BLOCK_LENGTH].size, len(prior_stds)), np.float32)
        self._errors, self._best_iteration = self._compute_fold_errors(), 0

    def fit_folds(self, max_cost: float) -> tuple[LatentSystem, float]:
        """Return the fits without each fold at the best iteration, and their held-out loss.

        The folds stop together, so that the loss is hardly optimistic.
        """
        parameters, stall_count = self._system.parameters, 0
        best = self._compute_loss(), parameters.copy(), self._priors.copy()
        for iteration in range(1, _MAX_ITERATION_COUNT + 1):
            for fold in range(FOLD_COUNT):
                self._take_step(fold, self._data.folds != fold)
            # A copied fit has seen the held-out rows, so it is not scored before it has moved.
            if iteration % _MIGRATION_INTERVAL == 0 and self._migrate_fits():
                stall_count = 0
            elif (loss := self._compute_loss()) < (1 - _MIN_GAIN) * best[0]:
                best, stall_count = (loss, parameters.copy(), self._priors.copy()), 0
                self._best_iteration = iteration
            else:
                stall_count += 1
            if stall_count > _MAX_STALL_COUNT or self.cost > max_cost:
                break
        loss, parameters[:], self._priors = best
        return self._copy_system(), loss

    def fit_all_rows(self, full_data: LatentData | None) -> LatentSystem:
        """Continue from the result of `fit_folds`, and end with one step on any `full_data`."""
        self._dampings, self._errors = [_FINAL_DAMPING] * FOLD_COUNT, self._compute_fold_errors()
        self._take_final_steps(min(self._best_iteration, _MAX_FINAL_ITERATION_COUNT))
        if full_data is None:
            return self._copy_system()
        trainer = LatentTrainer(full_data, self._system, self._stds)
        trainer._priors, trainer._dampings = self._priors, self._dampings
        trainer._take_final_steps(1)
        return trainer._copy_system()

    def _take_final_steps(self, count: int) -> None:
        for fold in range(FOLD_COUNT):
            for _ in range(count):
                self._take_step(fold, self._data.is_labelled)

    def _simulate(self, fold: int) -> tuple[Array, Array]:
        data, state = self._data, np.zeros(len(self._system.modes) + 1)
        arrays = data.inputs, data.elapsed, data.targets, self._jacobian[:0]
        return simulate_system(self._system, fold, state, *arrays)

    def _linearize(self, fold: int, weights: Array) -> NormalEquations:
        """Of the weighted errors. The state continues across blocks, but its derivatives do not."""
        data, state = self._data, np.zeros(len(self._system.modes) + 1)
        equations = NormalEquations()
        for start in range(0, len(weights), _BLOCK_LENGTH):
            rows = slice(start, start + _BLOCK_LENGTH)
            arrays = data.inputs[rows], data.elapsed[rows], weights[rows], self._jacobian
            simulate_system(self._system, fold, state, *arrays)
            residuals = as_float32((self._errors[fold, rows] * weights[rows])[weights[rows] != 0])
            equations.add_rows(self._jacobian[: len(residuals)], residuals)  # type: ignore[arg-type]
        return equations

    def _compute_fold_errors(self) -> Array:
        return np.array(list(map(self._compute_errors, range(FOLD_COUNT))))

    def _compute_errors(self, fold: int) -> Array:
        errors = self._data.targets - self._simulate(fold)[0]
        return np.where(self._data.is_labelled[:, None], errors, 0.0)

    # A step that overflows has a NaN loss, and is rejected.
    @np.errstate(over="ignore", invalid="ignore")
    def _take_step(self, fold: int, is_used: Mask) -> None:
        """One damped Gauss-Newton step on the negative log posterior, in prior deviations."""
        parameters, stds = self._system.parameters[fold], self._stds
        weights = _compute_weights(self._data, self._errors[fold], is_used & self._data.is_labelled)
        equations, start = self._linearize(fold, weights), parameters.copy()
        offsets, gram = (start - self._priors[fold]) / stds, equations.gram * np.outer(stds, stds)
        gradient, scale = equations.moment * stds - offsets, gram.diagonal().mean()
        loss = np.square(self._errors[fold] * weights).sum() + offsets @ offsets
        gram.flat[:: len(gram) + 1] += 1 + _ROUNDING_JITTER * gram.diagonal()
        row_cost = (
            _ROW_COST + _PARAMETER_COST * len(stds) + _GRAM_COST * weights.shape[1] * gram.size
        )
        self.cost += 1e-9 * row_cost * (len(weights) + len(stds))
        for _ in range(_MAX_TRIAL_COUNT):
            ridges = np.array([self._dampings[fold] * scale])
            step = solve_ridge_path(gram, gradient, np.eye(len(gram)), ridges)[0]
            parameters[:] = start + step * stds
            errors = self._compute_errors(fold)
            if np.square(errors * weights).sum() + np.square(offsets + step).sum() < loss:
                self._errors[fold] = errors
                self._dampings[fold] /= _DAMPING_FACTOR
                return
            self._dampings[fold] *= _DAMPING_FACTOR
        parameters[:] = start

    def _compute_log_errors(self, is_used: Mask) -> Array:
        """Each fit's, on the settled rows among `is_used`; 0 if there are none."""
        errors = self._errors[:, is_used & self._data.is_settled]
        variances = np.square(errors).sum(axis=1) / max(errors.shape[1], 1)
        return np.log(variances + _MIN_VARIANCE).mean(axis=1)

    def _compute_loss(self) -> float:
        """The geometric mean, so that a fold that needs extrapolation does not decide."""
        folds = self._data.folds
        scored = np.unique(folds[self._data.is_settled])
        return float(np.exp(np.mean([self._compute_log_errors(folds == k)[k] for k in scored])))

    def _migrate_fits(self) -> bool:
        errors = np.array(
            [self._compute_log_errors(self._data.folds != k) for k in range(FOLD_COUNT)]
        )
        is_behind = errors.diagonal() - errors.min(axis=1) > np.log(_MIGRATION_RATIO)
        sources = errors.argmin(axis=1)[is_behind]
        for array in self._system.parameters, self._priors, self._errors:
            array[is_behind] = array[sources]
        return bool(is_behind.any())

    def _copy_system(self) -> LatentSystem:
        """With limits around the projections' ranges."""
        projections = np.array([self._simulate(fold)[1] for fold in range(FOLD_COUNT)])
        ranges = np.stack([projections.min(axis=1), projections.max(axis=1)], axis=1)
        centres, limits = ranges.mean(axis=1, keepdims=True), self._system.limits
        ranges = (centres + _EXTRAPOLATION_RATIO * (ranges - centres)).clip(
            limits[:, :1], limits[:, 1:]
        )
        return self._system._replace(limits=ranges, parameters=self._system.parameters.copy())


def _compute_weights(data: LatentData, errors: Array, is_used: Mask) -> Array:
    """The inverse deviation of each error, reduced by the errors' autocorrelation.

    The variance falls with the age, so that an unknown initial state does not dominate the fit.
    """
    bins = data.age_bins[is_used]
    counts = np.bincount(bins, minlength=data.age_bins.max() + 1).clip(1)
    sums = [np.bincount(bins, column**2, len(counts)) for column in errors[is_used].T]
    variances = np.maximum.accumulate((sums / counts)[:, ::-1], axis=1)[:, ::-1] + _MIN_VARIANCE
    weights = is_used[:, None] / np.sqrt(variances.T[data.age_bins])
    return weights / np.sqrt(compute_correlation_times((errors * weights)[is_used]))
