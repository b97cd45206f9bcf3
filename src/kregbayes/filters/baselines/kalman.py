"""filterpy's Kalman filter, on a linear model that is fitted to the recordings."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
lazy from filterpy.kalman import predict, rts_smoother, update

from kregbayes.errors import InputError
from kregbayes.filters.base import Progress
from kregbayes.filters.baselines.clock import StepClock
from kregbayes.filters.baselines.gaussian import GaussianFilter, Moments
from kregbayes.filters.baselines.linear import (
    NOISE_FLOOR,
    LinearObservationModel,
    LinearTransitionModel,
    Standardizer,
)
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.quaternions.filter import QuaternionFilter
from kregbayes.filters.sentinels import CODES
from kregbayes.filters.sequences import SequenceData
from kregbayes.inference.arrays import Array, Mask
from kregbayes.inference.embedding import Embedding
from kregbayes.inference.gaussian import compute_square_root
from kregbayes.storage import stored_as

MAX_CHANNELS = 5000
"""The observation noise covariance is dense: 200 MB at this size."""
_BLOCKS_PER_AXIS = 10
"""An image becomes 100 channels, whose covariance a few hundred rows can estimate."""
_UNFAMILIAR_MARGIN = 1.0
"""As a fraction of a channel's training range. A linear model can extrapolate, so it is wide."""


@stored_as("kalman_filter")
@dataclass(kw_only=True, eq=False)
class KalmanFilter(QuaternionFilter, GaussianFilter[LinearTransitionModel]):
    """The linear baseline. Its transition and observation models are fitted by least squares.

    The state is standardised, and an angle is encoded as its cosine and sine, in which a constant
    rotation is linear.

    Attributes:
        frame_shape: (height, width) if each observation is a flattened image, which is then
            downsampled to the means of 10 × 10 blocks.
    """

    frame_shape: tuple[int, int] | None = None

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.frame_shape is None:
            return
        sizes = list(self.frame_shape) if np.iterable(self.frame_shape) else []
        are_positive = all(isinstance(size, Integral) and int(size) > 0 for size in sizes)
        if len(sizes) != 2 or not are_positive:
            raise InputError(
                f"frame_shape must be two positive integers, not {self.frame_shape!r}."
            )

    def _fit(self, sequences: list[SequenceData]) -> None:
        self._check_channel_count()
        states = self._encode_angles(
            np.vstack([sequence.states for sequence in sequences if sequence.states is not None])
        )
        observations = np.vstack(
            [self._downsample_frames(sequence.observations) for sequence in sequences]
        )
        controls = np.vstack([sequence.controls for sequence in sequences])
        elapsed = np.concatenate([np.r_[np.nan, sequence.elapsed[1:]] for sequence in sequences])
        self.state_standardizer_ = Standardizer.fit(states)
        self.observation_standardizer_ = Standardizer.fit(observations)
        self.control_standardizer_ = Standardizer.fit(controls)
        states, inputs = self.state_standardizer_.transform(states), self._encode_controls(controls)
        self.transition_model_ = LinearTransitionModel.fit(states, inputs, elapsed)
        self.observation_model_ = LinearObservationModel.fit(
            states, inputs, self.observation_standardizer_.transform(observations)
        )
        self.initial_moments_ = _compute_sample_moments(
            Embedding(states[~np.isnan(states).any(axis=1)])
        )
        low, high = np.fmin.reduce(observations), np.fmax.reduce(observations)
        margin = np.where(
            self.observation_model_.is_informative, _UNFAMILIAR_MARGIN * (high - low), np.inf
        )
        self.observation_bounds_ = low - margin, high + margin

    def _compute_initial_moments(self, initial: Embedding | None) -> Moments:
        if initial is None:
            return self.initial_moments_
        points = self.state_standardizer_.transform(self._encode_angles(initial.points))
        return _compute_sample_moments(Embedding(points, initial.weights))

    def _plan_steps(
        self, elapsed: float, clock: StepClock
    ) -> tuple[list[LinearTransitionModel], StepClock]:
        return [self.transition_model_.scale_time_step(elapsed)], clock

    def _predict(self, step: LinearTransitionModel, moments: Moments, inputs: Array) -> Moments:
        return predict(
            *moments, step.transition_matrix, step.noise_covariance, inputs, step.input_matrix
        )

    def _update(self, moments: Moments, observation: Array, inputs: Array) -> tuple[Moments, bool]:
        channels = self._downsample_frames(observation[None])[0]
        low, high = self.observation_bounds_
        if is_unfamiliar := bool(((channels < low) | (channels > high)).any()):
            channels = np.where(_find_codes(channels, low, high), np.nan, channels)
        standardized = self.observation_standardizer_.transform(channels)
        whitened, matrix = self.observation_model_.whiten_observation(standardized, inputs)
        if len(whitened):
            moments = update(*moments, whitened, np.eye(len(whitened)), matrix)
        return moments, is_unfamiliar

    def _smooth(
        self, sequence: SequenceData, initial: Embedding | None, progress: Progress
    ) -> Estimates:
        belief, dimension = self._begin(initial), len(self.transition_model_.transition_matrix)
        estimates = Estimates.allocate(len(sequence), self.layout_.states.width)
        filtered = Estimates.allocate(len(sequence), dimension)
        for row, observation in enumerate(sequence.observations):
            estimates[row] = belief.advance(
                observation, sequence.controls[row], sequence.elapsed[row], None
            )
            filtered[row] = Estimates(*belief.moments)
            progress(1)
        steps = [
            self.transition_model_.scale_time_step(elapsed) for elapsed in sequence.elapsed[1:]
        ]
        # filterpy's smoother takes no inputs, so their forced response is subtracted and restored.
        inputs = self._encode_controls(sequence.controls[1:])
        response = np.zeros((len(sequence), dimension))
        for row, step in enumerate(steps):
            response[row + 1] = (
                step.transition_matrix @ response[row] + step.input_matrix @ inputs[row]
            )
        means, covariances, *_ = rts_smoother(
            filtered.mean - response,
            filtered.covariance,
            [step.transition_matrix for step in steps],
            [step.noise_covariance for step in steps],
        )
        for row, moments in enumerate(zip(means + response, covariances, strict=True)):
            estimates.mean[row], estimates.covariance[row] = self._decode_moments(*moments)
        return estimates

    def _check_channel_count(self) -> None:
        column_count, shape = self.layout_.observations.width, self.frame_shape
        if shape is None and column_count > MAX_CHANNELS:
            raise InputError(
                f"KalmanFilter takes at most {MAX_CHANNELS:,} observation columns, not "
                f"{column_count:,}. If they are the pixels of an image, set frame_shape."
            )
        if shape is not None and np.prod(shape) != column_count:
            raise InputError(
                f"frame_shape {shape} does not match the {column_count} observation columns."
            )

    def _downsample_frames(self, observations: Array) -> Array:
        """Return the block means of (T, m) `observations`, if `frame_shape` is set."""
        if self.frame_shape is None:
            return observations
        frames = observations.reshape(-1, *self.frame_shape)
        for axis, size in enumerate(self.frame_shape, start=1):
            edges = np.linspace(0, size, min(size, _BLOCKS_PER_AXIS) + 1).astype(int)
            sums = np.add.reduceat(frames, edges[:-1], axis=axis)
            frames = sums / np.expand_dims(np.diff(edges), (0, 3 - axis))
        return frames.reshape(len(observations), -1)

    def _encode_controls(self, controls: Array) -> Array:
        """Return the standardised `controls`, and a constant 1 for the intercept."""
        constant = np.ones((*controls.shape[:-1], 1))
        return np.concatenate([self.control_standardizer_.transform(controls), constant], axis=-1)

    def _encode_angles(self, states: Array) -> Array:
        """Replace each angle by its cosine, and append its sine."""
        periods = self.layout_.periods
        radians = 2 * np.pi * states[:, periods > 0] / periods[periods > 0]
        encoded = np.hstack([states, np.sin(radians)])
        encoded[:, np.flatnonzero(periods)] = np.cos(radians)
        return encoded

    def _clip_mean(self, mean: Array, bounds: Array) -> Array:
        # An angle has no bounds, so neither have its cosine and sine.
        unbounded = np.tile([[-np.inf], [np.inf]], len(mean) - bounds.shape[1])
        return mean.clip(*self.state_standardizer_.transform(np.hstack([bounds, unbounded])))

    def _decode_moments(self, mean: Array, covariance: Array) -> Moments:
        """Undo the standardisation, and recover each angle by the delta method."""
        layout, standardizer = self.layout_, self.state_standardizer_
        dimension, encoded = layout.states.width, standardizer.mean + standardizer.std * mean
        state = encoded[:dimension].copy()
        jacobian = np.diag(standardizer.std)[:dimension].copy()
        for sine, (cosine, period) in enumerate(layout.angle_columns.items(), start=dimension):
            angle, pair = np.arctan2(encoded[sine], encoded[cosine]), [cosine, sine]
            tangent = np.array([-np.sin(angle), np.cos(angle)]) * standardizer.std[pair]
            tangential_std = np.sqrt(max(tangent @ covariance[np.ix_(pair, pair)] @ tangent, 0))
            # The angle's standard deviation is at most that of a uniform angle, π / √3.
            radius = max(np.hypot(*encoded[pair]), tangential_std * np.sqrt(3) / np.pi, NOISE_FLOOR)
            state[cosine] = angle * period / (2 * np.pi)
            jacobian[cosine, pair] = tangent / radius * period / (2 * np.pi)
        root = jacobian @ compute_square_root(covariance)
        return layout.wrap_angles(state), root @ root.T


def _find_codes(channels: Array, low: Array, high: Array) -> Mask:
    """Mark the sentinels that training did not have. `low` and `high` include the margin."""
    distances = np.maximum(low - channels, channels - high)
    return np.isin(channels, CODES) & (distances > (high - low) / (1 + 2 * _UNFAMILIAR_MARGIN))


def _compute_sample_moments(sample: Embedding) -> Moments:
    return sample.mean(), sample.covariance() + NOISE_FLOOR * np.eye(sample.points.shape[1])
