"""What is worked out from pods and nodes, with no cluster."""

import base64
import gzip

import msgspec
import pytest

from flowtime_controller.argo import ArgoWorkflow
from flowtime_controller.engines import identify
from flowtime_controller.holds import Holds
from flowtime_controller.needs import requests_of, thousandths
from flowtime_controller.nodes import Nodes, machine_of
from flowtime_controller.objects import Node, Pod
from flowtime_controller.options import Options
from flowtime_controller.run import Run
from flowtime_controller.sizes import lowered
from flowtime_core import limits
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from tests.controller.manifests import container, label, node, pod, step, terms


def stored(manifest, kind=Pod, uid="0123456789"):
    added = {"uid": uid, "creationTimestamp": "2026-01-01T00:00:00Z", "namespace": "work"}
    return msgspec.convert(manifest | {"metadata": manifest["metadata"] | added}, kind)


def sidecar(cpu):
    return container(cpu=cpu) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container(cpu=1), container(cpu="250m")]}, 1250),
        ({"initContainers": [container(cpu=3), container(cpu=2)]}, 3000),
        ({"initContainers": [sidecar(2), container(cpu=3)]}, 5000),
        ({"initContainers": [container(cpu=4), sidecar(2)]}, 4000),
        ({"initContainers": [sidecar(2)], "overhead": {"cpu": "100m"}}, 3100),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "100m"}}, 6100),
        ({"containers": [container(cpu="9E")]}, 10**18),
    ],
)
def test_requests(spec, millicores):
    assert requests_of(stored(pod("p", **spec))) == {"cpu": millicores}


@pytest.mark.parametrize(
    ("spec", "qos", "wanted"),
    [
        (
            {"containers": [container(cpu=8), container("wait", cpu="100m")]},
            "Burstable",
            [1900, 100],
        ),
        (
            {"containers": [container(cpu=8)], "initContainers": [sidecar(4)]},
            "Burstable",
            [1000] * 2,
        ),
        ({"containers": [container(cpu=8)], "overhead": {"cpu": "250m"}}, "Burstable", [1750]),
        ({"containers": [container(cpu=8)]}, "Guaranteed", [8000]),
        (
            {"containers": [container(cpu=8)], "initContainers": [container(cpu=4)]},
            "Burstable",
            [8000, 4000],
        ),
        (
            {"containers": [container(cpu=8)], "resources": {"requests": {"cpu": "8"}}},
            "Burstable",
            [8000],
        ),
    ],
)
def test_a_pod_is_lowered_to_two_cores(spec, qos, wanted):
    smaller = lowered(stored(pod("p", **spec) | {"status": {"qosClass": qos}}), {"cpu": 2}).spec
    containers = smaller.containers + smaller.init_containers
    assert [thousandths(each.resources.requests)["cpu"] for each in containers] == wanted


def team(value, effect="NoSchedule"):
    return {"key": "team", "value": value, "effect": effect}


NODES = [
    node("a", labels={"zone": "x", "disks": "1"}),
    node("b", labels={"zone": "y", "disks": "4"}),
    node("c", taints=[team("c", "PreferNoSchedule")]),
    node("d", taints=[team("d")]),
    node("e", taints=[team("e")]),
]
NAMED_B = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({}, "abc"),
        ({"nodeSelector": {"zone": "y"}}, "b"),
        ({"nodeSelector": {"zone": "y"}, "affinity": terms(label("zone", "In", "x"))}, ""),
        ({"affinity": terms(label("zone", "In", "x", "y"))}, "ab"),
        ({"affinity": terms(label("zone", "NotIn", "x"))}, "bc"),
        ({"affinity": terms(label("zone", "DoesNotExist"), NAMED_B)}, "bc"),
        ({"affinity": terms(label("disks", "Gt", "1"))}, "b"),
        ({"affinity": terms(label("disks", "Lt", "4"), {})}, "a"),
        ({"tolerations": [team("d")]}, "abcd"),
        ({"tolerations": [team("d", "NoExecute")]}, "abc"),
        ({"tolerations": [{"operator": "Exists"}]}, "abcde"),
    ],
)
def test_the_pool_is_told_just_the_nodes_that_a_pod_may_use(spec, allowed):
    nodes, chooser = Nodes(), stored(pod("p", **spec))
    for manifest in NODES:
        nodes.note(stored(manifest, Node), False)
    [profile] = build_workflow([TaskSpec("t", **nodes.placement(chooser))]).profiles

    def admits(id):
        fields = nodes.fields(id)
        return MachineSpec(id, 1, 1, fields["labels"], taints=fields["taints"]).admits(profile)

    assert "".join(filter(admits, "abcde")) == allowed
    assert nodes.fits(chooser) == bool(allowed)


def test_a_pod_does_not_fit_where_others_leave_too_little():
    nodes, foreign = Nodes(), stored(pod("daemon", "100m", nodeName="a"))
    nodes.note(stored(node("a"), Node), False)
    nodes.note_pod(foreign, True)
    assert not nodes.fits(stored(pod("p")))
    nodes.note_pod(foreign, False)
    assert nodes.fits(stored(pod("p")))


def test_any_names_give_distinct_ids_that_the_pool_takes():
    ids = set()
    for name in ("a b", "a/b", "a_b", "é", "a@b", "x" * 300, "x" * 301):
        made = stored(pod("p", notes={"dag_id": name, "run_id": name, "task_id": name}))
        identity = identify(made)
        run = Run.new(identity, made)
        limits.check_id("workflow", run.id)
        limits.check_text("task", f"{identity.task}#12345678")
        assert (run.key, run.engine) == (identity.key, "airflow")
        ids.add(identity.key)
    assert len(ids) == 7
    limits.check_id("machine", machine_of("n" * 253))


@pytest.mark.parametrize("runtime", ["soon", "nan", "-1", "1e99", ""])
def test_a_wrong_runtime_is_logged_and_left_out(runtime, caplog):
    made = stored(step("w", "a", runtime))
    run = Run.new(identify(made), made)
    run.describe(run.adopt(made, "a", False), identify(made), Nodes())
    assert "runtime" not in run.take_changes()[0]
    assert "work/w-a: flowtime.io/runtime" in caplog.text


def test_parents_in_a_cycle_do_not_stop_the_clock(clock):
    parents = {"a": "b", "b": "a", "after": "a", "first": "", "second": "first", "third": "second"}
    manifests = {task: step("w", task, parents=named) for task, named in parents.items()}
    pods = [stored(manifest, uid=task) for task, manifest in manifests.items()]
    clock.time = lambda: pods[0].metadata.creation_timestamp.timestamp() + 600
    overdue = Holds(Options([], False, 540, 30, 120)).overdue(pods)
    assert {pod.uid for pod, _ in overdue} == {"a", "b", "after", "first"}


@pytest.mark.parametrize("packed", [b"plain", gzip.compress(b"[1]"), gzip.compress(b"{}")[:12]])
def test_unreadable_steps_of_a_workflow_are_left_out(packed):
    for text in (base64.b64encode(packed).decode(), "é"):
        manifest = {"metadata": {"name": "wf"}, "status": {"compressedNodes": text}}
        assert stored(manifest, ArgoWorkflow).needless(["a"]) == []
