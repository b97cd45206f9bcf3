"""The duration and error of one filter step, compared with other filters."""

from functools import partial
from itertools import product, starmap

import numpy as np

from benchmarks.recordings import read_splits
from benchmarks.speed import peers
from benchmarks.speed.measuring import (
    TOY_PERIODS,
    compute_angle_mse,
    compute_nmse,
    measure_time,
    print_table,
    simulate_toy,
)
from benchmarks.speed.processes import FILTERS
from kregbayes import AutoFilter, Gaussian, KernelBayesFilter

_MEDIAN = {"state_kernel": Gaussian(), "observation_kernel": Gaussian()}
_NARROW = {"state_kernel": Gaussian(0.3), "observation_kernel": Gaussian(0.5)}
EXACT_KERNELS = {"median bandwidths": _MEDIAN, "bandwidths 0.3 and 0.5": _NARROW}
_POSTERIOR_RIDGES = {"pkbr": 1e-2, "kbr": 1e-4}
ONLINE_SETTINGS = {
    "`KernelBayesFilter`": {},
    '`KernelBayesFilter(update="embedding")`': {"update": "embedding"},
    "`KernelBayesFilter(exact=True)`": {"exact": True},
}
TRUE_ANGLES, OBSERVATIONS = simulate_toy(2000, seed=1)

_ROUND_COUNT = 7
"""Repetitions of a timing, of which the fastest is the least disturbed by other processes."""

_DENSE_ROW_COUNTS = {"pkbr": (1000, 100), "kbr": (200, 15)}
"""The rows to score and to time; few, because a dense step takes 10 to 100 ms."""

_UKF_INTERVAL = 200
"""The UKF is timed once per this many rows of a recording, for as many steps."""


def _create_batch_runner(model):
    return lambda observations: model.filter(observations).mean


def _create_online_runner(model):
    def run_filter(observations):
        stream = model.start()
        return [stream.step(observation).mean for observation in observations]

    return run_filter


def _measure_step_seconds(runner, row_count):
    return measure_time(partial(runner, OBSERVATIONS[:row_count]))[1] / row_count


def _measure_interleaved(cases):
    """Return the minimum µs per step of each (runner, row count), under the same machine load."""
    rounds = [[_measure_step_seconds(*case) for case in cases] for _ in range(_ROUND_COUNT)]
    return 1e6 * np.min(rounds, axis=0)


def _compare_with_dense(training):
    for method, name in product(_POSTERIOR_RIDGES, EXACT_KERNELS):
        ridges = {"prior_ridge": 1e-3, "posterior_ridge": _POSTERIOR_RIDGES[method]}
        model = KernelBayesFilter(
            method=method, exact=True, periods=TOY_PERIODS, **ridges, **EXACT_KERNELS[name]
        )
        model.fit(*training)
        low_rank, dense = _create_batch_runner(model), peers.create_dense_runner(model)
        scored_count, timed_count = _DENSE_ROW_COUNTS[method]
        low_rank_mse, dense_mse = (
            compute_angle_mse(runner(OBSERVATIONS[:scored_count]), TRUE_ANGLES[:scored_count])
            for runner in (low_rank, dense)
        )
        low_rank_time, dense_time = _measure_interleaved(
            [(low_rank, len(OBSERVATIONS)), (dense, timed_count)]
        )
        speedup = dense_time / low_rank_time
        yield method, name, low_rank_time, low_rank_mse, dense_time, dense_mse, speedup


def _tune_subspace_kalman(training):
    true_angles, observations = simulate_toy(500, seed=2)
    grid = product((16, 32, 48), product((0.15, 0.3), (0.5, 1.5)), (0.01, 0.1, 1.0))
    candidates = [peers.fit_subspace_kalman(*training, *settings) for settings in grid]
    return min(candidates, key=lambda runner: compute_angle_mse(runner(observations), true_angles))


def report_toy_steps():
    training = simulate_toy(1000, seed=0)
    print_table(
        ["Rule", "Settings", "`filter`, µs", "MSE", "Dense, µs", "MSE", "Speedup"],
        _compare_with_dense(training),
    )
    runners = {
        name: _create_online_runner(
            KernelBayesFilter(periods=TOY_PERIODS, **settings).fit(*training)
        )
        for name, settings in ONLINE_SETTINGS.items()
    } | {
        "`AutoFilter`": _create_online_runner(AutoFilter(periods=TOY_PERIODS).fit(*training)),
        "filterpy's Kalman filter, fitted": peers.fit_kalman(*training),
        "subspace kernel Kalman rule, tuned": _tune_subspace_kalman(training),
        "100 particles, true model": partial(peers.run_bootstrap_filter, 100),
        "1,000 particles, true model": partial(peers.run_bootstrap_filter, 1000),
        "filterpy's UKF, true model": partial(peers.run_ukf, TRUE_ANGLES[0, 0]),
    }
    durations = _measure_interleaved([(runner, len(OBSERVATIONS)) for runner in runners.values()])
    print()
    print_table(
        ["Online filter", "µs per step", "MSE", "UKF steps"],
        (
            (
                name,
                duration,
                compute_angle_mse(runner(OBSERVATIONS), TRUE_ANGLES),
                duration / durations[-1],
            )
            for (name, runner), duration in zip(runners.items(), durations, strict=True)
        ),
    )


def _measure_recording(directory, name):
    training, (states, observations, controls, times) = read_splits(directory)
    model, run_ukf = FILTERS[name]().fit(*training), partial(peers.run_ukf, TRUE_ANGLES[0, 0])
    means, step_seconds, ukf_seconds = [], [], []
    for sequence_index, sequence in enumerate(observations):
        stream = model.start()
        for index, observation in enumerate(sequence):
            inputs = [values and values[sequence_index][index] for values in (controls, times)]
            estimate, seconds = measure_time(partial(stream.step, observation, *inputs))
            means.append(estimate.mean)
            step_seconds.append(seconds)
            if index % _UKF_INTERVAL == _UKF_INTERVAL // 2:  # interleaved, for the same load
                ukf_seconds.append(_measure_step_seconds(run_ukf, _UKF_INTERVAL))
    durations = 1e6 * np.array(step_seconds[1:])
    ukf_ratio = durations.mean() / (1e6 * np.mean(ukf_seconds))
    nmse = compute_nmse(np.array(means), np.vstack(states))
    return (
        directory.name,
        f"`{name}`",
        durations.mean(),
        np.quantile(durations, 0.99),
        ukf_ratio,
        nmse,
    )


def report_recording_steps(directories):
    if not directories:
        print("Pass directories with --recordings to time the filters on them.")
        return
    header = ["Recording", "Filter", "Mean step, µs", "99th percentile, µs", "UKF steps", "nmse"]
    print_table(header, starmap(_measure_recording, product(directories, FILTERS)))
