"""Capacities, requests, data, kinds, prices and taints, in workflows, fleets and traces."""

import json
from pathlib import Path

import pytest
import yaml

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.files import read_trace
from flowtime_formats.traces.pool_trace import encode_pool_trace
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from flowtime_formats.workflows.native import write_workflow
from tests.shared_data import ROOT, SHARED, needs_shared

POOL_TRACE_V2 = Path(__file__).parent / "samples" / "pool-trace-v2.json"
GIB = 2**30
FLEET = (
    "id,speed,slots,capacity.cpu,capacity.memory,capacity.x.io/Card,bandwidth,kind,price,taints\n"
    "a,1,,0.5,2Gi,,125000000,small,0.25,\n"
    "b,1,8,1500m,1024,0,,,0,spot gpu\n"
    "c,1,,,,,,,,\n"
)


@pytest.fixture
def fleet_of(tmp_path):
    def fleet_of(text):
        (tmp_path / "fleet.csv").write_text(text)
        return read_fleet(str(tmp_path / "fleet.csv"))

    return fleet_of


def test_the_native_format_takes_every_field():
    spec, _, warnings, *_ = read_workflow_file(ROOT / "examples" / "workflows" / "genome.yaml")
    trim, align, call = spec.task_specs()
    assert (spec.priority, spec.group, warnings) == (5, "sequencing", [])
    assert (trim.resources, trim.max_attempts) == ({"cpu": 0.5, "memory": 2 * GIB}, 5)
    assert (align.input_bytes, align.requires) == ({"trim": 4e9}, {"zone": ("a", "b")})
    assert call.runtimes == {"gpu": 200, "large": 1400}
    assert (call.avoids, call.tolerates) == ({"zone": "c"}, ("gpu",))
    assert read_workflow(write_workflow(spec)).spec == spec


def test_a_whole_number_may_have_a_point():
    spec = read_workflow(b'{"priority": -2.0, "tasks": [{"id": "a", "max_attempts": 3.0}]}').spec
    assert (spec.priority, spec.tasks[0].max_attempts) == (-2, 3)


@pytest.mark.parametrize("amount", ["16GB", "4 cores", -1, float("nan"), float("inf")])
def test_a_bad_amount_names_its_owner_and_the_forms_that_are_read(amount, fleet_of):
    document = {"tasks": [{"id": "a", "resources": {"memory": amount}}]}
    for dump in (json.dumps, yaml.safe_dump):
        with pytest.raises(InvalidInputError, match=r"task 'a'.*'memory'.*'128Gi'"):
            read_workflow(dump(document).encode())
    for column in ("capacity.memory", "bandwidth"):
        with pytest.raises(InvalidInputError, match=r"line 2: machine 'm'.*must be a number"):
            fleet_of(f"id,speed,{column}\nm,1,{amount}")


@pytest.mark.parametrize(
    ("field", "named"),
    [
        ({"input_bytes": {"a": "1GB"}}, "task 'b': input_bytes '1GB'"),
        ({"input_bytes": {"b": 1}}, "task 'b'.*not its parent"),
        ({"runtimes": {"gpu": "1h"}}, "task 'b': runtimes '1h'"),
        ({"max_attempts": "many"}, "task 'b': max_attempts 'many'"),
        ({"max_attempts": 2.5}, "task 'b': max_attempts.*whole"),
        ({"max_attempts": 0}, "task 'b': max_attempts 0"),
        ({"requires": {"zone": []}}, "task 'b': label 'zone'"),
    ],
)
def test_bad_fields_name_their_task(field, named):
    document = {"tasks": [{"id": "a"}, {"id": "b", "parents": ["a"], **field}]}
    for dump in (json.dumps, yaml.safe_dump):
        with pytest.raises(InvalidInputError, match=named):
            read_workflow(dump(document).encode())


@pytest.mark.parametrize(
    "text",
    [
        FLEET,
        FLEET.replace(",", ";").replace("0.", "0,").replace("0,25", "0,25 €"),
        FLEET.replace("capacity.cpu", " CAPACITY . CPU").replace("0.25", "$0.25"),
        FLEET.replace("125000000", "125M").replace("spot gpu", '"gpu, spot"'),
    ],
)
def test_however_a_cluster_is_saved_it_reads_the_same(text, fleet_of):
    small = (("cpu", 500), ("memory", 2000 * GIB))
    tainted = (("cpu", 1500), ("memory", 1_024_000), ("x.io/Card", 0))
    assert fleet_of(text) == [
        MachineSpec("a", 1, limits.MAX_SLOTS, {}, small, (), 125e6, "small", 0.25),
        MachineSpec("b", 1, 8, capacity=tainted, price=0, taints=("gpu", "spot")),
        MachineSpec("c", 1),
    ]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("id,speed,capacity.cpu,Capacity.CPU\na,1,1,2", "two columns"),
        ("id,speed,price\na,1,$1\nb,1,€1", "line 3.*currency.*line 2"),
        ("id,speed,price\na,1,-1", "line 2: machine 'a': price"),
        ("id,speed," + ",".join(f"capacity.r{n}" for n in range(33)), "'capacity' columns.*32"),
    ],
)
def test_cluster_refusals(text, named, fleet_of):
    with pytest.raises(InvalidInputError, match=named):
        fleet_of(text)


def test_a_column_that_is_nearly_a_capacity_is_warned_of(fleet_of, caplog):
    assert fleet_of("id,speed,capacity_cpu,Memory\na,1,4,8Gi") == [MachineSpec("a", 1)]
    assert caplog.text.count("call it like 'capacity.cpu'") == 2


def test_a_pool_trace_of_version_2_keeps_every_field():
    capacity = (("cpu", 15_500), ("memory", 1000 * GIB))
    node = ("node", 2, 110, {"zone": "a"}, capacity, (("cpu", 250),), 125e6, "large", 0, ("spot",))
    machines = [MachineSpec("plain", 1), MachineSpec(*node)]
    tasks = [
        TaskSpec("a", 2.5, resources={"cpu": "500m"}, max_attempts=2),
        TaskSpec(
            "b",
            parents=["a"],
            requires={"zone": ["a", "b"]},
            input_bytes={"a": 1000},
            runtimes={"large": 4},
            avoids={"disk": "slow"},
            tolerates=["spot"],
        ),
    ]
    arrivals = [Arrival(12.5, build_workflow(tasks, priority=-3, group="lab"))]
    assert (read_fleet(str(POOL_TRACE_V2)), read_trace(POOL_TRACE_V2)) == (machines, arrivals)
    stored = json.loads(POOL_TRACE_V2.read_text())
    assert json.loads(encode_pool_trace(machines, arrivals)) == stored | {"version": 3}


@needs_shared
def test_the_reference_clusters_load():
    for name in ("equal.csv", "mixed.csv"):
        assert all(m.capacity and m.bandwidth for m in read_fleet(str(SHARED / "clusters" / name)))
    trace = read_trace(SHARED / "clusters" / "traces" / "equal-0.5-data.csv")
    assert all(spec.is_choosy and spec.moves_data for _, spec in trace)
