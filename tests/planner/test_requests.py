"""What a task holds, and where it may go, given what it asks for."""

from collections import Counter

import pytest
from msgspec.structs import replace

from flowtime_core.commands.reports import Report
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state import events
from flowtime_core.state.invariants import validate
from flowtime_core.state.waiting import demand, why_waiting
from flowtime_core.storage import codec
from tests.core.pools import independent
from tests.planner.pools import DEFAULT_AND_RULE, machine, pool_of


def counts(assignments):
    return Counter(one.machine for one in assignments)


@DEFAULT_AND_RULE
@pytest.mark.parametrize("scarce", ["gpu", "example.com/fpga"])
@pytest.mark.parametrize(("nodes", "tasks", "speed"), [(2, 4, 1.0), (5, 40, 1.0), (1, 8, 1.15)])
def test_plain_tasks_keep_off_a_scarce_resource(policy, scarce, nodes, tasks, speed):
    plain = [machine(f"n{number}", cpu=32, **{scarce: 0}) for number in range(nodes)]
    driver = pool_of(machine("scarce", speed, cpu=16, **{scarce: 1}), *plain, policy=policy)
    driver.submit(independent(tasks, 3000, resources={"cpu": 4}), "plain")
    assert len(driver.assign()) == tasks
    driver.submit(independent(1, resources={"cpu": 16, scarce: 1}), "model", at=20)
    assert counts(driver.assign()) == {"scarce": 1}


@DEFAULT_AND_RULE
@pytest.mark.parametrize("speed", [1.25, 2.0, 4.0])
@pytest.mark.parametrize("tasks", [4, 16])
def test_plain_tasks_leave_half_of_a_faster_gpu_machine_free(policy, speed, tasks):
    plain = machine("a", cpu=32), machine("b", cpu=32)
    driver = pool_of(machine("gpu", speed, cpu=16, gpu=1), *plain, policy=policy)
    driver.submit(independent(tasks, 3000, resources={"cpu": 4}), "plain")
    assert counts(driver.assign()).get("gpu", 0) <= 2
    driver.submit(independent(1, resources={"cpu": 8, "gpu": 1}), "model", at=20)
    assert counts(driver.assign())["gpu"] == 1


@DEFAULT_AND_RULE
@pytest.mark.parametrize("runtime", [3600, 36_000])
def test_one_failure_keeps_a_long_task_off_an_idle_machine_for_minutes_only(policy, runtime):
    driver = pool_of(machine("a", cpu=1), machine("b", cpu=1), policy=policy)
    driver.submit(independent(1, 10**6), "blocker")
    driver.assign()
    driver.submit(independent(1, runtime), "long")
    (first,) = driver.assign()
    driver.report("failed", first, at=5)
    assert driver.assign(at=100) == []
    assert counts(driver.assign(at=305)) == {first.machine: 1}


@DEFAULT_AND_RULE
def test_plain_tasks_use_a_gpu_machine_that_spares_them_a_real_delay(policy):
    full = pool_of(machine("n", cpu=8), machine("gpu", cpu=8, gpu=1), policy=policy)
    full.submit(independent(4, 3000, resources={"cpu": 4}))
    assert counts(full.assign()) == {"n": 2, "gpu": 2}
    slow = pool_of(machine("n", cpu=8), machine("gpu", 3.0, cpu=8, gpu=1), policy=policy)
    slow.submit(independent(1, 3000, resources={"cpu": 4}))
    assert counts(slow.assign()) == {"gpu": 1}


def one_small_and_many_large(policy, small, large, nodes):
    others = [machine(f"n{number}", cpu=large) for number in range(nodes)]
    return pool_of(machine("small", 2.0, cpu=small), *others, policy=policy)


@DEFAULT_AND_RULE
@pytest.mark.parametrize(("small", "large", "nodes", "tasks"), [(4, 64, 9, 1000), (1, 6, 2, 50)])
def test_a_task_with_no_resources_holds_one_cpu(policy, small, large, nodes, tasks):
    driver = one_small_and_many_large(policy, small, large, nodes)
    driver.submit(independent(tasks))
    made = driver.assign(limit=tasks)
    assert counts(made) == {"small": small} | {f"n{number}": large for number in range(nodes)}
    assert {one.resources for one in made} == {(("cpu", 1000),)}
    assert demand(driver.pool) == {"cpu": 1000 * (tasks - len(made))}
    driver.report("finished", made[0], at=5)
    assert counts(driver.assign()) == {made[0].machine: 1}


@DEFAULT_AND_RULE
@pytest.mark.parametrize("resources", [{"cpu": 0}, {"memory": 0}])
@pytest.mark.parametrize("runtime", [0, 10])
@pytest.mark.parametrize(("small", "large", "nodes", "tasks"), [(4, 64, 9, 1000), (1, 6, 2, 50)])
def test_tasks_that_ask_for_nothing_are_spread(
    policy, resources, runtime, small, large, nodes, tasks
):
    driver = one_small_and_many_large(policy, small, large, nodes)
    driver.submit(independent(tasks, runtime, resources=resources))
    made, rounds = counts(driver.assign(limit=tasks)), tasks // (small + nodes * large) + 1
    assert made.total() == tasks
    assert made.pop("small") <= 2 * small * rounds
    assert max(made.values()) <= large * rounds


@DEFAULT_AND_RULE
def test_a_machine_with_less_than_one_cpu_still_takes_tasks_with_no_resources(policy):
    tiny = pool_of(machine("tiny", cpu=0.5), policy=policy)
    tiny.submit(independent(2))
    assert [one.resources for one in tiny.assign()] == [(("cpu", 500),)]
    uncounted = pool_of(machine("a", memory=8), machine("b", memory=8), policy=policy)
    uncounted.submit(independent(20))
    assert counts(uncounted.assign()) == {"a": 10, "b": 10}


def test_a_task_with_no_resources_holds_a_cpu_wherever_it_is_seen_to_start():
    driver = pool_of(machine("a", cpu=4), machine("b", cpu=0.5))
    driver.submit(independent(2))
    [moved] = driver.assign(limit=1, candidates=["a"])
    driver.report("started", moved, machine="b")
    driver.do("receive", [Report("started", None, workflow="w", task="t1", machine="a")])
    assert [one.held for one in driver.pool.machines.values()] == [{"cpu": 1000}, {"cpu": 500}]


@DEFAULT_AND_RULE
def test_tasks_that_were_stored_as_holding_nothing_go_on_holding_nothing(policy):
    driver = pool_of(machine("n", cpu=2), policy=policy)
    driver.submit(independent(9))
    for task in range(5):
        driver.do("emit", events.Assigned("w", task, "n", 10, "given", 0, 10, 10, "slack", None))
    driver.pool = codec.decode_checkpoint(codec.encode_checkpoint(driver.pool))
    validate(driver.pool)
    old = list(driver.pool.assignments.values())
    assert len(driver.assign()) == 2
    for one in old:
        driver.report("finished", one, at=10)
    assert (driver.assign(), driver.pool.machines["n"].free) == ([], {"cpu": 0})


@DEFAULT_AND_RULE
@pytest.mark.parametrize(("has", "asks"), [(1, 8), (4, 4.5)])
def test_a_machine_with_no_capacity_takes_no_task_that_needs_resources(policy, has, asks):
    driver = pool_of(machine("gpu", gpu=has), MachineSpec("bare", 9.0, 4), policy=policy)
    tasks = [TaskSpec(id, 9, resources={"gpu": n}) for id, n in (("large", asks), ("fits", has))]
    driver.submit(build_workflow([*tasks, TaskSpec("plain", 9)]))
    assert {one.task: one.machine for one in driver.assign()} == {"fits": "gpu", "plain": "bare"}
    assert driver.last.waiting()[0] == [
        ("w", "large", "no_match", f"no machine has {asks} of 'gpu'; the largest has {has}")
    ]
    driver.do("put_machine", "gpu", state="down")
    assert driver.assign() == []
    driver.do("delete_machine", "gpu")
    assert counts(driver.assign()) == {"bare": 2}


@DEFAULT_AND_RULE
@pytest.mark.parametrize(
    ("share", "gpus", "fitting"),
    [
        (1 / 3, 1, 3), (1 / 6, 1, 6), (1 / 7, 1, 7), (2 / 3, 2, 3), (1 / 6, 64, 384),
        (1 / 300, 1, 300), (0.3333, 1, 3), (0.3334, 1, 2), (0.1 + 0.2, 3, 10), ("334m", 1, 2),
    ],
)  # fmt: skip
def test_shares_of_a_gpu_fill_it_exactly(policy, share, gpus, fitting):
    driver = pool_of(machine("n", cpu=1000, gpu=gpus), policy=policy)
    spec = independent(fitting + 2, resources={"gpu": share})
    assert build_workflow(spec.task_specs()) == spec
    driver.submit(spec)
    made = driver.assign(limit=1000)
    assert len(made) == fitting
    driver.pool = codec.decode_checkpoint(codec.encode_checkpoint(driver.pool))
    driver.report("finished", made[0], at=10)
    assert len(driver.assign()) == 1


def test_shares_are_never_overbooked_when_a_machine_with_a_vast_amount_joins():
    driver = pool_of(machine("small", disk=1))
    driver.submit(independent(5, resources={"disk": 1 / 3}))
    first, *_ = driver.assign()
    driver.do("put_spec", replace(machine("vast", disk=1e15), taints=("other",)), "up")
    assert driver.assign() == []
    driver.do("delete_machine", "vast")
    driver.report("finished", first, at=10)
    assert len(driver.assign()) == 1


def test_a_task_that_lacks_only_a_slot_says_so():
    driver = pool_of(replace(machine("n", cpu=16), slots=2))
    driver.submit(independent(2, resources={"cpu": 4}), "running")
    driver.assign()
    driver.submit(independent(1), "small")
    driver.submit(independent(1, resources={"cpu": 9}), "large")
    small, large = (driver.pool.workflows[id] for id in ("small", "large"))
    no_slot = "'n' has the resources, but its slots (2) are all taken"
    assert why_waiting(driver.pool, small, 0) == ("busy", no_slot)
    assert why_waiting(driver.pool, large, 0) == ("busy", None)


@DEFAULT_AND_RULE
@pytest.mark.parametrize("cores", [2, 32])
def test_a_task_that_has_room_waits_for_a_call_and_one_that_has_none_for_a_machine(policy, cores):
    driver = pool_of(machine("n", cpu=cores), policy=policy)

    def reason(id):
        return why_waiting(driver.pool, driver.pool.workflows[id], 0)[0]

    driver.submit(independent(1, resources={"cpu": 1}), "running")
    [running] = driver.assign()
    driver.submit(independent(1, 1, resources={"cpu": cores}), "whole")
    driver.submit(independent(1, 5000, resources={"cpu": 1}), "small")
    assert (reason("whole"), reason("small")) == ("busy", "limit")
    assert driver.assign() == []
    assert reason("small") == "busy"  # its room is reserved
    driver.report("finished", running, at=10)
    assert reason("whole") == "limit"
