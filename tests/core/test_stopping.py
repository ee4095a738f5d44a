"""A policy's stops, and the `stopping` state in a live workflow."""

import pytest

from flowtime_core.commands.policy import Plan
from flowtime_core.errors import ConflictError, InvariantError
from flowtime_core.records.attempt import Revocation
from flowtime_core.state.invariants import validate
from flowtime_core.storage import codec
from flowtime_planner.policy import RULES
from tests.core.pools import Driver, independent, workflow

SLACK = RULES["slack"]


class Stopper:
    """Its first plan stops these attempts, and `slack` makes any other."""

    def __init__(self, *attempts, reason="preempted"):
        self.stops = [Revocation(attempt.id, reason) for attempt in attempts]

    def plan(self, pool, scope):
        stops, self.stops = self.stops, []
        return Plan(stops=stops) if stops else SLACK.plan(pool, scope)


def busy_pool(is_started=True, is_preemptible=True):
    """One machine runs `low`, which may fail only once, while the workflow `high` waits."""
    driver = Driver(policy=SLACK, dispatch="hold", max_attempts=1, max_losses=1)
    driver.do("put_machine", "m", 1, capacity=(("cpu", 2000),), price=3600.0)
    spec = independent(1, 100, resources={"cpu": 2}).with_options(preemptible=is_preemptible)
    low = driver.submit(spec, "low")
    [attempt] = driver.assign()
    if is_started:
        driver.report("started", attempt)
    driver.submit(workflow(urgent=1), "high", at=10)
    driver.policy = Stopper(attempt)
    return driver, low, attempt


def reload(driver):
    pool = codec.decode_checkpoint(codec.encode_checkpoint(driver.pool))
    validate(pool)
    assert codec.facts_of(pool) == codec.facts_of(driver.pool)
    driver.pool = pool


@pytest.mark.parametrize("from_checkpoint", [False, True])
@pytest.mark.parametrize("ending", ["failed", "lost"])
@pytest.mark.parametrize("is_started", [False, True])
def test_a_stopping_attempt_keeps_its_room_and_then_its_task_waits_again(
    is_started, ending, from_checkpoint
):
    driver, _, attempt = busy_pool(is_started)
    assert driver.assign() == []
    assert driver.revoked == [(attempt.id, "preempted")]
    assert (attempt.state, attempt.public_state) == ("stopping", "stopping")
    if from_checkpoint:
        reload(driver)
    assert (driver.assign(at=12), driver.revoked) == ([], [])
    assert driver.pool.machines["m"].free == {"cpu": 0}
    with pytest.raises(ConflictError, match="is stopping"):
        driver.assign(workflow="low", task="t0")

    assert driver.report(ending, attempt, at=15) == "stale"
    low = driver.pool.workflows["low"]
    assert (low.states, low.failures(0), low.losses(0), low.cost) == (["ready"], 0, 0, 10)
    assert [(a.state, a.reason) for a in low.attempts[0]] == [("revoked", "preempted")]
    [urgent] = driver.assign()
    driver.report("finished", urgent, at=16)
    [again] = driver.assign()
    assert (urgent.workflow, again.replaces) == ("high", attempt.id)


@pytest.mark.parametrize("is_started", [False, True])
def test_a_task_that_finishes_before_it_could_be_stopped_is_finished(is_started):
    driver, low, attempt = busy_pool(is_started)
    driver.assign()
    assert driver.report("finished", attempt, at=15) == "applied"
    assert (low.state, attempt.state, attempt.reason) == ("finished", "finished", None)
    assert low.cost == driver.pool.totals.cost == 15
    assert [made.workflow for made in driver.assign()] == ["high"]


def test_the_core_refuses_to_preempt_a_workflow_that_is_not_preemptible():
    driver, _, _ = busy_pool(is_preemptible=False)
    with pytest.raises(InvariantError, match="may not be preempted"):
        driver.assign()


def test_an_ended_attempt_still_shows_that_its_start_was_reported():
    driver, _, attempt = busy_pool()
    driver.report("finished", attempt)
    assert attempt.is_start_reported


@pytest.mark.parametrize("is_started", [False, True])
def test_a_stopping_attempt_outlives_its_workflow_and_is_paid_for_once(is_started):
    driver, low, attempt = busy_pool(is_started)
    driver.assign()
    driver.do("cancel", "low", at=20)
    assert (attempt.state, attempt.public_state, driver.revoked) == ("stopping", "cancelled", [])
    assert driver.assign() == []
    reload(driver)
    assert driver.assign() == []
    driver.report("lost", attempt, at=30)
    assert [made.workflow for made in driver.assign()] == ["high"]
    assert low.cost == driver.pool.totals.cost == 10


def test_losing_the_machine_of_a_stopping_attempt_costs_its_task_nothing():
    driver, low, attempt = busy_pool()
    driver.assign()
    driver.do("put_machine", "m", state="down")
    assert (low.states, attempt.reason, driver.revoked) == (["ready"], "preempted", [])


def test_a_stop_and_its_report_roll_back():
    driver, _, attempt = busy_pool()
    before = codec.encode_checkpoint(driver.pool)
    driver.assign()
    stop = driver.last
    driver.report("lost", attempt)
    report = driver.last
    assert len(driver.assign()) == 1
    for transaction in (driver.last, report, stop):
        transaction.rollback()
    validate(driver.pool)
    assert codec.encode_checkpoint(driver.pool) == before
    assert driver.assign() == []


@pytest.mark.parametrize(
    ("times", "reason", "request_", "fault"),
    [
        (1, "rebalanced", {}, "not in a queue"),
        (1, "timeout", {}, "may not give that reason"),
        (2, "preempted", {}, "already being stopped"),
        (1, "preempted", {"candidates": []}, "may stop nothing"),
    ],
)
def test_the_core_refuses_a_wrong_stop(times, reason, request_, fault):
    driver, _, attempt = busy_pool()
    driver.policy = Stopper(*[attempt] * times, reason=reason)
    with pytest.raises(InvariantError, match=fault):
        driver.assign(**request_)
    assert attempt.state == "running"
