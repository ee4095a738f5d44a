"""Which tasks are preempted, and who gets their room."""

import pytest

from flowtime_core.limits import MAX_PREEMPTIONS
from flowtime_core.storage import codec
from flowtime_model.actor import actor_of, load_actor
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.forecast import Forecast
from tests.core.pools import Driver, independent
from tests.model.models import random_model

HOUR = 3600.0
POLICIES = {"slack": RULES["slack"], "shipped": load_actor(), "random": actor_of(random_model())}


class Cluster(Driver):
    def __init__(self, *cores, policy="slack", **settings):
        super().__init__(policy=POLICIES[policy], **settings)
        for number, count in enumerate(cores):
            self.do("put_machine", f"m{number}", 1, capacity=(("cpu", 1000 * count),))

    def add(self, id, count=1, runtime=10 * HOUR, cpu=1, at=None, holds=None, **options):
        fields = {"resources": cpu and {"cpu": cpu}} | ({"holds": holds} if holds else {})
        self.submit(independent(count, runtime, **fields).with_options(**options), id, at=at)

    def start_low(self, id, count=1, preemptible=True, **named):
        self.add(id, count, preemptible=preemptible, **named)
        return self.assign()

    def add_urgent(self, id="urgent", count=1, runtime=60, priority=10, **named):
        self.add(id, count, runtime, priority=priority, **named)

    def stopped(self, **request):
        """Make a call that must place nothing, and give the attempts that it preempts."""
        assert self.assign(**request) == []
        assert {reason for _, reason in self.revoked} <= {"preempted"}
        return [self.pool.assignments[id] for id, _ in self.revoked]

    def placed(self, **request):
        return [made.workflow for made in self.assign(**request)]

    def forecast(self):
        return Forecast(self.pool, self.policy).ends()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("has_capacity", [True, False])
def test_an_urgent_task_of_a_minute_does_not_wait_ten_hours(has_capacity, policy):
    cluster, cpu = Cluster(*[4] * has_capacity, policy=policy), 1 if has_capacity else None
    if not has_capacity:
        cluster.do("put_machine", "m", 1, 4)
    cluster.start_low("low", 4, preemptible=False, cpu=cpu)
    cluster.add_urgent(at=300, cpu=cpu)
    assert (cluster.stopped(), cluster.forecast()["urgent"]) == ([], 10 * HOUR + 60)

    cluster.do("adjust", "low", {"preemptible": True})
    ends = {"urgent": 360, "low": 360 + 10 * HOUR}
    assert cluster.forecast() == ends
    [victim] = cluster.stopped()
    assert cluster.forecast() == ends
    cluster.report("lost", victim)
    [urgent] = cluster.assign()
    cluster.report("finished", urgent, at=360)
    [again] = cluster.assign()
    assert (urgent.workflow, again.replaces) == ("urgent", victim.id)
    assert cluster.pool.workflows["low"].failures(victim.index) == 0


@pytest.mark.parametrize(("at", "stops"), [(450, 1), (550, 0)])
def test_the_wait_must_be_longer_than_the_work_that_is_lost(at, stops):
    cluster = Cluster(1)
    cluster.start_low("low", runtime=1000)
    cluster.add_urgent(at=at)
    assert len(cluster.stopped()) == stops


def test_a_task_that_has_far_outrun_its_estimate_may_be_stopped():
    cluster = Cluster(1)
    cluster.start_low("low", runtime=1)
    cluster.add_urgent(at=HOUR)
    assert len(cluster.stopped()) == 1


@pytest.mark.parametrize(("priority", "cpu"), [(0, 1), (-1, 1), (10, 2), (10, 3)])
def test_nothing_is_stopped_for_no_higher_priority_or_if_it_would_not_make_room(priority, cpu):
    cluster = Cluster(2)
    cluster.start_low("fixed", preemptible=False)
    cluster.start_low("low")
    cluster.add_urgent(priority=priority, cpu=cpu, at=5)
    assert cluster.stopped() == []


@pytest.mark.parametrize(
    ("sizes", "cpu", "victims"),
    [
        ([1, 1, 1, 1], 1, ["3"]),
        ([1, 1, 1, 1], 2, ["2", "3"]),
        ([2, 1, 1], 3, ["0", "2"]),
        ([4, 1, 1], 4, ["0"]),
        ([3, 1, 1, 1], 3, ["0"]),
    ],
)
def test_as_few_and_as_young_as_will_do(sizes, cpu, victims):
    cluster = Cluster(sum(sizes))
    for number, size in enumerate(sizes):
        cluster.start_low(str(number), cpu=size, at=10 * number)
    cluster.add_urgent(cpu=cpu, at=100)
    assert [one.workflow for one in cluster.stopped()] == victims


def test_the_machine_that_loses_least_is_chosen():
    cluster = Cluster(1, 1, 1)
    for number in range(3):
        cluster.start_low(str(number), at=10 * number)
    cluster.add_urgent(at=100)
    assert [one.workflow for one in cluster.stopped()] == ["2"]


@pytest.mark.parametrize(("runtime", "stops"), [(60, 1), (HOUR, 3)])
def test_urgent_tasks_take_turns_where_that_loses_less(runtime, stops):
    cluster = Cluster(4)
    cluster.start_low("low", 4)
    cluster.add_urgent(count=3, runtime=runtime, at=600)
    assert len(cluster.stopped()) == stops
    assert cluster.stopped(at=601) == []


@pytest.mark.parametrize("policy", POLICIES)
def test_freed_room_waits_for_its_task_and_nothing_more_is_stopped(policy):
    cluster = Cluster(4, 4, policy=policy)
    cluster.start_low("low", 20)
    cluster.add_urgent(cpu=4, runtime=HOUR, at=1)
    victims = cluster.stopped()
    assert len(victims) == 4
    cluster.add("short", 5, runtime=0.5)
    for at, victim in zip((2, 60, HOUR, 2 * HOUR), victims, strict=True):
        cluster.pool = codec.decode_checkpoint(codec.encode_checkpoint(cluster.pool))
        assert cluster.stopped(at=at) == []
        cluster.report("lost", victim)
    assert cluster.placed() == ["urgent"]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_room_goes_to_the_task_that_it_was_freed_for(policy):
    cluster = Cluster(1, policy=policy)
    cluster.start_low("low")
    cluster.add_urgent(runtime=HOUR, at=10)
    [victim] = cluster.stopped()
    for id, group in (("smaller", None), ("hungrier", "other")):
        cluster.add_urgent(id, runtime=1, group=group)
    cluster.report("lost", victim)
    [urgent] = cluster.assign()
    assert (urgent.workflow, cluster.pool.workflows["urgent"].claims) == ("urgent", {})


def test_a_task_does_not_wait_for_a_stop_once_another_machine_has_room():
    cluster = Cluster(1, 1)
    [fixed] = cluster.start_low("fixed", preemptible=False)
    cluster.start_low("low")
    cluster.add_urgent(at=10)
    assert len(cluster.stopped()) == 1
    cluster.report("finished", fixed, at=20)
    assert cluster.placed() == ["urgent"]


def test_free_room_that_a_stop_would_complete_is_not_given_away():
    cluster = Cluster(2)
    cluster.start_low("low")
    cluster.add("backlog", runtime=HOUR, at=10)
    cluster.add_urgent(cpu=2)
    assert len(cluster.stopped()) == 1


def test_a_task_preempts_if_the_only_free_room_is_reserved_for_another():
    cluster = Cluster(2)
    cluster.start_low("fixed", preemptible=False, runtime=1000)
    cluster.do("put_machine", "small", 1, capacity=(("cpu", 1000),))
    cluster.add("low", preemptible=True)
    cluster.assign(candidates=["small"])
    cluster.add_urgent("wide", cpu=2, at=10)
    cluster.add_urgent("long", runtime=HOUR)
    cluster.report("lost", *cluster.stopped())
    assert [(made.workflow, made.machine) for made in cluster.assign()] == [("long", "small")]


def test_a_task_is_not_preempted_without_end():
    cluster = Cluster(1)
    cluster.start_low("low")
    for number in range(MAX_PREEMPTIONS):
        cluster.add_urgent(f"urgent{number}", at=100 * number + 10)
        cluster.report("lost", *cluster.stopped())
        cluster.report("finished", *cluster.assign(), at=100 * number + 70)
        assert cluster.placed() == ["low"]
    cluster.add_urgent()
    assert cluster.stopped() == []
    assert cluster.forecast()["urgent"] > 10 * HOUR


@pytest.mark.parametrize("limited", [{"max_running": 1}, {"holds": {"licence": 1}}])
def test_nothing_is_stopped_for_tasks_that_a_limit_keeps_waiting(limited):
    cluster = Cluster(4)
    cluster.start_low("low", 4)
    cluster.add_urgent(count=4, runtime=HOUR, at=10, **limited)
    cluster.report("lost", *cluster.stopped())
    assert (cluster.placed(), cluster.revoked) == (["urgent"], [])
    assert cluster.stopped() == []


def test_callers_that_each_ask_for_their_own_workflow_preempt_too():
    cluster = Cluster(2)
    cluster.add("low", 3, preemptible=True)
    victims = cluster.assign(workflow="low")
    cluster.add_urgent(cpu=2, at=100)
    assert cluster.assign(workflow="urgent") == []
    assert cluster.stopped(workflow="low") == victims
    for victim in victims:
        cluster.report("lost", victim)
        assert cluster.stopped(workflow="low") == []
    assert cluster.placed(workflow="urgent") == ["urgent"]


@pytest.mark.parametrize("call", [{"limit": 0}, {"candidates": ["m0"]}])
def test_a_call_that_chooses_for_itself_stops_nothing(call):
    cluster = Cluster(1)
    cluster.start_low("low")
    cluster.add_urgent(at=10)
    assert cluster.stopped(**call) == []
