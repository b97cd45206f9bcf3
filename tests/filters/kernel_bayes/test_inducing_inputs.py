"""`KernelBayesFilter` on inducing states, with inputs at the limits of its training data."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

from kregbayes import InputError, KernelBayesFilter

FAST = {"direct_hint_weight": 0, "inducing_count": 64, "transition_model": "increment"}
NOISE_STD = 0.3


def simulate_cart(row_count, seed):
    """A mean-reverting state, observed through a periodic sensor."""
    rng = np.random.default_rng(seed)
    controls = rng.normal(size=row_count)
    states = lfilter([1], [1, -0.9], rng.normal(0.3 * controls, NOISE_STD))
    signals = np.column_stack([np.sin(2 * states), np.cos(2 * states)])
    return states, rng.normal(signals, 0.25), controls


STATES, OBSERVATIONS, CONTROLS = simulate_cart(500, seed=0)
MISSING = np.full((40, 2), np.nan)


@cache
def fit_cart():
    return KernelBayesFilter(**FAST).fit(STATES, OBSERVATIONS, CONTROLS, np.arange(500.0))


@pytest.mark.parametrize("elapsed", [3e4, 1e6, 1e12])
def test_a_very_long_time_step_leads_to_the_training_distribution(elapsed):
    arguments = np.vstack([OBSERVATIONS[:2], MISSING[:1]]), np.zeros(3), [0, 1, elapsed]
    for method in fit_cart().filter, fit_cart().smooth:
        estimates = method(*arguments)
        assert estimates.mean[2, 0] == pytest.approx(STATES.mean(), abs=0.1)
        assert estimates.std[2, 0] == pytest.approx(STATES.std(), rel=0.15)


@pytest.mark.parametrize("initial", [0.123, 8.0])
def test_an_initial_state_is_not_rounded_to_an_inducing_state(initial):
    estimate = fit_cart().start(initial).step(None, 0.0)
    assert estimate.mean[0] == pytest.approx(initial)
    assert estimate.unfamiliar == (initial > STATES.max())


@pytest.mark.parametrize("control", [-2.5, 0.0, 2.5])
def test_dead_reckoning_out_of_the_training_range_is_flagged(control):
    model, controls = fit_cart(), np.full(40, control)
    for estimates in (
        model.start(0.0).forecast(40, controls),
        model.smooth(MISSING, controls, initial=0.0),
    ):
        assert not estimates.unfamiliar[:3].any()
        assert (estimates.unfamiliar[12:] == (control != 0)).all()


def test_a_forecast_against_a_bound_is_not_flagged():
    model = KernelBayesFilter(**FAST, bounds={0: (None, STATES.max())})
    stream = model.fit(STATES, OBSERVATIONS, CONTROLS).start(0.0)
    assert not stream.forecast(40, np.full(40, 2.5)).unfamiliar.any()
    assert stream.forecast(40, np.full(40, -2.5)).unfamiliar[-1]


def test_calibration_does_not_narrow_a_forecast_below_the_process_noise():
    assert fit_cart().model_.calibrator.factors[0] < 0.8
    assert fit_cart().start(0.0).forecast(2, np.zeros(2)).std[1, 0] > 0.9 * NOISE_STD


def test_one_relevant_control_among_many_is_learned():
    controls = np.column_stack([np.random.default_rng(1).normal(size=(500, 49)), CONTROLS])
    stream = KernelBayesFilter(**FAST).fit(STATES, OBSERVATIONS, controls).start(0.0)
    planned = np.zeros((2, 50))
    planned[:, -1] = 2
    assert stream.forecast(2, planned).mean[1, 0] == pytest.approx(0.6, abs=0.2)


def test_constant_channels_leave_dead_reckoning():
    model = KernelBayesFilter(inducing_count=64).fit(STATES, np.ones(500), CONTROLS)
    assert -model.score(STATES, np.ones(500), CONTROLS) < 0.8
    assert np.isfinite(model.smooth(np.ones(20), CONTROLS[:20]).mean).all()


def test_the_embedding_update_is_rejected_without_complete_rows():
    observations = OBSERVATIONS[:100].copy()
    observations[::2, 0] = observations[1::2, 1] = np.nan
    with pytest.raises(InputError, match="every observation channel"):
        KernelBayesFilter(**FAST, update="embedding").fit(STATES[:100], observations)
