"""`Filter.score` is minus the command's nmse."""

import numpy as np
import pytest

from kregbayes import KalmanFilter
from kregbayes.errors import InputError
from kregbayes.filters.scoring import compute_nmse
from tests.systems import TURN, compute_angle_errors, simulate_spiral, simulate_toy

STATES, OBSERVATIONS, _ = simulate_spiral(100, seed=0)


@pytest.fixture(scope="module")
def model():
    return KalmanFilter().fit(STATES, OBSERVATIONS)


def test_nmse_unwraps_angles_and_skips_missing_values_and_constant_columns():
    true_states = np.array([[350, 0, 0.1, np.nan], [10, 4, 0.1, np.nan], [np.nan] * 4])
    means = np.array([[355, 2, 9, 9], [5, 2, 9, 9], [9, 9, 9, 9]])
    nmse = compute_nmse(means, true_states, periods=np.array([360, 0, 0, 0]))
    assert nmse == pytest.approx((25 / 100 + 4 / 4) / 2)


def test_score_uses_the_periods_of_the_model():
    angles, observations = simulate_toy(200, seed=0)
    model = KalmanFilter(periods={0: TURN}).fit(angles, observations)
    errors = compute_angle_errors(model.filter(observations), angles)
    variance = np.angle(np.exp(1j * angles) / np.exp(1j * angles).mean()).var()
    assert model.score(angles, observations) == pytest.approx(-np.mean(errors**2) / variance)


def test_score_pools_sequences_and_skips_missing_states(model):
    states, observations = np.split(STATES.copy(), [30, 70]), np.split(OBSERVATIONS, [30, 70])
    states[0][:10, 0] = np.nan
    means = np.vstack([result.mean for result in model.filter(observations[:2], initial=[1, 1])])
    true_states = np.vstack(states[:2])
    nmse = np.mean(np.nanmean((means - true_states) ** 2, axis=0) / np.nanvar(true_states, axis=0))
    assert model.score([*states[:2], None], observations, initial=[1, 1]) == pytest.approx(-nmse)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        (None, "needs the true states"),
        (STATES * np.nan, "nmse is undefined"),
        (STATES * 0, "nmse is undefined"),
        (STATES[1:], "states has 99 rows"),
    ],
)
def test_score_rejects_invalid_states(model, states, message):
    with pytest.raises(InputError, match=message):
        model.score(states, OBSERVATIONS)
