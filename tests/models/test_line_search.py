import pytest

from kregbayes.models.line_search import search_line, split_grid


@pytest.mark.parametrize(
    ("losses", "passes_ties", "expected"),
    [
        ([0, 9, 5, 4, 3, 4, 0], False, 4),
        ([3, 4, 5, 6, 0], False, 0),
        ([6, 6, 5, 5, 4, 4, 3], False, 2),
        ([6, 6, 5, 5, 4, 4, 3], True, 4),
    ],
)
def test_search_ends_at_the_first_local_minimum(losses, passes_ties, expected):
    is_tied = (lambda a, b: losses[a] == losses[b]) if passes_ties else None
    directions = split_grid(range(len(losses)), 2)
    assert search_line(2, directions, lambda a, b: losses[a] < losses[b], is_tied) == expected
