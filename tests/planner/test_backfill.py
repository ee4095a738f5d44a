"""A large urgent task starts in bounded time, whatever else is waiting and however it overruns."""

from heapq import heappop, heappush

import pytest

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from tests.core.pools import independent
from tests.planner.pools import DEFAULT_AND_RULE, machine, pool_of


def urgent(count, priority, **resources):
    tasks = [TaskSpec(f"t{n}", 100, resources=resources) for n in range(count)]
    return build_workflow(tasks, priority=priority)


def wait_under_a_stream(driver, cores, nodes, said, takes):
    """Fill the nodes with one-core tasks that end in turn, and give a whole-node task's wait."""
    ends, gap = [], takes / (cores * nodes)
    for number in range(cores * nodes):
        driver.submit(independent(1, said, resources={"cpu": 1}), f"w{number}", at=number * gap)
        [one] = driver.assign(workflow=f"w{number}", candidates=[f"n{number % nodes}"])
        heappush(ends, (driver.pool.now + takes, one.id, one))
    arrived = driver.pool.now
    driver.submit(independent(4 * cores * nodes, said, resources={"cpu": 1}), "stream")
    driver.submit(urgent(1, 1, cpu=cores), "urgent")
    while True:
        for one in driver.assign():
            if one.workflow == "urgent":
                return driver.pool.now - arrived
            if one.workflow == "stream":
                heappush(ends, (driver.pool.now + takes, one.id, one))
        at, _, ended = heappop(ends)
        driver.report("finished", ended, at=at)


@DEFAULT_AND_RULE
@pytest.mark.parametrize(
    ("cores", "nodes", "said", "takes"),
    [(8, 1, 60, 600), (32, 1, 1, 5000), (8, 1, 300, 600), (8, 2, 60, 600), (2, 20, 60, 600)],
)
def test_backfill_stops_when_a_reservation_has_slipped(policy, cores, nodes, said, takes):
    fleet = [machine(f"n{number}", cpu=cores) for number in range(nodes)]
    driver = pool_of(*fleet, policy=policy)
    assert wait_under_a_stream(driver, cores, nodes, said, takes) <= 2 * takes


@DEFAULT_AND_RULE
def test_an_overdue_task_that_the_reservation_does_not_wait_for_stops_no_backfill(policy):
    driver = pool_of(machine("n", cpu=8), policy=policy)
    running = [TaskSpec(id, run, resources={"cpu": 2}) for id, run in (("late", 10), ("long", 900))]
    driver.submit(build_workflow(running))
    driver.assign()
    driver.submit(urgent(1, 1, cpu=8), "urgent", at=20)
    driver.submit(independent(4, 60, resources={"cpu": 1}), "short")
    assert [one.workflow for one in driver.assign()] == ["short"] * 4


@DEFAULT_AND_RULE
@pytest.mark.parametrize("backlog", [15, 17, 400])
@pytest.mark.parametrize("gpu_cores", [4, 8])
def test_a_backlog_for_one_machine_takes_no_reservations_from_another(policy, backlog, gpu_cores):
    driver = pool_of(machine("n0", cpu=8), machine("gpu", cpu=gpu_cores, gpu=1), policy=policy)
    driver.submit(urgent(1 + backlog, 2, cpu=gpu_cores, gpu=1), "models")
    driver.assign()
    assert wait_under_a_stream(driver, 8, 1, 60, 60) <= 60


@DEFAULT_AND_RULE
@pytest.mark.parametrize("backlog", [10, 300, 1000])
def test_a_backlog_for_some_slots_does_not_shorten_the_look_ahead_for_others(policy, backlog):
    """The long task waits for the fast machine, and the short one behind it takes the idle one."""
    gpus = [
        MachineSpec(id, speed, labels={"gpu": "yes"}) for id, speed in (("g", 1), ("crawl", 1e-5))
    ]
    plain = [MachineSpec("fast", 10.0), MachineSpec("slow", 1.0)]
    driver = pool_of(*gpus, *plain, policy=policy)
    models = [TaskSpec(f"t{n}", 10, requires={"gpu": "yes"}) for n in range(backlog)]
    driver.submit(build_workflow(models, priority=1), "models")
    for id, runtime in (("running", 1000), ("long", 1000), ("short", 1)):
        task = TaskSpec("t", runtime, avoids={"gpu": "yes"})
        driver.submit(build_workflow([task], priority=-driver.pool.totals.submitted), id)
    made = {one.workflow: one.machine for one in driver.assign()}
    assert made == {"models": "g", "running": "fast", "short": "slow"}
