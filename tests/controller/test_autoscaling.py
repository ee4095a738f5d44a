"""Placeholders and packing: what an autoscaler sees of Flowtime."""

import pytest

from flowtime_controller.needs import Choice, requests_of
from flowtime_controller.objects import Node
from tests.controller.autoscaler import NODES, UNNEEDED, demand
from tests.controller.conftest import PODS, WORKFLOWS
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
    scene.until(lambda: sum(bool(each.spec.node_name) for each in scene.pods()) == 2, "two to run")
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
    scene.node_of("w-a")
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


def test_a_child_loses_its_placeholder_when_its_parent_is_no_longer_due(scene, scaler):
    scene.options.node_start = 1000
    scene.add_nodes(node("only"))
    scene.add(step("w", "parent", 500))
    scene.add(*(step("w", task, 9000, parents="parent") for task in "ab"))
    scene.start()
    scene.until(scene.placeholders, "a placeholder")
    scene.options.node_start = 0
    scene.until(lambda: not scene.placeholders(), "the placeholder to go")
    assert scene.pod("w-a").is_gated and scene.pod("w-b").is_gated


def test_a_held_pod_that_a_finalizer_keeps_has_no_placeholder_and_no_task(scene, scaler):
    scene.add_nodes(node("only"))
    scene.add(step("w", "a", 3600), step("w", "b", 3000))
    scene.start()
    scene.until(scene.placeholders, "a placeholder")
    scene.merge(f"{PODS}/w-b", {"metadata": {"finalizers": ["example.com/keep"]}})
    try:
        scene.delete("w-b")
        scene.until(lambda: not scene.placeholders(), "the placeholder to go")
        scene.add(step("w", "b", name="again"))
        scene.end("w-a")
        scene.end("again")
        assert scene.settle() == {"w": "finished"}
        assert [task.attempts for task in scene.tasks("w").values()] == [1, 1]
    finally:
        scene.merge(f"{PODS}/w-b", {"metadata": {"finalizers": None}})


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
