import pytest

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.policy import Plan
from flowtime_core.errors import ConflictError, InvariantError
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.events import Assigned
from flowtime_planner.policy import RULES
from tests.core.pools import Driver, independent, workflow


def reasons(driver):
    listed, total = driver.last.waiting()
    return {reason for _, _, reason, _ in listed}, len(listed), total


@pytest.mark.parametrize(
    ("rule", "scores"),
    [
        ("est", {"slow": 0, "fast": 25}),
        ("heft", {"slow": 8, "fast": 27}),
        ("peft", {"slow": 8 + 40, "fast": 27 + 10}),
        # The bound is 25 and the tail 10, so only the fast machine delays the workflow.
        ("slack", {"slow": 0.3 * 8 / 16, "fast": 12 + 0.1 * 19 + 0.3 * 2}),
    ],
)
def test_each_rule_scores_as_worked_by_hand(rule, scores):
    driver = Driver({"slow": 1, "fast": 4}, RULES[rule], dispatch="queue")
    driver.submit(workflow(long=100, short=8, after=(40, "short")))
    assert driver.assign(limit=1)[0].machine == "fast"
    [placement] = driver.do("assign", driver.policy, Request(explain=True))
    assert {one.machine: one.score for one in placement.considered} == pytest.approx(scores)
    assert placement.assignment.machine == min(scores, key=scores.get)


@pytest.mark.parametrize(("order", "tasks"), [("rank", "bdac"), ("listed", "abcd")])
def test_ready_tasks_are_taken_in_the_pools_order(order, tasks):
    driver = Driver({"m": 1}, dispatch="queue")
    driver.submit(workflow(a=2, b=9), "first")
    driver.submit(workflow(c=2, d=5), "second")
    driver.do("configure", {"order": order})
    assert "".join(assignment.task for assignment in driver.assign()) == tasks


def test_slots_run_side_by_side_and_the_rest_queue():
    driver = Driver(dispatch="queue")
    driver.do("put_machine", "m", 2, slots=2)
    driver.submit(independent(5))
    assert [assignment.expected_start for assignment in driver.assign()] == [0, 0, 5, 5, 10]


def test_labels_and_candidates_are_hard_limits_and_waiting_says_why():
    driver = Driver(dispatch="queue")
    driver.submit(independent(150, requires={"gpu": "yes"}))
    assert driver.assign() == []
    assert reasons(driver) == ({"no_machine"}, 100, 150)
    driver.do("put_machine", "plain", 9, labels={"gpu": "no"})
    assert driver.assign() == []
    assert reasons(driver) == ({"no_match"}, 100, 150)
    driver.do("put_machine", "gpu", 1, labels={"gpu": "yes", "zone": "a"})
    assert driver.assign(candidates=["plain", "unheard-of"]) == []
    assert {assignment.machine for assignment in driver.assign(limit=140)} == {"gpu"}
    assert reasons(driver) == ({"limit"}, 10, 10)


def test_one_task_asked_for_again_gives_its_open_assignment():
    driver = Driver({"m": 1})
    driver.submit(workflow(a=1, b=5, c=(1, "a")))
    [first] = driver.assign(workflow="w", task="a")
    assert first.task == "a"
    assert driver.assign(workflow="w", task="a") == [first]
    with pytest.raises(ConflictError, match="blocked"):
        driver.assign(workflow="w", task="c")


@pytest.mark.parametrize(
    ("task", "machine", "fault"),
    [
        (0, "other", "may not use"),
        (0, "gone", "may not use"),
        (2, "small", "not ready"),
        (0, "small", "no room"),
    ],
)
def test_the_core_refuses_a_wrong_proposal(task, machine, fault):
    class Stubborn:
        def plan(self, pool, scope):
            return Plan([Assigned("w", task, machine, 1, "given", 0, 1, 1, "stubborn", None)])

    driver = Driver({"other": 1})
    driver.do("put_machine", "small", 1, capacity=(("cpu", 3000),))
    driver.submit(independent(3, resources={"cpu": 2}))
    driver.assign(workflow="w", task="t2", candidates=["small"])
    driver.policy = Stubborn()
    with pytest.raises(InvariantError, match=f"stubborn.*{fault}"):
        driver.assign(candidates=["small", "gone"])


def test_hold_waits_for_a_fast_machine_and_serves_small_workflows_first():
    driver = Driver({"slow": 1, "fast": 10}, dispatch="hold")
    driver.submit(independent(3, 100), "large")
    [running] = driver.assign()
    assert running.machine == "fast"
    assert reasons(driver) == ({"busy"}, 2, 2)
    driver.submit(workflow(only=50), "small")
    driver.report("finished", running, at=10)
    assert [(a.workflow, a.expected_start) for a in driver.assign()] == [("small", 10)]


def test_under_hold_a_large_workflow_is_not_starved():
    driver = Driver({"m": 1}, dispatch="hold")
    driver.submit(workflow(only=10), "small-0")
    driver.submit(workflow(only=110), "large")
    for turn in range(1, 100):
        [running] = driver.assign()
        if running.workflow == "large":
            break
        driver.submit(workflow(only=10), f"small-{turn}", at=10 * turn)
        driver.report("finished", running)
    assert driver.pool.now == 400


def test_under_hold_tasks_for_a_busy_label_do_not_keep_others_from_idle_machines():
    driver = Driver({"plain": 1}, dispatch="hold")
    driver.do("put_machine", "gpu", 1, labels={"gpu": "yes"})
    tasks = [TaskSpec(f"g{n}", 9, requires={"gpu": "yes"}) for n in range(300)]
    driver.submit(build_workflow(tasks), "gpu-work")
    assert len(driver.assign()) == 1
    driver.submit(workflow(huge=1e6), "plain-work")
    assert [assignment.machine for assignment in driver.assign()] == ["plain"]


def test_under_hold_tasks_of_no_runtime_spread_over_the_idle_machines():
    driver = Driver({"a": 1, "b": 1, "c": 1}, dispatch="hold")
    driver.submit(independent(5, 0.0))
    assert [assignment.machine for assignment in driver.assign()] == ["a", "b", "c"]
