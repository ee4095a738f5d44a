"""Callers that each own a workflow: the pool's order, their revocations, and leases."""

import pytest

from flowtime_core.commands import callers
from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.caller import Wait
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from tests.core.pools import Driver, independent


@pytest.fixture(params=["slack", "heft", "actor"])
def policy(request):
    return load_actor(None) if request.param == "actor" else RULES[request.param]


def pool_of(slots, policy=None, *, has_capacity=False, **settings):
    driver = Driver(policy=policy, **settings)
    room = {"capacity": read_amounts("", {"cpu": slots})} if has_capacity else {"slots": slots}
    Transaction(driver.pool).put_machine("m", 1, **room)
    return driver


def tasks(count, runtime=100.0, **options):
    return independent(count, runtime).with_options(**options)


@pytest.mark.parametrize("has_capacity", [False, True])
@pytest.mark.parametrize(("slots", "urgent"), [(4, 3), (4, 9), (64, 40)])
def test_a_call_leaves_the_room_that_those_ahead_need(policy, has_capacity, slots, urgent):
    driver = pool_of(slots, policy, has_capacity=has_capacity)
    driver.submit(tasks(100), "low")
    driver.submit(tasks(urgent, priority=100), "high")
    left = max(slots - urgent, 0)
    for expected in (left, 0):
        assert [one.workflow for one in driver.assign(workflow="low")] == ["low"] * expected
    assert [one.workflow for one in driver.assign(workflow="high")] == ["high"] * (slots - left)


def test_a_call_leaves_no_room_for_those_behind(policy):
    driver = pool_of(4, policy)
    driver.submit(tasks(8), "low")
    driver.submit(tasks(8, priority=1), "high")
    assert len(driver.assign(workflow="high", limit=3)) == 3


def test_groups_share_the_room_whoever_asks_first(policy):
    driver = pool_of(8, policy, shares={"a": 3})
    driver.submit(tasks(20, group="a"), "a")
    driver.submit(tasks(20, group="b"), "b")
    assert [len(driver.assign(workflow=id)) for id in "ba"] == [2, 6]


def test_room_is_left_for_thirty_seconds_after_a_submission_or_a_call(policy):
    driver = pool_of(1, policy)
    driver.submit(tasks(1), "low")
    driver.submit(tasks(2, priority=1), "high", at=5)
    assert driver.assign(workflow="low", at=34) == []
    assert driver.last.ask_again_at(has_waiting=True) == 35
    [(_, _, reason, detail)], _ = driver.last.waiting()
    assert (reason, detail) == ("busy", "room is left for workflow 'high', which is ahead")
    [first] = driver.assign(workflow="high", at=34)
    driver.report("finished", first, at=40)
    driver.assign(workflow="high", limit=0, at=60)  # It asks for nothing.
    assert driver.assign(workflow="low", at=63) == []
    assert len(driver.assign(workflow="low", at=64)) == 1


def test_a_call_for_one_task_takes_any_room(policy):
    driver = pool_of(1, policy)
    driver.submit(tasks(1), "low")
    driver.submit(tasks(1, priority=1), "high")
    assert len(driver.assign(workflow="low", task="t0")) == 1


def test_an_explanation_belongs_to_its_own_task():
    driver = Driver({"fast": 10, "slow": 9}, RULES["slack"])
    driver.submit(tasks(1, 90.0), "low")
    driver.submit(tasks(1, 1000.0, priority=1), "high")
    [placed] = driver.do("assign", driver.policy, Request(workflow="low", explain=True))
    best = placed.considered[0]
    assert (placed.assignment.machine, best.machine, best.expected_finish) == ("slow", "slow", 10)


def test_under_queue_nothing_gets_in_front_of_a_higher_priority(policy):
    driver = pool_of(2, policy, dispatch="queue")
    for id, priority in (("low", 0), ("peer", 0), ("high", 1)):
        driver.submit(tasks(1 if priority else 3, priority=priority), id)
    assert len(driver.assign(workflow="low")) == 1
    assert {reason for _, _, reason, _ in driver.last.waiting()[0]} == {"busy"}
    assert [len(driver.assign(workflow=id)) for id in ("high", "low", "peer")] == [1, 2, 3]


def test_each_caller_gets_its_own_revocations_once():
    driver = pool_of(3)
    made = {}
    for id in "abc":
        driver.submit(tasks(1), id)
        [made[id]] = driver.assign(workflow=id)
    driver.do("cancel", "b")
    driver.do("put_machine", "m", None, None, None, "down")
    for id, reason in (("a", "machine_down"), ("b", "workflow_cancelled")):
        for expected in ([(made[id].id, reason)], []):
            driver.assign(workflow=id)
            assert driver.revoked == expected
    driver.assign()
    assert driver.revoked == [(made["c"].id, "machine_down")]


def test_a_call_carries_out_stops_and_their_owner_hears_of_them():
    driver = Driver({"slow": 1}, dispatch="queue", rebalance=True)
    driver.submit(tasks(4), "queued")
    driver.submit(tasks(1), "other")
    driver.assign(workflow="queued")
    driver.do("put_machine", "fast", 10)
    driver.assign(workflow="other")
    assert driver.revoked == [] and driver.pool.unannounced
    assert {one.machine for one in driver.assign(workflow="queued")} == {"fast"}
    assert {reason for _, reason in driver.revoked} == {"rebalanced"}


def test_only_so_many_ended_workflows_wait_to_be_told(monkeypatch):
    monkeypatch.setattr(callers, "MOST_UNTOLD", 3)
    driver = pool_of(2)
    driver.submit(tasks(1), "live")
    [lost] = driver.assign(workflow="live")
    driver.do("put_machine", "m", None, None, None, "down")
    driver.do("put_machine", "m", None, None, None, "up")
    for number in range(20):
        driver.submit(tasks(1), f"w{number}")
        driver.assign(workflow=f"w{number}")
        driver.do("cancel", f"w{number}")
        assert len(driver.pool.unannounced) <= 6
    driver.assign(workflow="w18")
    assert len(driver.revoked) == 1
    driver.assign(workflow="live")
    assert driver.revoked == [(lost.id, "machine_down")]
    assert not driver.pool.callers.keys() - driver.pool.workflows_by_key.keys()


def leased(lease=10):
    """One of its attempts was reported as started, and one was not."""
    driver = pool_of(2)
    driver.submit(tasks(3, lease=lease))
    made = driver.assign(workflow="w")
    driver.report("started", made[0])
    return driver, made


def is_live_at(driver, at):
    driver.do("expire_leases", at=at)
    return "w" in driver.pool.workflows


def test_a_lease_that_runs_out_frees_all_the_room():
    driver, made = leased()
    assert is_live_at(driver, 10) and not is_live_at(driver, 10.1)
    assert not (driver.pool.assignments or driver.pool.callers)
    assert [one.state for one in driver.archive.values()] == ["cancelled"]
    driver.assign(workflow="w")
    assert driver.revoked == [(one.id, "workflow_cancelled") for one in made]
    driver.do("retry", "w", at=100)
    assert is_live_at(driver, 110) and not is_live_at(driver, 111)


@pytest.mark.parametrize(
    "call",
    [
        lambda made: ("assign", RULES["slack"], Request(workflow="w")),
        lambda made: ("assign", RULES["slack"], Request(0, "w")),
        lambda made: ("assign", RULES["slack"], Request(1, "w", "t2")),
        lambda made: ("receive", [Report("started", made[0].id)]),
        lambda made: ("receive", [Report("started", workflow="w", task="t1")]),
        lambda made: ("add_tasks", "w", []),
        lambda made: ("adjust", "w", {}),
        lambda made: ("retry", "w"),
        lambda made: ("submit", "w", "again", tasks(3, lease=10)),
    ],
)
def test_each_call_that_names_a_workflow_renews_its_lease(call):
    driver, made = leased()
    driver.do(*call(made), at=8)
    driver.assign(at=15)
    assert is_live_at(driver, 18) and not is_live_at(driver, 19)


def test_a_lease_can_be_set_and_lifted():
    driver, _ = leased()
    driver.do("adjust", "w", {"lease": None}, at=5)
    assert is_live_at(driver, 1000)
    driver.do("adjust", "w", {"lease": 50})
    assert is_live_at(driver, 1050) and not is_live_at(driver, 1051)


def test_a_cancelled_workflows_room_is_free_within_its_lease_too():
    driver, made = leased()
    driver.do("cancel", "w", at=5)
    driver.assign(workflow="w", at=12)
    driver.do("expire_leases", at=22)
    assert list(driver.pool.assignments) == [made[0].id]
    driver.do("expire_leases", at=23)
    assert not (driver.pool.assignments or driver.pool.callers)


def test_time_when_the_service_was_away_does_not_count():
    driver, _ = leased()
    for at, is_live in ((505, True), (511, False)):
        driver.do("expire_leases", lambda lease: 500.0, at=at)
        assert bool(driver.pool.workflows) == is_live


def test_a_waiting_call_keeps_its_place_and_its_lease():
    driver = pool_of(1)
    driver.submit(tasks(1), "low")
    driver.submit(tasks(1, priority=1, lease=10))
    first, second = Wait(20.0, True), Wait(21.0, True)
    for wait, is_waiting in ((first, True), (second, True), (first, False)):
        driver.do("set_waiting", "w", wait, is_waiting)
    assert is_live_at(driver, 500) and driver.assign(workflow="low") == []
    driver.do("set_waiting", "w", second, False)
    assert is_live_at(driver, 510) and not is_live_at(driver, 511)
