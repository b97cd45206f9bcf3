"""The duration of each library feature, on a small and a large input."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.measuring import TOY_PERIODS, measure_min_seconds, print_table, simulate_toy
from benchmarks.speed.processes import FILTERS
from kregbayes import Embedding, Gaussian, KernelBayesRule, load, regbayes
from kregbayes.datasets.simulated import scene
from kregbayes.datasets.tables import Tables

ROW_COUNTS = 1000, 30_000  # training rows; the larger is below AutoFilter's subsampling limit


def write_toy_table(path, row_count, seed):
    angles, observations = simulate_toy(row_count, seed)
    columns = {"time": np.arange(row_count) / 10, "state_theta": angles[:, 0]}
    table = pd.DataFrame(columns | {"obs_x": observations[:, 0], "obs_y": observations[:, 1]})
    table.round(5).to_csv(path, index=False)


def _create_filter_cases(name, row_count, directory):
    training = simulate_toy(row_count, seed=3)
    true_states, observations = simulate_toy(1000, seed=4)
    model = FILTERS[name](periods=TOY_PERIODS)
    return {
        f"`{name}`: fit": lambda: model.fit(*training),
        f"`{name}`: filter 1,000 rows": lambda: model.filter(observations),
        f"`{name}`: the same, each with a hint": lambda: model.filter(
            observations, hints=true_states
        ),
        f"`{name}`: smooth 1,000 rows": lambda: model.smooth(observations),
        f"`{name}`: forecast 1,000 steps": lambda: model.start(true_states[0]).forecast(1000),
        f"`{name}`: save": lambda: model.save(directory),
        f"`{name}`: load": lambda: load(directory),
    }


def _create_cases(row_count, directory):
    states, observations = simulate_toy(row_count, seed=3)
    rule, prior = KernelBayesRule(), Embedding(np.random.default_rng(0).normal(2, 0.5, 1000))
    sample, table = Embedding(states), Path(directory) / "table.csv"
    write_toy_table(table, 30 * row_count, seed=5)
    cases = {}
    for name in FILTERS:
        cases |= _create_filter_cases(name, row_count, Path(directory) / name)
    return cases | {
        "`KernelBayesRule`: fit": lambda: rule.fit(states, observations),
        "one update, from a prior of 1,000 points": lambda: rule.posterior(prior, [0.5, 0.5]),
        "pre-image of n points": lambda: sample.preimage(Gaussian(0.3)),
        "MMD of n and 1,000 points": lambda: sample.mmd(prior, Gaussian(0.3)),
        "`regbayes` on n points": lambda: regbayes(sample, -states[:, 0], states, 0.5),
        "read a table of 30 n rows": lambda: Tables(test=str(table)).load(0, train=False),
        "render n / 100 frames": lambda: scene.render_frames(
            np.full(row_count // 100, 6.0), states[::100, 0]
        ),
    }


def report_features():
    columns = []
    for row_count in ROW_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            cases = _create_cases(row_count, directory)
            columns.append([1e3 * measure_min_seconds(case, repeats=2) for case in cases.values()])
    header = ["Feature", *(f"n = {row_count:,}, ms" for row_count in ROW_COUNTS)]
    print_table(header, zip(cases, *columns, strict=True))
