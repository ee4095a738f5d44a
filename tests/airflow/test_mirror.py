"""What the plugin tells a real pool, with no Airflow and no controller."""

import pytest

from flowtime_client import Client, Event
from flowtime_client.airflow.runs import Operator
from tests.airflow.played_run import PlayedRun


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(policy="slack")
        pool.put_machine("node", speed=1, slots=8)
        yield pool


def start(played, task):
    played.pool.report([Event("started", workflow=played.run.workflow, task=task, machine="node")])


def test_mapped_tasks_are_expanded_and_a_mapped_group_pairs_its_parts(pool):
    played = PlayedRun(
        pool,
        read=Operator(is_mapped=True, mapped_group="each"),
        write=Operator(["read"], is_mapped=True, mapped_group="each"),
        none=Operator(is_mapped=True),
        join=Operator(["write"]),
    )
    assert set(played.mirror()) == {"read(0)", "write(0)", "none(0)", "join"}
    for index in range(3):
        played.set("read", None, index)
        played.set("write", None, index)
    played.set("none", "skipped")
    tasks = played.mirror()
    assert [tasks[f"write({n})"].parents for n in range(3)] == [[f"read({n})"] for n in range(3)]
    assert sorted(tasks["join"].parents) == ["write(0)", "write(1)", "write(2)"]
    assert (tasks["none(0)"].state, tasks["read(2)"].type) == ("skipped", "etl.read")
    assert not pool.assign().assignments


def test_two_large_mapped_tasks_are_not_joined_by_every_pair(pool):
    played = PlayedRun(pool, a=Operator(is_mapped=True), b=Operator(["a"], is_mapped=True))
    for index in range(200):
        played.set("a", None, index)
        played.set("b", None, index)
    assert sum(len(task.parents) for task in played.mirror().values()) == 200


@pytest.mark.parametrize(
    ("last", "state", "expected"),
    [
        (Operator(["b"], "all_done"), "success", "finished"),
        (Operator(["b"], "all_done_setup_success", is_teardown=True), "failed", "failed"),
    ],
)
def test_a_failure_spreads_as_in_airflow(pool, last, state, expected):
    played = PlayedRun(pool, a=Operator(), b=Operator(["a"]), last=last)
    played.set("a", "failed")
    played.set("b", "upstream_failed")
    assert played.states() == {"a": "failed", "b": "cancelled", "last": "ready"}
    played.set("last", "success")
    assert played.states(state)["last"] == "finished"
    assert played.workflow().state == expected


def test_a_run_that_fails_with_no_failed_task_is_cancelled(pool):
    played = PlayedRun(pool, slow=Operator())
    played.set("slow", "skipped")  # as after `dagrun_timeout`
    played.mirror("failed")
    assert played.workflow().state == "cancelled"


def test_the_end_of_a_pod_is_left_to_the_controller_for_a_while(pool):
    played = PlayedRun(pool, a=Operator())
    played.mirror()
    start(played, "a")
    played.set("a", "up_for_retry", ago=-60, had_pod=True)
    assert played.states() == {"a": "running"}
    played.set("a", "up_for_retry", had_pod=True)
    task = played.mirror()["a"]
    assert (task.state, task.paused, task.failures) == ("ready", True, 1)
    start(played, "a")
    played.set("a", "success", try_number=2, had_pod=True)
    task = played.mirror("success")["a"]
    assert (task.state, task.attempts, played.workflow().state) == ("finished", 2, "finished")
