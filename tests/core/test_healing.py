"""Machines and tasks that misbehave."""

from collections import Counter
from dataclasses import dataclass

import pytest

from flowtime_core import limits
from flowtime_core.commands.assigning import Request
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import TooLargeError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.invariants import validate
from flowtime_core.state.pool import Pool
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.simulation import LocalScheduler
from tests.core.pools import Driver, independent, workflow

BOTH = pytest.mark.parametrize("dispatch", ["queue", "hold"])
SLACK = RULES["slack"]


@dataclass(frozen=True)
class Faulty(Disturbances):
    """These very machines have the defect."""

    places: tuple = ()
    defect: str = "broken"

    def defects(self, machines):
        return dict.fromkeys(self.places, self.defect)


def run(trace, fleet, dispatch, faults, policy=SLACK, **settings):
    fleet = [MachineSpec(f"m{n}", 1.0) for n in range(fleet)] if isinstance(fleet, int) else fleet
    scheduler = LocalScheduler(policy, dispatch, settings=settings)
    result = Orchestrator(trace, fleet, scheduler, faults, keep_spans=True).run()
    validate(scheduler.pool)
    return result, scheduler.pool


def health_of(pool):
    return {id: m.health.state for id, m in pool.machines.items() if m.is_set_aside}


@BOTH
@pytest.mark.parametrize("policy", [SLACK, load_actor()], ids=["slack", "actor"])
@pytest.mark.parametrize("places", [(0, 1, 2), (3, 7, 11)])
@pytest.mark.parametrize(
    "spec", [independent(4, 60), workflow(a=60, b=(60, "a"), c=(60, "b"), d=(60, "c"))]
)
def test_machines_that_fail_fast_are_set_aside(dispatch, policy, places, spec):
    trace = [Arrival(40.0 * number, spec) for number in range(60)]
    result, pool = run(trace, 12, dispatch, Faulty(places=places), policy)
    assert result.flowtimes.count(None) <= 2
    assert set(health_of(pool)) <= {f"m{place}" for place in places}


@pytest.mark.parametrize(("dispatch", "gap"), [("queue", 15.0), ("hold", 15.0), ("hold", 0.0)])
def test_a_broken_machine_gets_a_handful_and_then_rarer_trials(dispatch, gap):
    trace = [Arrival(gap * number, independent(1, 60)) for number in range(300)]
    result, pool = run(trace, 6, dispatch, Faulty(places=(0,)))
    given = [span.start for span in result.spans if span.machine == "m0"]
    assert None not in result.flowtimes
    assert 5 <= len(given) <= 10
    assert given[-1] - given[-2] > 1.5 * (given[-2] - given[-3])
    assert health_of(pool) == {"m0": "unhealthy"}
    assert "succeeded elsewhere" in pool.machines["m0"].health.reason
    assert pool.machines["m0"].state == "up"


@BOTH
def test_a_mended_machine_comes_back_and_one_set_aside_serves_if_it_must(dispatch):
    driver = Driver({"bad": 9, "good": 1}, dispatch=dispatch, max_attempts=1)
    for number in range(3):
        driver.submit(independent(1), f"w{number}")
        driver.report("failed", driver.assign()[0])
    driver.submit(independent(1), "avoids")
    driver.submit(independent(1), "must")
    assert driver.assign(workflow="avoids")[0].machine == "good"
    driver.report("lost", driver.assign(candidates=["bad"])[0])
    [trial] = driver.assign(at=60)
    assert trial.machine == "bad"
    driver.report("finished", trial, at=61)
    assert driver.pool.machines["bad"].health is None


@BOTH
@pytest.mark.parametrize("machines", [1, 2, 6])
def test_tasks_that_fail_everywhere_blame_no_machine(dispatch, machines):
    trace = [Arrival(5.0 * number, independent(4, 60)) for number in range(10)]
    _, pool = run(trace, machines, dispatch, Disturbances(failure_rate=1))
    assert pool.totals.failed == 10
    assert health_of(pool) == {}


def test_health_can_be_switched_off():
    trace = [Arrival(15.0 * number, independent(1, 60)) for number in range(100)]
    result, pool = run(trace, 6, "queue", Faulty(places=(0,)), machine_health=False)
    assert sum(span.machine == "m0" for span in result.spans) == 100
    assert health_of(pool) == {}


@BOTH
@pytest.mark.parametrize(("max_losses", "dead"), [(3, 3), (None, 12)])
def test_a_task_that_takes_its_machine_down(dispatch, max_losses, dead):
    driver = Driver({f"m{n}": 1 for n in range(12)}, dispatch=dispatch, max_losses=max_losses)
    killer = driver.submit(independent(1))
    while made := driver.assign():
        driver.do("put_machine", made[0].machine, state="down", at=driver.pool.now + 5)
    assert sum(machine.state == "down" for machine in driver.pool.machines.values()) == dead
    assert killer.state == ("failed" if max_losses else "running")


def test_a_task_that_only_queued_on_a_lost_machine_is_not_charged():
    driver = Driver({"m": 1}, max_losses=1)
    submitted = driver.submit(independent(2))
    driver.assign()
    driver.do("delete_machine", "m")
    assert submitted.states == ["failed", "ready"]


@BOTH
def test_retry_delay_outlasts_an_outage_and_doubles(dispatch):
    driver = Driver({"m": 1}, dispatch=dispatch, retry_delay=10)
    submitted = driver.submit(independent(1))
    driver.report("failed", driver.assign()[0], at=0.5)
    assert driver.assign(at=10.4) == []
    assert driver.last.waiting() == ([("w", "t0", "backoff", "it is tried again in 0.1 s")], 1)
    driver.report("failed", driver.assign(at=10.5)[0], at=11)
    assert driver.assign(at=30.9) == []
    driver.report("finished", driver.assign(at=31)[0], at=41)
    assert submitted.state == "finished"


def test_a_held_retry_does_not_wait_for_ever_behind_a_hung_task():
    driver = Driver({"b": 1}, dispatch="hold")
    driver.submit(independent(1), "hung")
    driver.assign()
    driver.do("put_machine", "a", 1, 8)
    driver.submit(independent(1))
    driver.report("failed", driver.assign()[0], at=1)
    assert driver.assign(at=100) == []
    assert [one.machine for one in driver.assign(at=101)] == ["a"]


@pytest.mark.parametrize(
    "policy", [SLACK, RULES["heft"], load_actor()], ids=["slack", "heft", "actor"]
)
@pytest.mark.parametrize(("rebalance", "ends"), [(True, 1060), (False, 6000)])
@pytest.mark.parametrize("call_after_each", [True, False])
def test_queued_tasks_move_to_machines_that_join(policy, rebalance, ends, call_after_each):
    driver = Driver({f"old{n}": 1 for n in range(5)}, policy, rebalance=rebalance, dispatch="queue")
    driver.submit(independent(30, 1000))
    driver.assign()
    for number in range(25):
        driver.do("put_machine", f"new{number}", 1, at=60)
        if call_after_each or number == 24:
            made = driver.assign()
            assert set(driver.revoked) == {(one.replaces, "rebalanced") for one in made}
    assert max(one.expected_finish for one in driver.pool.assignments.values()) == ends
    assert driver.assign() == []


def test_tasks_behind_one_that_never_reports_move_and_it_times_out():
    driver = Driver({"a": 1}, rebalance=True, task_timeout=500, dispatch="queue", retry_delay=None)
    submitted = driver.submit(independent(3))
    silent = driver.assign()[0]
    driver.do("put_machine", "b", 1, 2)
    for moved in driver.assign(at=100):
        driver.report("finished", moved, at=110)
    assert submitted.states == ["assigned", "finished", "finished"]
    assert driver.assign(at=509) == []
    [again] = driver.assign(at=510)
    assert driver.revoked == [(silent.id, "timeout")]
    assert (again.machine, submitted.failures(0)) == ("b", 1)
    assert driver.report("finished", silent) == "stale"


@BOTH
def test_with_timeouts_a_pool_outlives_a_machine_that_hangs(dispatch):
    trace = [Arrival(30.0 * number, independent(2, 20)) for number in range(40)]
    result, pool = run(trace, 4, dispatch, Faulty(places=(0,), defect="hung"), task_timeout=30)
    assert None not in result.flowtimes
    assert health_of(pool) == {"m0": "unhealthy"}


@BOTH
@pytest.mark.parametrize("task_type", [None, "step"])
def test_a_slow_machine_is_planned_at_its_measured_speed(dispatch, task_type):
    fleet = [MachineSpec("liar", 2.0), *(MachineSpec(f"m{n}", 1.0) for n in range(4))]
    trace = [Arrival(500.0 * number, independent(1, 20, type=task_type)) for number in range(30)]
    result, pool = run(trace, fleet, dispatch, Faulty(places=(0,), defect="slow", slowdown=20))
    slow = [number for number, flowtime in enumerate(result.flowtimes) if flowtime != 20]
    assert slow == [0, 1, 6, 14, 29]  # two runs to find it out, and then ever rarer trials
    assert {m.measured_speed for m in pool.machines.values()} == {0.1, None}
    assert pool.runtimes.estimate(task_type, 20) == (20, "given")


def test_a_slow_machine_is_found_without_given_runtimes():
    driver = taught([10, 10, 10] * 8 + [10, 10, 200] * 8, None, "abc")
    assert [m.measured_speed is None for m in driver.pool.machines.values()] == [True, True, False]
    changed = taught([10] * 24 + [200] * 24, None, "abc")
    assert not any(machine.measured_speed for machine in changed.pool.machines.values())


def taught(runs, given=None, machines=("m",), driver=None):
    """A pool that has run one type's tasks for so long, on these machines in turn."""
    driver = driver or Driver(dict.fromkeys(machines, 1))
    for number, seconds in enumerate(runs):
        driver.submit(independent(1, given, type="step"), f"w{driver.pool.totals.submitted}")
        [made] = driver.assign(candidates=[machines[number % len(machines)]])
        driver.report("finished", made, at=driver.pool.now + seconds)
    return driver


@pytest.mark.parametrize(
    ("runs", "low", "high"),
    [
        ([10] * 100 + [86_400], 10, 10),
        ([86_400, 10, 10], 10, 10),
        ([1] * 300 + [100] * 30, 50, 100),
        ([5, 15, 10, 70], 25, 25),
    ],
)
def test_estimates_shrug_off_outliers_and_follow_change(runs, low, high):
    book = taught(runs).pool.runtimes
    assert low <= book.estimate("step")[0] == book.estimate("unseen")[0] <= high


def test_one_run_under_a_mistyped_speed_moves_nothing():
    driver = taught([10] * 100)
    driver.do("put_machine", "m", 3e9)
    assert taught([10], driver=driver).pool.runtimes.estimate("step") == (10, "type_mean")


@pytest.mark.parametrize("machines", ["m", "abcde"])
def test_a_given_runtime_is_corrected_once_that_is_clear(machines):
    driver = taught([20] * 4, 28_800, machines)
    assert driver.pool.runtimes.estimate("step", 28_800) == (28_800, "given")
    taught([20], 28_800, machines, driver).submit(independent(1, 28_800, type="step"))
    [made] = driver.assign()
    assert (made.runtime, made.runtime_source) == (pytest.approx(20), "corrected")
    assert made.expected_finish == pytest.approx(driver.pool.now + 20)
    assert not any(machine.measured_speed for machine in driver.pool.machines.values())


@pytest.mark.parametrize(("elsewhere", "speed", "runtime"), [(100, None, 100), (10, 0.1, 10)])
def test_slow_runs_count_against_the_type_until_another_machine_is_on_time(
    elsewhere, speed, runtime
):
    driver = taught([100] * 5, 10, "a", Driver(dict.fromkeys("abc", 1)))
    assert driver.pool.machines["a"].measured_speed is None
    assert driver.pool.runtimes.estimate("step", 10) == (100, "corrected")
    taught([elsewhere], 10, "b", driver)
    assert driver.pool.machines["a"].measured_speed == speed
    assert driver.pool.runtimes.estimate("step", 10)[0] == runtime


@pytest.mark.parametrize("runs", [[40] * 12, [9, 300, 2000, 60] * 3])
def test_runtimes_that_are_all_too_short_make_no_machine_slow(runs):
    driver = Driver(dict.fromkeys("abc", 1))
    for number, seconds in enumerate(runs):
        driver.submit(independent(1, 1), f"w{number}")
        [made] = driver.assign(candidates=["abc"[number % 3]])
        driver.report("finished", made, at=driver.pool.now + seconds)
        assert made.runtime_source == "given"
    assert not any(machine.measured_speed for machine in driver.pool.machines.values())


def test_estimates_that_are_about_right_stay_exactly_as_they_are():
    driver = taught([19, 6, 19, 19, 19, 19, 19, 500, 10], 10)
    assert driver.pool.runtimes.estimate("step", 10) == (10, "given")
    assert driver.pool.machines["m"].measured_speed is None


def test_a_type_is_learnt_for_each_kind_of_machine():
    driver = Driver()
    for kind in ("plain", "fpga"):
        driver.do("put_machine", kind, 1, kind=kind)
    taught([100, 10] * 3, None, ("plain", "fpga"), driver).submit(independent(1, None, type="step"))
    [made] = driver.assign()
    assert (made.machine, made.expected_finish - made.expected_start) == ("fpga", 10)


@pytest.mark.parametrize(("occurred_at", "words"), [(3, "before"), (9999, "future")])
def test_a_time_that_cannot_be_right_is_set_aside(occurred_at, words):
    driver = Driver({"m": 1})
    driver.submit(independent(1, None, type="step"), at=100)
    [made] = driver.assign()
    [receipt] = driver.do("receive", [Report("finished", made.id, occurred_at)], at=130)
    assert receipt.outcome == "applied" and words in receipt.detail
    assert driver.pool.runtimes.estimate("step") == (30, "type_mean")


@pytest.mark.parametrize("policy", [*RULES.values(), load_actor()], ids=[*RULES, "actor"])
def test_tasks_of_no_runtime_are_spread(policy):
    driver = Driver({f"m{n}": 1 + n % 3 for n in range(10)}, policy, dispatch="queue")
    driver.submit(independent(100, 0.0))
    assert set(Counter(one.machine for one in driver.assign()).values()) == {10}


def test_the_pool_goes_on_after_a_clock_that_was_a_year_ahead():
    pool, year = Pool("wall"), 365 * 86_400

    def at(time):
        validate(pool)
        transaction = Transaction(pool)
        transaction.set_clock(time)
        return transaction

    at(1000).configure({"heartbeat_timeout": 30})
    wrong = at(1000 + year)
    wrong.put_machine("m", 1)
    wrong.submit("w", "k", independent(1))
    [placement] = wrong.assign(SLACK, Request())
    at(1002).heartbeat("m")
    assert (pool.now, placement.assignment.due, pool.workflows["w"].submitted_at) == (
        1002,
        1012,
        1002,
    )
    at(1033).expire_silent()
    assert (pool.machines["m"].state, pool.machines["m"].last_seen) == ("down", 1002)


def test_machines_long_down_make_way_for_a_new_one(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MACHINES", 3)
    driver = Driver(dict.fromkeys("abc", 1), retention=100)
    driver.do("put_machine", "a", state="down")
    driver.do("put_machine", "b", state="down", at=50)
    with pytest.raises(TooLargeError):
        driver.do("put_machine", "d", 1, at=100)
    driver.do("put_machine", "d", 1, at=101)
    assert sorted(driver.pool.machines) == ["b", "c", "d"]


def test_a_task_s_own_max_attempts_counts():
    driver = Driver({"m": 1})
    submitted = driver.submit(build_workflow([TaskSpec("t", 1, max_attempts=1)]))
    driver.report("failed", driver.assign()[0])
    assert submitted.state == "failed"


def test_finishes_reported_together_without_times_correct_nothing():
    driver = Driver({"a": 1, "b": 1})
    driver.submit(independent(16, 10, type="step"))
    driver.do("receive", [Report("finished", one.id) for one in driver.assign()], at=80)
    assert driver.pool.runtimes.estimate("step", 10) == (10, "given")
    assert 0 not in driver.pool.runtimes.runs


def test_the_shortest_possible_runtime_can_be_overrun():
    driver = Driver({"m": 4})
    driver.submit(independent(1, 5e-324))
    assert driver.report("finished", driver.assign()[0], at=5) == "applied"


def test_tasks_that_cannot_be_handed_out_do_not_stop_rebalancing():
    driver = Driver({"old": 1}, rebalance=True, dispatch="queue")
    driver.submit(independent(10))
    driver.assign()
    driver.submit(independent(300, requires={"gpu": "yes"}), "stuck")
    driver.do("put_machine", "new", 1)
    assert [one.machine for one in driver.assign()] == ["new"] * 4
