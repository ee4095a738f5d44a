"""What Pegasus and WfFormat files say of cores, memory and files."""

import json

import pytest

from flowtime_formats.workflows import passed_files
from flowtime_formats.workflows.detect import read_workflow

MIB = 2**20
DAX = b"""<adag>
<executable name="make"><profile namespace="pegasus" key="memory">512</profile></executable>
<job id="setup" runtime="1" cores="2"><uses name="f" link="output" size="7"/></job>
<job id="make" name="make" runtime="100"><profile namespace="condor" key="request_gpus">1</profile>
  <uses name="f" link="input"/><uses name="g" link="output" size="10"/>
  <uses name="h" link="output"/>
</job>
<job id="use" runtime="100"><profile namespace="condor" key="request_memory">2 GB</profile>
  <uses name="g" link="input" size="99"/><uses name="h" link="input" size="5"/>
</job>
<child ref="make"><parent ref="setup"/></child>
</adag>"""
PEGASUS = b"""pegasus: '5.0'
jobs:
- {id: setup, profiles: {pegasus: {runtime: 1, cores: 2}}, uses: [{lfn: f, type: output, size: 7}]}
- id: make
  name: make
  profiles: {pegasus: {runtime: 100, memory: 512, gpus: 1}}
  uses: [{lfn: f, type: input}, {lfn: g, type: output, metadata: {size: '15'}}]
- {id: use, profiles: {pegasus: {runtime: 100, memory: 2048}}, uses: [{lfn: g, type: input}]}
jobDependencies: [{id: setup, children: [make]}]
"""
OLD_WFFORMAT = {
    "jobs": [
        {
            "name": "a",
            "cores": 2,
            "memory": 3,
            "files": [{"link": "output", "name": "f", "size": 9}],
        },
        {"name": "b", "parents": ["a"], "files": [{"link": "input", "name": "f", "size": 9}]},
    ]
}
NEW_WFFORMAT = {
    "specification": {
        "tasks": [
            {"id": "a", "outputFiles": ["f", "kept"]},
            {"id": "b", "parents": ["a"], "inputFiles": ["f", "given"]},
        ],
        "files": [{"id": name, "sizeInBytes": 9} for name in ("f", "kept", "given")],
    },
    "execution": {"tasks": [{"id": "a", "coreCount": 2, "memoryInBytes": 3000}]},
}


def wfformat(workflow):
    return read_workflow(json.dumps({"workflow": workflow}).encode())


def dax(jobs, edges):
    """Each job is its id, the files that it reads and those that it writes."""
    body = [
        f'<job id="{job}" runtime="1">'
        + "".join(f'<uses name="{file}" link="input"/>' for file in inputs)
        + "".join(f'<uses name="{file}" link="output" size="1"/>' for file in outputs)
        + "</job>"
        for job, inputs, outputs in jobs
    ]
    body += [f'<child ref="{child}"><parent ref="{parent}"/></child>' for parent, child in edges]
    return read_workflow(f"<adag>{''.join(body)}</adag>".encode())


@pytest.mark.parametrize("data", [DAX, PEGASUS])
def test_pegasus_gives_requests_sizes_and_the_edges_of_files(data):
    spec, _, warnings, *_ = read_workflow(data)
    assert [task.resources for task in spec.task_specs()] == [
        {"cpu": 2},
        {"gpu": 1, "memory": 512 * MIB},
        {"memory": 2048 * MIB},
    ]
    assert [task.input_bytes for task in spec.task_specs()] == [None, {"setup": 7}, {"make": 15}]
    assert spec.shape.critical_path == 201
    assert [warning.endswith("edge was added: 1 task ('use')") for warning in warnings] == [True]


@pytest.mark.parametrize("workflow", [OLD_WFFORMAT, NEW_WFFORMAT])
def test_wfformat_gives_requests_and_sizes(workflow):
    first, second = wfformat(workflow).spec.task_specs()
    assert (first.resources, second.resources) == ({"cpu": 2, "memory": 3000}, None)
    assert second.input_bytes == {"a": 9}


def test_an_amount_that_cannot_be_read_is_left_out_with_a_warning():
    spec, _, warnings, *_ = read_workflow(
        DAX.replace(b"2 GB", b"2 * ImageSize").replace(b'size="7"', b'size="-7"')
    )
    assert (spec.task_specs()[2].resources, spec.task_specs()[1].input_bytes) == (None, None)
    assert [warning.split("(")[1] for warning in warnings[:2]] == ["'use')", "'make')"]


def test_a_file_with_several_writers_adds_no_edge_and_is_warned_of():
    jobs = [("a", "", "f"), ("b", "", "f"), ("c", "f", "")]
    spec, _, warnings, *_ = dax(jobs, ["ac"])
    assert spec.parents == ((), (), (0,))
    assert "several writers" in warnings[0]
    assert dax(jobs, ["ac", "bc"]).warnings == []


def test_files_never_turn_a_declared_graph_into_a_cycle():
    spec, _, warnings, *_ = dax([("a", "f", ""), ("b", "", "f")], ["ab"])
    assert spec.parents == ((), (0,))
    assert "cycle" in warnings[0]


def test_summing_sizes_is_bounded(monkeypatch):
    monkeypatch.setattr(passed_files, "MAX_VALUES", 3)
    spec, _, warnings, *_ = dax([("a", "", "fg"), ("b", "", "fg"), ("c", "fg", "")], ["ac", "bc"])
    assert (spec.edges, spec.moves_data) == (2, False)
    assert "no size is kept" in warnings[0]


def test_samples_of_one_process_have_one_type():
    ends = ["__sample1__ID0000001", "__sample_2__b__ID0000002", " (sample 3)", "__ID04", "_5", ""]
    tasks = [{"name": f"PIPE:QC:TRIM{end}"} for end in ends] + [{"name": "a__b_ID1"}]
    assert wfformat({"tasks": tasks}).spec.types == ("PIPE:QC:TRIM",) * len(ends) + ("a__b",)
