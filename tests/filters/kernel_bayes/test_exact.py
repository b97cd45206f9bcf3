from functools import partial

import numpy as np
import pytest

from benchmarks import dense
from kregbayes import Embedding, Gaussian, Hints, KernelBayesFilter
from tests.systems import TURN, compute_angle_errors, compute_mse, simulate_spiral, simulate_toy

ANGLES, OBSERVATIONS = simulate_toy(500, seed=0)
TRUE_ANGLES, TEST_OBSERVATIONS = simulate_toy(400, seed=1)
NARROW_KERNELS = {"state_kernel": Gaussian(0.3), "observation_kernel": Gaussian(0.5)}


def create_filter(method="pkbr", **parameters):
    """Return a filter with explicit settings, so that its fit has no search."""
    settings = {
        "state_kernel": Gaussian(),
        "observation_kernel": Gaussian(),
        "prior_ridge": 1e-3,
        "posterior_ridge": 1e-4 if method == "kbr" else 1e-2,
        "hint_weight": 1e-2,
    }
    return KernelBayesFilter(method=method, **settings | parameters)


def fit_toy(states=ANGLES, observations=OBSERVATIONS, hints=None, **parameters):
    return create_filter(periods={0: TURN}, **parameters).fit(states, observations, hints=hints)


def build_dense_filter(model, **parameters):
    rule = model.rule_
    return dense.DenseFilter(
        ANGLES,
        OBSERVATIONS,
        partial(dense.evaluate_gaussian, bandwidth=rule.states_.kernel.bandwidth, period=TURN),
        partial(dense.evaluate_gaussian, bandwidth=rule.observations_.kernel.bandwidth),
        method=model.method,
        prior_ridge=model.prior_ridge,
        posterior_ridge=model.posterior_ridge_,
        **parameters,
    )


def assert_equals_dense_filter(model, dense_filter, observations, hints=None):
    stream = model.start()
    for row, (points, weights) in enumerate(dense_filter.generate_posteriors(observations, hints)):
        hint = (hints or {}).get(row)
        estimate = stream.step(observations[row], hint=hint and Hints(*hint))
        np.testing.assert_array_equal(stream.posterior.points, points)
        assert np.abs(stream.posterior.weights - weights).sum() < 1e-3
        direction = np.angle(weights @ np.exp(1j * points))
        assert abs(compute_angle_errors(estimate, direction)) < 1e-3


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
@pytest.mark.parametrize(
    "parameters", [{}, NARROW_KERNELS, {"prior_ridge": 1e-5, "posterior_ridge": 1e-5}]
)
def test_posteriors_equal_the_dense_equations(method, parameters):
    model = fit_toy(method=method, **parameters)
    assert_equals_dense_filter(model, build_dense_filter(model), TEST_OBSERVATIONS[:25])


def test_hinted_posteriors_equal_the_dense_equations():
    model, observations = fit_toy(), TEST_OBSERVATIONS[:20].copy()
    observations[9], observations[14] = [4.0, 3.5], [30.0, 0.0]
    hints = {row: (TRUE_ANGLES[row], observations[row]) for row in (2, 3, 9, 14)}
    hints[6] = TRUE_ANGLES[6], observations[6] + 0.3
    assert_equals_dense_filter(model, build_dense_filter(model), observations, hints)


@pytest.mark.parametrize("ridge", [1e-2, 1e-3, 1e-4])
def test_long_run_equals_the_dense_equations(ridge):
    model = fit_toy(prior_ridge=ridge / 10, posterior_ridge=ridge, **NARROW_KERNELS)
    assert_equals_dense_filter(model, build_dense_filter(model), TEST_OBSERVATIONS[:200])


@pytest.mark.parametrize(("hint_count", "hint_weight"), [(1, 100.0), (8, 10.0), (30, 1e-3)])
def test_many_or_heavy_hints_equal_the_dense_equations(hint_count, hint_weight):
    model, rng = fit_toy(hint_weight=hint_weight), np.random.default_rng(0)
    hints = {
        row: (
            TRUE_ANGLES[row] + rng.normal(0, 0.2, (hint_count, 1)),
            TEST_OBSERVATIONS[row] + rng.normal(0, 0.2, (hint_count, 2)),
        )
        for row in range(0, 12, 2)
    }
    dense_filter = build_dense_filter(model, hint_weight=hint_weight)
    assert_equals_dense_filter(model, dense_filter, TEST_OBSERVATIONS[:12], hints)


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
def test_controls_and_new_missing_patterns_equal_the_dense_equations(method):
    rng, (states, _, controls) = np.random.default_rng(0), simulate_spiral(340, seed=0, push=0.7)
    observations = states @ rng.normal(size=(2, 10)) + rng.normal(size=(340, 10))
    observations[320:][rng.random((20, 10)) < 0.3] = np.nan
    training = states[:320], observations[:320]
    model = create_filter(method, control_kernel=Gaussian(1.0)).fit(*training, controls[:320])
    dense_filter = dense.DenseFilter(
        *training,
        partial(dense.evaluate_gaussian, bandwidth=model.rule_.states_.kernel.bandwidth),
        partial(dense.evaluate_gaussian, bandwidth=model.rule_.observations_.kernel.bandwidth),
        method=method,
        posterior_ridge=model.posterior_ridge,
        controls=controls[:320],
        control_kernel=partial(dense.evaluate_gaussian, bandwidth=1.0),
    )
    stream = model.start()
    posteriors = dense_filter.generate_posteriors(observations[320:], controls=controls[320:])
    for row, (points, weights) in enumerate(posteriors, start=320):
        estimate = stream.step(observations[row], controls[row])
        assert np.abs(stream.posterior.weights - weights).sum() < 1e-3
        assert (np.abs(estimate.mean - weights @ points) < 1e-3 * estimate.std).all()


def test_no_transition_crosses_sequences():
    boundaries = [1, 40, 42, 43, *range(50, 500, 10)]
    model = fit_toy(np.split(ANGLES, boundaries), np.split(OBSERVATIONS, boundaries))
    sources = np.setdiff1d(np.arange(499), np.array(boundaries) - 1)
    assert_equals_dense_filter(
        model, build_dense_filter(model, sources=sources), TEST_OBSERVATIONS[:15]
    )


def test_controls_enter_as_a_product_kernel():
    states, observations, controls = simulate_spiral(300, seed=0, push=0.7)
    model = create_filter(control_kernel=Gaussian(1.0)).fit(states, observations, controls)
    stream = model.start()
    stream.step(observations[7], [0.0])
    gram = dense.evaluate_gaussian(states, states, model.rule_.states_.kernel.bandwidth)
    values = (gram @ stream.posterior.weights)[:-1] * np.exp(-((controls[1:, 0] - 0.8) ** 2) / 2)
    inner = gram[:-1, :-1] * dense.evaluate_gaussian(controls[1:], controls[1:], 1.0)
    beta = dense.ridge_solve(gram, gram[:, 1:] @ dense.ridge_solve(inner, values, 1e-3), 1e-3)
    stream.step(observations[8], [0.8])
    assert np.abs(stream.prior.weights - beta / beta.clip(0).sum()).sum() < 1e-3


def test_toy_estimates_have_low_mse_and_calibrated_intervals():
    model = fit_toy(*simulate_toy(1000, seed=2), **NARROW_KERNELS)
    for estimates, limit in (
        (model.filter(TEST_OBSERVATIONS), 0.04),
        (model.smooth(TEST_OBSERVATIONS), 0.02),
    ):
        errors = compute_angle_errors(estimates, TRUE_ANGLES)
        assert np.mean(errors**2) < limit
        assert 0.82 < np.mean(np.abs(errors) < 1.645 * estimates.std) < 0.97
        assert estimates.mean.min() >= 0
        assert estimates.mean.max() < TURN


def simulate_spike_counts(row_count, seed):
    """Return positions on a track, and the spike counts of 20 cells with random bursts."""
    rng = np.random.default_rng(seed)
    positions = np.clip(1.3 * np.sin(np.cumsum(rng.uniform(0, 0.1, row_count))), -1, 1)[:, None]
    rates = 0.02 + np.exp(-(((positions - np.linspace(-1, 1, 20)) / 0.15) ** 2))
    return positions, rng.poisson(rates * rng.choice([0.4, 30], (row_count, 1), p=[0.8, 0.2]))


def test_missing_count_channel_has_the_mse_of_a_fit_without_it():
    (positions, counts), (true_states, test_observations) = (
        simulate_spike_counts(1200, 0),
        simulate_spike_counts(300, 1),
    )
    with_missing = (
        create_filter()
        .fit(positions, counts)
        .filter(test_observations * np.r_[np.nan, np.ones(19)])
    )
    without_channel = create_filter().fit(positions, counts[:, 1:]).filter(test_observations[:, 1:])
    assert compute_mse(with_missing, true_states) < 1.2 * compute_mse(without_channel, true_states)


def test_kbr_on_sparse_counts_has_low_mse_and_stays_in_range():
    (positions, counts), (true_states, test_observations) = (
        simulate_spike_counts(600, 0),
        simulate_spike_counts(300, 1),
    )
    model = create_filter(method="kbr")
    assert (
        compute_mse(model.fit(positions, counts).filter(test_observations), true_states)
        < 0.5 * true_states.var()
    )
    overridden = (
        model.set_params(posterior_ridge=1e-2).fit(positions, counts).filter(test_observations)
    )
    assert np.abs(overridden.mean).max() <= 1.1


def test_default_kbr_ridge_is_the_square_of_the_pkbr_ridge():
    """Twenty rows are too few for a search, so the ridges keep their defaults."""
    kbr, pkbr = (
        fit_toy(ANGLES[:20], OBSERVATIONS[:20], method=method, posterior_ridge=None)
        for method in ("kbr", "pkbr")
    )
    assert kbr.posterior_ridge_ == pkbr.posterior_ridge_**2


def test_hint_weight_zero_is_pkbr():
    model = fit_toy(hint_weight=0)
    np.testing.assert_array_equal(
        model.filter(TEST_OBSERVATIONS, hints=TRUE_ANGLES).mean,
        model.filter(TEST_OBSERVATIONS).mean,
    )


def test_selected_hint_weight_increases_with_hint_accuracy():
    noise = np.random.default_rng(0).normal(size=ANGLES.shape)
    accurate, noisy = (
        fit_toy(hints=ANGLES + size * noise, hint_weight=None) for size in (0.02, 2.0)
    )
    assert accurate.hint_weight_ > 30 * noisy.hint_weight_
    estimates = accurate.filter(TEST_OBSERVATIONS, hints=TRUE_ANGLES + 0.02 * noise[:400])
    errors = compute_angle_errors(estimates, TRUE_ANGLES)
    assert np.mean(errors**2) < 0.002
    assert np.mean(np.abs(errors) < 1.645 * estimates.std) > 0.85


def test_partial_hint_improves_its_column():
    model = create_filter(hint_weight=1.0).fit(*simulate_spiral(400, seed=0)[:2])
    states, observations, _ = simulate_spiral(100, seed=1)
    hinted = model.filter(observations, hints=states * [1, np.nan]).mean - states
    plain = model.filter(observations).mean - states
    assert hinted[:, 0].std() < plain[:, 0].std() / 2
    assert hinted[:, 1].std() < plain[:, 1].std() * 1.05


def test_prior_without_positive_beta_reinitializes_and_sets_lost():
    states, observations, _ = simulate_spiral(300, seed=0)
    model = create_filter().fit(states, observations)
    stream = model.start(initial=Embedding([[1e4, 1e4]]))
    estimate = stream.step(observations[0])
    assert stream.events == {"lost": 1}
    np.testing.assert_array_equal(estimate.mean, model.filter(observations[:1]).mean[0])


@pytest.mark.parametrize("method", ["pkbr", "kbr"])
def test_outlier_is_treated_as_missing_and_sets_unfamiliar(method):
    model, with_outliers, with_missing = (
        fit_toy(method=method),
        TEST_OBSERVATIONS[:30].copy(),
        TEST_OBSERVATIONS[:30].copy(),
    )
    with_outliers[[0, 12, 13]], with_missing[[0, 12, 13]] = [[1e9, 0], [25, 25], [-1e90, 3]], np.nan
    estimates = model.filter(with_outliers)
    assert np.flatnonzero(estimates.unfamiliar).tolist() == [0, 12, 13]
    np.testing.assert_array_equal(estimates.mean, model.filter(with_missing).mean)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("missing_channels", [[], [1]])
def test_state_beyond_the_training_range_sets_unfamiliar(direction, missing_channels):
    rng = np.random.default_rng(0)
    states, ramp = np.sin(np.arange(400) / 10)[:, None], np.linspace(0, 2, 100)[:, None]
    model = create_filter().fit(states, states + rng.normal(0, 0.03, (400, 2)))
    observations = direction * ramp + rng.normal(0, 0.03, (100, 2))
    observations[:, missing_channels] = np.nan
    estimates = model.filter(observations)
    assert not estimates.unfamiliar[ramp[:, 0] < 1].any()
    assert estimates.unfamiliar[ramp[:, 0] > (1.5 if missing_channels else 1.2)].all()
    rule = model.rule_
    dense_filter = dense.DenseFilter(
        states, rule.observations_.points, rule.states_.kernel, rule.observations_.kernel
    )
    posteriors = dense_filter.generate_posteriors(observations[:80])
    expected = np.array([weights @ points for points, weights in posteriors])
    assert (np.abs(estimates.mean[:80] - expected) < 1e-3 * states.std()).all()


@pytest.mark.parametrize("row_count", [100, 400])
def test_unfamiliar_is_rare_on_the_training_distribution(row_count):
    model = create_filter().fit(*simulate_spiral(row_count, seed=0)[:2])
    states, observations, _ = simulate_spiral(2000, seed=1)
    points = model.rule_.states_.points
    is_inside = ((points.min(axis=0) <= states) & (states <= points.max(axis=0))).all(axis=1)
    assert model.filter(observations).unfamiliar[is_inside].mean() < 0.02


def test_long_time_step_equals_rows_without_observations():
    model = create_filter(periods={0: TURN}).fit(ANGLES, OBSERVATIONS, times=0.1 * np.arange(500))
    indices, with_missing = np.r_[0:10, 14:20], TEST_OBSERVATIONS[:20].copy()
    with_missing[10:14] = np.nan
    estimates = model.filter(TEST_OBSERVATIONS[indices], times=50 + 0.1 * indices)
    np.testing.assert_allclose(estimates.mean, model.filter(with_missing).mean[indices], atol=1e-5)


def test_short_time_steps_advance_the_state_proportionally():
    model = create_filter(periods={0: TURN}, **NARROW_KERNELS).fit(
        ANGLES, OBSERVATIONS, times=np.arange(500)
    )
    means = model.filter(np.full((4, 2), np.nan), times=[0, 0, 0.5, 1.5], initial=[2.0]).mean
    np.testing.assert_allclose(means[:, 0], [2.0, 2.0, 2.2, 2.6], atol=0.06)


def test_irregular_training_steps_are_learned():
    def subsample_toy(row_count, seed):
        indices = np.cumsum(np.random.default_rng(seed).integers(1, 5, row_count))
        return (*(values[indices] for values in simulate_toy(indices[-1] + 1, seed)), indices)

    (angles, observations, times), (true_states, test_observations, test_times) = (
        subsample_toy(1000, 0),
        subsample_toy(300, 1),
    )
    model = create_filter(periods={0: TURN}, **NARROW_KERNELS)
    timed = model.fit(angles, observations, times=times).filter(test_observations, times=test_times)
    untimed = model.fit(angles, observations).filter(test_observations)
    assert np.mean(compute_angle_errors(timed, true_states) ** 2) < 0.7 * np.mean(
        compute_angle_errors(untimed, true_states) ** 2
    )


def test_interleaved_channels_reduce_the_mse():
    def simulate_interleaved(row_count, seed):
        states, observations, _ = simulate_spiral(row_count, seed)
        return states, np.where(np.arange(row_count)[:, None] % 3 == range(3), observations, np.nan)

    states, observations = simulate_interleaved(300, 1)
    estimates = create_filter().fit(*simulate_interleaved(1500, 0)).filter(observations)
    assert compute_mse(estimates, states) < 0.5 * states.var()
