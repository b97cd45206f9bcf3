"""Measurements that run in a separate process, to isolate their peak memory.

This module imports neither pandas nor the pipeline, which would add to that peak.
"""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.speed.measuring import TOY_PERIODS, measure_time, simulate_toy
from kregbayes import AutoFilter, KernelBayesFilter
lazy from benchmarks.speed.peers import run_ukf

FILTERS = {"AutoFilter": AutoFilter, "KernelBayesFilter": KernelBayesFilter}

_TIMED_ROW_COUNT, _ROUND_COUNT = 500, 7


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def _get_peak_mebibytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2**20 if sys.platform == "darwin" else peak / 2**10


def _fit_and_warm_up(name, row_count):
    """Return a fitted filter whose compiled code is loaded."""
    model = FILTERS[name](periods=TOY_PERIODS).fit(*simulate_toy(row_count, seed=0))
    model.filter(simulate_toy(5, seed=1)[1])
    return model


def measure_fit(name, row_count, observations):
    """Return the fit's seconds, a step's µs and UKF steps, peak MiB, and the estimates."""
    model, training = _fit_and_warm_up(name, 200), simulate_toy(row_count, seed=0)
    fit_seconds = measure_time(lambda: model.fit(*training))[1]
    peak, rows = _get_peak_mebibytes(), observations[:_TIMED_ROW_COUNT]
    runners = lambda: list(map(model.start().step, rows)), lambda: run_ukf(0.0, rows)
    rounds = [[measure_time(runner)[1] for runner in runners] for _ in range(_ROUND_COUNT)]
    step, ukf_step = 1e6 * np.min(rounds, axis=0) / len(rows)
    return fit_seconds, step, step / ukf_step, peak, model.filter(observations).mean


def measure_filter(name, row_count):
    """Return seconds, µs per row, the increase in peak MiB, and the MiB of the result."""
    model, observations = _fit_and_warm_up(name, 1000), simulate_toy(row_count, seed=1)[1]
    initial_peak = _get_peak_mebibytes()
    estimates, seconds = measure_time(lambda: model.filter(observations))
    arrays = estimates.mean, estimates.covariance, estimates.unfamiliar, estimates.lost
    output_mebibytes = sum(array.nbytes for array in arrays) / 2**20
    peak_increase = _get_peak_mebibytes() - initial_peak
    return seconds, 1e6 * seconds / row_count, peak_increase, output_mebibytes
