"""A task's `after`, in the core, the simulator, `play` and forecasts."""

import random

import pytest

from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_core.state.invariants import validate
from flowtime_core.storage import codec
from flowtime_formats.traces import pool_trace
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.export import encode_trace
from flowtime_formats.traces.roster import Roster
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.native import write_workflow
from flowtime_model.batch.search import plan_batch
from flowtime_model.rollouts import can_be_played, rollout_of, run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_planner.simulate.forecast import Forecast
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.simulation import simulate
from tests.core.pools import Driver


def task(id, *parents, runtime=10.0, allow_failure=False, exit_handler=False, **after):
    flags = {"allow_failure": allow_failure, "exit_handler": exit_handler}
    return TaskSpec(id, runtime, None, [*parents, *after], after=after, max_attempts=1, **flags)


DEPLOYMENT = [
    task("deploy"),
    task("verify", "deploy"),
    task("rollback", runtime=100.0, deploy="failed"),
    task("page", "rollback"),
    task("tidy", exit_handler=True, verify="ended", page="ended"),
]


def pool_of(slots=100):
    driver = Driver(policy=RULES["slack"], dispatch="hold", machine_health=False)
    driver.do("put_machine", "m", 1.0, slots)
    return driver


def work_through(driver, failing=()):
    """Every task takes as long as it says. Gives the tasks that ran, in the order of their ends."""
    ran = []
    driver.assign()
    while driver.pool.assignments:
        first = min(driver.pool.assignments.values(), key=lambda one: (one.due, one.index))
        driver.report("failed" if first.task in failing else "finished", first, at=first.due)
        ran.append(first.task)
        driver.assign()
    return ran


def states(workflow):
    return dict(zip(workflow.spec.ids, workflow.states, strict=True))


@pytest.mark.parametrize(
    ("tasks", "failing", "ran", "state"),
    [
        (DEPLOYMENT, "", "deploy verify tidy", "finished"),
        (DEPLOYMENT, "deploy", "deploy rollback page tidy", "failed"),
        (DEPLOYMENT, "verify", "deploy verify tidy", "failed"),
        (DEPLOYMENT, "tidy", "deploy verify tidy", "failed"),
        ([task("a"), task("b", a="failed")], "a", "a b", "finished"),
        ([task("a"), task("b", a="failed")], "a b", "a b", "failed"),
        ([task("a"), task("b", "a"), task("c", b="ended")], "a", "a c", "finished"),
        ([task("a"), task("b", "a"), task("c", b="ran")], "a", "a", "failed"),
        ([task("a"), task("b", "a"), task("c", b="ran")], "b", "a b c", "finished"),
        ([task("a"), task("b", "a"), task("c", b="failed")], "a", "a", "failed"),
        ([task("a"), task("b", "a", allow_failure=True)], "b", "a b", "finished"),
        ([task("a"), task("b", "a", allow_failure=True)], "a", "a", "failed"),
    ],
)
def test_what_runs_and_how_the_workflow_ends(tasks, failing, ran, state):
    driver = pool_of()
    workflow = driver.submit(build_workflow(tasks))
    assert work_through(driver, failing.split()) == ran.split()
    assert workflow.state == state


def test_a_task_is_skipped_as_soon_as_its_condition_cannot_hold_and_is_not_in_the_bound():
    driver = pool_of()
    workflow = driver.submit(build_workflow(DEPLOYMENT))
    driver.report("finished", driver.assign()[0], at=10)
    assert (states(workflow)["rollback"], states(workflow)["page"]) == ("skipped", "skipped")
    work_through(driver)
    assert workflow.lower_bound == workflow.flowtime == 30


def test_a_handler_waits_for_the_ancestors_of_a_cancelled_parent():
    tasks = [task("a"), task("slow", runtime=99.0), task("b", "a", "slow"), task("z", b="ended")]
    driver = pool_of()
    driver.submit(build_workflow(tasks))
    assert work_through(driver, ["a"]) == ["a", "slow", "z"]


def test_cancel_on_failure_spares_a_failure_that_a_task_waits_for():
    driver = pool_of()
    driver.submit(build_workflow(DEPLOYMENT, "cancel"))
    assert work_through(driver, ["deploy", "rollback"]) == ["deploy", "rollback"]


def test_a_retry_decides_the_conditions_afresh():
    driver = pool_of()
    driver.submit(build_workflow(DEPLOYMENT))
    work_through(driver, ["deploy"])
    driver.do("retry", "w")
    assert work_through(driver, ["verify"]) == ["deploy", "verify", "tidy"]
    workflow = driver.do("retry", "w")
    assert work_through(driver) == ["verify", "tidy"]
    assert (workflow.state, states(workflow)["rollback"]) == ("finished", "skipped")


def test_a_retry_pauses_again_what_the_caller_had_settled():
    driver = pool_of()
    driver.submit(build_workflow(DEPLOYMENT), paused=["tidy"])
    work_through(driver, ["deploy"])
    driver.do("receive", [Report("skipped", workflow="w", task="tidy")])
    workflow = driver.do("retry", "w")
    assert work_through(driver) == ["deploy", "verify"]
    assert states(workflow)["tidy"] == "ready"


def test_a_pools_trace_replays_a_workflow_with_a_skipped_branch():
    driver = pool_of()
    workflow = driver.submit(build_workflow(DEPLOYMENT))
    work_through(driver)
    fleet = [MachineSpec("m", 1.0)]
    trace = pool_trace.decode_arrivals(encode_trace(Roster(fleet), {"m": 1.0}, [workflow]).decode())
    assert trace == [(0.0, workflow.spec)]
    assert simulate(trace, fleet, RULES["slack"]).flowtimes == [workflow.flowtime]


def test_tasks_that_are_added_late_meet_their_parents_as_they_ended():
    driver = pool_of()
    workflow = driver.submit(build_workflow([task("bad"), task("good")]), is_open=True)
    work_through(driver, ["bad"])
    added = [
        {"id": f"{parent}-{how}", "parents": [parent], "after": {parent: how}}
        for parent in ("bad", "good")
        for how in ("failed", "ended")
    ]
    driver.do("add_tasks", "w", added)
    assert workflow.states[2:] == ["ready", "ready", "skipped", "ready"]
    driver.do("add_tasks", "w", [{"id": "bad-ended", "parents": ["good"]}], close=True)
    assert workflow.spec.task_specs()[3].after is None
    work_through(driver)
    assert workflow.state == "finished"


@pytest.mark.parametrize(
    ("after", "named"), [({"b": "failed"}, "not its parent"), ({"a": "done"}, "'ended'")]
)
def test_a_wrong_condition_is_refused(after, named):
    with pytest.raises(InvalidInputError, match=named):
        build_workflow([TaskSpec("a"), TaskSpec("b"), TaskSpec("c", parents=["a"], after=after)])


def test_files_and_traces_keep_conditions():
    spec = build_workflow(DEPLOYMENT)
    assert read_workflow(write_workflow(spec)).spec == spec
    trace = pool_trace.encode_pool_trace([MachineSpec("m", 1.0)], [Arrival(0.0, spec)]).decode()
    assert '"version":3' in trace
    assert pool_trace.decode_arrivals(trace) == [(0.0, spec)]


def random_tasks(draw, most_parents=3):
    tasks = []
    for number in range(draw.randint(2, 14)):
        parents = draw.sample([t.id for t in tasks], min(number, draw.randint(0, most_parents)))
        after = {p: draw.choice(["failed", "ended", "ended", "ran"]) for p in parents[:2]}
        after = {parent: how for parent, how in after.items() if draw.random() < 0.6}
        plain = [parent for parent in parents if parent not in after]
        tasks.append(task(f"t{number}", *plain, runtime=draw.uniform(1, 50), **after))
    return tasks


@pytest.mark.parametrize("seed", range(60))
def test_any_reports_can_be_rolled_back_stored_and_retried(seed):
    draw, driver = random.Random(seed), pool_of()
    tasks = random_tasks(draw)
    driver.submit(build_workflow(tasks))
    for _ in range(40):
        if not driver.pool.workflows:
            driver.do("retry", "w")
        kind = draw.choice(["started", "finished", "failed", "failed", "skipped", "lost"])
        reports = [Report(kind, workflow="w", task=draw.choice(tasks).id, machine="m")]
        before = codec.encode_checkpoint(driver.pool)
        tried = Transaction(driver.pool, driver.archive)
        tried.receive(reports)
        tried.rollback()
        validate(driver.pool)
        validate(stored := codec.decode_checkpoint(before))
        assert codec.facts_of(driver.pool) == codec.facts_of(stored)
        driver.do("receive", reports)


@pytest.mark.parametrize("seed", range(60))
def test_a_forecast_comes_true_after_any_failures(seed):
    draw, driver = random.Random(seed), pool_of()
    workflow = driver.submit(build_workflow(random_tasks(draw)))
    for _ in range(draw.randint(0, 3)):
        driver.assign()
        if workflow.remaining > 1:
            first = min(driver.pool.assignments.values(), key=lambda one: one.due)
            driver.report(draw.choice(["failed", "finished"]), first, at=first.due)
    ends = Forecast(driver.pool, RULES["slack"]).ends()
    is_live = workflow.state == "running"
    work_through(driver)
    assert ends == ({"w": pytest.approx(workflow.finished_at)} if is_live else {})


@pytest.mark.parametrize("seed", range(20))
def test_play_and_the_simulator_agree(seed):
    draw = random.Random(seed)
    specs = [build_workflow(random_tasks(draw, 1 + seed % 2 * 2)) for _ in range(6)]
    trace = [Arrival(5.0 * number, spec) for number, spec in enumerate(specs)]
    fleet = [MachineSpec("a", 1.0), MachineSpec("b", 2.0, 2)]
    scenario = Scenario(trace, fleet, draw.choice(["queue", "hold"]), "rank", CALM, {})
    assert seed % 2 or can_be_played(scenario)
    simulated = simulate(trace, fleet, RULES["slack"], scenario.dispatch)
    assert run(scenario, RULES["slack"]).flowtimes == pytest.approx(simulated.flowtimes)
    assert rollout_of(scenario).play(RULES["slack"]).decisions == simulated.decisions
    assert simulated.lower_bound <= simulated.mean_flowtime


def test_a_batch_plan_leaves_out_what_follows_a_failure():
    plan = plan_batch([build_workflow(DEPLOYMENT)] * 2, [MachineSpec("m", 1.0)], [RULES["slack"]])
    assert (plan.makespan, len(plan.spans)) == (60, 6)


def test_a_simulation_takes_the_branch_of_a_failure():
    spec = build_workflow([task("a"), task("b", allow_failure=True, a="failed")])
    failing = Disturbances(failure_rate=1.0)
    result = simulate(
        [Arrival(0.0, spec)], [MachineSpec("m", 1.0)], RULES["slack"], disturbances=failing
    )
    assert (result.decisions, result.flowtimes) == (2, [result.makespan])
