"""A pool's conclusions about machines and runtimes are compared, fade, and are tested again."""

from collections import Counter
from statistics import fmean

import pytest

from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.amounts import read_amounts
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from tests.core.cluster import Cluster, on_time
from tests.core.pools import independent, workflow

BOTH = pytest.mark.parametrize("dispatch", ["hold", "queue"])
POLICIES = pytest.mark.parametrize("policy", [RULES["slack"], load_actor()], ids=["slack", "actor"])
HOUR, DAY = 3600, 86_400
FAILS = (0.2, "failed")


def equal(count, **fields):
    return {f"m{n}": fields for n in range(count)}


def capacity(**amounts):
    return {"capacity": read_amounts("test", amounts)}


def failing_on(machines, ending=FAILS):
    return lambda made: ending if made.machine in machines else on_time(made)


def stream(cluster, spec, count, gap, start=0):
    for number in range(count):
        cluster.submit(spec, start + gap * number)
    return cluster


def all_finished(cluster):
    return {one.state for one in cluster.workflows} == {"finished"}


@BOTH
@POLICIES
@pytest.mark.parametrize(("spots", "speed"), [(1, 2), (2, 1), (2, 2), (12, 2)])
def test_a_long_task_leaves_machines_that_keep_going_away(dispatch, policy, spots, speed):
    fleet = {f"spot{n}": {"speed": speed, "kind": "spot"} for n in range(spots)}
    cluster = Cluster(
        fleet | {"steady": 1}, failing_on(fleet, (1000, "down")), policy, dispatch=dispatch
    )
    stream(cluster, independent(1, 3600), 1, 0).run()
    assert all_finished(cluster)
    assert cluster.workflows[0].losses(0) <= 2


@BOTH
def test_a_task_that_keeps_losing_its_machine_prefers_one_that_stayed_up(dispatch):
    spots = [f"m{n}" for n in range(8)]
    cluster = Cluster(equal(9), failing_on(spots, (1000, "down")), dispatch=dispatch)
    for id in spots[2:]:
        cluster.at(1200, lambda work, id=id: work.put_machine(id, state="down"))
        cluster.at(1300, lambda work, id=id: work.put_machine(id, state="up"))
    stream(cluster, independent(1, 3600), 1, 0).run()
    assert [one.machine for one in cluster.attempts][2:] == ["m8"]


@BOTH
@POLICIES
@pytest.mark.parametrize(("machines", "broken", "speeds"), [(30, 3, 30), (30, 3, 5), (60, 9, 60)])
@pytest.mark.parametrize("spec", [workflow(a=60, b=(60, "a")), independent(8, 60)])
def test_no_workflow_fails_because_the_fastest_machines_are_broken(
    dispatch, policy, machines, broken, speeds, spec
):
    fleet = {f"m{n}": 4 - 3 * (n * speeds // machines) / speeds for n in range(machines)}
    cluster = Cluster(fleet, failing_on(list(fleet)[:broken]), policy, dispatch=dispatch)
    stream(cluster, spec, 30, 100).run()
    assert all_finished(cluster)
    assert set(cluster.health()) <= set(list(fleet)[:broken])


@BOTH
def test_attempts_on_a_machine_that_proves_broken_are_given_back(dispatch):
    fleet = {"broken": {"speed": 9, "slots": 4}, "sound": {"slots": 4}}
    cluster = Cluster(fleet, failing_on(["broken"]), dispatch=dispatch)
    cluster.submit(workflow(short=10, a=500, b=500, c=500), 0)
    [submitted] = cluster.run(until=15).workflows
    assert cluster.health() == {"broken": "suspect"}
    assert [submitted.failures(task) for task in range(4)] == [1] * 4
    assert cluster.run(until=100).health() == {"broken": "unhealthy"}
    assert [submitted.failures(task) for task in range(4)] == [0] * 4


@BOTH
def test_a_failed_trial_costs_its_task_no_attempt(dispatch):
    fleet = {"broken": 9, "sound": 1}
    cluster = Cluster(fleet, failing_on(["broken"]), dispatch=dispatch, max_attempts=1)
    stream(cluster, independent(1), 100, 20).run()
    assert [one.state for one in cluster.workflows] == ["failed"] * 3 + ["finished"] * 97
    assert len(cluster.on("broken")) > 5


@BOTH
@pytest.mark.parametrize("machines", [1, 4, 30])
def test_a_task_that_always_blames_its_machine_still_ends(dispatch, machines):
    cluster = Cluster(equal(machines), lambda made: (1, "machine"), dispatch=dispatch)
    stream(cluster, independent(1), 1, 0).run()
    assert cluster.workflows[0].state == "failed"
    assert len(cluster.attempts) == 3 + min(machines, 8)


@BOTH
@pytest.mark.parametrize("cause", ["task", "out_of_memory", "machine"])
def test_a_failure_counts_against_its_machine_as_its_cause_says(dispatch, cause):
    cluster = Cluster({"a": 9, "b": 1}, failing_on("a", (1, cause)), dispatch=dispatch)
    stream(cluster, independent(1, 100), 3, 1).run(until=5)
    assert cluster.health() == ({"a": "unhealthy"} if cause == "machine" else {})
    if cause == "machine":
        assert "reported as the cause" in cluster.pool.machines["a"].health.reason
    else:
        assert cluster.run().pool.machines["a"].health is None


@POLICIES
@pytest.mark.parametrize("nodes", [2, 5])
@pytest.mark.parametrize(
    ("dispatch", "machine", "special"),
    [
        ("hold", capacity(cpu=8, gpu=2), {"resources": {"cpu": 1, "gpu": 1}}),
        ("hold", {"slots": 8}, {"type": "train"}),
        ("queue", {"slots": 8}, {"type": "train"}),
        ("queue", {"slots": 8, "labels": {"gpu": "yes"}}, {"requires": {"gpu": "yes"}}),
    ],
)
def test_a_success_clears_only_the_failures_of_tasks_like_it(
    policy, nodes, dispatch, machine, special
):
    def behave(made):
        return FAILS if made.machine == "m0" and made.runtime == 20 else on_time(made)

    fleet = equal(nodes, **machine) | {"m0": machine | {"speed": 2}}
    cluster = Cluster(fleet, behave, policy, dispatch=dispatch)
    stream(cluster, independent(1, 20, **special), 100, 30)
    stream(cluster, independent(1, 10), 100, 30, start=5).run()
    assert all_finished(cluster)
    assert len(cluster.on("m0", "failed")) <= 8
    assert len(cluster.on("m0", "finished")) >= 95
    assert cluster.health() == {"m0": "unhealthy"}
    assert "only tasks" in cluster.pool.machines["m0"].health.reason


@BOTH
def test_a_machine_that_fails_several_types_is_set_aside_for_all(dispatch):
    cluster = Cluster({"a": 9, "b": 1}, failing_on("a"), dispatch=dispatch)
    for number in range(200):
        cluster.submit(independent(1, type=f"step{number // 4 % 20}"), 15 * number)
    assert cluster.run().pool.machines["a"].is_set_aside
    assert len(cluster.on("a")) <= 16


@BOTH
@pytest.mark.parametrize(("others", "tasks"), [(0, 8), (1, 8), (9, 3)])
def test_the_only_machine_for_a_task_is_suspect_and_still_used(dispatch, others, tasks):
    fleet = equal(others) | {"gpu": {"labels": {"gpu": "yes"}}}
    cluster = Cluster(fleet, failing_on(["gpu"]), dispatch=dispatch)
    stream(cluster, independent(1, requires={"gpu": "yes"}), tasks, 100).run()
    assert len(cluster.on("gpu", "failed")) == 3 * tasks
    assert cluster.health() == {"gpu": "suspect"}


def busy_and_set_aside(dispatch, size):
    """A large machine runs one task for a day, and fails all others for the first half minute."""

    def behave(made):
        is_down = made.machine == "large" and made.assigned_at < 30 and made.runtime < DAY
        return FAILS if is_down else on_time(made)

    large = capacity(cpu=size) if dispatch == "hold" else {"slots": size}
    cluster = Cluster({"large": large | {"speed": 2}, "small": 1}, behave, dispatch=dispatch)
    cluster.submit(independent(1, 2 * DAY), 0)
    stream(cluster, independent(1, 4), 40, 5, start=1).run(until=40)
    assert cluster.pool.machines["large"].is_set_aside
    return cluster


@BOTH
@pytest.mark.parametrize("size", [2, 64])
def test_a_trial_is_on_time_while_a_long_task_runs(dispatch, size):
    cluster = busy_and_set_aside(dispatch, size)
    due = cluster.pool.machines["large"].health.trial_at
    cluster.run(until=HOUR)
    assert due <= cluster.on("large", "finished")[0].assigned_at < due + 5
    assert cluster.health() == {}


@pytest.mark.parametrize("task_type", [None, "align"])
def test_a_long_trial_does_not_put_off_the_next(task_type):
    fleet = {"large": {"speed": 2, **capacity(cpu=8)}, "small": capacity(cpu=1)}
    cluster = Cluster(fleet, failing_on(["large"]), retry_delay=1)
    stream(cluster, independent(1, 1, type=task_type), 3, 5).run(until=50)
    due, cluster.behave = cluster.pool.machines["large"].health.trial_at, on_time
    cluster.submit(independent(9, DAY, type=task_type), 55)
    trials = cluster.run(until=600).on("large")[3:]
    assert [one.assigned_at for one in trials] == pytest.approx([due, due + 120, due + 360])


@POLICIES
@pytest.mark.parametrize(("machines", "cores", "task_type"), [(4, 8, None), (6, 4, "align")])
def test_an_outage_of_every_machine_sets_none_aside(policy, machines, cores, task_type):
    def behave(made):
        return FAILS if made.assigned_at < 10 else on_time(made)

    cluster = Cluster(equal(machines, **capacity(cpu=cores)), behave, policy)
    cluster.submit(independent(machines * cores, HOUR, type=task_type), 0)
    assert not cluster.run(until=5).pool.doubted
    assert all_finished(cluster.run())
    assert max(one.assigned_at for one in cluster.attempts) < 60


@pytest.mark.parametrize(
    ("cause", "resources", "again"),
    [
        ("task", {}, "fast"),
        ("out_of_memory", {"memory": "1Gi"}, "fast"),
        ("out_of_memory", {}, "slow"),
        ("failed", {}, "slow"),
    ],
)
def test_a_task_that_is_at_fault_goes_back_to_the_best_machine(cause, resources, again):
    room = capacity(cpu=1, memory="8Gi")
    cluster = Cluster(
        {"fast": {"speed": 10, **room}, "slow": room},
        lambda made: (1, cause) if made.attempt == 1 else on_time(made),
    )
    cluster.submit(independent(1, HOUR, resources=resources), 0)
    assert [one.machine for one in cluster.run().attempts] == ["fast", again]


def test_the_pool_asks_to_be_called_when_a_trial_is_due():
    cluster = Cluster({"a": 2, "b": 1}, failing_on("a"))
    stream(cluster, independent(1, DAY), 4, 1).run(until=50)
    cluster.behave, due = on_time, cluster.pool.machines["a"].health.trial_at
    cluster.submit(independent(1), 55)
    assert cluster.run(until=HOUR).on("a", "finished")[0].assigned_at == due


@BOTH
def test_an_operator_clears_a_machine_and_a_rollback_restores_it(dispatch):
    cluster = busy_and_set_aside(dispatch, 8)
    work = Transaction(cluster.pool)
    assert work.clear_machine("large").health is None
    work.rollback()
    assert cluster.run(until=50).health() == {"large": "unhealthy"}
    cluster.at(50, lambda work: work.clear_machine("large"))
    assert cluster.run(until=60).on("large", "finished")[0].assigned_at == 51


@BOTH
def test_failures_that_are_days_apart_do_not_add_up(dispatch):
    cluster = Cluster({"a": 2, "b": 1}, failing_on("a"), dispatch=dispatch)
    assert stream(cluster, independent(1), 6, DAY).run().health() == {}


@BOTH
@POLICIES
@pytest.mark.parametrize(("machines", "wrong"), [(2, 2), (2, 7), (5, 3)])
@pytest.mark.parametrize("task_type", [None, "step"])
def test_wrong_runtimes_take_no_sound_machine_out(dispatch, policy, machines, wrong, task_type):
    cluster = Cluster(equal(machines), lambda made: (600, "finished"), policy, dispatch=dispatch)
    stream(cluster, independent(1, 10, type=task_type), wrong, 700).run()
    assert cluster.speeds() == {}
    cluster.behave, start = lambda made: (60, "finished"), len(cluster.attempts)
    stream(cluster, independent(4 * machines, 60, type=task_type), 20, HOUR, start=DAY).run()
    assert min(Counter(one.machine for one in cluster.attempts[start:]).values()) >= 75
    assert cluster.speeds() == {}
    assert cluster.pool.runtimes.estimate(task_type, 60) == (60, "given")


@BOTH
@POLICIES
@pytest.mark.parametrize(("machines", "cached"), [(8, 7), (8, 30), (3, 5)])
@pytest.mark.parametrize(("warm", "gap"), [(False, 0), (False, 10), (True, 0), (True, 10)])
def test_cache_hits_make_no_machine_fast(dispatch, policy, machines, cached, warm, gap):
    def behave(made):
        return 3 if HOUR <= made.assigned_at < 2 * HOUR else 600, "finished"

    cluster = Cluster(equal(machines), behave, policy, dispatch=dispatch)
    if warm:  # one of these is still running while the cache hits
        cluster.submit(independent(machines, 600, type="step"), 0)
        cluster.submit(independent(1, 600, type="step"), HOUR - 570)
    stream(cluster, independent(1, 600, type="step"), cached, gap, start=HOUR).run()
    assert cluster.speeds() == {}
    start = len(cluster.attempts)
    cluster.submit(independent(10 * machines, 600, type="step"), 2 * HOUR)
    assert set(Counter(one.machine for one in cluster.run().attempts[start:]).values()) == {10}


@BOTH
def test_a_machine_that_is_faster_than_it_says_is_found(dispatch):
    def behave(made):
        return 20 if made.machine == "m0" else 60, "finished"

    cluster = Cluster(equal(4), behave, dispatch=dispatch)
    assert stream(cluster, independent(8, 60, type="step"), 10, 200).run().speeds() == {"m0": 3}


@BOTH
@POLICIES
@pytest.mark.parametrize("fault", ["broken", "slow"])
@pytest.mark.parametrize(("machines", "runtime"), [(2, 20), (6, 20), (4, 300)])
def test_once_a_fault_stops_the_pool_is_as_fast_as_ever(dispatch, policy, fault, machines, runtime):
    mended = 100 * runtime

    def late_flowtime(faulty):
        def behave(made):
            if made.machine not in faulty or made.started_at >= mended:
                return runtime, "finished"
            return FAILS if fault == "broken" else (10 * runtime, "finished")

        cluster = Cluster(equal(machines) | {"m0": 2}, behave, policy, dispatch=dispatch)
        stream(cluster, independent(machines, runtime, type="step"), 100, 3 * runtime)
        assert {*cluster.run(until=mended).health(), *cluster.speeds()} == set(faulty)
        assert not (cluster.run().health() or cluster.speeds())
        return fmean(one.flowtime for one in cluster.workflows[-20:])

    assert late_flowtime(["m0"]) <= 1.05 * late_flowtime([])


@BOTH
def test_a_slow_machine_s_trial_is_one_task_and_an_operator_can_clear_its_speed(dispatch):
    def behave(made):
        return 2000 if made.machine == "m0" else 20, "finished"

    cluster = Cluster(equal(2, slots=8) | {"m0": {"speed": 2, "slots": 8}}, behave)
    cluster.at(0, lambda work: work.configure({"dispatch": dispatch}))
    assert stream(cluster, independent(1, 20), 3, 1100).run().speeds() == {"m0": 0.02}
    cluster.submit(independent(8, 20), 4 * HOUR)
    assert len(cluster.run().on("m0")) == 2 + 1
    assert Transaction(cluster.pool).clear_machine("m0").measured_speed is None
