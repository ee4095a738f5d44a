from dataclasses import replace

import numpy as np
import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.scenario import Scenario
from flowtime_model.training.workloads import Workload, on_few_machines, with_trace
from tests.training.toys import BUSY, FLEET, chain


def test_a_traces_last_quarter_is_kept_for_validation():
    trace = [Arrival(n * n, chain(float(n + 1))) for n in reversed(range(12))]
    training, validation = with_trace(Workload(fleet=FLEET), trace).split(tasks=100)
    for supply, runtimes in ((training, range(1, 10)), (validation, range(10, 13))):
        drawn = [arrival for seed in range(5) for arrival in supply.draw(seed).trace]
        assert {arrival.workflow.runtimes[0] for arrival in drawn} == set(runtimes)
    assert set(np.diff([arrival.at for arrival in validation.draw(0).trace])) == {17, 19, 21}


def test_generated_workflows_for_validation_are_others_and_run_on_the_fleet_given():
    training, validation = (supply.draw(0) for supply in Workload(fleet=FLEET).split(tasks=500))
    assert training.fleet == validation.fleet == FLEET
    runtimes = [{workflow.runtimes for _, workflow in s.trace} for s in (training, validation)]
    assert not runtimes[0] & runtimes[1]


def test_a_rate_is_in_arrivals_an_hour():
    trace = replace(BUSY, rate=360.0, dispatch="hold").draw(0).trace
    assert trace[-1].at / len(trace) == pytest.approx(10, rel=0.1)


def test_for_a_makespan_a_few_workflows_arrive_together():
    traces = [replace(BUSY, at_once=True).draw(seed).trace for seed in range(40)]
    assert {len(trace) for trace in traces} == set(range(1, 7))
    assert {arrival.at for trace in traces for arrival in trace} == {0}


@pytest.mark.parametrize(
    ("workflow", "message"),
    [
        (chain(0.0, 0.0), "nothing to learn"),
        (
            build_workflow([TaskSpec("t", 1.0, requires={"gpu": "a"})]),
            "can run one of the tasks: .*gpu",
        ),
    ],
)
def test_workflows_that_cannot_be_learned_on_are_refused(workflow, message):
    with pytest.raises(InvalidInputError, match=message):
        Workload([workflow], fleet=FLEET).check()


@pytest.mark.parametrize("seed", range(5))
def test_a_shrunk_scenario_keeps_its_range_of_speeds_at_a_lower_load(seed):
    whole = Scenario([Arrival(10.0, chain(1.0))], read_fleet("6x4"))
    shrunk = on_few_machines(whole, np.random.default_rng(seed))
    speeds, all_speeds = ([machine.speed for machine in one.fleet] for one in (shrunk, whole))
    assert 3 <= len(speeds) <= 6
    assert (min(speeds), max(speeds)) == (min(all_speeds), max(all_speeds))
    assert 1 <= shrunk.trace[0].at * sum(speeds) / (10 * sum(all_speeds)) <= 4


def test_a_fleet_whose_machines_some_tasks_need_is_not_shrunk():
    fleet = [*read_fleet("6x4"), MachineSpec("gpu", 2.0, labels={"gpu": "yes"})]
    whole = Scenario([Arrival(10.0, chain(1.0))], fleet)
    assert on_few_machines(whole, np.random.default_rng(0)) is whole


def test_a_stream_on_a_users_fleet_is_played_as_a_new_pool_would_play_it():
    assert Workload(fleet=FLEET).draw(0).dispatch == "hold"
    assert Workload(fleet=FLEET, dispatch="queue").draw(0).dispatch == "queue"
    assert Workload(fleet=FLEET, at_once=True).draw(0).dispatch == "queue"
