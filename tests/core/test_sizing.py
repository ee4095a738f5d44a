"""A pool with `sizing` books what a type uses, and mends a size that proves wrong."""

import pytest

from flowtime_core.commands.assigning import Request
from flowtime_core.records.amounts import read_amounts, write_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.waiting import demand
from flowtime_formats.traces.arrivals import Arrival
from flowtime_planner.policy import BASELINES, RULES
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.simulation import LocalScheduler
from tests.core.pools import Driver, independent

GIB, MIB = 2**30, 2**20
REQUEST = {"cpu": 8, "memory": 32 * GIB}
USED = {"cpu": 2, "memory": 5 * GIB}
SIZE = {"cpu": 2.2, "memory": 6 * GIB + 100 * MIB}
CAPACITY = read_amounts("", {"cpu": 32, "memory": "128Gi"})


def aligns(count, **fields):
    return independent(count, 3600, type="align", resources=REQUEST, **fields)


def booked(attempts):
    return [write_amounts(attempt.resources) for attempt in attempts]


def taught(machines=("m",), **settings):
    """A pool that has seen three tasks of the type."""
    driver = Driver(policy=RULES["slack"], **{"sizing": True, **settings})
    for id in machines:
        driver.do("put_spec", MachineSpec(id, 1.0, 4096, {"name": id}, CAPACITY, price=32.0), "up")
    driver.submit(aligns(3), "first")
    for attempt in driver.assign():
        driver.report("finished", attempt, at=3600, used=USED)
    return driver


def test_the_request_is_booked_while_a_quarter_of_the_pool_is_spare():
    spare, busy = taught(), taught()
    spare.submit(aligns(3))
    busy.submit(aligns(4))
    assert booked(spare.assign()) == [REQUEST] * 3
    sized = busy.assign()
    assert booked(sized) == [SIZE] * 4
    assert write_amounts(sized[0].requested) == REQUEST


def test_a_task_that_keeps_its_request_is_never_sized():
    driver = taught()
    driver.submit(aligns(5, keep_request=True))
    assert demand(driver.pool) == demand(driver.pool, as_requested=True)
    attempts = booked(driver.assign())
    assert attempts and all(each == REQUEST for each in attempts)


def test_spare_room_that_the_tasks_cannot_use_does_not_count():
    driver = taught("abcd")
    driver.submit(aligns(6, requires={"name": "a"}))
    assert booked(driver.assign()) == [SIZE] * 6


@pytest.mark.parametrize(("sizing", "policy"), [(False, RULES["slack"]), (True, BASELINES["kube"])])
def test_without_the_setting_or_under_kube_the_request_is_booked(sizing, policy):
    driver = taught(sizing=sizing)
    driver.policy = policy
    driver.submit(aligns(20))
    assert booked(driver.assign()) == [REQUEST] * 4


def test_a_first_run_learns_from_its_own_early_tasks():
    driver = Driver(sizing=True)
    driver.do("put_spec", MachineSpec("m", 1.0, 4096, {}, CAPACITY), "up")
    driver.submit(aligns(30))
    for attempt in driver.assign():
        driver.report("finished", attempt, at=3600, used=USED)
    assert booked(driver.assign()) == [SIZE] * 14


def test_cost_and_explain_count_the_booking_and_demand_shows_both():
    driver = taught(cost_weight=1)
    driver.submit(aligns(2))
    assert demand(driver.pool)["cpu"] == 4400
    assert demand(driver.pool, as_requested=True)["cpu"] == 16_000
    placement = driver.do("assign", driver.policy, Request(explain=True))[0]
    driver.report("finished", placement.assignment, at=7200)
    assert placement.considered[0].cost == pytest.approx(2.2)
    assert placement.assignment.cost == pytest.approx(2.2)


def test_shares_count_the_booking():
    driver = taught()
    for group, type in (("sized", "align"), ("unknown", "other")):
        tasks = [TaskSpec(f"t{n}", 3600, type, resources=REQUEST) for n in range(20)]
        driver.submit(build_workflow(tasks, group=group), group)
    workflows = [attempt.workflow for attempt in driver.assign()]
    assert (workflows.count("sized"), workflows.count("unknown")) == (7, 2)


def test_a_killed_task_runs_again_at_once_at_its_request_and_at_no_charge():
    driver = taught(cost_weight=1)
    workflow = driver.submit(aligns(1, max_attempts=1))
    driver.report("failed", driver.assign()[0], cause="out_of_memory")
    assert (workflow.failures(0), driver.pool.uses.total().kills) == (0, 1)
    assert demand(driver.pool)["cpu"] == 8000
    (again,) = driver.assign()
    assert booked([again]) == [REQUEST]
    driver.report("failed", again, cause="out_of_memory")
    assert workflow.state == "failed"


@pytest.mark.parametrize("cause", [None, "task"])
def test_a_sized_task_that_fails_for_another_cause_is_charged_and_gets_its_request(cause):
    driver = taught(cost_weight=1, retry_delay=None)
    workflow = driver.submit(aligns(2))
    driver.report("failed", driver.assign(limit=1)[0], cause=cause)
    assert (workflow.failures(0), driver.pool.uses.total().kills) == (1, 0)
    assert demand(driver.pool)["cpu"] == 10_200
    assert booked(driver.assign()) == [REQUEST, SIZE]


def test_a_sized_task_that_times_out_gets_its_request():
    driver = taught(cost_weight=1, retry_delay=None, task_timeout=60)
    driver.submit(aligns(1))
    assert booked(driver.assign()) == [SIZE]
    assert booked(driver.assign(at=8000)) == [REQUEST]


def test_after_a_kill_the_type_has_its_memory_until_a_task_shows_what_it_needs():
    driver = taught(cost_weight=1)
    driver.submit(aligns(2))
    driver.report("failed", driver.assign(limit=1)[0], cause="out_of_memory")
    again, other = driver.assign()
    assert booked([other]) == [SIZE | {"memory": 32 * GIB}]
    driver.report("finished", again, used=USED | {"memory": 10 * GIB})
    driver.submit(aligns(1), "next")
    assert booked(driver.assign()) == [SIZE | {"memory": 12 * GIB + 100 * MIB}]


def test_a_running_task_keeps_its_booking_when_the_size_or_the_setting_changes():
    driver = taught()
    driver.submit(aligns(30))
    first, *_ = driver.assign()
    driver.report("finished", first, used={"memory": 20 * GIB})
    assert booked(driver.assign()) == [SIZE | {"memory": 24 * GIB + 100 * MIB}]
    driver.do("configure", {"sizing": False})
    assert driver.assign() == []


class Watching(LocalScheduler):
    def __init__(self):
        super().__init__(RULES["slack"], settings={"sizing": True, "cost_weight": 1})
        self.made = []

    def assign(self, at, reports, limit):
        reply = super().assign(at, reports, limit)
        self.made += reply.assignments
        return reply


@pytest.mark.parametrize("resource", ["cpu", "memory"])
@pytest.mark.parametrize("before", [5, 220])
@pytest.mark.parametrize("at_once", [1, 3])
def test_a_use_that_triples_is_sized_rightly_again_within_ten_tasks(resource, before, at_once):
    tripled = USED | {resource: 3 * USED[resource]}
    usual, larger = (aligns(1, used=used, max_attempts=1) for used in (USED, tripled))
    trace = [Arrival(4000.0 * n, usual) for n in range(before)]
    gap = 4000.0 if at_once == 1 else 1200.0
    # Held tasks report three times later, so arrivals that kept their pace would outrun any report.
    trace += [Arrival(4000.0 * before + 3 * gap * n, larger) for n in range(40)]
    scheduler = Watching()
    result = Orchestrator(trace, [MachineSpec("m", 1.0, 4096, {}, CAPACITY)], scheduler).run()
    assert not result.unfinished
    later = [one for one in scheduler.made if int(one.workflow[1:]) >= before + 10]
    assert len(later) == 30
    for amounts in booked(later):
        assert tripled[resource] < amounts[resource] < 1.25 * tripled[resource]
    assert result.kills <= at_once
    assert scheduler.pool.machines["m"].measured_speed is None
    assert scheduler.pool.runtimes.of("align").factor == 1
