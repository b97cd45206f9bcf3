import numpy as np
import pytest
from scipy.signal import lfilter

from kregbayes.inference.autocorrelation import compute_correlation_times
from kregbayes.models.folds import assign_folds
from kregbayes.models.latent.data import LatentData
from kregbayes.models.latent.initialization import ImpulseResponse, Structure, initialize_system
from kregbayes.models.latent.system import simulate_system

RATE, FREQUENCY = 0.05, 0.6
INPUTS = np.c_[np.random.default_rng(0).normal(size=(1200, 2)), np.ones(1200)]
POLES = np.exp(-RATE + np.array([1j, -1j]) * FREQUENCY)
TARGETS = lfilter([0.2], np.poly(POLES).real, INPUTS @ [[1], [-0.5], [0]], axis=0)
DATA = LatentData(INPUTS, TARGETS, np.r_[np.nan, np.ones(1199)], assign_folds(np.ones(1200, bool)))
NO_JACOBIAN = np.empty((0, 0), np.float32)


def create_system(is_multiquadric=False):
    structure, rng = Structure(2, 2, 3, is_multiquadric, 0.8), np.random.default_rng(1)
    return initialize_system(DATA, ImpulseResponse.fit(DATA), structure, rng)[0]


def simulate_outputs(system, inputs, elapsed, jacobian=NO_JACOBIAN):
    state, weights = np.zeros(len(system.modes) + 1), np.ones((len(inputs), 1))
    return simulate_system(system, 0, state, inputs, elapsed, weights, jacobian)[0][:, 0]


def test_initial_system_has_the_true_pole():
    mode = ImpulseResponse.fit(DATA).list_modes(2, 0)[0]
    np.testing.assert_allclose([mode.rate, mode.frequency], [RATE, FREQUENCY], atol=0.002)
    errors = simulate_outputs(create_system(), INPUTS, DATA.elapsed) - TARGETS[:, 0]
    assert errors[100:].std() < 0.03 * TARGETS.std()


@pytest.mark.parametrize("is_multiquadric", [False, True])
def test_jacobian_equals_finite_differences(is_multiquadric):
    system, rng = create_system(is_multiquadric), np.random.default_rng(2)
    parameters = system.parameters[0]
    parameters += rng.normal(0, 0.05, len(parameters))
    elapsed = rng.choice([np.nan, 0, 0.4, 1, 1, 1, 1, 1, 3.2], 40)
    elapsed[0], jacobian = np.nan, np.empty((40, len(parameters)), np.float32)
    expected = np.empty(jacobian.shape)
    outputs = simulate_outputs(system, INPUTS[:40], elapsed, jacobian)
    for index in range(len(parameters)):
        parameters[index] += 1e-7
        expected[:, index] = (simulate_outputs(system, INPUTS[:40], elapsed) - outputs) / 1e-7
        parameters[index] -= 1e-7
    np.testing.assert_allclose(jacobian, expected, atol=1e-4, rtol=1e-3)


def test_a_long_time_step_equals_its_single_steps():
    system, rows = create_system(), np.repeat(np.arange(20), 3)
    coarse = simulate_outputs(system, INPUTS[:20], np.r_[np.nan, np.full(19, 3.0)])
    fine = simulate_outputs(system, INPUTS[rows[2:]], DATA.elapsed[:58])
    np.testing.assert_allclose(coarse, fine[::3])


def test_correlation_time_of_an_autoregression():
    series = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(50_000, 1)), axis=0)
    assert compute_correlation_times(series) == pytest.approx(1.8 / 0.2, rel=0.1)
