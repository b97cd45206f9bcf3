import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from kregbayes import KalmanFilter, load
from kregbayes.errors import InputError

F = np.array([[0.9, 0.2], [-0.2, 0.8]])
H = np.array([[1.0, 0.0], [0.5, -1.0], [0.3, 0.3]])


def simulate_linear_system(row_count, seed):
    rng = np.random.default_rng(seed)
    controls, states = rng.normal(size=(row_count, 1)), np.zeros((row_count, 2))
    for row in range(1, row_count):
        forcing = np.array([0.5, 0]) * controls[row] + [1, -2]
        states[row] = F @ states[row - 1] + forcing + rng.normal(0, 0.3, 2)
    return states, states @ H.T + 5 + rng.normal(0, 0.5, (row_count, 3)), controls


TRAIN = simulate_linear_system(3000, 0)
STATES, OBSERVATIONS, CONTROLS = (values[50:] for values in simulate_linear_system(350, 1))


@pytest.fixture(scope="module")
def model():
    return KalmanFilter().fit(*TRAIN, times=np.arange(3000))


def compute_joint_prior(model, inputs):
    """Return the mean and covariance of all rows' standardised states, concatenated."""
    transition, row_count = model.transition_model_, len(inputs)
    powers = [np.linalg.matrix_power(transition.transition_matrix, t) for t in range(row_count)]
    propagator = np.block(
        [[powers[max(t - s, 0)] * (s <= t) for s in range(row_count)] for t in range(row_count)]
    )
    initial_mean, initial_covariance = model.initial_moments_
    mean = np.r_[initial_mean, (inputs[1:] @ transition.input_matrix.T).ravel()]
    covariance = block_diag(initial_covariance, *[transition.noise_covariance] * (row_count - 1))
    return propagator @ mean, propagator @ covariance @ propagator.T


def condition_joint_gaussian(model, observations, controls):
    """Return every row's state moments given all observations, from the joint Gaussian."""
    observation_model, row_count = model.observation_model_, len(observations)
    inputs = np.c_[model.control_standardizer_.transform(controls), np.ones(row_count)]
    mean, prior = compute_joint_prior(model, inputs)
    standardized = model.observation_standardizer_.transform(observations)
    residuals = (standardized - inputs @ observation_model.input_matrix.T).ravel()
    is_observed = ~np.isnan(residuals)
    matrix = np.kron(np.eye(row_count), observation_model.observation_matrix)[is_observed]
    noise = np.kron(np.eye(row_count), observation_model.noise_covariance)
    innovation_covariance = matrix @ prior @ matrix.T + noise[np.ix_(is_observed, is_observed)]
    gain = prior @ matrix.T @ np.linalg.inv(innovation_covariance)
    mean = mean + gain @ (residuals[is_observed] - matrix @ mean)
    covariance = prior - gain @ matrix @ prior
    offset, std = model.state_standardizer_.mean, model.state_standardizer_.std
    blocks = np.einsum("titj->tij", covariance.reshape(row_count, 2, row_count, 2))
    return offset + std * mean.reshape(row_count, 2), blocks * np.outer(std, std)


def test_filter_and_smoother_equal_conditioning_of_the_joint_gaussian(model):
    observations, controls = OBSERVATIONS[:8].copy(), CONTROLS[:8]
    observations[2], observations[4, 1:], observations[5, 0] = np.nan, np.nan, np.nan
    filtered, smoothed = (method(observations, controls) for method in (model.filter, model.smooth))
    for row in range(8):
        mean, covariance = condition_joint_gaussian(
            model, observations[: row + 1], controls[: row + 1]
        )
        assert_allclose(filtered.mean[row], mean[-1])
        assert_allclose(filtered.covariance[row], covariance[-1])
    assert_allclose(smoothed.mean, mean)
    assert_allclose(smoothed.covariance, covariance)


def test_least_squares_recovers_the_true_model_with_missing_values():
    states, observations, controls = (values.copy() for values in TRAIN)
    observations[np.random.default_rng(0).random(observations.shape) < 0.5] = np.nan
    states[::7] = np.nan
    model = KalmanFilter().fit(states, observations, controls)
    std = model.state_standardizer_.std
    assert_allclose(model.transition_model_.transition_matrix * std[:, None] / std, F, atol=0.02)
    matrix = (
        model.observation_model_.observation_matrix
        * model.observation_standardizer_.std[:, None]
        / std
    )
    assert_allclose(matrix, H, atol=0.04)
    true_states, *test_inputs = simulate_linear_system(4000, 2)
    lower, upper = model.filter(*test_inputs).interval(0.9)
    assert np.mean((lower < true_states) & (upper > true_states)) == pytest.approx(0.9, abs=0.025)


def test_long_time_step_equals_rows_without_observations(model):
    indices = np.r_[0:5, 16:20]
    observations, controls = np.full((20, 3), np.nan), np.ones((20, 1))
    observations[indices] = OBSERVATIONS[indices]
    for method in (model.filter, model.smooth):
        sparse, dense = (
            method(observations[indices], controls[indices], indices),
            method(observations, controls),
        )
        assert_allclose(sparse.mean, dense.mean[indices])
        assert_allclose(sparse.covariance, dense.covariance[indices])
    far = model.smooth(OBSERVATIONS[:3], CONTROLS[:3], [0, 0, 1e15])
    assert np.isfinite(far.covariance).all()


def test_irregular_steps_scale_the_transition():
    rng = np.random.default_rng(0)
    times = rng.uniform(0.5, 1.5, 500).cumsum()
    model = KalmanFilter().fit(3 * times, rng.normal(size=500), times=times)
    estimates = model.filter(np.full(3, np.nan), times=[0, 0.25, 10], initial=[100])
    assert_allclose(estimates.mean[:, 0], [100, 100.75, 130], rtol=1e-6)


def test_estimates_are_invariant_to_units_order_and_constant_channels(model):
    def transform_columns(observations):
        constant, empty = np.full(len(observations), 0.1), np.full(len(observations), np.nan)
        return np.c_[observations[:, ::-1] * [1e-9, 1, 1e9] + [0, 1e6, 0], constant, empty]

    scale, expected = np.array([1e12, 1e-12]), model.filter(OBSERVATIONS, CONTROLS)
    other = KalmanFilter().fit(TRAIN[0] * scale, transform_columns(TRAIN[1]), TRAIN[2] * 50 + 7)
    estimates = other.filter(transform_columns(OBSERVATIONS), CONTROLS * 50 + 7)
    assert_allclose(estimates.mean / scale, expected.mean, atol=1e-6)
    assert_allclose(estimates.std / scale, expected.std, rtol=1e-6)
    assert not estimates.unfamiliar.any()


def test_duplicated_columns_do_not_reduce_the_variance(model):
    duplicated = KalmanFilter().fit(*(np.hstack([values, values]) for values in TRAIN))
    estimates = duplicated.filter(np.tile(OBSERVATIONS, 2), np.tile(CONTROLS, 2))
    expected = model.filter(OBSERVATIONS, CONTROLS)
    assert_allclose(estimates.mean[:, 2:], expected.mean, atol=0.01)
    assert_allclose(estimates.std[:, 2:], expected.std, rtol=0.01)


def test_angle_is_tracked_across_the_period_boundary():
    rng = np.random.default_rng(0)
    degrees = (rng.normal(10, 2, 1500).cumsum() + 180) % 360 - 180
    observed = rng.normal(np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 0.2)
    model = KalmanFilter(periods={0: 360}).fit(degrees[:1000], observed[:1000])
    estimates = model.filter(observed[1000:])
    errors = (estimates.mean[:, 0] - degrees[1000:] + 180) % 360 - 180
    assert np.abs(estimates.mean).max() <= 180
    assert errors.std() < 5.5
    assert errors.std() == pytest.approx(estimates.std.mean(), rel=0.2)
    assert model.filter([[np.nan] * 2]).std[0, 0] == pytest.approx(360 / np.sqrt(12))


def test_images_are_downsampled_to_block_means():
    rng = np.random.default_rng(0)
    states = rng.normal(size=60)
    frames = states[:, None, None] * rng.normal(size=(20, 30)) + rng.normal(size=(60, 20, 30))
    blocks = frames.reshape(60, 10, 2, 10, 3).mean(axis=(2, 4)).reshape(60, -1)
    pixels = frames.reshape(60, -1)
    estimates = KalmanFilter(frame_shape=(20, 30)).fit(states, pixels).filter(pixels)
    assert_allclose(estimates.mean, KalmanFilter().fit(states, blocks).filter(blocks).mean)
    with pytest.raises(InputError, match="frame_shape"):
        KalmanFilter(frame_shape=(20, 20)).fit(states, pixels)


def test_reloaded_stream_equals_the_batch_and_flags_an_outlier(model, tmp_path):
    observations = OBSERVATIONS[:20].copy()
    observations[7, 0] = 1e4
    expected = model.filter(observations, CONTROLS[:20])
    model.save(tmp_path)
    stream = load(tmp_path).start()
    means = [stream.step(*row).mean for row in zip(observations, CONTROLS, strict=False)]
    assert_allclose(means, expected.mean)
    assert_allclose(stream.posterior.covariance(), expected.covariance[-1])
    assert_array_equal(np.flatnonzero(expected.unfamiliar), [7])


@settings(max_examples=150)
@example(
    seed=15, row_count=11, dimensions=(3, 11), scale=0, missing=0, is_exact=True, periods={0: 1.0}
)
@example(
    seed=651298,
    row_count=27,
    dimensions=(2, 11),
    scale=1e-30,
    missing=0.9,
    is_exact=True,
    periods=None,
)
@given(
    seed=st.integers(0, 10**6),
    row_count=st.integers(8, 40),
    dimensions=st.tuples(st.integers(1, 3), st.integers(1, 12)),
    scale=st.sampled_from([0, 1e-200, 1e-30, 1, 1e30, 1e90]),
    missing=st.sampled_from([0, 0.3, 0.9]),
    is_exact=st.booleans(),
    periods=st.sampled_from([None, {0: 1.0}]),
)
def test_degenerate_data_gives_finite_estimates_or_input_error(
    seed, row_count, dimensions, scale, missing, is_exact, periods
):
    rng = np.random.default_rng(seed)
    steps = (
        np.ones((row_count, dimensions[0]))
        if is_exact
        else rng.normal(size=(row_count, dimensions[0]))
    )
    states = steps.cumsum(axis=0) * rng.choice([scale, 1], dimensions[0])
    unscaled = states[:, :1] if is_exact else rng.normal(size=(row_count, dimensions[1]))
    observations = unscaled * rng.choice([scale, 1], dimensions[1])
    observations[rng.random(observations.shape) < missing] = np.nan
    times = rng.choice([0, 1, 1, 1.3, 1e3, 1e9], row_count).cumsum()
    try:
        model = KalmanFilter(periods=periods).fit(states, observations, times=times)
    except InputError as error:
        assert any(message in str(error) for message in ("Too little", "No train", "Values must"))
        return
    observations[row_count // 2] = 1e90
    for method in (model.filter, model.smooth):
        estimates = method(observations, times=times)
        assert np.isfinite(estimates.mean).all()
        std = np.where(estimates.std > 1e-140, estimates.std, 1)  # smaller ones underflow
        correlations = estimates.covariance / std[:, :, None] / std[:, None, :]
        assert np.linalg.eigvalsh(correlations).min() > -1e-6


def test_collinear_state_columns_give_a_bounded_transition_matrix():
    rng = np.random.default_rng(0)
    state = rng.normal(size=(30, 1))
    states = state + 1e-7 * rng.normal(size=(30, 2))
    model = KalmanFilter().fit(states, state + rng.normal(size=(30, 1)), times=np.arange(30))
    assert np.abs(model.transition_model_.transition_matrix).max() < 2
    assert np.abs(model.filter([0.0, 0.0], times=[0, 1000]).mean).max() < 1


@pytest.mark.parametrize("frame_shape", [(-1, -3), (1.0, 3.0), ("a", "b"), ([1], [1, 3]), 3])
def test_invalid_frame_shape_raises_input_error(frame_shape):
    with pytest.raises(InputError, match="frame_shape must be two positive integers"):
        KalmanFilter(frame_shape=frame_shape).fit(*TRAIN)
