"""The time of a default fit, beside that of training one GRU. It needs `pip install torch`."""

from functools import partial

import numpy as np
import pandas as pd
lazy import torch

from benchmarks.recordings import read_splits
from benchmarks.speed.measuring import measure_time, print_table, simulate_toy
from kregbayes import AutoFilter

# As for the accuracy baseline, but without its validation passes.
_UNIT_COUNT, _STEP_COUNT, _BATCH_SIZE, _WINDOW_LENGTH = 64, 3000, 32, 96


def _standardize_rows(*tables):
    """Return one tensor of the sequences in `tables`, with each missing value carried forward."""
    frame = pd.DataFrame(np.hstack([np.vstack(table) for table in tables if table])).ffill()
    return torch.from_numpy(((frame - frame.mean()) / frame.std()).fillna(0).to_numpy("f4", True))


def train_gru(states, observations, controls, step_count=_STEP_COUNT):
    inputs, targets = _standardize_rows(observations, controls), _standardize_rows(states)
    cell = torch.nn.GRU(inputs.shape[1], _UNIT_COUNT)
    readout = torch.nn.Linear(_UNIT_COUNT, targets.shape[1])
    optimizer = torch.optim.AdamW([*cell.parameters(), *readout.parameters()], lr=5e-3)
    for starts in torch.randint(len(inputs) - _WINDOW_LENGTH, (step_count, _BATCH_SIZE)):
        rows = starts + torch.arange(_WINDOW_LENGTH)[:, None]
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(readout(cell(inputs[rows])[0]), targets[rows]).backward()
        optimizer.step()


def _measure_fits(directory):
    training = read_splits(directory)[0]
    fit_seconds = measure_time(partial(AutoFilter().fit, *training))[1]
    gru_seconds = measure_time(partial(train_gru, *training[:3]))[1]
    return directory.name, fit_seconds, gru_seconds, fit_seconds / gru_seconds


def report_fits(directories):
    if not directories:
        print("Pass directories with --recordings to time the fits on them.")
        return
    # Load the compiled code of both first.
    states, observations = simulate_toy(200, seed=0)
    AutoFilter(members=["hmm", "nudging", "latent", "kregbayes"]).fit(states, observations)
    train_gru([states], [observations], None, step_count=2)
    print_table(
        ["Recording", "`AutoFilter`, s", "GRU, s", "Ratio"], map(_measure_fits, directories)
    )
