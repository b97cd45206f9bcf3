"""Validation rows for a data set that has no validation set."""

from dataclasses import replace

import numpy as np

from kregbayes.datasets.recording import Recording

# In a single segment a state may be nearly constant, which would make nmse meaningless.
_MAX_BLOCK_COUNT = 4
_MIN_BLOCK_ROWS = 100
# These bound the cost of the extra fit on a long recording.
_MAX_VALIDATION_ROWS = 10_000
_MAX_TRIAL_ROWS = 50_000


def split_holdout(recording: Recording, fraction: float) -> tuple[Recording, Recording | None]:
    """Split into training and validation rows: the last `fraction` of each of a few blocks.

    Only rows with a true state are counted. Each block boundary starts a new sequence.
    """
    if recording.states is None:
        return recording, None
    sequences = recording.sequences()
    order = np.concatenate(sequences)
    labelled_rows = np.flatnonzero(recording.states.notna().any(axis=1).to_numpy()[order])
    validation_count = min(round(fraction * len(labelled_rows)), _MAX_VALIDATION_ROWS)
    if not validation_count:
        return recording, None
    block_count = int(np.clip(validation_count // _MIN_BLOCK_ROWS, 1, _MAX_BLOCK_COUNT))
    training_segments, validation_segments = [], []
    for block in np.array_split(labelled_rows, block_count):
        block = block[-(validation_count + _MAX_TRIAL_ROWS) // block_count :]
        split_index = block[-(validation_count // block_count)]
        training_segments.append(np.arange(block[0], split_index))
        validation_segments.append(np.arange(split_index, block[-1] + 1))
    sequence_ids = np.repeat(np.arange(len(sequences)), [len(rows) for rows in sequences])
    training, validation = (
        replace(
            recording.take(order[np.concatenate(segments)]),
            sequence=np.concatenate([sequence_ids[rows] + k for k, rows in enumerate(segments)]),
        )
        for segments in (training_segments, validation_segments)
    )
    return training, validation
