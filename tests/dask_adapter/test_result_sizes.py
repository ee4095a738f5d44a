import operator

import pytest

pytest.importorskip("distributed")

from flowtime_client.dask.graph import Graph
from flowtime_client.dask.result_sizes import ResultSizes, SeenSizes


def test_sizes_that_keep_changing_are_revised_a_few_times_and_then_left_to_the_reports():
    chain = {("step", n): (operator.neg, ("step", n - 1) if n else 0) for n in range(30)}
    graph = Graph(chain, ("step", 29), {}, {})
    sizes = ResultSizes(graph, SeenSizes())
    told, revisions = {task.id: task.input_bytes for task in sizes.first_tasks()}, 0
    for n in range(29):
        changes = sizes.learn(("step", n), 10 ** (7 + n % 2))
        revisions += bool(changes)
        assert all(graph.key_of[change["id"]][1] > n for change in changes)  # they still wait
        told |= {change["id"]: change["input_bytes"] for change in changes}
        assert not told[graph.tasks[n + 1].id]  # so the size that is reported counts
    assert revisions == 8
