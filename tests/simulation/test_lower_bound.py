"""The lower bound is over the same workflows as the mean flowtime."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtime_cli.compare_report import as_json, as_text
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model import rollouts
from flowtime_model.compare.cases import Case
from flowtime_model.compare.comparison import compare, judge
from flowtime_model.compare.contenders import Contender
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_simulator.results import Result
from flowtime_simulator.simulation import simulate
from tests.core.pools import independent

FLEET = [MachineSpec("m", 1)]
STUCK = build_workflow([TaskSpec("a", 500), TaskSpec("b", 1, parents=["a"], requires={"x": "y"})])


def trace_of(finishing, stuck):
    workflows = [independent(1, 10.0)] * finishing + [STUCK] * stuck
    return [Arrival(1000.0 * n, workflow) for n, workflow in enumerate(workflows)]


@pytest.mark.parametrize(("finishing", "stuck", "bound"), [(1, 1, 10), (5, 2, 10), (0, 2, None)])
def test_unfinished_workflows_are_left_out(finishing, stuck, bound):
    trace, rule = trace_of(finishing, stuck), RULES["slack"]
    for result in (simulate(trace, FLEET, rule), rollouts.run(Scenario(trace, FLEET), rule)):
        summary = result.summary()
        assert (summary["mean_flowtime"], summary["lower_bound"]) == (bound, bound)


def test_a_trace_in_which_nothing_finishes_adds_nothing_to_a_comparison():
    case = Case("case", [Scenario(trace_of(*sizes), FLEET) for sizes in ((2, 1), (0, 3))])
    with ThreadPoolExecutor(1) as executor:
        [comparison] = compare([case], [Contender("slack")], executor)
    assert as_json(comparison)["lower_bound"] == 10


def test_policies_that_finish_different_workflows_each_have_a_bound():
    results = [Result([12, None], 0, 10, {}, 0), Result([11, 700], 0, 255.5, {}, 0)]
    comparison = judge(
        Case("case", [Scenario(trace_of(1, 1), FLEET)]),
        [Contender("heft"), Contender("slack")],
        [[result] for result in results],
    )
    rows = [line.split()[:3] for line in as_text(comparison).splitlines()[2:4]]
    assert rows == [["slack", "355.5", "255.5"], ["heft", "12.0", "10.0"]]
    assert as_json(comparison)["policies"]["heft"]["lower_bound"] == 10
