from collections import defaultdict

import pytest
from msgspec.structs import replace

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.state.invariants import validate
from flowtime_formats.traces.arrivals import Arrival
from flowtime_planner.policy import RULES
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.simulation import LocalScheduler, simulate
from tests.core.pools import independent

FLEET = [MachineSpec("a", 1), MachineSpec("b", 2, slots=3), MachineSpec("c", 4)]
TRACE = generate_trace(20, 10, seed=0, sizes=[12, 20])


class Validating(LocalScheduler):
    def assign(self, *arguments):
        reply = super().assign(*arguments)
        validate(self.pool)
        return reply


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
@pytest.mark.parametrize(
    "disturbances",
    [
        Disturbances(),
        Disturbances(noise=0.9, missing=0.5),
        Disturbances(failure_rate=0.05, losses_per_hour=3, downtime=100),
    ],
)
def test_the_schedule_is_one_that_a_cluster_could_run(dispatch, disturbances):
    scheduler = Validating(RULES["slack"], dispatch)
    result = Orchestrator(TRACE, FLEET, scheduler, disturbances, keep_spans=True).run()
    assert result.mean_flowtime == pytest.approx(scheduler.pool.totals.mean_flowtime)
    assert result.mean_flowtime > result.lower_bound
    assert None not in result.flowtimes
    finishes, on_machine = {}, defaultdict(list)
    for span in result.spans:
        at, workflow = TRACE[span.workflow]
        parents = [finishes[span.workflow, parent] for parent in workflow.parents[span.task]]
        assert span.start >= max([at, *parents])
        finishes[span.workflow, span.task] = span.finish
        on_machine[span.machine].append(span)
    for machine in FLEET:
        spans = on_machine[machine.id]
        at_once = (sum(s.start <= one.start < s.finish for s in spans) for one in spans)
        assert max(at_once) <= machine.slots
    tasks = sum(len(arrival.workflow.ids) for arrival in TRACE)
    assert (result.decisions > tasks) == bool(disturbances.failure_rate)


@pytest.mark.parametrize("on_failure", ["continue", "cancel"])
def test_workflows_that_fail_have_no_flowtime_and_leave_nothing_open(on_failure):
    trace = [Arrival(at, replace(spec, on_failure=on_failure)) for at, spec in TRACE]
    scheduler = Validating(RULES["heft"])
    result = Orchestrator(trace, FLEET, scheduler, Disturbances(failure_rate=0.35)).run()
    assert 0 < result.summary()["unfinished"] == scheduler.pool.totals.failed < len(trace)
    assert not scheduler.pool.has_open_work


def test_wrong_estimates_do_not_change_how_long_a_task_takes():
    wrong = Disturbances(noise=0.5, missing=0.5)
    trace = [Arrival(0, independent(6))]
    assert simulate(trace, FLEET[:1], RULES["heft"], disturbances=wrong).flowtimes == [60]
    told = wrong.as_submitted(0, independent(100)).runtimes
    assert 30 < told.count(None) < 70
    assert all(5 <= runtime <= 15 and runtime != 10 for runtime in told if runtime is not None)


def test_a_share_above_one_is_refused():
    with pytest.raises(InvalidInputError, match="failure_rate"):
        Disturbances(failure_rate=2)
