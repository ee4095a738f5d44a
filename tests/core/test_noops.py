"""Tasks that need no machine."""

import pytest

from flowtime_core.commands.reports import Report
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.waiting import next_change
from flowtime_planner.simulate.forecast import Forecast
from tests.core.pools import Driver


def noop(id, runtime=None, *parents, **fields):
    return TaskSpec(id, runtime, parents=parents, noop=True, **fields)


def chain(count, runtime):
    return build_workflow([noop(str(n), runtime, *[str(n - 1)][:n]) for n in range(count)])


SANDWICH = build_workflow(
    [TaskSpec("a", 10), noop("wait", 50, "a"), TaskSpec("b", 5, None, ["wait"])]
)


def test_a_long_chain_finishes_as_it_is_submitted_to_a_pool_with_no_machine():
    workflow = Driver().submit(chain(3000, None), at=5)
    assert (workflow.state, workflow.flowtime) == ("finished", 0)


def test_each_of_a_chain_ends_at_its_own_time_however_far_the_clock_jumps():
    driver = Driver()
    workflow = driver.submit(chain(3, 10))
    assert next_change(driver.pool) == 10
    driver.do("expire_silent", at=25)
    assert workflow.states == ["finished", "finished", "blocked"]
    driver.do("expire_silent", at=1000)
    assert (workflow.flowtime, workflow.lower_bound) == (30, 30)


@pytest.mark.parametrize("speed", [0.5, 5])
def test_a_wait_counts_from_its_parents_end_and_is_forecast(speed):
    driver = Driver({"m": speed})
    workflow, end = driver.submit(SANDWICH), 50 + 15 / speed
    assert (SANDWICH.shape.total_runtime, SANDWICH.shape.critical_path) == (15, 65)
    assert Forecast(driver.pool, driver.policy).ends() == {"w": end}
    [first] = driver.assign()
    driver.report("finished", first, at=30, occurred_at=10 / speed)
    assert driver.assign() == [] and Forecast(driver.pool, driver.policy).ends() == {"w": end}
    driver.do("expire_silent", at=next_change(driver.pool))
    [last] = driver.assign()
    driver.report("finished", last, at=end)
    assert workflow.flowtime == workflow.lower_bound == end


def test_a_paused_one_waits_until_it_is_unpaused_or_reported():
    driver = Driver()
    workflow = driver.submit(build_workflow([noop("a", 10), noop("b", 99)]), paused=["a"])
    driver.do("receive", [Report("finished", workflow="w", task="b")], at=20)
    driver.do("expire_silent", at=200)
    assert workflow.states == ["blocked", "finished"]
    driver.do("add_tasks", "w", [{"id": "a", "paused": False}])
    driver.do("expire_silent", at=300)
    assert workflow.flowtime == 210


def gate_then_release(runtime, **fields):
    return build_workflow([noop("gate", runtime, **fields), TaskSpec("release", 1, None, ["gate"])])


def report_gate(driver, type, **fields):
    driver.do("receive", [Report(type, workflow="w", task="gate", **fields)])


@pytest.mark.parametrize(("runtime", "paused"), [(None, ["gate"]), (50, ["gate"]), (50, [])])
def test_one_failure_is_final(runtime, paused):
    driver = Driver({"m": 1})
    workflow = driver.submit(gate_then_release(runtime), paused=paused)
    report_gate(driver, "failed")
    driver.do("expire_silent", at=1000)
    assert (workflow.state, workflow.states) == ("failed", ["failed", "cancelled"])


@pytest.mark.parametrize("machine", [None, "m"])
@pytest.mark.parametrize(("end", "max_attempts"), [("failed", None), ("failed", 2), ("lost", None)])
def test_a_paused_one_passes_only_when_it_is_told_to(end, max_attempts, machine):
    driver = Driver({"m": 1})
    workflow = driver.submit(gate_then_release(None, max_attempts=max_attempts), paused=["gate"])
    report_gate(driver, "started", machine=machine)
    report_gate(driver, end)
    if workflow.state == "failed":
        workflow = driver.do("retry", "w")
    driver.do("expire_silent", at=1000)
    assert workflow.states == ["blocked", "blocked"]
    report_gate(driver, "finished")
    assert workflow.states == ["finished", "ready"]


def test_a_cancel_stops_its_timer_and_a_retry_starts_it_again():
    driver = Driver()
    driver.submit(chain(2, 10))
    driver.do("expire_silent", at=15)
    assert driver.do("cancel", "w").states == ["finished", "cancelled"]
    driver.do("expire_silent", at=100)
    workflow = driver.do("retry", "w")
    driver.do("expire_silent", at=200)
    assert workflow.flowtime == 110


@pytest.mark.parametrize(
    ("outcome", "states"),
    [
        ("finished", ["finished", "skipped", "finished"]),
        ("failed", ["cancelled", "finished", "finished"]),
    ],
)
def test_it_follows_its_conditions(outcome, states):
    driver = Driver({"m": 1}, max_attempts=1)
    followers = [
        noop(str(how), None, "a", after=how and {"a": how}) for how in (None, "failed", "ended")
    ]
    workflow = driver.submit(build_workflow([TaskSpec("a", 1), *followers]))
    driver.report(outcome, driver.assign()[0], at=1)
    assert workflow.states[1:] == states and workflow.state != "running"


@pytest.mark.parametrize("field", ["holds", "resources", "runtimes"])
def test_it_cannot_ask_for_what_only_an_assignment_gets(field):
    with pytest.raises(InvalidInputError, match=f"noop.*{field}"):
        build_workflow([noop("t", **{field: {"cpu": 1}})])
