import pytest

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.compare.cases import Case
from flowtime_model.compare.comparison import judge
from flowtime_model.compare.contenders import Contender
from flowtime_model.model_file import read_model
from flowtime_model.scenario import Scenario
from flowtime_simulator.results import Result

TASK = build_workflow([TaskSpec("task", 30.0)])


def case_of(times):
    fleet = [MachineSpec("m", speed=2.0, slots=3)]
    return Case("case", [Scenario([Arrival(at, TASK) for at in times], fleet)])


def judged(times, **flowtimes):
    contenders = [Contender(name, read_model() if name == "actor" else None) for name in flowtimes]
    runs = [[Result(each, 0, 0, {}, 0)] for each in flowtimes.values()]
    comparison = judge(case_of(times), contenders, runs)
    return comparison.best_rule.name, {s.contender.name: s.gap for s in comparison.standings}


def test_the_actor_is_set_against_the_lowest_rule_even_when_it_is_lower_still():
    best, gaps = judged([0], actor=[60], slack=[100], heft=[80])
    assert best == "heft"
    assert gaps == {"actor": (-0.25, None), "slack": (0.25, None), "heft": None}


def test_dropping_a_long_workflow_is_no_gain():
    best, gaps = judged([0, 1], heft=[12, None], slack=[10, 500])
    assert best == "slack"
    assert gaps["heft"].share == pytest.approx(0.2)


def test_batches_follow_the_arrivals_and_not_the_file():
    times = [at for pair in zip(range(20), range(20, 40), strict=True) for at in pair]
    _, gaps = judged(times, slack=[100] * 40, heft=[100 if at < 20 else 120 for at in times])
    assert gaps["heft"] == pytest.approx((0.1, 12.706 * 0.1), rel=1e-3)


def test_load_is_the_arriving_work_over_all_slots():
    assert case_of([120, 100, 110]).load == pytest.approx(30 / 10 / (2 * 3))
    assert case_of([5, 5]).load is None


@pytest.mark.parametrize(
    ("resources", "others", "at_once"),
    [
        ({"cpu": 2, "memory": 1}, [], 8),
        ({"cpu": 1, "memory": 8}, [], 4),
        ({"cpu": 2}, [MachineSpec("plain", 1.0, slots=3)], 8),
        ({}, [MachineSpec("plain", 1.0, slots=3)], 16 + 3),
    ],
)
def test_a_task_loads_the_resource_that_it_takes_most_of(resources, others, at_once):
    node = MachineSpec("m", 2.0, 1000, {}, (("cpu", 10_000), ("memory", 16_000)), (("cpu", 2000),))
    task = build_workflow([TaskSpec("task", 30.0, resources=resources)])
    case = Case("case", [Scenario([Arrival(0, task), Arrival(10, task)], [node, *others])])
    assert case.load == pytest.approx(30 / 10 / at_once)
