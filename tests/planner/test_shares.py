"""A group's share counts what it has used lately, as well as what it holds."""

import pytest

from flowtime_core.commands.reports import Report
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.state import shares
from flowtime_core.storage import codec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from tests.core.pools import Driver, independent

HOUR, DAY = 3600.0, 86400.0
CORES = 8
NODE = MachineSpec("node", 1.0, 4096, capacity=(("cpu", 1000 * CORES),))


def backlog(group, runtime, cores, at=0.0, seconds=DAY):
    """Enough tasks to fill the node for so long."""
    count = int(seconds / runtime * CORES / cores) + 1
    spec = independent(count, runtime, resources={"cpu": cores})
    return Arrival(at, spec.with_options(group=group))


def shares_of_node(trace, periods, policy=RULES["slack"], **settings):
    """Give the share of the node that each workflow held in each period."""
    spans = run(Scenario(trace, [NODE], settings=settings), policy, keep_spans=True).spans
    held = [[0.0] * len(trace) for _ in periods]
    for _, number, task, start, finish in spans:
        size = trace[number].workflow.tasks[task].resources[0][1] / (1000 * CORES)
        for row, (since, until) in zip(held, periods, strict=True):
            row[number] += size * max(0, min(finish, until) - max(start, since)) / (until - since)
    return held


@pytest.mark.parametrize("policy", [RULES["slack"], load_actor()], ids=["slack", "actor"])
@pytest.mark.parametrize("cores", [(8, 8), (1, 1), (8, 1), (1, 8), (3, 2)])
@pytest.mark.parametrize("runtimes", [(2000, 50), (50, 2000), (7200, 100), (700, 900)])
def test_equal_groups_get_half_of_a_node_whatever_their_tasks(runtimes, cores, policy):
    trace = [backlog(*one) for one in zip(("a", None), runtimes, cores, strict=True)]
    [held] = shares_of_node(trace, [(0, DAY)], policy)
    assert 0.45 <= held[0] / sum(held) <= 0.55
    if cores[0] == cores[1]:  # Otherwise some cores must idle while the node changes hands.
        assert sum(held) == pytest.approx(1)


def test_with_no_memory_the_group_of_long_tasks_takes_nearly_all():
    trace = [backlog("a", 2000, CORES), backlog("b", 50, CORES)]
    assert shares_of_node(trace, [(0, DAY)], share_memory=0)[0][0] > 0.97


def test_use_follows_unequal_shares():
    trace = [backlog("a", 2000, CORES), backlog("b", 50, CORES)]
    [held] = shares_of_node(trace, [(0, DAY)], shares={"b": 3})
    assert held == pytest.approx([0.25, 0.75], abs=0.03)


@pytest.mark.parametrize("cores", [1, CORES])
@pytest.mark.parametrize("returning", [1, 2])
def test_groups_that_return_from_a_long_rest_do_not_shut_the_others_out(cores, returning):
    back = 3 * DAY
    trace = [backlog("steady", 300, cores, seconds=4 * DAY)]
    for name in "xy"[:returning]:
        trace += [backlog(name, 200, cores, seconds=HOUR), backlog(name, 200, cores, at=back)]
    periods = [(back, back + 600), (back, back + 2 * HOUR), (back + 2 * HOUR, back + 8 * HOUR)]
    at_once, soon, later = (row[0] for row in shares_of_node(trace, periods))
    fair = 1 / (1 + returning)
    assert at_once < fair
    # Each is owed at most 1% of a day, and one of the steady group's tasks.
    assert soon > fair * (1 - returning * (0.01 * DAY + 300) / (2 * HOUR)) - 0.02
    assert later == pytest.approx(fair, abs=0.03)


def submit(driver, id, group, count=1, runtime=100.0, at=None):
    driver.submit(independent(count, runtime).with_options(group=group), id, at=at)


@pytest.mark.parametrize(("rest", "turns"), [(0, "bbbba"), (30 * DAY, "abab")])
def test_use_outlives_its_workflow_and_a_restart_and_then_fades(rest, turns):
    driver = Driver({"m": 1}, RULES["slack"])
    submit(driver, "earlier", "a", runtime=350)
    driver.report("finished", *driver.assign(), at=350)
    driver.pool = codec.decode_checkpoint(codec.encode_checkpoint(driver.pool))
    submit(driver, "a", "a", 9, at=350 + rest)
    submit(driver, "b", "b", 9)
    served = ""
    for _ in turns:
        [attempt] = driver.assign()
        driver.report("finished", attempt, at=driver.pool.now + 100)
        served += attempt.workflow
    assert served == turns or (rest and sorted(served) == sorted(turns))


def test_real_time_counts_and_not_the_estimate_even_for_a_task_that_the_engine_started():
    driver = Driver({"m": 1}, RULES["slack"])
    submit(driver, "a", "a", 2, runtime=1)
    driver.do("receive", [Report("started", workflow="a", task="t0", machine="m")])
    driver.do("receive", [Report("finished", workflow="a", task="t0")], at=500)
    assert driver.pool.group_use["a"].used == pytest.approx(500, rel=0.01)


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(shares, "MOST_RESTING", 10)
    driver = Driver({"m": 1}, RULES["slack"])
    for number in range(40):
        submit(driver, f"w{number}", f"g{number}")
        driver.report("finished", *driver.assign(), at=100 * (number + 1))
        assert len(driver.pool.group_use) <= 11
    assert {"g36", "g37", "g38", "g39"} <= driver.pool.group_use.keys()


def test_a_pool_with_no_groups_remembers_nothing():
    driver = Driver({"m": 1}, RULES["slack"])
    submit(driver, "w", None)
    driver.report("finished", *driver.assign(), at=100)
    assert driver.pool.group_use == {}
