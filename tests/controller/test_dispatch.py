"""How pods are ordered and placed, and how their room is taken back."""

import pytest

from flowtime_controller.objects import GATE
from tests.controller.conftest import PODS
from tests.controller.manifests import FAST, node, pod, step


def test_a_short_workflow_overtakes_a_long_one(scene):
    scene.add_nodes(node("only"))
    scene.start()
    scene.add(step("long", "a", 100))
    scene.node_of("long-a")
    scene.add(step("long", "b", 100), step("long", "c", 100, parents="b"), step("short", "a", 5))
    scene.task_is("short", "a", "ready")
    scene.task_is("long", "c", "blocked")
    assert scene.tasks("long")["c"].parents == ["b"]
    scene.end("long-a")
    scene.node_of("short-a")
    assert scene.pod("long-b").is_gated
    for name in ("short-a", "long-b", "long-c"):
        scene.end(name)
    assert scene.settle() == {"long": "finished", "short": "finished"}


def test_nodes_become_machines_and_the_nomination_is_followed(scene):
    described = {"flowtime.io/price": "0.5", "node.kubernetes.io/instance-type": "m5"}
    taint = {"key": "team", "value": "a", "effect": "NoSchedule"}
    scene.add_nodes(
        node("roomy", 64),  # kube-scheduler's own choice
        node("fast", 2, {"flowtime.io/speed": "2"} | described),
        node("taken", 2, FAST),
        node("tainted", 2, FAST, taints=[taint]),
        node("cordoned", 2, FAST, unschedulable=True),
        node("unready", 2, FAST) | {"status": {"allocatable": {"cpu": "2", "pods": "9"}}},
    )
    scene.add(pod("foreign", "1500m", gates=(), nodeName="taken"))
    scene.start()
    scene.add(
        pod("plain"),
        pod("tolerant", tolerations=[taint]),
        pod("wrong-team", tolerations=[taint | {"value": "b"}]),
    )
    placed = [scene.node_of(name) for name in ("plain", "tolerant", "wrong-team")]
    assert placed == ["fast", "tainted", "fast"]
    machines = {machine.id: machine for machine in scene.pool.machines()}
    assert (machines["taken"].occupied, machines["taken"].slots) == ({"cpu": 1.5}, 109)
    assert (machines["fast"].kind, machines["fast"].price, machines["fast"].occupied) == (
        "m5",
        0.5,
        {},
    )
    assert {id for id in machines if machines[id].state == "draining"} == {"cordoned", "unready"}
    for name in ("foreign", "plain", "tolerant"):
        scene.end(name)
    scene.end("wrong-team", "Failed")
    assert scene.settle() == {"plain": "finished", "tolerant": "finished", "wrong-team": "failed"}
    assert scene.pool.machine("taken").occupied == {}


def test_a_nomination_that_is_overruled_is_reported_as_it_ran(scene):
    scene.add_nodes(node("fast", 4, FAST), node("slow", 4))
    port = [{"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    scene.add(pod("listener", gates=(), nodeName="fast", containers=port))
    scene.start()
    scene.add(step("w", "moved", containers=port))
    task = scene.task_is("w", "moved", "running")
    assert (task.machine, scene.pool.assignment(task.assignment).policy) == ("slow", "observed")
    scene.add(step("w", "nowhere", containers=port))
    scene.task_is("w", "nowhere", "assigned")
    scene.options.refused_wait = 0
    scene.task_is("w", "nowhere", "ready", paused=True)  # its room is given back
    scene.end("w-moved")
    assert scene.end("w-nowhere") == "slow"
    assert scene.settle() == {"w": "finished"}
    assert scene.tasks("w")["nowhere"].failures == 0


def test_a_pod_that_no_scheduler_looks_at_gives_its_room_back(scene):
    scene.add_nodes(node("only"))
    scene.start()
    scene.add(pod("ignored", schedulerName="absent"))
    scene.is_released("ignored")
    scene.add(pod("next"))
    scene.task_is("next", "next", "ready")
    scene.options.ignored_wait = 0
    scene.end("next")
    scene.delete("ignored")
    assert scene.settle() == {"ignored": "cancelled", "next": "finished"}


@pytest.mark.parametrize("what_goes", ["pod", "node"])
def test_a_pod_that_never_ran_is_not_charged_a_loss(scene, what_goes):
    scene.add_nodes(node("first"))
    scene.start()
    scene.add(step("w", "a", schedulerName="absent"))
    assignment = scene.task_is("w", "a", "assigned").assignment
    scene.pool.configure(max_losses=1)
    if what_goes == "node":
        scene.admin.send("DELETE", "/api/v1/nodes/first")
        scene.task_is("w", "a", "ready")
    scene.delete("w-a")
    scene.task_is("w", "a", "ready")
    assert scene.pool.assignment(assignment).state == "declined"
    scene.add_nodes(node("second", 1, FAST))
    scene.add(step("w", "a", name="a-again"))
    assert scene.end("a-again") == "second"
    assert scene.settle() == {"w": "finished"}


@pytest.mark.parametrize("is_new", [True, False])
def test_the_pool_leaves_retries_to_the_engine(scene, is_new):
    if is_new:
        scene.pool.delete()
    scene.start()
    scene.until(lambda: "of this cluster's workflows" in scene.log(), "the pool")
    status = scene.pool.status()
    assert (status.dispatch, status.retry_delay, status.max_losses) == ("hold", None, None)


def test_a_timeout_in_the_pool_is_unset_and_the_pod_runs_on(scene):
    scene.add_nodes(node("only"))
    scene.add(step("w", "slow", 0.001))
    scene.start()
    scene.task_is("w", "slow", "running")
    scene.add(step("w", "next"))
    scene.task_is("w", "next", "ready")
    scene.pool.configure(task_timeout=0.001)
    scene.until(lambda: scene.pool.status().task_timeout is None, "the timeout to be unset")
    scene.task_is("w", "slow", "running", attempts=2)
    scene.end("w-slow")
    scene.end("w-next")
    assert scene.settle() == {"w": "finished"}


def test_a_task_that_the_pool_preempts_keeps_its_room_while_its_pod_runs(scene):
    scene.add_nodes(node("only"))
    scene.add(step("low", "a", 3600))
    scene.start()
    attempt = scene.task_is("low", "a", "running").assignment
    scene.pool.change_workflow(scene.workflows("low")[0].id, preemptible=True, priority=-1)
    scene.add(step("urgent", "a"))
    scene.until(lambda: scene.pool.assignment(attempt).state == "stopping", "the revocation")
    assert scene.pod("urgent-a").is_gated
    scene.end("low-a")
    scene.end("urgent-a")
    assert scene.settle() == {"low": "finished", "urgent": "finished"}


def test_the_owner_of_another_gate_may_narrow_a_pods_nodes(scene):
    scene.add_nodes(node("fast", 1, FAST), node("chosen", 1, {"flavour": "spot"}))
    scene.add(step("w", "a", gates=("other.io/quota", GATE)))
    scene.start()
    scene.task_is("w", "a", "ready", paused=True)
    admitted = {"nodeSelector": {"flavour": "spot"}, "schedulingGates": [{"name": GATE}]}
    scene.merge(f"{PODS}/w-a", {"spec": admitted})
    task = scene.task_is("w", "a", "running")
    assert (task.machine, scene.pool.assignment(task.assignment).policy) == ("chosen", "slack")


def test_a_node_goes_away_and_pods_are_deleted(scene):
    scene.add_nodes(node("doomed", 1, FAST))
    scene.start()
    scene.add(step("w", "a"))
    scene.task_is("w", "a", "running")
    scene.add(step("w", "b"), pod("unwanted"))
    scene.task_is("unwanted", "unwanted", "ready")
    scene.delete("unwanted")
    scene.until(lambda: scene.workflows("unwanted")[0].state == "cancelled", "the cancelling")
    scene.add_nodes(node("spare"))
    scene.admin.send("DELETE", "/api/v1/nodes/doomed")
    assert scene.node_of("w-b") == "spare"
    scene.task_is("w", "a", "ready")
    assert [machine.id for machine in scene.pool.machines()] == ["spare"]
    scene.delete("w-a")
    scene.add(step("w", "a", name="a-again"))
    scene.delete("w-b")
    scene.node_of("a-again")
    scene.add(step("w", "b", name="b-again"))
    assert [scene.end("a-again"), scene.end("b-again")] == ["spare", "spare"]
    assert scene.settle() == {"w": "finished", "unwanted": "cancelled"}
    assert [(t.attempts, t.failures) for t in scene.tasks("w").values()] == [(2, 0), (2, 0)]


def test_a_pod_that_is_seen_before_its_node_holds_room_there(scene):
    scene.add(step("w", "early", gates=(), nodeName="late"))
    scene.start()
    scene.task_is("w", "early", "ready", paused=True)
    scene.add_nodes(node("late"))
    scene.task_is("w", "early", "running", machine="late", attempts=1)
    scene.add(step("w", "next"))
    scene.task_is("w", "next", "ready", reason="busy")
    scene.end("w-early")
    scene.end("w-next")
    assert scene.settle() == {"w": "finished"}
