"""A coordinate search on an integer lattice."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from kregbayes.models.line_search import search_line

MIN_GAIN = 0.02
"""A smaller relative decrease of the loss is within the noise of a few hundred held-out rows."""

type Point = dict[str, int]
"""The offset of each coordinate from its default; an absent one is 0."""


class Direction(NamedTuple):
    """Coordinates that move together, and the inclusive range of their offsets."""

    names: tuple[str, ...]
    minimum: int
    maximum: int


def minimize_loss(
    compute_loss: Callable[[Point], float], directions: list[Direction], max_evaluation_count: int
) -> Point:
    """Step along each of `directions` in turn, while the loss decreases by `MIN_GAIN`."""

    @cache
    def get_loss(offsets: frozenset[tuple[str, int]]) -> float:
        return compute_loss(dict(offsets))

    def is_improvement(candidate: Point, point: Point) -> bool:
        if get_loss.cache_info().currsize >= max_evaluation_count:
            return False
        loss, candidate_loss = (get_loss(frozenset(p.items())) for p in (point, candidate))
        return candidate_loss < (1 - MIN_GAIN) * loss

    point, previous = {name: 0 for direction in directions for name in direction.names}, None
    while point != previous:
        previous = point
        for direction in directions:
            lines = [_list_points(point, direction, step) for step in (-1, 1)]
            point = search_line(point, lines, is_improvement)
    return point


def _list_points(point: Point, direction: Direction, step: int) -> list[Point]:
    """The points at multiples of `step` from `point`, within the range of `direction`."""
    offsets = [point[name] for name in direction.names]
    count = direction.maximum - max(offsets) if step > 0 else min(offsets) - direction.minimum
    return [
        point | {name: point[name] + step * distance for name in direction.names}
        for distance in range(1, count + 1)
    ]
