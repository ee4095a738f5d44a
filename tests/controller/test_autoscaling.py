"""Placeholders, packing and sizing: what Flowtime does to a cloud cluster's bill."""

import time

import pytest
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_client import Event
from flowtime_controller.needs import Choice, requests_of
from flowtime_controller.objects import Node
from tests.controller import metrics_api
from tests.controller.autoscaler import NODES, UNNEEDED, Autoscaler, demand
from tests.controller.conftest import WORKFLOWS
from tests.controller.manifests import (
    argo_pod,
    argo_workflow,
    container,
    label,
    node,
    pod,
    step,
    terms,
)
from tests.controller.test_placement import BOTH_WAYS, SPOT, begin

GIB = 2**30


@pytest.fixture
def scaler(scene):
    scene.options.own_namespace, scene.options.max_placeholders = "flowtime", 100
    scene.options.placeholder_template = "holding-placeholder"
    return Autoscaler(scene.admin, cpu=2)


def seen(scene):
    return demand(scene.pods() + scene.placeholders())


def scan(scene, scaler, now):
    scaler.join(now)
    scaler.scan(now, scene.pods() + scene.placeholders(), scene.admin.list_all(NODES, Node)[0])


def stood_for(scene):
    return sorted(each.metadata.annotations["flowtime.io/pod"] for each in scene.placeholders())


@BOTH_WAYS
def test_an_autoscaler_sees_the_whole_backlog(scene, scaler, gates):
    names = [f"w-{n}" for n in range(8)]
    scene.add_nodes(node("first", 2))
    scene.add(*(step("w", str(n), 3600, gates=gates) for n in range(8)))
    begin(scene, gates)
    scene.until(lambda: len(seen(scene)) == 6, "the demand")
    assert len([each for each in scene.pods() if each.is_gated]) == (6 if gates else 0)
    scan(scene, scaler, 0)
    scan(scene, scaler, 30)  # the nodes that are starting will do
    assert len(scaler.asked_at) == 3
    scaler.join(60)
    assert {scene.node_of(name) for name in names} == {"first", "added-0", "added-1", "added-2"}
    scene.until(lambda: not scene.placeholders(), "the placeholders to go")
    for name in names:
        scene.end(name)
    scan(scene, scaler, 100)
    scan(scene, scaler, 700)
    assert not scaler.asked_at
    assert "WARNING" not in scene.log()


def test_on_a_fixed_cluster_placeholders_take_no_room(scene, scaler):
    scene.options.max_placeholders = 2
    scene.add_nodes(node("only"))
    polite = {"priorityClassName": "polite"}  # so that none could preempt a placeholder
    scene.add(*(step("w", task, 3600 - n, **polite) for n, task in enumerate("abcd")))
    scene.start()
    scene.until(lambda: len(seen(scene)) == 2, "the demand")
    scene.stop()
    scene.end("w-a")
    scene.add(pod("witness", gates=(), priorityClassName="headroom"))
    scene.end("witness")
    assert [each.spec.node_name for each in scene.placeholders()] == ["", ""]
    scene.start()
    for task in "bcd":
        scene.end(f"w-{task}")
    assert scene.settle() == {"w": "finished"}
    scene.until(lambda: not scene.placeholders(), "the placeholders to go")


def test_only_a_pod_that_would_wait_long_for_room_has_a_placeholder(scene, scaler):
    scene.options.node_start, scene.options.look_ahead = 1000, False
    scene.add_nodes(node("only"))
    scene.add(step("w", "a", 400))
    scene.start()
    scene.node_of("w-a")
    scene.add(step("w", "child", 400, parents="a"), step("w", "b", 400), step("w", "c", 400))
    scene.add(step("w", "d", 400))
    scene.until(scene.placeholders, "a placeholder")
    assert stood_for(scene) == ["work/w-d"]


def test_a_placeholder_asks_for_what_its_pod_does(scene, scaler):
    taint = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
    needs = {
        "containers": [container(cpu="500m", memory="3Gi", **{"example.com/gpu": 1})],
        "nodeSelector": SPOT,
        "affinity": terms(label("zone", "DoesNotExist")),
        "tolerations": [taint],
    }
    scene.add_nodes(node("only", 8, SPOT, {"example.com/gpu": "1"}, taints=[taint]))
    scene.add(step("w", "a", 3600, **needs), step("w", "b", 3000, **needs))
    scene.start()
    [made] = scene.until(lambda: seen(scene), "a placeholder")
    held = scene.pod("w-b")
    assert (Choice.of(made), requests_of(made)) == (Choice.of(held), requests_of(held))
    assert made.spec.priority == -10
    [owner] = scene.admin.get(made.path, dict)["metadata"]["ownerReferences"]
    template = scene.admin.get("/api/v1/namespaces/flowtime/podtemplates/holding-placeholder", dict)
    assert (owner["kind"], owner["uid"]) == ("PodTemplate", template["metadata"]["uid"])
    scene.delete("w-b")
    scene.until(lambda: not scene.placeholders(), "the placeholder to go")


def test_pods_run_though_placeholders_are_refused(scene, scaler):
    scene.options.placeholder_template, scene.options.tick = "forbidden", 0.01
    scene.add_nodes(node("only"))
    scene.add(*(step("w", task, 3600 - n) for n, task in enumerate("abc")))
    scene.start()
    scene.until(lambda: "autoscalers may not see" in scene.log(), "the warning")
    for task in "abc":
        scene.end(f"w-{task}")
    assert scene.settle() == {"w": "finished"}
    assert scene.log().count("autoscalers may not see") == 1


def test_an_observer_makes_no_placeholder_even_with_the_right_to(scene, scaler):
    scene.add_nodes(node("only"))
    scene.add(step("w", "a", 3600, gates=(), nodeName="only"), step("w", "b", 3600))
    scene.options.observe, scene.options.tick = True, 0.01
    scene.start()
    for name in ("first", "second", "third"):  # each takes some ticks
        scene.add(pod(name, 0, gates=()))
        scene.task_is(name, name, "running")
    assert not scene.placeholders()
    scene.stop()
    scene.options.observe = False
    scene.start()
    scene.until(scene.placeholders, "a placeholder")


def test_tasks_that_will_soon_find_no_room_have_placeholders_before_their_pods(scene, scaler):
    def template(name, runtime):
        notes = {"flowtime.io/runtime": str(runtime)}
        return {"name": name, "metadata": {"annotations": notes}, "container": container(cpu=1)}

    tasks = [{"name": "split", "template": "short"}]
    tasks += [{"name": name, "template": "long", "depends": "split"} for name in "abc"]
    tasks += [{"name": "late", "template": "long", "depends": "a && b && c"}]
    templates = [{"name": "main", "dag": {"tasks": tasks}}]
    templates += [template("short", 500), template("long", 9000)]
    scene.options.node_start = 1000
    scene.add_nodes(node("only"))
    scene.admin.send("POST", WORKFLOWS, argo_workflow("wf", templates))
    scene.add(argo_pod("split", "wf", "wf.split"))
    scene.start()
    scene.until(lambda: len(seen(scene)) == 2, "the demand")
    assert stood_for(scene) == ["work/b", "work/c"]
    scene.admin.send("DELETE", f"{WORKFLOWS}/wf")
    scene.delete("split")
    scene.until(lambda: not scene.placeholders(), "the placeholders to go")


@pytest.mark.parametrize("policy", ["actor", "slack"])
def test_pods_are_packed_so_that_nodes_can_go(scene, policy):
    scene.pool.configure(policy=policy)
    scene.add_nodes(*(node(name, 4) for name in "abcdef"))
    scene.start()
    for run in range(4):
        scene.add(*(step(f"w{run}", task, 100 * (run + 1)) for task in "xy"))
        scene.node_of(f"w{run}-y")
    assert len({scene.node_of(each.metadata.name) for each in scene.pods()}) == 2


@BOTH_WAYS
def test_a_node_that_is_being_removed_is_the_last_choice(scene, gates):
    doomed = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    scene.add_nodes(node("unneeded", taints=[UNNEEDED]), node("doomed", taints=[doomed]))
    scene.add_nodes(node("kept", 2))
    begin(scene, gates)
    for name, wanted in {"a": "kept", "b": "kept", "c": "unneeded"}.items():
        scene.add(pod(name, gates=gates))
        assert scene.node_of(name) == wanted


REQUEST = {"cpu": "8", "memory": "32Gi"}
SIZE = {"cpu": 1100, "memory": 1000 * round(1.2 * 5 * GIB + 100 * 2**20)}


def align(task, limits=None, **options):
    resources = {"requests": REQUEST, "limits": limits or {"memory": REQUEST["memory"]}}
    manifest = step("w", task, 3600, containers=[container() | {"resources": resources}], **options)
    manifest["metadata"]["annotations"]["flowtime.io/type"] = "align"
    return manifest


def teach(scene):
    """Leave a node of 8 cores, and a pool that knows that `align` uses 1 core and 5 GiB."""
    scene.pool.put_machine("past", speed=1, capacity={"cpu": 64, "memory": "1Ti"})
    scene.pool.submit([{"id": id, "type": "align", "resources": REQUEST} for id in "xyz"], id="old")
    used = {"cpu": 1, "memory": 5 * GIB}
    scene.pool.report(Event("finished", a.id, used=used) for a in scene.pool.assign().assignments)
    scene.pool.delete_machine("past")
    scene.pool.configure(sizing=True)
    scene.add_nodes(node("only", 8))


@pytest.fixture(scope="module")
def sizing(plane):
    values = ("controller.observe=false", "controller.sizing=true", "controller.namespaces={work}")
    plane.install("sizing", *values)
    right = {"resource": "pods", "subresource": "resize", "namespace": "work"}
    plane.wait_for_rights("sizing", verb="patch", **right)


def is_sized(pod):
    return requests_of(pod) == pytest.approx(SIZE, rel=0.01)


def test_an_observer_learns_what_pods_use(scene):
    scene.options.observe, scene.options.sample_every = True, 0.02
    scene.add_nodes(node("only", 32, allocatable={"memory": "128Gi"}))
    scene.add(*(align(task, gates=()) for task in ("a", "b", "c", "unsampled")))
    controller = scene.start("observing")
    scene.task_is("w", "unsampled", "running")
    for ahead, cores, memory in ((15, 0.5, 5 * GIB), (30, 1.5, 2 * GIB)):
        at = int(time.time()) + ahead
        scene.admin.send("DELETE", metrics_api.SAMPLES)
        for task in "abc":
            sample = metrics_api.sample(f"w-{task}", at, 15, cores, memory)
            scene.admin.send("POST", metrics_api.SAMPLES, sample)
        last = scene.pod("w-c")
        scene.until(lambda m=ahead, p=last: sampled(controller, p) >= m, "the samples")
    for task in ("a", "b", "c", "unsampled"):
        scene.end(f"w-{task}")
    assert scene.settle() == {"w": "finished"}
    [learnt] = scene.pool.types()
    assert (learnt.runs, learnt.used) == (3, {"cpu": 1, "memory": 5 * GIB})
    words = ["sizes", f"--url={scene.url}", f"--pool={scene.pool.id}"]
    assert "Sizing is off" in CliRunner().invoke(app, words).stdout


def sampled(controller, pod):
    return getattr(controller._usage._uses.get(pod.uid), "seconds", 0)


def test_held_pods_are_lowered_to_their_size(scene, sizing):
    teach(scene)
    scene.pool.configure(sizing=False)
    scene.options.sizing = True
    scene.add(*(align(task) for task in "abcd"))
    scene.start("sizing")
    for task in "abcd":
        scene.task_is("w", task, "running")
        made = scene.pod(f"w-{task}")
        assert is_sized(made)
        [main] = scene.admin.get(made.path, dict)["spec"]["containers"]
        assert main["resources"]["limits"] == {"memory": "32Gi"}
    assert "WARNING" not in scene.log()


def test_a_guaranteed_pod_is_booked_its_request(scene, sizing):
    teach(scene)
    scene.add(align("a", limits=REQUEST), align("b", limits=REQUEST))
    scene.start("sizing")
    assert scene.task_is("w", "a", "running").resources["cpu"] == 8
    scene.task_is("w", "b", "ready")
    assert scene.pod("w-b").is_gated and "WARNING" not in scene.log()


def test_a_placeholder_and_a_pod_that_is_held_too_long_have_their_size(scene, scaler, sizing):
    teach(scene)
    scene.options.placeholder_template = "sizing-placeholder"
    scene.add(pod("full", 8))
    scene.start("sizing")
    scene.node_of("full")
    scene.add(align("a"))
    assert all(map(is_sized, scene.until(lambda: seen(scene), "a placeholder")))
    scene.options.max_hold = 0
    scene.is_released("w-a")
    assert is_sized(scene.pod("w-a"))


def test_pods_run_as_they_asked_if_a_resize_is_refused(scene):
    teach(scene)
    scene.add_nodes(node("second", 8))  # For a minute, a pod avoids the node that it was sized for.
    scene.add(*(align(task) for task in "abc"))
    scene.start()  # the chart gives the right only with sizing on
    for _ in "abc":
        running, *_ = scene.until(
            lambda: [p for p in scene.pods() if p.spec.node_name and not p.has_ended], "a pod"
        )
        assert requests_of(running)["cpu"] == 8000
        scene.end(running.metadata.name)
    assert scene.settle()["w"] == "finished"
    assert scene.log().count("cannot be resized") == 1 and "forbidden" in scene.log()
    assert [task.failures for task in scene.tasks("w").values()] == [0] * 3
