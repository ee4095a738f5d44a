"""What a pool does when nobody has changed its settings."""

import pytest
from msgspec import msgpack

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import DEFAULTS
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.events import Configured
from flowtime_core.state.waiting import next_change
from flowtime_core.storage import codec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_simulator.simulation import simulate
from tests.core.pools import Driver, independent


@pytest.fixture(scope="module", params=["actor", "slack"])
def policy(request):
    return load_actor() if request.param == "actor" else RULES["slack"]


def chain(length, priority=0):
    tasks = [TaskSpec(f"t{n}", 100.0, parents=[f"t{n - 1}"] if n else []) for n in range(length)]
    return build_workflow(tasks, priority=priority)


@pytest.mark.parametrize(("slots", "length", "others"), [(1, 3, 5), (1, 8, 2), (4, 5, 40)])
def test_an_urgent_chain_waits_behind_no_queue(policy, slots, length, others):
    trace = [Arrival(0.0, chain(length, priority=10))] + [Arrival(0.0, chain(length))] * others
    result = simulate(trace, [MachineSpec("m", 1.0, slots)], policy)
    assert result.flowtimes[0] == 100 * length
    assert None not in result.flowtimes


@pytest.mark.parametrize(("machines", "parents"), [(4, 3), (2, 1), (9, 8), (30, 20)])
def test_tasks_that_wait_for_a_child_workflow_all_finish(policy, machines, parents):
    """The parents say that they are short, so a queue behind them looks like a good place."""
    driver = Driver({f"m{n}": 10 if n < parents else 1 for n in range(machines)}, policy)
    driver.submit(independent(parents, 10.0), "parents")
    waiting = {f"child-{one.task}": one for one in driver.assign()}
    assert len(waiting) == parents
    for child in waiting:
        driver.submit(independent(1, 100.0), child)
    for now in range(100, 100_000, 100):
        driver.assign(at=now)
        for one in list(driver.pool.assignments.values()):
            if one.workflow in waiting and one.started_at is not None:
                driver.report("finished", one, at=now + 99)
                driver.report("finished", waiting.pop(one.workflow))
        if not waiting:
            break
    assert not driver.pool.workflows


@pytest.mark.parametrize("machines", [1, 6, 40])
def test_a_task_that_takes_down_each_machine_is_given_up(policy, machines):
    driver = Driver({f"m{n}": 1 for n in range(machines)}, policy)
    killer = driver.submit(independent(1))
    for loss in range(5):
        assert killer.state == "running"
        [assignment] = driver.assign(at=1000 * loss)
        driver.do("put_machine", assignment.machine, state="down")
        driver.do("put_machine", assignment.machine, state="up")
    assert killer.state == "failed"


@pytest.mark.parametrize(("machines", "tasks", "outage"), [(1, 1, 10), (4, 4, 10), (8, 50, 25)])
def test_no_task_is_given_up_in_a_short_outage(policy, machines, tasks, outage):
    driver = Driver({f"m{n}": 1 for n in range(machines)}, policy)
    submitted, now = driver.submit(independent(tasks)), 0.0
    while submitted.state == "running":
        made = driver.assign(at=now)
        is_down = now < outage
        now = now + (0.1 if is_down else 10) if made else next_change(driver.pool)
        for one in made:
            driver.report("failed" if is_down else "finished", one, at=now)
    assert submitted.state == "finished"


def test_a_setting_that_stored_data_lacks_is_off_and_not_at_its_default():
    [[tag, settings]] = msgpack.decode(codec.encode_events([Configured(DEFAULTS)])[1:])
    del settings["retry_delay"], settings["max_losses"]
    [event] = codec.decode_events(b"\x01" + msgpack.encode([[tag, settings]]))
    assert (event.settings.retry_delay, event.settings.max_losses) == (None, None)
