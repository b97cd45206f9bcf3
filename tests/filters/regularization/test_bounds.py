"""Every result of a filter respects its `bounds`."""

import numpy as np
import pytest

from kregbayes import BootstrapFilter, InputError, load
from kregbayes.filters.ensemble.belief import EnsembleBelief
from tests.filters.regularization.systems import simulate_battery

TRAIN, TEST = simulate_battery(320, seed=0), simulate_battery(320, seed=1)
BOUNDS = {"state_soc": (0, 1)}


@pytest.fixture(scope="module")
def model():
    return BootstrapFilter(bounds=BOUNDS).fit(TRAIN, TRAIN, TRAIN)


def assert_within_bounds(*arrays):
    assert all(array.min() >= 0 and array.max() <= 1 for array in arrays)


@pytest.mark.parametrize("method", ["filter", "smooth"])
def test_means_and_intervals_respect_bounds(model, method, tmp_path):
    model.save(tmp_path)
    table = TEST.assign(sequence=np.arange(len(TEST)) // 200)
    estimates = getattr(load(tmp_path), method)(table, table)
    for part in estimates, estimates[30:90], estimates[70]:
        assert_within_bounds(part.mean, *part.interval(0.999))


def test_state_at_a_bound_is_estimated_and_covered(model):
    states = TEST[["state_soc"]].to_numpy()
    is_at_bound = np.isin(states, [0, 1])
    estimates = model.filter(TEST, TEST)
    lower, upper = estimates.interval()
    assert np.abs(estimates.mean - states)[is_at_bound].mean() < 0.015
    assert ((lower <= states) & (states <= upper))[is_at_bound].mean() > 0.85


def test_belief_leaves_a_bound_as_soon_as_the_control_reverses(model):
    stream = model.start(initial=[0.2])
    stream.step(3.2, -1.0)
    forecast = stream.forecast(320, np.r_[np.full(300, -1.8), np.ones(20)])
    assert_within_bounds(forecast.mean, *forecast.interval())
    assert forecast.mean[299] < 0.05 and forecast.mean[-1] > 0.2
    for _ in range(50):
        stream.step(None, -1.8)
    assert_within_bounds(stream.posterior.points)


def test_filter_without_side_knowledge_has_no_wrapper():
    model = BootstrapFilter(bounds={0: (None, None)}).fit(TRAIN[:40], TRAIN[:40], TRAIN[:40])
    assert type(model.start()._belief) is EnsembleBelief


def test_noisy_true_states_may_overshoot():
    noise = np.random.default_rng(0).normal(0, 0.01, 80)
    table = TRAIN[:80].assign(state_soc=TRAIN["state_soc"][:80] + noise)
    model = BootstrapFilter(bounds={0: (None, 1)}).fit(table, table, table)
    assert table["state_soc"].max() > 1 >= model.filter(table, table).interval()[1].max()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bounds": (0, 1)}, "must map columns"),
        ({"bounds": {0: 1}}, r"must be \(lower, upper\)"),
        ({"bounds": {0: (0, np.nan)}}, "each a number or None"),
        ({"bounds": {0: (1, 0)}}, "lower < upper"),
        ({"bounds": {"soc": (0, 1)}}, "the columns are state_soc"),
        ({"bounds": BOUNDS | {0: (0, 1)}}, "twice"),
        ({"bounds": BOUNDS, "periods": {0: 1}}, "angle"),
        ({"bounds": {0: (0, 0.8)}}, "training states range from 0 to 1"),
    ],
)
def test_invalid_bounds_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        BootstrapFilter(**parameters).fit(TRAIN, TRAIN, TRAIN)


@pytest.mark.parametrize("seed", [1, 3])
def test_saturated_training_rows_do_not_bias_the_dynamics(seed):
    stream = BootstrapFilter(bounds=BOUNDS, seed=seed).fit(TRAIN, TRAIN, TRAIN).start([0.2])
    stream.step(3.2, -1.0)
    forecast = stream.forecast(40, np.r_[np.full(20, -1.8), np.ones(20)])
    np.testing.assert_allclose(forecast.mean[[19, 39], 0], [0, 1 / 3], atol=0.02)


def test_noisy_state_that_rests_at_a_bound_is_not_pushed_away_from_it():
    rng, states = np.random.default_rng(0), np.zeros(900)
    for row in range(1, len(states)):
        states[row] = max(0.9 * states[row - 1] + rng.normal(-0.3, 0.5), 0)
    observations = rng.normal(states, 0.5)
    bounded, unbounded = (
        BootstrapFilter(bounds=bounds).fit(states[:500], observations[:500])
        for bounds in ({0: (0, None)}, None)
    )
    test_rows = states[500:], observations[500:]
    assert -bounded.score(*test_rows) < -1.1 * unbounded.score(*test_rows)
