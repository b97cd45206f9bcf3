"""Header detection ends quickly, and in little memory, on any text."""

import tracemalloc
from contextlib import suppress
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from kregbayes.datasets.tables.formats import open_table
from kregbayes.datasets.tables.roles import ColumnRoles
from kregbayes.errors import InputError

TOKENS = [*',;\t| "#%\n\r1.-e:', "time", "obs_a", "state_x", "é", "\ufeff", "(", "0" * 50]
PARTS = st.tuples(st.lists(st.sampled_from(TOKENS), max_size=6), st.sampled_from([1, 1, 3, 300]))


# The deadline is a cap on runaway cases, a thousand times the usual duration.
@settings(max_examples=200, deadline=timedelta(seconds=10))
@given(parts=st.lists(PARTS, max_size=8))
def test_any_text_gives_a_header_or_an_input_error(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "header.csv"
    path.write_text("".join("".join(tokens) * count for tokens, count in parts))
    tracemalloc.start()
    try:
        with suppress(InputError):
            file = open_table(path, ColumnRoles().is_known_name)
            assert all(isinstance(name, str) for name in file.header)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
