"""Loading of the real recordings, for the accuracy and speed benchmarks."""

import numpy as np

from kregbayes.datasets.tables import Tables


def read_splits(directory):
    """Return the training and test splits from train.csv and test.csv in `directory`.

    Each is [states, observations, controls, times], with a list of sequences or None for each.
    """
    source = Tables(train=str(directory / "train.csv"), test=str(directory / "test.csv"))
    dataset = source.load(seed=0)
    return _split_by_sequence(dataset.train), _split_by_sequence(dataset.test)


def _split_by_sequence(recording):
    sequences = recording.sequences()
    tables = recording.states, recording.observations, recording.controls, recording.seconds
    return [
        None if table is None else [np.asarray(table)[indices] for indices in sequences]
        for table in tables
    ]
