"""The simulations that a worker makes of a pool, and where it finds that traffic has changed."""

import numpy as np
import pytest

from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.use import Use
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.online.changes import last_change
from flowtime_model.online.playing import cost_of, rollout_from
from flowtime_model.online.scenarios import ScenarioMaker
from flowtime_model.online.slices import Slices
from flowtime_planner.policy import RULES
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.simulation import LocalScheduler
from tests.worker.parts import FLEET, pool_after, traffic


def split_after(*arguments):
    return pool_after(*arguments)[1]


def run(trace, fleet, disturbances=CALM, **settings):
    """The pool after the trace, and the gate's scenarios of it."""
    scheduler, seen = LocalScheduler(RULES["slack"], settings=settings), {}
    pool = scheduler.pool
    Orchestrator(
        trace, fleet, scheduler, disturbances, on_arrival=lambda: seen.update(pool.workflows)
    ).run()
    return pool, ScenarioMaker(40).split(pool, list(seen.values())).gate


def test_the_gate_has_workflows_of_its_own_at_the_pools_load():
    trace = generate_trace(6, 60, seed=0, sizes=range(8, 13))
    split = split_after(trace)
    training, judging = ({past.measured for past in supply.workflows} for supply in split)
    assert (len(training), len(judging), len(training | judging)) == (40, 20, 60)

    def work_rate(*traces):
        work = sum(workflow.shape.total_runtime for one in traces for _, workflow in one)
        return work / sum(one[-1][0] for one in traces)

    for supply in split:
        drawn = [[(at, past.measured) for at, past in supply.draw(seed)] for seed in range(100)]
        assert work_rate(*drawn) == pytest.approx(work_rate(trace), rel=0.1)
    assert split.training.draw(1)[0][0] != split.gate.draw(1)[0][0]


def test_simulated_tasks_take_their_measured_time_while_the_actor_sees_the_estimate():
    trace = traffic(6)
    supply = split_after(trace, Disturbances(noise=0.5, missing=0.3)).training
    tasks = rollout_from(supply, 0).state.arrays["static_tasks"]
    true = {round(run, 5) for _, workflow in trace for run in workflow.runtimes}
    assert {round(run, 5) for run in tasks["true_runtime"].tolist()} <= true
    assert (tasks["runtime"] != tasks["true_runtime"]).mean() > 0.6


def test_there_is_nothing_to_simulate_without_machines_that_can_run_the_workflows():
    scheduler = LocalScheduler(RULES["slack"])
    for name in "ab":
        scheduler.submit(0, name, build_workflow([TaskSpec("t", 1, requires={"gpu": "yes"})]))
    pool, maker = scheduler.pool, ScenarioMaker(100)
    assert maker.split(pool, list(pool.workflows.values())) is None
    scheduler.put_machine(0, FLEET[0], "up")
    assert maker.split(pool, list(pool.workflows.values())) is None


@pytest.mark.parametrize("needs", [{"resources": {"cpu": 6}}, {"holds": {"licence": 1}}])
def test_a_workflow_that_would_wait_for_ever_is_left_out(needs):
    """Others occupy the room that it needs, or its limit is 0. It would have no flowtime."""
    scheduler = LocalScheduler(RULES["slack"], settings={"limits": {"licence": 0}})
    capacity, occupied = (read_amounts("m", {"cpu": cores}) for cores in (8, 4))
    scheduler.put_machine(0, MachineSpec("m", 1.0, 16, capacity=capacity, occupied=occupied), "up")
    for number in range(12):
        task = TaskSpec("t", 10, **needs if number > 1 else {"resources": {"cpu": 1}})
        scheduler.submit(100 * number, f"w{number}", build_workflow([task]))
    pool = scheduler.pool
    scenarios = ScenarioMaker(2).split(pool, list(pool.workflows.values())).gate
    costs = [cost_of(rollout_from(scenarios, n), RULES["slack"], Slices()) for n in range(8)]
    assert costs == pytest.approx([10] * 8)


def test_machines_have_their_measured_speed_and_those_set_aside_are_left_out():
    fleet = [MachineSpec(f"m{number}", 1.0) for number in range(8)]
    disturbances = Disturbances(broken=1 / 8, slow=1 / 8)
    pool, scenarios = run(traffic(60), fleet, disturbances)
    defects = {defect: f"m{number}" for number, defect in disturbances.defects(8).items()}
    assert pool.machines[defects["broken"]].is_set_aside

    speeds = {id: machine.spec.speed for id, machine in scenarios.idle.machines.items()}

    assert speeds.pop(defects["slow"]) == pool.machines[defects["slow"]].measured_speed < 1
    assert speeds == {m.id: 1.0 for m in fleet if m.id not in defects.values()}
    assert rollout_from(scenarios, 0).state.pool.up == 7


@pytest.mark.parametrize(("sizing", "flowtime"), [(False, 400), (True, 100)])
def test_tasks_are_sized_only_if_the_pool_sizes_them(sizing, flowtime):
    tasks = [TaskSpec(name, 100, type="step", resources={"cpu": 8}) for name in "abcd"]
    workflow = build_workflow(tasks).with_column("used", [Use(cpu=1.0)] * 4)
    fleet = [MachineSpec("m", 1.0, 16, capacity=read_amounts("m", {"cpu": 8}))]
    trace = [Arrival(10_000.0 * number, workflow) for number in range(6)]
    _, scenarios = run(trace, fleet, sizing=sizing)
    assert cost_of(rollout_from(scenarios, 0), RULES["slack"], Slices()) == pytest.approx(flowtime)
    used = [past.measured.tasks[0].used for past in scenarios.workflows]
    assert used == [Use(cpu=1.0) if sizing else None] * 6


def facts(rng, *stretches):
    """Work and gaps, from stretches that each have a length, a scale of work and a mean gap."""
    parts = [
        np.column_stack([work * rng.lognormal(0, 0.5, count), rng.exponential(gap, count)])
        for count, work, gap in stretches
    ]
    return np.vstack(parts)


@pytest.mark.parametrize(
    ("stretches", "change"),
    [
        ([(280, 1, 1), (20, 4, 1)], 280),
        ([(200, 1, 1), (60, 1, 0.3)], 200),
        ([(100, 1, 1), (100, 4, 1), (30, 16, 1)], 200),
        ([(100, 1, 1), (100, 4, 1), (30, 1, 1)], 200),
    ],
)
def test_the_last_change_of_work_or_rate_is_found(stretches, change):
    assert last_change(facts(np.random.default_rng(0), *stretches)) == pytest.approx(change, abs=6)


@pytest.mark.parametrize(
    "stretches",
    [[(300, 1, 1)], [(20, 1, 1)], [(280, 1, 1), (3, 1000, 1)], [(25, 1, 1), (25, 4, 1)] * 6],
    ids=["steady", "young", "giants", "batches"],
)
def test_chance_giants_and_regular_batches_are_no_change(stretches):
    rng = np.random.default_rng(0)
    assert sum(last_change(facts(rng, *stretches)) > 0 for _ in range(100)) <= 5


def test_a_workflow_that_repeats_on_a_timer_is_no_change():
    gaps = np.diff(np.arange(301) * 0.1)  # They differ in their last digits.
    assert last_change(np.column_stack([np.ones(300), gaps])) == 0
