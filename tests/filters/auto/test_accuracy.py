"""`AutoFilter` on the features of real recordings, each against a reference value."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.speed import peers
from benchmarks.speed.measuring import compute_angle_mse
from benchmarks.systems import SYSTEMS
from kregbayes import AutoFilter, Embedding, Hints, InputError, KalmanFilter
from kregbayes.filters.particles.member import run_particle_filter
from tests.systems import TURN, compute_angle_errors, compute_mse, simulate_spiral, simulate_toy

STATES, OBSERVATIONS, CONTROLS = simulate_spiral(1500, seed=0, push=0.5)
TRUE_STATES, TEST_OBSERVATIONS, TEST_CONTROLS = simulate_spiral(400, seed=1, push=0.5)
# The system is linear and Gaussian, so a Kalman filter fitted on many rows is the optimum.
OPTIMAL = KalmanFilter().fit(*simulate_spiral(20_000, seed=2, push=0.5))


@cache
def fit_model():
    return AutoFilter().fit(STATES, OBSERVATIONS, CONTROLS)


def compute_coverage(estimates, true_states):
    lower, upper = estimates.interval(0.9)
    return np.mean((lower < true_states) & (true_states < upper))


def mask_observations(rows, columns=slice(None)):
    observations = TEST_OBSERVATIONS.copy()
    observations[rows, columns] = np.nan
    return observations


@pytest.mark.parametrize(
    "observations",
    [
        TEST_OBSERVATIONS,
        mask_observations(slice(None, None, 2)),
        mask_observations(slice(None), 0),
        mask_observations(slice(30)),
        np.where(
            np.random.default_rng(0).random(TEST_OBSERVATIONS.shape) < 0.5,
            np.nan,
            TEST_OBSERVATIONS,
        ),
    ],
    ids=["nothing", "rows", "a channel", "the first rows", "cells"],
)
@pytest.mark.parametrize("method", ["filter", "smooth"])
def test_mse_is_within_15_percent_of_kalman_with_missing_observations(method, observations):
    estimates, optimal = (
        getattr(m, method)(observations, TEST_CONTROLS) for m in (fit_model(), OPTIMAL)
    )
    assert compute_mse(estimates, TRUE_STATES) < 1.15 * compute_mse(optimal, TRUE_STATES)
    assert 0.84 < compute_coverage(estimates, TRUE_STATES) < 0.96


def test_std_in_long_gap_is_within_25_percent_of_kalman():
    observations = mask_observations(slice(100, 200))
    estimates, optimal = (m.filter(observations, TEST_CONTROLS) for m in (fit_model(), OPTIMAL))
    np.testing.assert_allclose(
        estimates.std[[99, 105, 199]], optimal.std[[99, 105, 199]], rtol=0.25
    )
    assert compute_mse(estimates[200:], TRUE_STATES[200:]) < 1.15 * compute_mse(
        optimal[200:], TRUE_STATES[200:]
    )


def test_a_forecast_follows_the_controls():
    streams = fit_model().start(), OPTIMAL.start()
    for stream in streams:
        for row in range(50):
            stream.step(TEST_OBSERVATIONS[row], TEST_CONTROLS[row])
    forecast, optimal = (stream.forecast(8, np.ones(8)) for stream in streams)
    assert np.abs(optimal.mean).max() > 1.5
    np.testing.assert_allclose(forecast.mean, optimal.mean, atol=0.4)


@pytest.mark.parametrize("value", [8.0, 1e9])
def test_an_outlier_is_flagged_and_costs_only_a_few_steps(value):
    observations = TEST_OBSERVATIONS.copy()
    observations[100, 1] += value
    estimates, clean = (
        fit_model().filter(rows, TEST_CONTROLS) for rows in (observations, TEST_OBSERVATIONS)
    )
    assert estimates.unfamiliar[100]
    assert clean.unfamiliar.mean() < 0.02
    assert clean.lost.mean() < 0.01
    assert np.abs(estimates.mean[100] - clean.mean[100]).max() < 1.5
    assert np.abs(estimates.mean[105:120] - clean.mean[105:120]).max() < 0.2


@pytest.mark.extended
def test_training_outliers_keep_mse_within_15_percent_of_kalman():
    observations = OBSERVATIONS.copy()
    observations[[200, 700, 900], [0, 1, 1]] = 1e6, -9999, 1e6
    estimates = (
        AutoFilter().fit(STATES, observations, CONTROLS).filter(TEST_OBSERVATIONS, TEST_CONTROLS)
    )
    assert compute_mse(estimates, TRUE_STATES) < 1.15 * compute_mse(
        OPTIMAL.filter(TEST_OBSERVATIONS, TEST_CONTROLS), TRUE_STATES
    )


def simulate_integrator(rows, seed, steps=None):
    """A level that its control moves exactly, behind a noisy sensor."""
    rng = np.random.default_rng(seed)
    steps = np.ones(rows) if steps is None else rng.choice(steps, rows)
    flow = rng.normal(0, 0.05, rows)
    level = rng.uniform(-3, 3) + np.cumsum(flow * steps)
    return level[:, None], level + rng.normal(0, 0.3, rows), flow, np.cumsum(steps)


@cache
def fit_integrator():
    sequences = [
        simulate_integrator(rows, seed, [0.5, 1, 3]) for seed, rows in enumerate([1, 2, *[80] * 20])
    ]
    return AutoFilter().fit(*map(list, zip(*sequences, strict=True)))


def test_controls_are_integrated_over_uneven_steps():
    level, *inputs = simulate_integrator(300, 100, [0.5, 1, 3, 6])
    errors = fit_integrator().filter(*inputs).mean - level
    # The mean of 100 observations is off by 0.03; ignoring the steps would cost several times that.
    assert np.sqrt(np.mean(errors[100:] ** 2)) < 0.06


def test_a_lost_filter_recovers():
    level, observations, flow, times = simulate_integrator(200, 101)
    jump = np.where(np.arange(200) < 100, -2 - level[0], 2 - level[0])
    estimates = fit_integrator().filter(observations + jump, flow, times)
    errors = np.abs(estimates.mean[:, 0] - level[:, 0] - jump)
    assert errors[115:].max() < 0.3
    assert estimates.lost[100:110].any()
    assert not estimates.lost[:100].any()


def test_initial_prior_is_used():
    level, *inputs = simulate_integrator(10, 102)
    estimates = fit_integrator().filter(*inputs, initial=level[0])
    assert np.abs(estimates.mean - level).max() < 0.05
    bimodal = Embedding(np.vstack([level[0], level[0] - 3 * np.sign(level[0])]))
    assert np.abs(fit_integrator().filter(*inputs, initial=bimodal).mean - level)[2:].max() < 0.2


@pytest.mark.extended
def test_an_angle_is_tracked_across_the_wrap():
    (angles, observations), (true_states, test_observations) = (
        simulate_toy(1000, 0),
        simulate_toy(1500, 1),
    )
    model = AutoFilter(periods={0: 360}).fit(np.degrees(angles), observations)
    estimates = model.filter(test_observations)
    estimates.mean[:] = np.radians(estimates.mean)
    assert estimates.mean.min() >= 0 and estimates.mean.max() < TURN
    optimal = peers.run_bootstrap_filter(
        2000, test_observations
    )  # the first rows are ambiguous even for this filter
    errors = compute_angle_errors(estimates, true_states)[5:]
    assert np.mean(errors**2) < 1.15 * compute_angle_mse(optimal[5:], true_states[5:])


@pytest.mark.extended
@pytest.mark.parametrize("name", ["growth", "heavy_tails", "volatility"])
def test_mse_is_within_20_percent_of_particle_filter_with_true_equations(name):
    system = SYSTEMS[name]
    states, observations, controls = system.simulate(2000, seed=0)
    true_states, test_observations, test_controls = system.simulate(700, seed=1)
    optimal = np.mean(
        (system.particle_filter(test_observations, test_controls, seed=2) - true_states) ** 2
    )
    extras = [[result] if result.size else [] for result in (controls, test_controls)]
    estimates = (
        AutoFilter().fit(states, observations, *extras[0]).filter(test_observations, *extras[1])
    )
    assert compute_mse(estimates, true_states) < 1.2 * optimal


# A particle filter with the true equations has 0.98 and 0.52 of the linear filter's error.
@pytest.mark.extended
@pytest.mark.parametrize(("tuning_std", "max_ratio"), [(0.4, 1.03), (0.7, 0.9)])
def test_counts_are_recognised_in_any_unit(tuning_std, max_ratio):
    def simulate_counts(states, seed):
        rates = np.exp(states @ np.random.default_rng(0).normal(0, tuning_std, (2, 12)) - 1)
        return np.random.default_rng(seed).poisson(rates) / 0.2 + 3

    model = AutoFilter().fit(STATES[:800], simulate_counts(STATES[:800], 1))
    linear = KalmanFilter().fit(STATES[:800], simulate_counts(STATES[:800], 1))
    assert model.choices_["count_channel_count"] >= 10
    test_observations = simulate_counts(TRUE_STATES, 2)
    assert compute_mse(model.filter(test_observations), TRUE_STATES) < max_ratio * compute_mse(
        linear.filter(test_observations), TRUE_STATES
    )


@pytest.mark.extended
def test_wide_observations_are_reduced_and_may_have_gaps():
    def simulate_wide(states, seed):
        clean = states @ np.random.default_rng(0).normal(size=(2, 400))
        return clean + np.random.default_rng(seed).normal(0, 3, clean.shape)

    model = AutoFilter().fit(STATES[:600], simulate_wide(STATES[:600], 1))
    test_observations = simulate_wide(TRUE_STATES[:100], 2)
    assert compute_mse(model.filter(test_observations), TRUE_STATES[:100]) < 1.5 * 3**2 / 400
    test_observations[:, ::2], test_observations[50] = np.nan, np.nan
    assert compute_mse(model.filter(test_observations), TRUE_STATES[:100]) < 1.7 * 3**2 / 200


def add_noise(states, size, seed):
    return states + np.random.default_rng(seed).normal(0, size, states.shape)


@pytest.mark.extended
def test_hint_variance_is_fitted_for_each_column():
    sizes = [0.05, 5.0]
    model = AutoFilter().fit(STATES, OBSERVATIONS, CONTROLS, hints=add_noise(STATES, sizes, 0))
    hinted = model.filter(TEST_OBSERVATIONS, TEST_CONTROLS, hints=add_noise(TRUE_STATES, sizes, 1))
    errors, unhinted = (
        np.mean((result.mean - TRUE_STATES) ** 2, axis=0)
        for result in (hinted, model.filter(TEST_OBSERVATIONS, TEST_CONTROLS))
    )
    assert errors[0] < 1.5 * 0.05**2
    assert errors[1] < unhinted[1]


def test_partial_hints_reduce_error_without_training_hints():
    hints = np.column_stack([TRUE_STATES[:, 0], np.full(400, np.nan)])
    hinted, unhinted = (
        fit_model().filter(TEST_OBSERVATIONS, TEST_CONTROLS, hints=result)
        for result in (hints, None)
    )
    errors = [np.mean((result.mean - TRUE_STATES) ** 2, axis=0) for result in (hinted, unhinted)]
    assert errors[0][0] < 0.4 * errors[1][0]
    assert errors[0][1] < errors[1][1]


def test_drifting_hints_are_downweighted():
    drifting = TRUE_STATES + np.cumsum(add_noise(0 * TRUE_STATES, 0.3, 0), axis=0) + 3
    hinted, unhinted = (
        fit_model().filter(TEST_OBSERVATIONS, TEST_CONTROLS, hints=result)
        for result in (drifting, None)
    )
    assert compute_mse(hinted, TRUE_STATES) < 1.25 * compute_mse(unhinted, TRUE_STATES)


def test_hint_effect_depends_on_weight_and_observation_kernel():
    def estimate_with_hint(hint):
        return fit_model().start().step(TEST_OBSERVATIONS[0], TEST_CONTROLS[0], hint=hint).mean

    unhinted = estimate_with_hint(None)
    target = unhinted + 0.5
    np.testing.assert_allclose(
        estimate_with_hint(Hints(target, TEST_OBSERVATIONS[0])),
        estimate_with_hint(target),
        atol=1e-3,
    )
    np.testing.assert_allclose(
        estimate_with_hint(Hints(target, TEST_OBSERVATIONS[0], 1e4)), target, atol=0.05
    )
    np.testing.assert_array_equal(
        estimate_with_hint(Hints(target, TEST_OBSERVATIONS[0], 0)), unhinted
    )
    np.testing.assert_allclose(
        estimate_with_hint(Hints(target, TEST_OBSERVATIONS[0] + 6)), unhinted, atol=0.02
    )


def test_the_posterior_has_the_estimates_moments():
    stream = fit_model().start()
    for row in range(20):
        estimate = stream.step(TEST_OBSERVATIONS[row], TEST_CONTROLS[row])
    np.testing.assert_allclose(stream.posterior.mean(), estimate.mean, atol=1e-4)
    variances = stream.posterior.covariance().diagonal()
    np.testing.assert_allclose(variances, estimate.std**2, rtol=1e-3)


def test_seed_determines_estimates():
    first, repeated, other = (
        AutoFilter(seed=seed).fit(STATES[:100], OBSERVATIONS[:100]) for seed in (3, 3, 4)
    )
    assert first.choices_ == repeated.choices_
    np.testing.assert_array_equal(
        first.filter(TEST_OBSERVATIONS[:50]).mean, repeated.filter(TEST_OBSERVATIONS[:50]).mean
    )
    assert (
        first.filter(TEST_OBSERVATIONS[:50]).mean != other.filter(TEST_OBSERVATIONS[:50]).mean
    ).any()


def test_choices_are_scalars_and_held_out_nmse_predicts_test_nmse():
    choices = fit_model().choices_
    assert all(type(value) in (int, float, str) for value in choices.values())
    squares = np.mean(
        (fit_model().filter(TEST_OBSERVATIONS, TEST_CONTROLS).mean - TRUE_STATES) ** 2, axis=0
    )
    expected = np.mean(squares / STATES.var(axis=0))
    assert choices["held_out_nmse.mixture"] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("rows", "max_ratio"), [(10, 0.8), (20, 0.5), (40, 0.5)])
def test_mse_ratio_to_constant_on_small_training_sets(rows, max_ratio):
    estimates = AutoFilter().fit(STATES[:rows], OBSERVATIONS[:rows]).filter(TEST_OBSERVATIONS)
    assert compute_mse(estimates, TRUE_STATES) < max_ratio * np.mean(
        (TRUE_STATES - STATES[:rows].mean(axis=0)) ** 2
    )


@pytest.mark.parametrize("seed", [0, 1, 2])  # on the last, the search selects shrinkage
def test_a_state_may_leave_the_range_of_training(seed):
    walk = np.cumsum(np.random.default_rng(seed).normal(0, 0.3, 1200)) + np.arange(1200) * 0.05
    observations = add_noise(walk, 1.0, seed + 1)
    estimates = AutoFilter().fit(walk[:600], observations[:600]).filter(observations[600:])
    assert compute_mse(estimates, walk[600:, None]) < 0.6


@pytest.mark.parametrize(
    ("model", "observations", "message"),
    [
        (AutoFilter(seed=-1), OBSERVATIONS, "seed must be a non-negative integer"),
        (AutoFilter(), np.ones(1500), "Every observation column is constant"),
    ],
)
def test_invalid_input_raises_error_that_names_the_cause(model, observations, message):
    with pytest.raises(InputError, match=message):
        model.fit(STATES, observations)


@pytest.mark.extended
def test_particle_filter_has_one_compiled_specialisation():
    fit_model().smooth(np.asfortranarray(TEST_OBSERVATIONS[:5]), TEST_CONTROLS[:5])
    fit_integrator().filter(*simulate_integrator(3, 0)[1:])
    assert len(run_particle_filter.signatures) == 1


@pytest.mark.extended
def test_second_stage_learns_history_of_nonlinear_feature():
    def simulate_recording(rows, seed):
        """A leaky sum of the product of two channels, which their moving averages omit."""
        channels = np.random.default_rng(seed).normal(size=(rows, 2))
        return lfilter([1.0], [1.0, -0.8], np.tanh(channels.prod(axis=1)))[:, None], channels

    model, (true_states, test_observations) = (
        AutoFilter().fit(*simulate_recording(2000, 0)),
        simulate_recording(400, 1),
    )
    assert model.choices_["second_stage_weight"] > 0.5
    assert compute_mse(model.filter(test_observations), true_states) < 0.1 * true_states.var()


def test_intervals_widen_when_a_sensor_drifts():
    drifted, clean = (
        fit_model().filter(rows, TEST_CONTROLS)
        for rows in (TEST_OBSERVATIONS + np.array([0, 0, 3]), TEST_OBSERVATIONS)
    )
    assert drifted.std[100:].mean() > 1.5 * clean.std[100:].mean()


def test_first_rows_are_not_scored_as_drift():
    sequences = [TEST_OBSERVATIONS[start : start + 20] for start in range(0, 400, 20)]
    controls = [TEST_CONTROLS[start : start + 20] for start in range(0, 400, 20)]
    result, optimal = (
        [e.std[3:] for e in m.filter(sequences, controls)] for m in (fit_model(), OPTIMAL)
    )
    assert np.mean(result) == pytest.approx(np.mean(optimal), rel=0.15)
