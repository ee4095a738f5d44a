"""What pods use, and lowering their requests to that."""

import time

import pytest
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_client import Event
from flowtime_controller.needs import requests_of
from tests.controller import metrics_api
from tests.controller.autoscaler import demand
from tests.controller.conftest import PODS
from tests.controller.manifests import (
    container,
    node,
    pod,
    step,
)
from tests.controller.test_engines import evicted

GIB = 2**30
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
    for task in ("a", "b", "c", "unsampled"):
        scene.task_is("w", task, "running")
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
    assert all(map(is_sized, scene.until(lambda: demand(scene.placeholders()), "a placeholder")))
    scene.options.max_hold = 0
    scene.is_released("w-a")
    assert is_sized(scene.pod("w-a"))


def test_a_size_that_proves_too_small_is_not_given_to_the_next_overdue_pod(scene, sizing):
    teach(scene)
    scene.add(pod("full", 8))
    controller = scene.start("sizing")
    scene.node_of("full")
    scene.add(align("a"), align("b"))
    scene.until(lambda: len(controller._sizes.sizable) == 2, "both to be held")
    overdue = {"metadata": {"annotations": {"flowtime.io/max-hold": "0"}}}
    scene.merge(f"{PODS}/w-a", overdue)
    scene.is_released("w-a")
    assert is_sized(scene.pod("w-a"))
    scene.add_nodes(node("small", 2))  # The pool places no task here, as its request does not fit.
    scene.task_is("w", "a", "running")
    scene.end("w-a", "Failed", **evicted("memory"))
    scene.task_is("w", "a", "ready")
    scene.merge(f"{PODS}/w-b", overdue)
    scene.is_released("w-b")
    assert requests_of(scene.pod("w-b"))["cpu"] == 8000


def test_pods_run_as_they_asked_if_a_resize_is_refused(scene):
    teach(scene)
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
    # A pod that is declined would keep off the only node for a minute.
    ran = [scene.pool.assignment(task.assignment) for task in scene.tasks("w").values()]
    assert {scene.pool.assignment(each.replaces).state for each in ran if each.replaces} == {"lost"}
