import csv
import json
import random
from collections import Counter
from itertools import pairwise

import pytest
import yaml

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, TooLargeError
from flowtime_formats.documents import bounds
from flowtime_formats.workflows.argo import expansion
from flowtime_formats.workflows.argo.expansion import read_argo
from flowtime_formats.workflows.argo.names import task_of_node
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from tests.formats.test_mutated_files import check_workflow, mutate, outcome
from tests.shared_data import ROOT, SHARED, needs_shared

EXAMPLE = ROOT / "examples" / "workflows" / "render.argo.yaml"
EXPECTED = SHARED / "argo" / "expected.csv"
ROWS = list(csv.DictReader(EXPECTED.read_text().splitlines())) if EXPECTED.exists() else []
POD = {"name": "pod", "container": {"image": "busybox"}}
WAIT = {"name": "wait", "suspend": {}}


def workflow(main, *others, **spec):
    templates = [{"name": "main", **main}, POD, WAIT, *others]
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "spec": {"entrypoint": "main", "templates": templates, **spec},
    }


def call(name, template="pod", **fields):
    return {"name": name, "template": template, **fields}


def dag(*tasks, **fields):
    return {"dag": {"tasks": list(tasks), **fields}}


def given(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def graph(document):
    """The same from an object and from its YAML, in which every scalar is text."""
    spec = read_argo(document).spec
    assert read_workflow(yaml.safe_dump(document).encode()).spec == spec
    return {task.id: set(task.parents) for task in spec.task_specs()}


def test_pods_have_requests_selectors_and_tolerations():
    tasks = {task.id: task for task in read_workflow_file(EXAMPLE).spec.task_specs()}
    light, draw = tasks["scene(1)[0].light"], tasks["scene(1)[1].draw(1)"]
    assert (light.resources, light.requires) == ({"cpu": 0.5, "memory": 2**30}, {"zone": "a"})
    assert (draw.resources, draw.requires) == ({"cpu": 2, "nvidia.com/gpu": 1}, {"card": "t4"})
    assert (draw.tolerates, draw.parents) == (("nvidia.com/gpu",), (light.id,))
    assert len(tasks["cut"].parents) == 4


def test_requests_add_up_as_in_kubernetes():
    def asks(**requests):
        return {"resources": {"requests": requests}}

    main = {
        "script": {"source": "true"},
        "sidecars": [asks(cpu="100m")],
        "initContainers": [asks(cpu=1, memory=5), asks(memory=3)],
    }
    spec = read_argo(workflow(main, templateDefaults={"script": asks(cpu=2, memory=4)})).spec
    assert spec.task_specs()[0].resources == {"cpu": 2.1, "memory": 5}


@pytest.mark.parametrize(
    ("node", "task"),
    [
        ("render-x.script", "script"),
        ("render-x.script(2)", "script"),
        ("render-x(0).scene(1:1)(0)[0].light", "scene(1)[0].light"),
        ("render-x.scene(0:0)[1].draw(1:card:t4,eye:right)(3)", "scene(0)[1].draw(1)"),
    ],
)
def test_a_pod_finds_its_task(node, task):
    assert task_of_node("render-x", node) == task
    assert task in read_workflow_file(EXAMPLE).spec.ids


def test_a_single_pod_and_an_exit_handler():
    assert graph(workflow({"container": {}}, onExit="pod")) == {
        task_of_node("w", "w"): set(),
        task_of_node("w", "w.onExit"): {"workflow"},
    }


def test_depends_inline_templates_and_targets():
    tasks = [
        call("late", depends="(a.Failed||!b-2.Skipped) && a"),
        call("a"),
        {"name": "b-2", "inline": {"container": {}}},
        call("other", depends="a"),
    ]
    whole = {"a": set(), "b-2": set(), "late": {"a", "b-2"}, "other": {"a"}}
    assert graph(workflow(dag(*tasks))) == whole
    pruned = workflow(dag(*tasks, target="{{workflow.parameters.t}}"), arguments=given(t="other"))
    assert graph(pruned) == {"a": set(), "other": {"a"}}


def test_edges_pass_through_what_is_no_pod_and_a_daemon_goes_first():
    steps = [
        [call("a")],
        [call("pause", "wait")],
        [call("none", withSequence={"count": 0})],
        [call("db", "daemon")],
        [call("b")],
    ]
    document = workflow({"steps": steps}, {"name": "daemon", "daemon": True, "container": {}})
    assert graph(document) == {"[0].a": set(), "[3].db": {"[0].a"}, "[4].b": {"[3].db"}}
    assert any("daemon" in warning for warning in read_argo(document).warnings)


@pytest.mark.parametrize(
    ("loop", "items"),
    [
        ({"withSequence": {"start": 3, "end": 1}}, ["3", "2", "1"]),
        ({"withSequence": {"start": 9, "count": 2, "format": "n%02X"}}, ["n09", "n0A"]),
        ({"withParam": "{{workflow.parameters.list}}"}, ["x", "7"]),
        ({"withItems": ["{{workflow.parameters.one}}", True]}, ["y", "true"]),
    ],
)
def test_items_reach_the_templates_that_they_are_passed_to(loop, items):
    inner = {"name": "inner", "container": {}, "nodeSelector": {"n": "{{ inputs.parameters.n }}"}}
    main = dag(call("a", "inner", arguments=given(n="{{item}}"), **loop))
    spec = read_argo(workflow(main, inner, arguments=given(list='["x", 7]', one="y"))).spec
    assert [task.requires["n"] for task in spec.task_specs()] == items


def test_a_live_workflow_is_read_with_its_stored_templates():
    stored = workflow(dag({"name": "a", "templateRef": {"name": "lib", "template": "pair"}}))
    pair = {"name": "pair", "steps": [[call("x", "own")], [call("y", "own")]]}
    templates = {"namespaced/lib/pair": pair, "namespaced/lib/own": POD}
    live = {"apiVersion": stored["apiVersion"], "spec": {"workflowTemplateRef": {"name": "w"}}}
    with pytest.raises(
        InvalidInputError, match="is in the WorkflowTemplate 'w', which was not given"
    ):
        read_argo(live)
    live["status"] = {"storedWorkflowTemplateSpec": stored["spec"], "storedTemplates": templates}
    assert graph(live) == {"a[0].x": set(), "a[1].y": {"a[0].x"}}
    cron = {**stored, "spec": {"workflowSpec": workflow(dag(call("a")))["spec"]}}
    assert graph(cron) == {"a": set()}


def test_what_is_not_read_is_warned_of():
    odd = {
        "name": "odd",
        "container": {},
        "nodeSelector": {"zone": "{{tasks.a.outputs.result}}"},
        "tolerations": [{"operator": "Exists"}],
        "podSpecPatch": "{}",
    }
    spec, _, warnings, *_ = read_argo(
        workflow(
            dag(call("b", "odd", when="x == y", hooks={"running": {"template": "pod"}})),
            odd,
            priority=4,
        )
    )
    assert (spec.is_choosy, spec.priority) == (False, 4)
    for what in ("known only when it runs", "without a key", "podSpecPatch", "'when'", "hooks"):
        assert sum(what in warning for warning in warnings) == 1


@pytest.mark.parametrize(
    ("main", "code", "named"),
    [
        (dag(call("a", "main")), "no_fixed_graph", "'main' calls itself"),
        (dag(call("a", withParam="{{tasks.b.outputs.result}}")), "no_fixed_graph", "'main'.*'a'"),
        (dag(call("a", withSequence={"end": "{{=1+1}}"})), "no_fixed_graph", "'main'.*end"),
        (
            dag({"name": "a", "templateRef": {"name": "lib", "template": "t"}}),
            "no_fixed_graph",
            "'main'.*'t' is in the WorkflowTemplate 'lib'.*--templates",
        ),
        (dag(call("a", withParam="{{=toJson([1,2])}}")), "no_fixed_graph", "is an expression"),
        (dag(call("a", withParam="{{workflow.parameters.p}}")), "no_fixed_graph", "has no value"),
        (dag(call("a"), call("b", depends="a.Done")), "invalid_input", "'b'.*names no result"),
        (dag(call("a"), call("b", depends="(a &&")), "invalid_input", "'b'.*ends early"),
        (dag(call("a"), call("b", depends="a & a")), "invalid_input", "'&' out of place"),
        (dag(call("a", withParam="3")), "invalid_input", "JSON list"),
        (dag(call("a", "gone")), "invalid_input", "'main'.*no template 'gone'"),
        (dag(call("a", depends="b")), "unknown_parent", "'main'.*'b'"),
        (dag(call("a", depends="b"), call("b", depends="a")), "cycle", "'main'.*'a' -> 'b'"),
        (dag(call("a"), call("a")), "duplicate_task", "'a'"),
        (dag(call("a", "wait")), "empty_workflow", "no tasks"),
        ({"container": {"resources": {"limits": {"memory": "16GB"}}}}, "invalid_input", "'128Gi'"),
        ({"containers": {}}, "invalid_input", "'main' has no container"),
    ],
)
def test_refusals_name_the_template(main, code, named):
    with pytest.raises(InvalidInputError, match=named) as refusal:
        read_argo(workflow(main))
    assert refusal.value.code == code


def nested(levels, last, **fields):
    names = [*(f"t{level}" for level in range(levels)), last]
    templates = [
        {"name": name, **dag(call("a", inner, **fields))} for name, inner in pairwise(names)
    ]
    uses = {"name": "uses", "container": {}, "nodeSelector": {"x": "{{inputs.parameters.x}}"}}
    return workflow(dag(call("a", "t0", arguments=given(x="x"))), *templates, uses)


@pytest.mark.parametrize(
    ("document", "named"),
    [
        (workflow(dag(call("a", withSequence={"count": 10**17}))), "tasks"),
        (nested(30, "pod", withItems=[1, 2]), "tasks"),
        (nested(30, "wait", withItems=[1, 2]), "steps"),
        (nested(60, "uses", arguments=given(x="{{inputs.parameters.x}}" * 2)), "steps"),
        (nested(500, "pod"), "nested"),
        (workflow({"steps": [[call("a", withSequence={"count": 40})]] * 2}), "edges"),
    ],
)
def test_expansion_is_bounded(document, named, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TASKS", 100)
    monkeypatch.setattr(limits, "MAX_EDGES", 1000)
    monkeypatch.setattr(bounds, "MAX_VALUES", 50_000)
    with pytest.raises(TooLargeError, match=named):
        read_workflow(json.dumps(document).encode())


@pytest.mark.parametrize("last", ["pod", "wait"])
@pytest.mark.parametrize("inner", [1000, "{{inputs.parameters.n}}"])
def test_loops_past_the_limit_are_refused_before_any_is_unfolded(last, inner, monkeypatch):
    monkeypatch.delattr(expansion, "_Expansion")
    outer = call(
        "a", "inner", withSequence={"start": 1000, "count": 1000}, arguments=given(n="{{item}}")
    )
    loop = {"name": "inner", **dag(call("b", last, withSequence={"count": inner}))}
    with pytest.raises(TooLargeError, match="the limit is"):
        read_argo(workflow(dag(outer), loop))


@pytest.mark.parametrize(
    ("own", "of_spec", "attempts"),
    [
        ({"limit": 4}, None, 5),
        ({"limit": "0"}, {"limit": 9}, 1),
        (None, {"limit": "{{workflow.parameters.n}}"}, 8),
        ({}, None, limits.MAX_ATTEMPTS),
        ({"limit": 10**6}, None, limits.MAX_ATTEMPTS),
        (None, None, None),
    ],
)
def test_a_retry_limit_counts_the_retries(own, of_spec, attempts):
    main = {"container": {}, "retryStrategy": own}
    spec = read_argo(workflow(main, retryStrategy=of_spec, arguments=given(n="7"))).spec
    assert spec.task_specs()[0].max_attempts == attempts


def test_a_pods_own_resources_replace_its_containers():
    main = {
        "container": {"resources": {"requests": {"cpu": 1, "memory": 5, "gpu": 1}}},
        "podResources": {"requests": {"cpu": 4}, "limits": {"memory": 9, "hugepages-2Mi": 2}},
    }
    expected = {"cpu": 4, "memory": 5, "gpu": 1, "hugepages-2Mi": 2}
    assert read_argo(workflow(main)).spec.task_specs()[0].resources == expected


@pytest.mark.parametrize("name", ["activeDeadlineSeconds", "resourceClaims"])
def test_a_field_that_has_no_effect_is_named(name):
    for document in (
        workflow({"container": {}, name: 2}),
        workflow({"container": {}}, **{name: 2}),
    ):
        assert name in read_argo(document).warnings[-1]


def test_a_deep_value_is_refused():
    value = []
    for _ in range(5000):
        value = [value]
    with pytest.raises(TooLargeError, match="nested"):
        read_argo(
            workflow(dag(call("a"), target="{{workflow.parameters.t}}"), arguments=given(t=value))
        )


def test_the_deepest_nesting_fits_the_stack():
    document = nested(98, "uses", withItems=[1], arguments=given(x="{{inputs.parameters.x}}"))
    with pytest.raises(InvalidInputError, match="over 256 characters"):
        read_argo(document)


@needs_shared
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_argos_own_examples(row):
    path = SHARED / "argo" / row["file"]
    if row["tasks"] == "refuse":
        entrypoint = yaml.safe_load(path.read_text())["spec"]["entrypoint"]
        with pytest.raises(InvalidInputError, match=f"'{entrypoint}'.*no fixed graph"):
            read_workflow_file(path)
    else:
        spec = read_workflow_file(path).spec
        assert (len(spec.ids), spec.edges) == (int(row["tasks"]), int(row["edges"]))
    rng, data = random.Random(row["file"]), path.read_bytes()
    assert Counter(outcome(check_workflow, mutate(data, rng)) for _ in range(100))["refused"]
