"""A large fleet with capacities scores only a few machines, and must lose nothing by it."""

import numpy as np
import pytest
from msgspec.structs import replace

from flowtime_core.commands.reports import Report
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.storage.codec import decode_checkpoint, encode_checkpoint
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.rollout import FutureWorkflow, Rollout
from tests.core.pools import Driver, independent

POLICIES = [RULES["slack"], load_actor()]


def node(number, speed=1.0, gpu=0, **fields):
    amounts = {"cpu": 4, "memory": 16} | ({"gpu": gpu} if gpu else {})
    return MachineSpec(f"m{number}", speed, MAX_SLOTS, capacity=read_amounts("", amounts), **fields)


FLEETS = {
    "alike": lambda n: node(n),
    "speeds": lambda n: node(n, 1.0 + n % 3),
    "labels": lambda n: node(n, labels={"disk": "ssd"} if n < 40 else {}),
    "gpus": lambda n: node(n, gpu=2 * (n % 5 == 0)),
    "data": lambda n: node(n, bandwidth=1e6),
    "some without a capacity": lambda n: node(n) if n % 9 else MachineSpec(f"m{n}", 1.0, 2),
}


def driver_of(kind, machines=160, **settings):
    driver = Driver(dispatch="hold", **settings)
    driver.do_each("put_spec", [(FLEETS[kind](n), "up") for n in range(machines)])
    return driver


def stages(kind, rng):
    tasks, parents = [], []
    for stage in range(3):
        resources = {"cpu": int(rng.choice([1, 1, 2, 4])), "memory": int(rng.choice([1, 2, 8]))}
        is_special = rng.random() < 0.15
        if kind == "gpus" and is_special:
            resources["gpu"] = 1
        if kind == "some without a capacity" and rng.random() < 0.3:
            resources = None
        requires = {"disk": "ssd"} if kind == "labels" and is_special else {}
        ids = [f"t{stage}.{n}" for n in range(rng.integers(1, 8))]
        for id in ids:
            own = [str(rng.choice(parents))] if parents else []
            inputs = dict.fromkeys(own, 2e7) if kind == "data" else None
            tasks.append(TaskSpec(id, rng.exponential(30), None, own, requires, resources, inputs))
        parents = ids
    return build_workflow(tasks)


@pytest.mark.parametrize("kind", FLEETS)
def test_flowtimes_are_those_of_scoring_every_machine(kind):
    rng = np.random.default_rng(0)
    gaps = rng.exponential(0.55 if kind == "speeds" else 1.1, 300)
    future = [FutureWorkflow(at, *[stages(kind, rng)] * 2) for at in gaps.cumsum()]
    rollout = Rollout(driver_of(kind).pool, future)
    assert rollout.state.pool.families
    few = [rollout.play(policy).flowtimes.mean() for policy in POLICIES]
    rollout.state.pool.families = 0
    every = [rollout.play(policy).flowtimes.mean() for policy in POLICIES]
    assert max(np.divide(few, every)) < 1.01


@pytest.mark.parametrize("policy", POLICIES, ids=["slack", "actor"])
def test_a_decision_scores_a_few_machines_and_the_last_room_is_found(policy):
    driver = driver_of("alike", 300, policy=policy)
    driver.submit(independent(1201, resources={"cpu": 1}))
    assert len(driver.assign(limit=1200)) == 1200
    for machine in ("m299", "m64"):
        driver.report("finished", driver.pool.machines[machine].occupants[0])
        driver.submit(independent(1, resources={"cpu": 1}), machine)
        assert [one.machine for one in driver.assign()] == [machine]
        assert driver.pool.mirror.state.call.offers <= 2


def test_room_that_others_give_back_is_found():
    driver = Driver(dispatch="hold", policy=RULES["slack"])
    full = [node(n, occupied=(("cpu", 4000),)) for n in range(200)]
    driver.do_each("put_spec", [(machine, "up") for machine in full])
    driver.submit(independent(1, resources={"cpu": 1}))
    assert not driver.assign()
    driver.do("put_spec", replace(full[150], occupied=()), "up")
    assert [one.machine for one in driver.assign()] == ["m150"]


@pytest.mark.parametrize("kind", ["speeds", "labels", "data"])
def test_a_pool_that_is_loaded_afresh_decides_the_same(kind):
    """Deleted machines shift the rows of a fresh pool, and its caches of ends start empty."""
    rng, policy = np.random.default_rng(1), load_actor()
    driver = driver_of(kind, 150, policy=policy)
    driver.do_each("submit", [(f"w{n}", f"key{n}", stages(kind, rng)) for n in range(140)])
    driver.assign(limit=1)
    driver.do_each("delete_machine", [(f"m{n}",) for n in range(3, 150, 11)])
    for _ in range(4):
        fresh = Driver(policy=policy)
        fresh.pool = decode_checkpoint(encode_checkpoint(driver.pool))
        made, expected = driver.assign(limit=1000), fresh.assign(limit=1000)
        assert [(a.id, a.machine) for a in made] == [(a.id, a.machine) for a in expected]
        assert made
        at = driver.pool.now + 6
        due = [Report("finished", a.id) for a in driver.pool.assignments.values() if a.due < at]
        driver.do("receive", due[::2], at=at)  # The other half is now overdue.
