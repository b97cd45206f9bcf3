"""Test data, timers, error metrics and table output for the benchmarks."""

import time

import numpy as np

from kregbayes import ToySystem
from kregbayes.inference.angles import compute_difference
from kregbayes.inference.arrays import build_period_array

ANGLE_PERIOD = 2 * np.pi
TOY_PERIODS = {0: ANGLE_PERIOD}


def simulate_toy(row_count, seed):
    return ToySystem().simulate(row_count, np.random.default_rng(seed))


def wrap_angles(angles):
    """Map `angles` to [−π, π)."""
    return (angles + np.pi) % ANGLE_PERIOD - np.pi


def compute_angle_mse(estimates, angles):
    return float(np.mean(wrap_angles(np.ravel(estimates) - angles.ravel()) ** 2))


def compute_errors(means, true_states, periods=None):
    return compute_difference(means, true_states, build_period_array(periods, true_states.shape[1]))


def compute_nmse(means, true_states, periods=None):
    """Return each state column's mean squared error over its variance, averaged over columns."""
    errors = compute_errors(means, true_states, periods)
    return np.mean(np.nanmean(errors**2, axis=0) / np.nanvar(true_states, axis=0))


def measure_time(function):
    """Return the result of `function()` and its duration in seconds."""
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def measure_min_seconds(function, repeats=3):
    """Return the shortest duration, since warm-up and other processes only add time."""
    return min(measure_time(function)[1] for _ in range(repeats))


def print_table(header, rows):
    """Print a Markdown table. If `rows` is a generator, each row is printed when it is ready."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        print("| " + " | ".join(map(_format_value, row)) + " |", flush=True)


def _format_value(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
