"""`max_running`, `holds` and the pool's `limits`."""

import pytest
from msgspec.structs import replace

from flowtime_core.commands.policy import Plan
from flowtime_core.commands.reports import Report
from flowtime_core.errors import ConflictError, InvalidInputError, InvariantError
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.events import Assigned
from flowtime_core.state.waiting import demand, why_waiting
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import Rollout
from flowtime_simulator.simulation import simulate
from tests.core.pools import Driver, independent

POLICIES = {"slack": RULES["slack"], "actor": load_actor()}
MACHINES = {f"m{n}": 1 for n in range(6)}


@pytest.fixture(params=[(p, d) for p in POLICIES for d in ("hold", "queue")], ids="-".join)
def way(request):
    return POLICIES[request.param[0]], request.param[1]


@pytest.fixture
def driver(way):
    return Driver(MACHINES, way[0], dispatch=way[1], limits={"seats": 4})


def reasons(driver):
    return {(task, reason, detail) for _, task, reason, detail in driver.last.waiting()[0]}


def test_max_running_bounds_a_workflow_and_nobody_else(driver):
    driver.submit(independent(5).with_options(max_running=2), "narrow")
    driver.submit(independent(3, 100), "other")
    made = driver.assign()
    assert sorted(one.workflow for one in made) == ["narrow"] * 2 + ["other"] * 3
    assert [reason for _, reason, _ in reasons(driver)] == ["max_running"] * 3
    assert driver.assign(workflow="narrow", task="t4") == []
    assert Rollout(driver.pool).play(driver.policy).flowtimes[0] == 30
    driver.do("adjust", "narrow", {"max_running": 3})
    assert len(driver.assign()) == 1
    driver.do("adjust", "narrow", {"max_running": 2})
    driver.report("finished", next(one for one in made if one.workflow == "narrow"), at=10)
    assert driver.assign() == []


def test_a_waiting_task_names_the_holders(driver):
    driver.submit(independent(3, holds={"seats": 2}))
    assert len(driver.assign(limit=1)) == 1
    assert {reason for _, reason, _ in reasons(driver)} == {"limit"}
    assert len(driver.assign()) == 1
    detail = "it needs 2 of 'seats', with 4 of 4 held by w/t0, w/t1"
    assert reasons(driver) == {("t2", "holds", detail)}
    driver.do("configure", {"limits": {"seats": 6}})
    assert len(driver.assign()) == 1


def test_a_task_that_can_never_fit_says_so_and_keeps_nobody_waiting(driver):
    driver.submit(independent(1, holds={"seats": 4, "lock": 2}).with_options(priority=1), "never")
    driver.submit(independent(1, holds={"seats": 4}, requires={"a": "b"}).with_options(priority=1))
    driver.submit(independent(1, holds={"seats": 1, "lock": 1}), "small")
    assert [one.workflow for one in driver.assign()] == ["small"]
    never = why_waiting(driver.pool, driver.pool.workflows["never"], 0)
    assert never == ("holds", "it can never start: it needs 2 of 'lock', and the pool's limit is 1")


def test_what_is_free_is_kept_for_a_larger_task_that_is_ahead(driver):
    driver.submit(independent(1, holds={"seats": 1}), "first")
    [first] = driver.assign()
    driver.submit(independent(1, holds={"seats": 4}).with_options(priority=1), "large")
    driver.submit(independent(1, holds={"seats": 1}), "small")
    assert driver.assign() == []
    assert ("t0", "holds", "what is free of 'seats' is kept for a task ahead of it") in reasons(
        driver
    )
    driver.report("finished", first, at=10)
    assert [one.workflow for one in driver.assign()] == ["large"]


@pytest.mark.parametrize("large", [{"a": 3}, {"a": 3, "b": 3}])
@pytest.mark.parametrize("needs_gpu", [False, True])
def test_a_stream_of_small_tasks_does_not_starve_a_large_one(way, large, needs_gpu):
    """Each small task overlaps the next, so the limits would never be free by themselves."""
    gpu = {"gpu": "yes"}
    fleet = [MachineSpec("cpu", 1.0, 8), MachineSpec("gpu", 1.0, 1, gpu)]
    small = [independent(1, 11.0, holds={name: 1}) for name in "ab"]
    trace = [Arrival(8.0, independent(1, 5.0, holds=large, requires=gpu if needs_gpu else {}))]
    trace += [Arrival(3.0 * n, small[n % 2]) for n in range(300)]
    trace += [Arrival(7.0 * n, independent(1, 6.5, requires=gpu)) for n in range(130)]
    result = simulate(trace, fleet, *way, settings={"limits": {"a": 3, "b": 3}})
    assert None not in result.flowtimes and result.flowtimes[0] < 100


def test_demand_leaves_out_what_more_machines_would_not_start():
    driver = Driver(limits={"seats": 4})
    driver.do("put_machine", "m", 1, capacity=read_amounts("", {"cpu": 1}))
    driver.submit(independent(50).with_options(max_running=3), "narrow")
    driver.submit(independent(50, resources={"memory": 5}, holds={"seats": 2}), "licensed")
    assert demand(driver.pool) == {"cpu": 3000, "memory": 10_000}
    driver.assign()
    assert demand(driver.pool) == {"cpu": 2000, "memory": 10_000}


def test_callers_of_one_workflow_each_take_holds_in_the_pools_order(driver):
    driver.submit(independent(2, holds={"seats": 3}), "low")
    driver.submit(independent(2, holds={"seats": 3}).with_options(priority=1), "high")
    assert driver.assign(workflow="low") == []
    assert [reason for _, reason, _ in reasons(driver)] == ["holds"] * 2
    assert len(driver.assign(workflow="high")) == 1


def test_crossed_holds_do_not_deadlock(way):
    pairs = [{"a": 1, "b": 1}, {"b": 1, "c": 1}, {"c": 1, "a": 1}]
    trace = [Arrival(0.0, independent(2, holds=pair)) for pair in pairs]
    assert simulate(trace, [MachineSpec("m", 1.0, 8)], *way).makespan == 60


def test_a_task_that_is_being_stopped_keeps_its_holds(driver):
    driver.submit(independent(1, holds={"lock": 1}), "old")
    [old] = driver.assign()
    driver.report("started", old)
    driver.submit(independent(1, holds={"lock": 1}), "new")
    driver.do("cancel", "old")
    assert driver.assign() == []
    assert "held by old/t0 (stopping)" in reasons(driver).pop()[2]
    with pytest.raises(ConflictError, match="may still be running"):
        driver.do("retry", "old")
    driver.report("failed", old)
    assert [one.workflow for one in driver.assign()] == ["new"]


def test_a_start_that_the_engine_made_itself_counts(driver):
    driver.submit(independent(3, holds={"lock": 1}))
    for task in ("t0", "t1"):
        driver.do("receive", [Report("started", workflow="w", task=task, machine="m0")])
    assert driver.assign() == [] and "2 of 1 held" in reasons(driver).pop()[2]


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        (independent(2, holds={"lock": 1}), "holds are not free"),
        (replace(independent(2), max_running=1), "max_running"),
    ],
)
def test_the_core_refuses_a_plan_that_passes_a_limit(spec, fault):
    class Greedy:
        def plan(self, pool, scope):
            times = (1.0, "given", 0.0, 1.0, 1.0)
            return Plan([Assigned("w", n, f"m{n}", *times, "greedy", None) for n in (0, 1)])

    driver = Driver(MACHINES, Greedy())
    driver.submit(spec)
    with pytest.raises(InvariantError, match=fault):
        driver.assign()


@pytest.mark.parametrize("holds", [{"a": 0}, {"": 1}, dict.fromkeys(map(str, range(33)), 1)])
def test_bad_holds_are_refused(holds):
    with pytest.raises(InvalidInputError, match=r"task 't'.*hold"):
        build_workflow([TaskSpec("t", holds=holds)])
