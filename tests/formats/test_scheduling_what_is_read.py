import pytest

from benchmarks.speed.shapes import POLICIES, SHAPES, WRITERS
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.files import read_trace
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from flowtime_simulator.simulation import simulate
from tests.formats.test_real_files import FOLDER, READABLE
from tests.shared_data import ROOT, needs_shared

every_policy = pytest.mark.parametrize("policy", POLICIES)
every_dispatch = pytest.mark.parametrize("dispatch", ["queue", "hold"])


def check_runs_to_the_end(trace, policy, dispatch, fleet="6x4"):
    machines = read_fleet(fleet)
    result = simulate(trace, machines, POLICIES[policy](), dispatch)
    assert result.decisions == sum(len(spec.ids) for _, spec in trace)
    top_speed = max(machine.speed for machine in machines)
    for (_, spec), flowtime in zip(trace, result.flowtimes, strict=True):
        assert flowtime >= spec.shape.critical_path / top_speed * (1 - 1e-9)


@needs_shared
@every_policy
@every_dispatch
def test_real_files(policy, dispatch):
    for name in READABLE:
        spec = read_workflow_file(FOLDER / name).spec
        check_runs_to_the_end([Arrival(0.0, spec)], policy, dispatch)


@every_policy
@every_dispatch
def test_the_example_trace_on_the_example_fleet(policy, dispatch):
    trace = read_trace(ROOT / "examples" / "trace.csv")
    check_runs_to_the_end(trace, policy, dispatch, str(ROOT / "examples" / "fleet.csv"))


@every_policy
@every_dispatch
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shapes_are_scheduled(shape, policy, dispatch):
    check_runs_to_the_end([Arrival(0.0, spec) for spec in SHAPES[shape](2)], policy, dispatch)


@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shapes_read_the_same_in_every_format(shape):
    spec = SHAPES[shape](10)[0]
    for write in WRITERS.values():
        assert read_workflow(write(spec)).spec == spec
