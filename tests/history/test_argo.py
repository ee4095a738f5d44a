import base64
import gzip
import json
from datetime import UTC, datetime

import pytest
import yaml

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.use import cores_and_bytes
from flowtime_formats.history.files import is_history, read_history
from flowtime_formats.workflows.detect import read_workflow

POD = {"name": "pod", "container": {"resources": {"requests": {"cpu": "2", "memory": "1Gi"}}}}


def at(second):
    return datetime.fromtimestamp(1_772_438_400 + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node(name, start, end, *children, type="Pod", phase="Succeeded", **more):
    """Names are given less the workflow's. Ids say nothing of the order."""
    fields = {"name": f"w{name}", "type": type, "phase": phase, "templateName": "pod"}
    times = {"startedAt": at(start), "finishedAt": at(end)}
    return name[::-1] + "!", fields | times | {"children": [c[::-1] + "!" for c in children]} | more


def workflow(*nodes, templates=(POD,), began=0, **status):
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": "w"},
        "spec": {"entrypoint": "pod", "templates": list(templates)},
        "status": {"phase": "Succeeded", "startedAt": at(began), "nodes": dict(nodes), **status},
    }


@pytest.fixture
def read(tmp_path):
    def read(document, dump=json.dumps):
        (tmp_path / "runs").write_text(dump(document))
        assert is_history(tmp_path / "runs")
        return read_history([tmp_path / "runs"])

    return read


def graph(history):
    spec = history.trace[0].workflow
    return {t.id: (t.runtime or t.wait, sorted(spec.ids[p] for p in t.parents)) for t in spec.tasks}


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_steps_with_a_loop_a_skip_a_suspend_and_an_exit_handler(read, dump):
    run = workflow(
        node("", 0, 90, "[0]", type="Steps"),
        node("[0]", 0, 21, "[0].a(0:x.y)", "[0].a(1:z)", type="StepGroup"),
        node("[0].a(0:x.y)", 0, 10, "[1]"),
        node("[0].a(1:z)", 0, 20, "[1]"),
        node("[1]", 21, 21, "[1].b", type="StepGroup"),
        node("[1].b", 21, 21, "[2]", type="Skipped", phase="Skipped"),
        node("[2]", 21, 81, "[2].ask", type="StepGroup"),
        node("[2].ask", 21, 81, "[3]", type="Suspend"),
        node("[3]", 81, 90, "[3].c", type="StepGroup"),
        node("[3].c", 82, 89),
        node(".onExit", 90, 93),
        finishedAt=at(95),
    )
    history = read(run, dump)
    assert graph(history) == {
        "[0].a(0)": (10, []),
        "[0].a(1)": (20, []),
        "[2].ask": (60, ["[0].a(0)", "[0].a(1)"]),
        "[3].c": (7, ["[2].ask"]),
        "onExit": (3, ["[3].c"]),
    }
    spec = history.trace[0].workflow
    assert (spec.shape.total_runtime, spec.shape.critical_path) == (40, 90)
    assert (cores_and_bytes(spec.tasks[0].resources), spec.types[0]) == ((2, 2**30), "pod")
    assert history.observed[0].flowtime == 95


def test_a_dag_with_retries_a_nested_dag_a_hook_and_a_daemon(read):
    run = workflow(
        node("", 0, 70, ".db", type="DAG"),
        node(".db", 0, 70, ".a"),
        node(".a", 5, 20, ".a(0)", ".a(1)", type="Retry"),
        node(".a(0)", 5, 9, phase="Failed"),
        node(".a(1)", 10, 20, ".n", ".side"),
        node(".side", 21, 25),
        node(".n", 21, 40, ".n.x", ".n.onExit", type="DAG"),
        node(".n.x", 21, 30, ".n.y"),
        node(".n.y", 31, 40, ".n.y.main"),
        node(".n.y.main", 31, 40, ".z", type="Container"),
        node(".n.onExit", 41, 50),
        node(".z", 51, 60),
    )
    history = read(run)
    assert graph(history) == {
        "db": (70, []),
        "a": (10, []),
        "side": (4, ["a"]),
        "n.x": (9, ["a"]),
        "n.y": (9, ["n.x"]),
        "n.onExit": (9, ["n.y"]),
        "z": (9, ["n.onExit"]),
    }
    assert any(note.endswith("does not repeat: 1.") for note in history.notes)


def test_two_wide_loops_meet_in_a_join(read):
    a, b = ([f".{name}({n}:{n})" for n in range(200)] for name in "ab")
    groups = node(".a", 0, 5, *a, type="TaskGroup"), node(".b", 6, 9, *b, type="TaskGroup")
    run = workflow(*groups, *(node(n, 0, 5, ".b") for n in a), *(node(n, 6, 9) for n in b))
    spec = read(run).trace[0].workflow
    assert (len(spec.noops), spec.edges, spec.shape.critical_path) == (1, 400, 8)


def test_requests_come_from_inputs_patches_inline_and_stored_templates(read):
    patch = '{"containers":[{"name":"main","resources":{"requests":{"cpu":"{{inputs.parameters.n}}"}}}]}'  # noqa: E501
    main = {"name": "main", "dag": {"tasks": [{"name": "c", "inline": POD}]}}
    run = workflow(
        node("", 0, 9, type="DAG", templateName="main"),
        node(".a", 0, 1, inputs={"parameters": [{"name": "n", "value": "7"}]}),
        node(".b", 1, 2, templateName="", templateRef={"name": "lib", "template": "t"}),
        node(".c", 2, 3, templateName="", boundaryID="!"),
        node(".d", 3, 4, templateName="gone"),
        templates=[main, POD | {"podSpecPatch": patch}],
        storedTemplates={"namespaced/lib/t": {"script": {"resources": {"limits": {"cpu": 3}}}}},
    )
    history = read(run)
    asked = [cores_and_bytes(task.resources) for task in history.trace[0].workflow.tasks]
    assert asked == [(7, 2**30), (3, 0), (2, 2**30), (0, 0)]
    assert any("template is missing (--templates): 1." in note for note in history.notes)


@pytest.mark.parametrize("wrap", [list, lambda items: {"kind": "List", "items": items}])
def test_a_list_has_each_finished_run_once_and_in_order(read, wrap):
    packed = gzip.compress(json.dumps(dict([node("", 0, 7)])).encode())
    early = workflow(compressedNodes=base64.b64encode(packed).decode())
    late = workflow(node("", 100, 103), began=100)
    del late["apiVersion"], late["kind"]
    history = read(wrap([late, early, early, workflow(phase="Running")]))
    assert [(at, spec.runtimes) for at, spec in history.trace] == [(0, (7,)), (100, (3,))]
    assert history.notes[-1].endswith("'w': it has not finished: it is Running.")


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (workflow(node("", 0, 1, phase="Failed")), "no finished task"),
        (workflow(node("", 0, 1, finishedAt=None)), "lacks startedAt or finishedAt.*cut short"),
        (workflow(node("", 0, 1, ".gone")), "not in status.nodes; the file may be cut short"),
        (workflow(node(".a", 0, 1, ".b"), node(".b", 0, 1, ".a")), "make a cycle"),
        (workflow(compressedNodes="H4sIAAAA"), "compressedNodes.*cut short"),
        (workflow(offloadNodeStatusVersion="fnv:1"), "in a database; save it with `argo get"),
        (workflow(finishedAt=at(1), phase=None, startedAt=None), "no phase.*cut short"),
        (workflow(node("", 0, 1, startedAt="soon")), "startedAt"),
    ],
    ids=range(8),
)
def test_a_refusal_names_the_cause(read, run, message):
    with pytest.raises(InvalidInputError, match=message):
        read(run)


def test_a_pool_gets_every_task_of_the_templates_or_else_those_that_ran():
    calls = [{"name": "a", "template": "pod"}, {"name": "b", "template": "pod"}]
    nodes = node(".a", 0, 4), node(".b", 0, 1, phase="Failed")
    run = workflow(*nodes, templates=[POD, {"name": "main", "dag": {"tasks": calls}}])
    run["spec"]["entrypoint"] = "main"
    assert read_workflow(json.dumps(run).encode()).spec.runtimes == (4,)
    assert read_workflow(json.dumps(run).encode(), is_for_pool=True).spec.runtimes == (4, None)
    calls[1]["withParam"] = "{{tasks.a.outputs.result}}"
    assert read_workflow(json.dumps(run).encode(), is_for_pool=True).spec.runtimes == (4,)
