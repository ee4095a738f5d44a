"""Open workflows, paused tasks, reports by name, and retrying."""

import numpy as np
import pytest
from msgspec import to_builtins

from flowtime_core.commands.reports import Receipt, Report
from flowtime_core.errors import ConflictError, FlowtimeError, InvalidInputError
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.waiting import demand
from flowtime_core.storage.codec import encode_checkpoint
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.forecast import Forecast
from flowtime_simulator.generator.demands import with_data, with_requests
from flowtime_simulator.generator.workflows import generate_workflows
from tests.core.pools import Driver, independent, workflow


def opened(driver, id="w", type=None):
    return driver.submit(build_workflow([], type=type, may_be_empty=True), id, is_open=True)


def add(driver, *tasks, id="w", **options):
    return driver.do("add_tasks", id, tasks, **options)


def tell(driver, type, task, machine=None, **options):
    report = Report(type, workflow="w", task=task, machine=machine)
    return driver.do("receive", [report], **options)[0]


def to_the_end(driver):
    history = driver.assign()
    while running := [a for a in driver.pool.assignments.values() if a.started_at is not None]:
        first = min(running, key=lambda one: (one.due, one.number))
        driver.report("finished", first, at=first.due)
        history += driver.assign()
    return [(a.workflow, a.task, a.machine, a.expected_finish, a.policy) for a in history]


@pytest.mark.parametrize("way", ["queue", "hold", "capacities"])
@pytest.mark.parametrize("policy", [RULES["slack"], load_actor()], ids=["slack", "actor"])
def test_one_task_at_a_time_is_scheduled_as_one_sent_whole(way, policy):
    rng = np.random.default_rng(4)
    specs = [with_data(with_requests(w, rng), rng, 0.3) for w in generate_workflows(3, rng)]
    whole, grown = (
        Driver({"a": 1, "b": 2, "c": 4}, policy, dispatch="queue" if way == "queue" else "hold")
        for _ in range(2)
    )
    for driver in (whole, grown) if way == "capacities" else ():
        for id in "abc":
            room = (("cpu", 32_000), ("memory", 2**50))
            driver.do("put_machine", id, capacity=room, bandwidth=1e8)
    for number, spec in enumerate(specs):
        tasks = spec.task_specs()
        tasks = [tasks[place] for place in spec.shape.order]
        whole.submit(build_workflow(tasks), f"w{number}")
        opened(grown, f"w{number}")
        for task in tasks:
            add(grown, to_builtins(task), id=f"w{number}")
        add(grown, id=f"w{number}", close=True)
    history = to_the_end(whole)
    assert len(history) == sum(len(spec.ids) for spec in specs)
    assert to_the_end(grown) == history


def test_an_open_workflow_ends_only_once_it_is_closed():
    driver = Driver({"m": 1})
    growing = opened(driver)
    add(driver, {"id": "a", "runtime": 5})
    driver.report("finished", driver.assign()[0], at=5)
    add(driver, {"id": "b", "runtime": 3, "parents": ["a"]})
    driver.report("finished", driver.assign()[0], at=8)
    assert growing.state == "running"
    add(driver, close=True, at=20)
    assert (growing.state, growing.flowtime, growing.lower_bound) == ("finished", 8, 8)
    assert opened(driver) is growing  # a repeat of the submission
    assert add(driver, {"id": "a", "runtime": 5}, close=True) is growing


def test_a_waiting_task_takes_only_the_fields_given():
    driver = Driver({"m": 1})
    submitted = driver.submit(build_workflow([TaskSpec("a", 1), TaskSpec("b", 9, "kept")]))
    add(driver, {"id": "b", "parents": ["a"]})
    assert submitted.spec.task_specs()[1] == TaskSpec("b", 9, "kept", ("a",))
    assert [one.task for one in driver.assign()] == ["a"]


@pytest.mark.parametrize(
    ("tasks", "code"),
    [
        ([{"id": "new"}, {"id": "b", "parents": ["c"]}], "cycle"),
        ([{"id": "x", "parents": ["y"]}, {"id": "y", "parents": ["x"]}], "cycle"),
        ([{"id": "x", "parents": ["c"]}, {"id": "b", "parents": ["x"]}], "cycle"),
        ([{"id": "new", "parents": ["nobody"]}], "unknown_parent"),
        ([{"id": "new"}, {"id": "new"}], "duplicate_task"),
        ([{"id": "a", "runtime": 7}], "task_not_waiting"),
        ([{"id": "new", "runtime": -1}], "invalid_runtime"),
    ],
)
def test_a_refused_addition_changes_nothing(tasks, code):
    driver = Driver({"m": 1})
    driver.submit(workflow(a=1, b=(1, "a"), c=(1, "b")), is_open=True)
    driver.assign()
    before = encode_checkpoint(driver.pool)
    with pytest.raises(FlowtimeError) as refusal:
        add(driver, *tasks)
    assert (refusal.value.code, encode_checkpoint(driver.pool)) == (code, before)


def test_a_closed_workflow_takes_no_new_task():
    driver = Driver()
    driver.submit(independent(1))
    with pytest.raises(ConflictError, match="closed"):
        add(driver, {"id": "new"})


def test_a_child_of_a_failed_task_is_cancelled_as_it_is_added():
    driver = Driver({"m": 1}, max_attempts=1)
    growing = driver.submit(independent(1), is_open=True)
    driver.report("failed", driver.assign()[0])
    add(
        driver, {"id": "child", "parents": ["t0"]}, {"id": "next", "parents": ["child"]}, close=True
    )
    assert (growing.state, growing.states) == ("failed", ["failed", "cancelled", "cancelled"])


def test_a_paused_task_waits_and_asks_for_nothing():
    driver = Driver()
    driver.submit(independent(3, resources={"cpu": 2}), paused=["t0"])
    assert demand(driver.pool) == {"cpu": 4000}
    driver.do("put_machine", "m", 1, slots=3)
    assert [one.task for one in driver.assign()] == ["t1", "t2"]
    assert driver.last.waiting() == ([("w", "t0", "paused", None)], 1)
    add(driver, {"id": "t0", "paused": False})
    assert [one.task for one in driver.assign()] == ["t0"]


def test_an_open_workflow_is_judged_by_earlier_ones_of_its_type():
    driver = Driver({"m": 1}, dispatch="hold")
    for type, runtime in (("long", 1000), ("short", 12)):
        driver.submit(build_workflow([TaskSpec("t", runtime)], type=type), f"earlier-{type}")
        to_the_end(driver)
    for type in ("long", "short"):
        opened(driver, type, type)
        add(driver, {"id": "first", "runtime": 10}, id=type)
    assert driver.assign()[0].workflow == "short"


def test_an_open_workflow_of_no_known_type_is_judged_by_what_it_has_used():
    driver = Driver({"m": 1}, dispatch="hold")
    for id in ("used", "fresh"):
        opened(driver, id)
    add(driver, {"id": "earlier", "runtime": 500}, id="used")
    to_the_end(driver)
    for id in ("used", "fresh"):
        add(driver, {"id": "next", "runtime": 10}, id=id)
    assert driver.assign()[0].workflow == "fresh"


def test_a_start_elsewhere_is_recorded_there_under_the_same_assignment():
    driver = Driver()
    for id in "ab":
        driver.do("put_machine", id, 1, capacity=(("cpu", 1000),))
    driver.submit(independent(2, resources={"cpu": 1}))
    first, second = driver.assign()
    assert tell(driver, "started", "t0", "b") == Receipt("applied", first.id)
    assert tell(driver, "started", "t1", "b").outcome == "applied"
    assert [(a.machine, a.policy) for a in (first, second)] == [("b", "observed"), ("b", "heft")]
    assert (driver.pool.machines["a"].held, driver.pool.machines["b"].held) == ({}, {"cpu": 2000})
    assert tell(driver, "started", "t0", "b").outcome == "duplicate"
    assert driver.report("finished", first, at=4) == "applied"


def test_a_workflow_that_is_only_observed_finishes_and_teaches():
    driver = Driver({"m": 2})
    tasks = [
        TaskSpec("a", None, "step"),
        TaskSpec("b", 5, None, ["a"]),
        TaskSpec("c", 5, None, ["b"]),
    ]
    submitted = driver.submit(build_workflow(tasks))
    tell(driver, "started", "a", "m", at=1)
    tell(driver, "skipped", "b")
    tell(driver, "finished", "a", at=8)
    assert tell(driver, "finished", "c", at=9).outcome == "applied"
    assert (submitted.states, submitted.flowtime) == (["finished", "skipped", "finished"], 9)
    assert driver.pool.runtimes.runs == (14,)
    assert tell(driver, "finished", "c").outcome == "duplicate"
    assert tell(driver, "finished", "nobody").outcome == "unknown"


def test_a_task_that_runs_on_an_unknown_machine_is_not_handed_out():
    driver = Driver({"m": 1})
    driver.submit(independent(1))
    assert "'elsewhere'" in tell(driver, "started", "t0", "elsewhere").detail
    assert driver.assign() == []


@pytest.mark.parametrize("fields", [{}, {"workflow": "w"}, {"assignment": "a", "task": "t"}])
def test_a_report_names_its_task_one_way(fields):
    with pytest.raises(InvalidInputError, match="either"):
        Driver().do("receive", [Report("finished", **fields)])


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_a_declined_task_goes_elsewhere_at_no_charge(dispatch):
    driver = Driver({"fast": 9, "slow": 1}, dispatch=dispatch, max_attempts=1)
    submitted = driver.submit(independent(1))
    for machine in ("fast", "slow"):
        [made] = driver.assign()
        assert made.machine == machine
        driver.report("declined", made)
    assert driver.assign(at=59) == []
    assert driver.last.waiting()[0][0][2] == "backoff"
    assert len(driver.assign(at=60)) == 1
    assert submitted.failures(0) == 0
    assert not any(machine.health for machine in driver.pool.machines.values())


def test_a_retry_keeps_what_finished_and_gives_the_rest_new_attempts():
    driver = Driver({"m": 1}, max_attempts=2, retry_delay=None)
    driver.submit(workflow(a=1, b=(1, "a"), c=(1, "b")))
    for type in ("finished", "failed", "failed"):
        driver.report(type, driver.assign()[0])
    again = driver.do("retry", "w", at=10)
    assert (again.states, driver.pool.totals.failed) == (["finished", "ready", "blocked"], 0)
    driver.report("failed", driver.assign()[0])
    assert [task for _, task, *_ in to_the_end(driver)] == ["b", "c"]
    assert (again.state, again.flowtime, len(again.attempts[1])) == ("finished", 12, 4)
    assert driver.do("retry", "w") is again


def test_a_retry_frees_the_slot_of_a_withdrawn_task():
    driver = Driver({"m": 1}, dispatch="hold")
    driver.submit(independent(1))
    [first] = driver.assign()
    driver.report("started", first)
    driver.do("cancel", "w")
    driver.do("retry", "w")
    assert [one.replaces for one in driver.assign()] == [first.id]
    assert driver.report("finished", first) == "stale"


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_with_right_estimates_the_forecast_comes_true(dispatch):
    driver = Driver({"a": 1, "b": 3}, RULES["slack"], dispatch=dispatch)
    specs = generate_workflows(4, np.random.default_rng(1))
    live = [driver.submit(spec, f"w{number}") for number, spec in enumerate(specs)]
    driver.submit(independent(1, requires={"gpu": "yes"}), "stuck")
    driver.assign()
    expected = Forecast(driver.pool, driver.policy).ends()
    to_the_end(driver)
    assert expected == {one.id: one.finished_at for one in live}


def test_a_task_on_no_known_machine_can_be_lost_and_can_fail_for_good():
    driver = Driver({"m": 1}, max_attempts=2)
    submitted = driver.submit(independent(1))
    for type in ("started", "lost"):
        assert tell(driver, type, "t0").outcome == "applied"
    assert not submitted.paused
    for type in ("started", "failed", "started", "failed"):
        assert tell(driver, type, "t0").outcome == "applied"
    assert submitted.state == "failed"
