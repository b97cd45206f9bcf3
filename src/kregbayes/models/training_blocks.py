"""All rows of a recording whose settings were selected on a sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kregbayes.models.inputs.preprocessor import Preprocessor
from kregbayes.models.state_scaler import StateScaler
from kregbayes.models.training_set import LabelledSequence, TrainingSet

_BLOCK_LENGTH = 8192


@dataclass(frozen=True)
class TrainingBlocks:
    """Each iteration preprocesses `sequences` again, so that only one block is in memory.

    A sequence that is longer than a block is split into several.
    """

    scaler: StateScaler
    preprocessor: Preprocessor
    sequences: Sequence[LabelledSequence]

    def __iter__(self) -> Iterator[TrainingSet]:
        parts, row_count = [], 0
        for sequence in self.sequences:
            for start in range(0, len(sequence.states), _BLOCK_LENGTH):
                parts.append(
                    LabelledSequence(*(x[start : start + _BLOCK_LENGTH] for x in sequence))
                )
                row_count += len(parts[-1].states)
                if row_count >= _BLOCK_LENGTH:
                    yield TrainingSet.from_transforms(self.scaler, self.preprocessor, parts)
                    parts, row_count = [], 0
        if parts:
            yield TrainingSet.from_transforms(self.scaler, self.preprocessor, parts)


def map_blocks[Result](
    function: Callable[[TrainingSet], Result], blocks: TrainingBlocks | None
) -> Iterator[Result] | None:
    return None if blocks is None else map(function, blocks)
