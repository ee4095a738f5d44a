"""`make test-bounds` is worth running only if an index outside a table really raises."""

import os

import numba
import pytest

from flowtime_planner.tables import compiler  # noqa: F401  (it teaches numba the tables' types)
from flowtime_planner.tables.state import State


@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="run `make test-bounds`")
@pytest.mark.parametrize("outside", [-1, 10**6])
def test_an_index_outside_a_table_raises(outside):
    read = numba.njit(lambda state, at: state.free[at])
    state = State()
    state.reserve("free", 4)[3] = 7
    assert read(state, 3) == 7
    with pytest.raises(IndexError):
        read(state, outside)
