"""Small simulated sequences for the library's tests."""

import numpy as np

TURN = 2 * np.pi


def simulate_toy(row_count, seed):
    """The paper's toy system: angles (T, 1) and observations (T, 2)."""
    rng = np.random.default_rng(seed)
    angles = (rng.uniform(0, TURN) + np.cumsum(rng.normal(0.4, 0.2, row_count))) % TURN
    noiseless = (1 + np.sin(8 * angles))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return angles[:, None], noiseless + rng.normal(0, 0.2, (row_count, 2))


def simulate_spiral(row_count, seed, push=0.0):
    """A damped linear rotation: states (T, 2), observations (T, 3) and controls (T, 1)."""
    rng = np.random.default_rng(seed)
    transition = 0.95 * np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
    controls, states = rng.normal(size=(row_count, 1)), np.zeros((row_count, 2))
    states[0] = rng.normal(size=2)
    for row in range(1, row_count):
        states[row] = transition @ states[row - 1] + rng.normal(0, 0.3, 2)
        states[row, 0] += push * controls[row, 0]
    noiseless = states @ np.array([[1.0, 0.0, 0.7], [0.0, 1.0, -0.7]])
    return states, noiseless + rng.normal(0, 0.7, (row_count, 3)), controls


def compute_angle_errors(estimates, angles):
    return (estimates.mean - angles + np.pi) % TURN - np.pi


def compute_mse(estimates, states):
    return float(np.mean((estimates.mean - states) ** 2))
