"""Rotations as states, against SciPy's rotation distance."""

from functools import cache
from itertools import accumulate

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from kregbayes import AutoFilter, HintModel, KalmanFilter, KernelBayesFilter, load
from kregbayes.errors import InputError
from kregbayes.filters.quaternions.columns import find_quaternions

RNG = np.random.default_rng(0)
STEPS = Rotation.from_rotvec(RNG.normal([0.1, 0.03, 0], 0.2, (2200, 3)))
ROTATIONS = Rotation.concatenate(list(accumulate(STEPS, lambda a, b: a * b)))
LEVELS = lfilter([0.2], [1, -0.9], RNG.normal(size=2200)).clip(-0.5, 0.5)
STATES = np.c_[LEVELS, ROTATIONS.as_quat()]
OBSERVATIONS = RNG.normal(np.c_[LEVELS, ROTATIONS.as_matrix().reshape(-1, 9)], 0.1)
FLIPPED = STATES * np.c_[np.ones(2200), RNG.choice([-1, 1], (2200, 1)).repeat(4, axis=1)]
TRAIN, TEST = slice(2000), slice(2000, None)


@cache
def fit_model():
    return KalmanFilter().fit(FLIPPED[TRAIN], OBSERVATIONS[TRAIN])


def compute_rms_angle(means):
    errors = (Rotation.from_quat(means[:, 1:]) * ROTATIONS[TEST].inv()).magnitude()
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("method", ["filter", "smooth"])
def test_estimates_are_unit_rotations_whatever_the_signs(method):
    model = KalmanFilter(quaternions=[[1, 2, 3, 4]]).fit(STATES[TRAIN], OBSERVATIONS[TRAIN])
    estimates, expected = (getattr(x, method)(OBSERVATIONS[TEST]) for x in (fit_model(), model))
    assert_array_equal(estimates.mean, expected.mean)
    assert_allclose(np.linalg.norm(estimates.mean[:, 1:], axis=1), 1)
    nearest = Rotation.from_matrix(OBSERVATIONS[TEST, 1:].reshape(-1, 3, 3)).as_quat()
    assert compute_rms_angle(estimates.mean) < 1.05 * compute_rms_angle(
        np.c_[LEVELS[TEST], nearest]
    )
    errors = estimates.mean - model.layout_.align_true_states(FLIPPED[TEST], estimates.mean)
    assert 0.8 < np.mean(np.abs(errors) < 1.645 * estimates.std) < 0.95


def test_score_stream_and_saved_model_agree(tmp_path):
    fit_model().save(tmp_path)
    model = load(tmp_path)
    assert (
        model.score(FLIPPED[TEST], OBSERVATIONS[TEST])
        == model.score(STATES[TEST], OBSERVATIONS[TEST])
        > -0.03
    )
    stream, expected = (
        model.start(FLIPPED[2000]),
        fit_model().filter(OBSERVATIONS[TEST], initial=STATES[2000]),
    )
    assert_allclose([stream.step(row).mean for row in OBSERVATIONS[TEST]], expected.mean)
    assert_allclose(stream.posterior.mean(), expected.mean[-1], atol=0.01)
    assert_allclose(np.linalg.norm(stream.forecast(50).mean[:, 1:], axis=1), 1)


class Turn(HintModel):
    def predict(self, state, control, elapsed):
        rotation = Rotation.from_quat(state[1:]) * Rotation.from_rotvec([0.1, 0.03, 0])
        return np.r_[np.nan, rotation.as_quat()]


@pytest.mark.parametrize(
    "model",
    [
        AutoFilter(members=["kf"], bounds={0: (-0.5, 0.5)}),
        pytest.param(KernelBayesFilter(hint_model=Turn()), marks=pytest.mark.extended),
    ],
    ids=["bounds", "hint model"],
)
def test_side_knowledge_applies_to_rotations(model, tmp_path):
    model.fit(FLIPPED[:500], OBSERVATIONS[:500]).save(tmp_path)
    estimates = load(tmp_path).filter(OBSERVATIONS[TEST])
    assert compute_rms_angle(estimates.mean) < 0.25 and model.choices_
    assert not model.bounds or estimates.interval()[1][:, 0].max() == 0.5
    hinted = model.filter(OBSERVATIONS[TEST], hints=FLIPPED[TEST])
    assert compute_rms_angle(hinted.mean) < compute_rms_angle(estimates.mean)


ANGLES, ZEROS = np.arange(2200) / 10, np.zeros(2200)
PLANAR = np.c_[np.cos(ANGLES), ZEROS, ZEROS, np.sin(ANGLES)]


@pytest.mark.parametrize(
    ("states", "names", "expected"),
    [
        (STATES.round(3), None, [[1, 2, 3, 4]]),
        (PLANAR * RNG.choice([-1, 1], (2200, 1)), None, [[0, 1, 2, 3]]),
        (PLANAR, ["state_qw", "state_qx", "q_RS_y []", "pose.orientation.z"], [[0, 1, 2, 3]]),
        (PLANAR, ["cos", "x", "y", "sin"], []),
        (np.c_[ROTATIONS.apply([1, 0, 0]), LEVELS / 1000], None, []),
        (np.eye(4)[RNG.integers(4, size=2200)], None, []),
    ],
    ids=["general", "sign flips", "names", "heading", "direction", "one-hot"],
)
def test_only_evident_quaternions_are_detected(states, names, expected):
    assert find_quaternions(None, states, names, np.zeros(states.shape[1])) == expected


@pytest.mark.parametrize(
    ("quaternions", "message"),
    [(list("wxyz"), "groups of four"), ([list("awxy")], "median norm"), ([list("wxyq")], "'q'")],
)
def test_invalid_quaternions_are_rejected(quaternions, message):
    states = pd.DataFrame(STATES * [9, 1, 1, 1, 1], columns=list("awxyz"))
    with pytest.raises(InputError, match=message):
        KalmanFilter(quaternions=quaternions).fit(states, OBSERVATIONS)
