"""The line search that each coordinate search over hyperparameters repeats."""

from collections.abc import Callable, Iterable, Sequence


def split_grid[Value](values: Sequence[Value], start: Value) -> list[Sequence[Value]]:
    """The `values` above `start`, and those below it, each in order of distance."""
    index = values.index(start)
    return [values[index + 1 :], values[:index][::-1]]


def search_line[Candidate](
    initial: Candidate,
    directions: Iterable[Iterable[Candidate]],
    is_better: Callable[[Candidate, Candidate], bool],
    is_tied: Callable[[Candidate, Candidate], bool] | None = None,
) -> Candidate:
    """Follow the first of `directions` that improves on `initial`, and return its best candidate.

    Both functions take a candidate and the best so far. A direction ends at a candidate that is
    not better, except for the first that `is_tied`.
    """
    for direction in directions:
        best, has_tie = initial, False
        for candidate in direction:
            if is_better(candidate, best):
                best = candidate
            elif has_tie or not (has_tie := bool(is_tied and is_tied(candidate, best))):
                break
        if best is not initial:
            return best
    return initial
