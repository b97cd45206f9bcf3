"""Measure the accuracy of a learned filter: `python -m benchmarks.accuracy --help`."""

import argparse
import json
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.recordings import read_splits
from benchmarks.speed import peers
from benchmarks.speed.measuring import (
    TOY_PERIODS,
    compute_errors,
    compute_nmse,
    measure_time,
    print_table,
    simulate_toy,
)
from benchmarks.speed.processes import FILTERS
from benchmarks.systems import SYSTEMS

BASELINES = {"kalman": "Kalman", "ridge": "Ridge", "boosting": "Boosting", "gru": "GRU"}
"""The column title for each key of rivals.json."""

# The protocol that docs/accuracy.md states.
TOY_TRAINING_ROW_COUNT = 1000
TRAINING_ROW_COUNT = 5000
TEST_ROW_COUNT = 3000
INTERVAL_PROBABILITY = 0.9

_COMMON_COLUMNS = ["Coverage", "Smoothed over filtered", "Fit, s"]
_SEED_COLUMNS = ["Highest over lowest nmse", "Lowest coverage", "Highest smoothed over filtered"]


def score_estimates(estimates, true_states, periods=None):
    """Return the nmse and the interval coverage of a list of sequences' `estimates`."""
    means = np.vstack([sequence.mean for sequence in estimates])
    upper_bounds = np.vstack([sequence.interval(INTERVAL_PROBABILITY)[1] for sequence in estimates])
    errors = np.abs(compute_errors(means, true_states, periods))
    coverage = np.mean((errors <= upper_bounds - means)[np.isfinite(errors)])
    return compute_nmse(means, true_states, periods), coverage


def evaluate_filter(filter_name, training, test, periods, seed):
    """Return the filtering nmse, followed by the values of `_COMMON_COLUMNS`."""
    model = FILTERS[filter_name](periods=periods)
    if "seed" in model.get_params():
        model.set_params(seed=seed)
    _, seconds = measure_time(lambda: model.fit(*training))
    true_states = np.vstack(test[0])
    nmse, coverage = score_estimates(model.filter(*test[1:]), true_states, periods)
    smoothed_nmse = score_estimates(model.smooth(*test[1:]), true_states, periods)[0]
    return nmse, coverage, smoothed_nmse / nmse, seconds


def evaluate_recording(filter_name, directory, seed_count):
    training, test = read_splits(directory)
    baselines = json.loads((directory / "rivals.json").read_text())
    results = np.array(
        [evaluate_filter(filter_name, training, test, None, seed) for seed in range(seed_count)]
    )
    nmse, *other_metrics = np.median(results, axis=0)
    scores = [baselines[name]["score"] for name in BASELINES]
    lowest, highest = results.min(axis=0), results.max(axis=0)
    extremes = highest[0] / lowest[0], lowest[1], highest[2]
    return directory.name, *scores, nmse, nmse / baselines["best"], *other_metrics, *extremes


def evaluate_system(filter_name, name, seed_count):
    results = []
    for seed in range(seed_count):
        if name == "toy":
            periods = TOY_PERIODS
            training = simulate_toy(TOY_TRAINING_ROW_COUNT, 2 * seed)
            test = simulate_toy(TEST_ROW_COUNT, 2 * seed + 1)
            reference = peers.run_bootstrap_filter(peers.REFERENCE_PARTICLE_COUNT, test[1])
            reference = np.reshape(reference, (-1, 1))
        else:
            system, periods = SYSTEMS[name], SYSTEMS[name].periods
            training = system.simulate(TRAINING_ROW_COUNT, 2 * seed)
            test = system.simulate(TEST_ROW_COUNT, 2 * seed + 1)
            reference = system.particle_filter(*test[1:], seed)
        splits = ([[array] for array in split if array.size] for split in (training, test))
        reference_nmse = compute_nmse(reference, test[0], periods)
        results.append([reference_nmse, *evaluate_filter(filter_name, *splits, periods, seed)])
    reference_nmse, nmse, *other_metrics = np.mean(results, axis=0)
    return name, reference_nmse, nmse, nmse / reference_nmse, *other_metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directories", nargs="*", type=Path, help="each with train.csv, test.csv and rivals.json"
    )
    parser.add_argument("--systems", action="store_true", help="score the simulated systems")
    parser.add_argument("--filter", choices=FILTERS, default="AutoFilter")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    directories, seed_count, name = arguments.directories, arguments.seeds, arguments.filter
    threadpool_limits(1)
    # Compile first, so that no timing includes compilation.
    FILTERS[name]().fit(*simulate_toy(100, 0)).smooth(simulate_toy(5, 1)[1])
    if directories:
        header = ["Recording", *BASELINES.values(), f"`{name}`", "Over best baseline"]
        rows = [evaluate_recording(name, directory, seed_count) for directory in directories]
        print_table([*header, *_COMMON_COLUMNS, *_SEED_COLUMNS], rows)
        ratios = [row[header.index("Over best baseline")] for row in rows]
        print(f"Geometric mean over the best baseline: {np.exp(np.log(ratios).mean()):.2f}")
    if arguments.systems or not directories:
        header = ["System", "True model", f"`{name}`", "Ratio", *_COMMON_COLUMNS]
        rows = (evaluate_system(name, system, seed_count) for system in ["toy", *SYSTEMS])
        print_table(header, rows)


if __name__ == "__main__":
    main()
