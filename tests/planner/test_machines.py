"""Capacities, data, kinds, labels, prices and shares, each on a small pool worked by hand."""

import numpy as np
import pytest

from flowtime_core.errors import ConflictError, TooLargeError
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_planner.policy import BASELINES, RULES
from flowtime_simulator.simulation import simulate
from tests.core.pools import Driver, independent, workflow
from tests.planner.pools import pool_of

GPU = {"gpu": "yes"}
EVERY_POLICY = pytest.mark.parametrize(
    "policy", [*RULES.values(), load_actor()], ids=[*RULES, "actor"]
)
BOTH = pytest.mark.parametrize("dispatch", ["queue", "hold"])


def node(id, cpu, speed=1.0, **fields):
    return MachineSpec(id, speed, MAX_SLOTS, capacity=read_amounts(id, {"cpu": cpu}), **fields)


def cores(id, runtime, cpu, **fields):
    return TaskSpec(id, runtime, resources={"cpu": cpu}, **fields)


def placed(driver, **request):
    return {one.task: one.machine for one in driver.assign(**request)}


@EVERY_POLICY
def test_a_machine_is_given_what_fits_beside_what_others_occupy(policy):
    driver = pool_of(node("n", 4, occupied=(("cpu", 1000),)), policy=policy)
    driver.submit(independent(48, resources={"cpu": "1500m"}))
    made = driver.assign()
    assert [one.policy for one in made] == [policy.name] * 2
    driver.report("finished", made[0], at=10)
    assert len(driver.assign()) == 1


def test_a_capacity_means_hold_and_revokes_a_queue():
    driver = Driver({"n": 1}, dispatch="queue")
    driver.submit(independent(2))
    _, queued = driver.assign()
    driver.do("put_machine", "n", capacity=(("cpu", 4000),))
    assert driver.revoked == [(queued.id, "no_queue")]
    assert driver.pool.settings.dispatch == "hold"
    with pytest.raises(ConflictError, match="'n' has a `capacity`"):
        driver.do("configure", {"dispatch": "queue"})


def test_a_pool_has_a_limit_on_resource_names():
    driver = Driver()
    for id in "ab":
        driver.do("put_machine", id, 1, capacity=tuple((f"{id}{n:02}", 1) for n in range(32)))
    with pytest.raises(TooLargeError, match="65 resource names"):
        driver.do("put_machine", "c", 1, capacity=(("c", 1),))


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"resources": {"cpu": 8}}, "no machine has 8 of 'cpu'; the largest has 4"),
        ({"resources": {"fpga": 1}}, "no machine has 1 of 'fpga'"),
        ({"requires": {"zone": ["b", "c"]}}, "no machine has the label 'zone' = 'b' or 'c'"),
        ({"avoids": {"zone": "a"}}, "no machine lacks the label 'zone' = 'a'"),
        ({"runtimes": {"arm": 5}}, "no machine is of a kind in ['arm']"),
        ({}, "no machine lacks the taint 'spot'"),
    ],
)
def test_a_task_that_fits_nowhere_says_why(fields, detail):
    driver = pool_of(node("n", 4, labels={"zone": "a"}, taints=("spot",)))
    fine = TaskSpec("fine", 1, requires={"zone": ["a", "b"]}, tolerates=["spot"])
    driver.submit(build_workflow([TaskSpec("stuck", None, **fields), fine]))
    assert placed(driver) == {"fine": "n"}
    assert driver.last.waiting() == ([("w", "stuck", "no_match", detail)], 1)


def test_a_short_task_is_backfilled_and_a_long_one_does_not_delay_a_reservation():
    driver = pool_of(node("n", 4))
    driver.submit(build_workflow([cores("running", 100, 2)]), "first")
    driver.assign()
    driver.submit(build_workflow([cores("whole", 10, 4)]), "second")
    driver.submit(build_workflow([cores("long", 101, 1), cores("short", 100, 1)]), "third")
    assert placed(driver) == {"short": "n"}


@pytest.mark.parametrize("runtime", [0.0, 100.0])
def test_a_task_that_needs_a_whole_machine_starts_under_an_endless_stream(runtime):
    small = build_workflow([cores("small", 10, 1)])
    trace = [Arrival(3.0, build_workflow([cores("whole", runtime, 4)]))]
    trace += [Arrival(2.6 * number, small) for number in range(1000)]
    waited = simulate(trace, [node("n", 4)], RULES["slack"]).flowtimes[0] - runtime
    assert waited <= 10 * runtime + 20
    assert simulate(trace, [node("n", 4)], BASELINES["kube"]).flowtimes[0] > 2600


def test_inputs_are_fetched_unless_they_are_there():
    fleet = [MachineSpec("a", 1.0, bandwidth=10.0), MachineSpec("b", 1.0, bandwidth=10.0)]
    fan = [TaskSpec("p", 5), *(TaskSpec(c, 100, None, ["p"], input_bytes={"p": 70}) for c in "xy")]
    result = simulate([Arrival(0.0, build_workflow(fan))], fleet, RULES["slack"], keep_spans=True)
    assert [(span.machine, span.finish) for span in result.spans] == [
        ("a", 5),
        ("a", 105),
        ("b", 112),
    ]


def test_reported_output_counts_for_a_child_that_gave_no_size():
    driver = pool_of(
        MachineSpec("slow", 1.0, bandwidth=1.0), MachineSpec("fast", 2.0, bandwidth=1.0)
    )
    driver.submit(workflow(p=1, child=(10, "p")))
    [parent] = driver.assign(candidates=["slow"])
    driver.report("finished", parent, at=1, output_bytes=500)
    assert placed(driver) == {"child": "slow"}


def test_a_parent_goes_where_its_child_s_other_input_is():
    driver = pool_of(
        MachineSpec("a", 1.0, 2, bandwidth=1.0), MachineSpec("b", 1.0, 2, bandwidth=1.0)
    )
    join = TaskSpec("join", 1, None, ["p", "q"], input_bytes={"p": 50, "q": 50})
    driver.submit(build_workflow([TaskSpec("p", 9), TaskSpec("q", 9), join]))
    driver.assign(workflow="w", task="p", candidates=["b"])
    assert placed(driver) == {"q": "b"}


@EVERY_POLICY
def test_a_kind_s_own_runtime_counts_in_place_of_speed(policy):
    fleet = [MachineSpec("x86", 4.0, kind="x86"), MachineSpec("arm", 1.0, kind="arm")]
    trace = [Arrival(0.0, build_workflow([TaskSpec("t", 100, runtimes={"arm": 7})]))]
    result = simulate(trace, fleet, policy)
    assert (result.flowtimes, result.lower_bound) == ([7], 7)


@pytest.mark.parametrize(("weight", "machine", "cost"), [(0, "dear", 0.5), (1000, "cheap", 0.05)])
def test_cost_weight_trades_time_for_money(weight, machine, cost):
    machines = node("cheap", 4, price=3.6), node("dear", 4, 2.0, price=72.0)
    driver = pool_of(*machines, cost_weight=weight)
    submitted = driver.submit(build_workflow([cores("t", 100, 2)]))
    [made] = driver.assign()
    driver.report("finished", made, at=made.expected_finish)
    assert made.machine == machine
    assert submitted.cost == driver.pool.totals.cost == pytest.approx(cost)


def one_task(runtime=10, priority=0, group=None):
    return build_workflow([TaskSpec("t", runtime)], "continue", priority, group)


@BOTH
def test_a_higher_priority_goes_first(dispatch):
    driver = Driver({"m": 1}, dispatch=dispatch)
    for id, runtime, priority in (("short", 1, 0), ("urgent", 500, 1), ("long", 900, 0)):
        driver.submit(one_task(runtime, priority), id)
    assert driver.assign()[0].workflow == "urgent"


@pytest.mark.parametrize("machine", [MachineSpec("m", 1.0), MachineSpec("m", 1.0, 5), node("m", 3)])
def test_a_group_behind_another_s_200_gets_the_next_free_slot(machine):
    driver = pool_of(machine, dispatch="hold")
    for number in range(200):
        driver.submit(build_workflow([cores("t", 1, 1)], "continue", 0, "many"), f"w{number}")
    running = driver.assign()
    driver.submit(build_workflow([cores("t", 500, 1)], "continue", 0, "few"), "late")
    driver.report("finished", running[0], at=1)
    assert [one.workflow for one in driver.assign()] == ["late"]


def test_slots_are_split_by_the_groups_shares():
    driver = pool_of(MachineSpec("m", 1.0, 8), dispatch="hold", shares={"big": 3})
    for group in ("small", "big"):
        driver.submit(build_workflow([TaskSpec(f"t{n}", 9) for n in range(20)], group=group), group)
    assert [one.workflow for one in driver.assign()].count("big") == 6


@BOTH
@pytest.mark.parametrize("policy", [RULES["slack"], load_actor()], ids=["slack", "actor"])
def test_a_scarce_machine_is_left_to_the_task_that_needs_it(dispatch, policy):
    fleet = [MachineSpec("gpu", 1.0, labels=GPU), *(MachineSpec(id, 1.0) for id in "abc")]
    both = build_workflow([TaskSpec("plain", 3600), TaskSpec("model", 3000, requires=GPU)])
    assert simulate([Arrival(0.0, both)], fleet, policy, dispatch).flowtimes == [3600]


def test_the_lower_bound_counts_only_machines_that_a_task_may_use():
    fleet = [MachineSpec("gpu", 1.0, labels=GPU), MachineSpec("fast", 10.0)]
    tied, driver = independent(1, 100, requires=GPU), pool_of(*fleet)
    submitted = driver.submit(tied)
    driver.report("finished", driver.assign()[0], at=100)
    assert submitted.lower_bound == 100
    assert simulate([Arrival(0.0, tied)], fleet, RULES["slack"]).lower_bound == 100


@EVERY_POLICY
@pytest.mark.parametrize("spare", [[], [MachineSpec("crawl", 1e-5, labels=GPU)]])
def test_tasks_for_full_machines_do_not_keep_others_from_idle_ones(policy, spare):
    plain = [MachineSpec(f"plain{n}", 1.0) for n in range(4)]
    driver = pool_of(
        MachineSpec("gpu", 1.0, labels=GPU), *spare, *plain, policy=policy, dispatch="hold"
    )
    driver.submit(independent(400, 10, requires=GPU), "models")
    driver.submit(independent(4, 5000), "others")
    assert sum(one.workflow == "others" for one in driver.assign()) == 4


def test_retries_that_avoid_a_machine_do_not_keep_it_idle():
    driver = pool_of(MachineSpec("wide", 1.0, 300), dispatch="hold", machine_health=False)
    driver.submit(independent(300, 100), "retried")
    first = driver.assign(limit=300)
    driver.do("put_machine", "narrow", 1)
    for one in first:
        driver.report("failed", one)
    driver.submit(independent(400, 100), "fresh")
    made = driver.assign(limit=1000)
    assert sum(one.machine == "wide" and one.workflow == "fresh" for one in made) == 300


def test_thousands_of_different_requirements_are_each_met_as_machines_join():
    machines = [MachineSpec(f"m{n}", 1.0, labels={"host": str(n)}) for n in range(4200)]
    driver = Driver(dispatch="hold")
    driver.do_each("put_spec", [(machine, "up") for machine in machines[:-1]])
    driver.submit(build_workflow([TaskSpec(m.id, 9, requires=m.labels) for m in machines]))
    assert placed(driver, limit=5000) == {m.id: m.id for m in machines[:-1]}
    driver.do("put_spec", machines[-1], "up")
    assert placed(driver) == {"m4199": "m4199"}


@EVERY_POLICY
@BOTH
def test_a_large_pool_decides_as_it_does_when_every_machine_is_scored(policy, dispatch):
    rng, histories = np.random.default_rng(0), []
    fleet = [MachineSpec(f"m{n}", float(rng.choice([1, 2, 5])), 1 + n % 2) for n in range(70)]
    spec = build_workflow([TaskSpec(f"t{n}", run) for n, run in enumerate(rng.exponential(9, 250))])
    for explain in (False, True):
        driver = Driver(policy=policy, dispatch=dispatch)
        driver.do_each("put_spec", [(machine, "up") for machine in fleet])
        driver.submit(spec)
        made = driver.assign(explain=explain)
        for one in sorted(made, key=lambda one: one.expected_finish)[:25]:
            driver.report("finished", one, at=one.expected_finish)
            made += driver.assign(explain=explain)
        histories.append([(one.task, one.machine) for one in made])
    assert driver.pool.mirror.state.pool.shortlists == 3
    assert histories[0] == histories[1]


def test_one_crowded_machine_in_a_large_pool_has_room_for_its_timeline():
    driver = Driver(policy=RULES["slack"])
    driver.do_each("put_spec", [(node(f"n{number}", 64), "up") for number in range(300)])
    driver.submit(independent(299, resources={"cpu": 64}), "whole")
    driver.assign(limit=299)
    driver.submit(independent(330, resources={"cpu": 0.2}), "small")
    assert [len(driver.assign(limit=limit)) for limit in (1, 256, 256)] == [1, 256, 63]
    assert len(driver.pool.mirror.state.sorting) > 320 + 2 * 16
