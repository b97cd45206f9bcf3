"""`KernelBayesFilter` on inducing states: what it selects, and how accurate that is."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

import kregbayes
from kregbayes import (
    Embedding,
    Gaussian,
    Hints,
    InputError,
    KalmanFilter,
    KernelBayesFilter,
    Laplace,
    ParticleFilter,
    ToySystem,
)
from tests.systems import TURN, compute_angle_errors, compute_mse, simulate_spiral, simulate_toy

ANGLES, OBSERVATIONS = simulate_toy(2000, seed=1)
FAST = {"direct_hint_weight": 0, "update": "likelihood", "inducing_count": 128}
"""For tests that are not about the selection of these parameters."""


@cache
def fit_toy(**parameters):
    return KernelBayesFilter(periods={0: TURN}, **parameters).fit(*simulate_toy(1000, seed=0))


@cache
def compute_optimal_mse():
    model = ParticleFilter(system=ToySystem(), periods={0: TURN}).fit(ANGLES, OBSERVATIONS)
    return compute_toy_mse(model)


def compute_toy_mse(model, **arguments):
    errors = compute_angle_errors(model.filter(OBSERVATIONS, **arguments), ANGLES)
    return np.mean(errors[10:] ** 2)


def test_default_is_near_optimal_on_the_toy_without_the_slow_direct_hint():
    model = fit_toy()
    assert compute_toy_mse(model) < 1.15 * compute_optimal_mse()
    assert model.choices_["engine"] == "inducing" and model.choices_["direct_hint_weight"] == 0
    # The held-out rows include the start of each block.
    assert 0.7 < model.choices_["held_out_nmse"] * ANGLES.var() / compute_optimal_mse() < 2
    assert model.filter(OBSERVATIONS).unfamiliar.mean() < 0.01


@pytest.mark.parametrize("parameters", [{"update": "embedding"}, {"method": "kbr"}], ids=str)
def test_the_papers_rules_are_accurate_and_have_signed_weights(parameters):
    model = fit_toy(direct_hint_weight=0, **parameters)
    assert model.choices_["update"] == "embedding"
    assert compute_toy_mse(model) < 1.3 * compute_optimal_mse()
    stream, minima = model.start(), []
    for observation in OBSERVATIONS[:30]:
        stream.step(observation)
        minima.append(stream.prior.weights.min())
    assert len(stream.prior) == model.choices_["inducing_count"] and min(minima) < -1e-5


def test_given_parameters_are_used_unchanged():
    given = {
        "inducing_count": 40, "rank": 11, "prior_ridge": 3e-4, "posterior_ridge": 0.02,
        "transition_model": "embedding", "hint_weight": 0.7, "direct_hint_weight": 0.25,
    }  # fmt: skip
    kernels = {"state_kernel": Laplace(0.6), "observation_kernel": Gaussian([0.5, 0.9])}
    model = KernelBayesFilter(periods={0: TURN}, **given, **kernels).fit(*simulate_toy(150, 0))
    assert {name: model.choices_[name] for name in given} == given
    assert model.choices_["state_bandwidth.0"] == 0.6
    np.testing.assert_array_equal(model.rule_.observations_.kernel.bandwidth, [0.5, 0.9])
    tables = model.model_.model.tables
    assert tables.embedding.means.shape == (40, 11) and tables.embedding.ridge == 0.02
    assert tables.transition.operator.shape == (40, 1, 40)


@pytest.mark.parametrize(
    ("parameters", "row_count", "expected"),
    [
        ({"prior_ridge": 1e-3}, 60, "exact"),
        ({"prior_ridge": 1e-3, "exact": False}, 60, "inducing"),
        ({"prior_ridge": 1e-3, "inducing_count": 16}, 60, "inducing"),
        ({"state_kernel": Gaussian(0.3)}, 2049, "inducing"),
        ({"exact": True}, 60, "exact"),
    ],
)
def test_engine_depends_on_the_settings_and_the_row_count(parameters, row_count, expected):
    model = KernelBayesFilter(periods={0: TURN}, direct_hint_weight=0, **parameters)
    assert model.fit(*simulate_toy(row_count, 0)).choices_["engine"] == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"inducing_count": 1}, "inducing_count must be an integer from 2"),
        ({"inducing_count": 10**6}, "inducing_count must be"),
        ({"rank": 2.5}, "rank must be an integer"),
        ({"update": "kalman"}, "update must be"),
        ({"transition_model": "linear"}, "transition_model must be"),
        ({"exact": "yes"}, "exact must be"),
        ({"direct_hint_weight": -1}, "direct_hint_weight"),
        ({"exact": True, "rank": 8}, "rank .* exact=True"),
        ({"update": "likelihood", "posterior_ridge": 0.1}, 'update="likelihood"'),
        ({"update": "likelihood", "method": "kbr"}, 'update="likelihood"'),
        ({"method": "kbr", "direct_hint_weight": 1}, "Hints need"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        KernelBayesFilter(**parameters).check_parameters()


def test_a_rare_regime_of_a_long_recording_is_learned():
    """The sensor's slope doubles above 1, in 0.2% of the rows."""
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, 60_000)
    states[::500] = rng.uniform(1, 2, 120)
    observations = states + np.maximum(states - 1, 0) + rng.normal(0, 0.02, len(states))
    model = KernelBayesFilter(**FAST).fit(states, observations)
    assert model.choices_["row_count"] == 60_000
    stream = model.start(initial=Embedding(np.linspace(1, 2, 50)))
    assert stream.step(2.0).mean[0] == pytest.approx(1.5, abs=0.1)


def test_embedding_transition_is_selected_for_jumps():
    """The state changes its sign with probability 0.8, which no Gaussian increment describes."""

    def simulate_jumps(row_count, seed):
        rng = np.random.default_rng(seed)
        levels = np.cumsum(rng.choice([1, 3], row_count)) % 8
        return rng.normal(levels, 0.05), rng.normal(levels, 0.9)

    (states, observations), training = simulate_jumps(500, 1), simulate_jumps(800, 0)
    selected, gaussian = (
        KernelBayesFilter(**FAST, transition_model=name).fit(*training)
        for name in (None, "increment")
    )
    assert selected.choices_["transition_model"] == "embedding"
    assert -selected.score(states, observations) < -0.8 * gaussian.score(states, observations)


def test_direct_hint_learns_a_resonance_and_survives_saving(tmp_path):
    def simulate_resonance(row_count, seed):
        forces = np.random.default_rng(seed).normal(size=row_count)
        return lfilter([0, 1], [1, -1.2, 0.72], forces), forces

    model = KernelBayesFilter().fit(*simulate_resonance(500, 0))
    states, forces = simulate_resonance(200, 1)
    assert model.choices_["direct_hint_weight"] >= 10
    estimates = model.filter(forces)
    assert compute_mse(estimates[40:], states[40:, None]) < 0.01 * states.var()
    model.save(tmp_path)
    np.testing.assert_array_equal(kregbayes.load(tmp_path).filter(forces).mean, estimates.mean)


def simulate_ramp():
    """Training states within [0, 1], then a ramp from 0.5 to 3."""
    rng = np.random.default_rng(0)
    states, ramp = 0.5 + 0.5 * np.sin(np.arange(500) / 25), np.linspace(0.5, 3, 250)
    return (states, rng.normal(states, 0.03)), ramp[:, None], rng.normal(ramp, 0.03)


def test_a_linear_system_is_extrapolated_and_flagged_beyond_the_training_range():
    training, states, observations = simulate_ramp()
    estimates = KernelBayesFilter().fit(*training).filter(observations)
    baseline = KalmanFilter().fit(*training).filter(observations)
    assert compute_mse(estimates, states) < 1.1 * compute_mse(baseline, states)
    assert estimates.unfamiliar[states[:, 0] > 1.2].all()
    assert not estimates.unfamiliar[states[:, 0] < 0.95].any()


def test_leaving_the_training_range_is_flagged_without_the_direct_hint():
    training, states, observations = simulate_ramp()
    estimates = KernelBayesFilter(**FAST).fit(*training).filter(observations)
    assert estimates.unfamiliar[states[:, 0] > 1.25].all()
    assert estimates.unfamiliar[states[:, 0] < 0.95].mean() < 0.03


def test_an_ambiguous_map_is_resolved_by_the_history():
    def simulate_walk(row_count, seed):
        rng = np.random.default_rng(seed)
        positions = np.cumsum(rng.normal(0.03, 0.01, row_count)) % TURN
        return positions[:, None], rng.normal(np.sin(5 * positions) + np.sin(8 * positions), 0.2)

    model = KernelBayesFilter(periods={0: TURN}, **FAST).fit(*simulate_walk(1500, 0))
    positions, observations = simulate_walk(400, 1)
    assert np.mean(compute_angle_errors(model.filter(observations), positions)[80:] ** 2) < 0.01


@pytest.mark.parametrize("kind", ["counts", "wide", "wide-embedding"])
def test_counts_and_wide_tables(kind):
    rng = np.random.default_rng(0)
    states = simulate_spiral(500, seed=0)[0]
    signals = states @ rng.normal(0, 0.5, (2, 20 if kind == "counts" else 300))
    observations = (
        rng.poisson(np.exp(signals)) if kind == "counts" else rng.normal(np.tanh(signals))
    )
    update = "embedding" if kind == "wide-embedding" else "likelihood"
    model = KernelBayesFilter(**FAST | {"update": update}).fit(states[:400], observations[:400])
    test_observations = observations[400:].astype(float)
    test_observations[::7, :5] = np.nan
    baseline = KalmanFilter().fit(states[:400], observations[:400])
    nmse, baseline_nmse = (-x.score(states[400:], test_observations) for x in (model, baseline))
    assert nmse < min(0.25, 1.5 * baseline_nmse)


def test_control_kernel_learns_a_nonlinear_effect():
    def simulate_cart(row_count, seed):
        rng = np.random.default_rng(seed)
        controls = rng.uniform(-2, 2, row_count)
        states = lfilter([1], [1, -0.7], np.cos(2 * controls) + rng.normal(0, 0.1, row_count))
        return states, rng.normal(states, 1.0), controls

    scores = [
        KernelBayesFilter(**FAST, control_kernel=kernel)
        .fit(*simulate_cart(500, 0))
        .score(*simulate_cart(300, 1))
        for kernel in (None, Gaussian(0.7))
    ]
    assert -scores[1] < 0.06 < 0.3 < -scores[0]


def test_hint_weight_follows_the_accuracy_of_the_training_hints():
    angles, observations = simulate_toy(400, seed=0)
    noise = np.random.default_rng(0).normal(size=(2000, 1))
    accurate, noisy = (
        KernelBayesFilter(periods={0: TURN}, **FAST).fit(
            angles, observations, hints=angles + std * noise[:400]
        )
        for std in (0.02, 2.0)
    )
    assert accurate.hint_weight_ >= 10 and noisy.hint_weight_ <= 0.03
    assert compute_toy_mse(accurate, hints=ANGLES + 0.02 * noise) < 1.5 * 0.02**2
    assert compute_toy_mse(noisy, hints=ANGLES + 2 * noise) < 1.05 * compute_toy_mse(noisy)


@pytest.mark.parametrize("std", [0.01, 0.3])
def test_intervals_are_calibrated_at_hinted_rows(std):
    rng, (states, observations) = np.random.default_rng(0), simulate_spiral(1000, seed=0)[:2]
    hints = np.where(rng.random((1000, 1)) < 0.3, rng.normal(states, std), np.nan)
    model = KernelBayesFilter(**FAST).fit(states[:500], observations[:500], hints=hints[:500])
    for run in model.filter, model.smooth:
        estimates = run(observations[500:], hints=hints[500:])
        is_hinted = np.isfinite(hints[500:])
        errors = (estimates.mean - states[500:])[is_hinted]
        assert np.sqrt(np.mean(errors**2)) < 1.3 * std
        assert 0.8 < np.mean(np.abs(errors) < 1.645 * estimates.std[is_hinted]) < 0.96


def test_a_hint_at_a_distant_observation_has_no_effect():
    def estimate_angle(hint):
        return fit_toy().start().step(OBSERVATIONS[0], hint=hint).mean[0]

    target = ANGLES[0] + 0.5
    near, far = (Hints(target, OBSERVATIONS[0] + offset, weight=1e6) for offset in (0, 10))
    assert estimate_angle(near) == pytest.approx(target[0] % TURN, abs=1e-3)
    assert estimate_angle(far) == pytest.approx(estimate_angle(None))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_stream_continues_independently(duplicate):
    stream = fit_toy().start()
    for observation in OBSERVATIONS[:5]:
        stream.step(observation)
    copied = duplicate(stream)
    expected = copied.step(OBSERVATIONS[5]).mean
    np.testing.assert_allclose(copied.posterior.mean(), expected)
    np.testing.assert_array_equal(stream.step(OBSERVATIONS[5]).mean, expected)
