import math

import pytest

from flowtime_core.errors import ConflictError, InvalidInputError
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from tests.core.pools import Driver, workflow

DIAMOND = workflow(a=1, b=(10, "a"), c=(2, "a"), d=(3, "b", "c"))


def test_ranks_and_paths_of_a_diamond():
    shape = DIAMOND.shape
    assert shape.ranks == [14, 13, 5, 3]
    assert shape.shortest_tails == [5, 3, 3, 0]
    assert (shape.total_runtime, shape.critical_path, DIAMOND.edges) == (16, 14, 4)


@pytest.mark.parametrize(
    ("tasks", "code", "named"),
    [
        ([TaskSpec("a"), TaskSpec("a")], "duplicate_task", "'a'"),
        ([TaskSpec("a", parents=["ghost"])], "unknown_parent", "'ghost'"),
        ([TaskSpec("a", parents=["a"])], "cycle", "'a' -> 'a'"),
        (
            [
                TaskSpec("z", parents=["b"]),
                TaskSpec("a", parents=["b"]),
                TaskSpec("b", 1, None, "a"),
            ],
            "cycle",
            "cycle: 'b' -> 'a' -> 'b'",
        ),
        ([TaskSpec("a", -1)], "invalid_runtime", "'a'"),
        ([TaskSpec("a", math.nan)], "invalid_runtime", "nan"),
        ([TaskSpec("a", math.inf)], "invalid_runtime", "inf"),
        ([], "empty_workflow", "no tasks"),
    ],
)
def test_a_bad_workflow_is_refused_by_name(tasks, code, named):
    with pytest.raises(InvalidInputError) as refusal:
        build_workflow(tasks)
    assert refusal.value.code == code
    assert named in refusal.value.detail


def test_a_workflow_runs_to_its_end_and_leaves_the_pool():
    driver = Driver({"m": 2})
    submitted = driver.submit(DIAMOND, at=100)
    order = []
    open = driver.assign()
    while open:
        first = open.pop(0)
        order.append(first.task)
        driver.report("finished", first, at=first.expected_finish)
        open += driver.assign()
    assert order == ["a", "b", "c", "d"]
    assert (submitted.state, submitted.flowtime, submitted.lower_bound) == ("finished", 8, 7)
    assert not driver.pool.has_open_work
    assert (driver.pool.totals.mean_flowtime, driver.pool.totals.mean_lower_bound) == (8, 7)


def test_an_id_is_taken_again_only_with_the_same_content():
    driver = Driver()
    first = driver.submit(DIAMOND)
    for _ in ("live", "archived"):
        assert driver.do("submit", "w", "other", DIAMOND) == (first, False)
        with pytest.raises(ConflictError):
            driver.submit(workflow(a=1))
        driver.do("cancel", "w")


def test_a_manual_clock_never_goes_back_and_a_wall_clock_takes_no_time():
    driver = Driver()
    driver.submit(DIAMOND, at=5)
    with pytest.raises(ConflictError, match="never goes back"):
        driver.assign(at=4)
    with pytest.raises(ConflictError, match="fixed at creation"):
        driver.do("configure", {"clock": "wall"})
    with pytest.raises(InvalidInputError, match="wall clock"):
        Driver(clock="wall").assign(at=1)
