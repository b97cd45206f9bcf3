"""Time and memory as functions of the training size, sequence length and dimensions."""

from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns

from benchmarks.speed import peers
from benchmarks.speed.measuring import (
    compute_angle_mse,
    measure_min_seconds,
    measure_time,
    print_table,
    simulate_toy,
)
from benchmarks.speed.processes import FILTERS, measure_filter, measure_fit, run_in_new_process
from kregbayes.pipeline.plotting import create_figure

ROW_COUNTS = 1000, 10_000, 100_000, 1_000_000  # evenly spaced on a logarithmic axis


def report_training_size(plot_path):
    true_states, observations = simulate_toy(5000, seed=1)
    optimal = peers.run_bootstrap_filter(peers.REFERENCE_PARTICLE_COUNT, observations)
    header = [
        "Filter",
        "Training rows",
        "Fit, s",
        "Step, µs",
        "UKF steps",
        "Peak, MiB",
        "MSE over optimal",
    ]
    results = []
    for name in FILTERS:
        for row_count in ROW_COUNTS:
            *costs, means = run_in_new_process(measure_fit, name, row_count, observations)
            mse_ratio = compute_angle_mse(means, true_states) / compute_angle_mse(
                optimal, true_states
            )
            results.append((name, row_count, *costs, mse_ratio))
    print_table(header, results)
    table = pd.DataFrame(results, columns=header)
    plot_path.parent.mkdir(parents=True, exist_ok=True)
    with create_figure(plot_path, size=(10, 3.4)) as canvas:
        for axes, column in zip(canvas.subplots(1, 3), [*header[2:4], header[5]], strict=True):
            legend = column == header[2]
            sns.lineplot(
                table, x=header[1], y=column, hue="Filter", marker="o", legend=legend, ax=axes
            )
            axes.set(xscale="log", yscale="linear" if "MiB" in column else "log")


def report_sequence_length():
    print_table(
        ["Filter", "Rows", "Seconds", "µs per row", "Increase in peak memory, MiB", "Output, MiB"],
        (
            (name, row_count, *run_in_new_process(measure_filter, name, row_count))
            for name in FILTERS
            for row_count in ROW_COUNTS[2:]
        ),
    )


def _simulate_multichannel_system(row_count, seed, state_dimension, channel_count):
    """Simulate an AR(1) state, observed through noisy tanh functions of random projections."""
    mixing = np.random.default_rng(0).normal(size=(state_dimension, channel_count))
    mixing /= np.sqrt(state_dimension)
    rng, states = np.random.default_rng(seed), np.zeros((row_count, state_dimension))
    for row in range(1, row_count):
        states[row] = 0.95 * states[row - 1] + rng.normal(0, 0.3, state_dimension)
    return states, np.tanh(states @ mixing) + rng.normal(0, 0.5, (row_count, channel_count))


def _measure_dimensions():
    shapes = [(2, 50), (2, 500), (2, 2500), (2, 10_000), (3, 50), (12, 50)]
    for name, filter_class in FILTERS.items():
        filter_class().fit(*simulate_toy(200, 0)).filter(simulate_toy(5, 1)[1])
        for shape in shapes:
            training = _simulate_multichannel_system(1000, 1, *shape)
            true_states, observations = _simulate_multichannel_system(200, 2, *shape)
            model, fit_seconds = measure_time(partial(filter_class().fit, *training))
            filter_seconds = measure_min_seconds(partial(model.filter, observations), 2)
            nmse = np.mean((model.filter(observations).mean - true_states) ** 2) / true_states.var()
            yield name, *shape, fit_seconds, 1e6 * filter_seconds / len(observations), nmse


def report_dimensions():
    print_table(
        ["Filter", "State columns", "Channels", "Fit, s", "Step, µs", "nmse"], _measure_dimensions()
    )
