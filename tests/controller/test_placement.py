"""What kube-scheduler does for a pod without Flowtime, it must also do with it."""

import pytest

from flowtime_controller.election import Election
from flowtime_controller.objects import GATE
from tests.controller.autoscaler import demand
from tests.controller.conftest import PODS
from tests.controller.manifests import label, node, pod, step, terms

SPOT = {"capacity": "spot"}
BOTH_WAYS = pytest.mark.parametrize("gates", [(), (GATE,)], ids=["alone", "held"])
# There is no kubelet to end a pod that was preempted.
PROMPT = {"terminationGracePeriodSeconds": 0}


def begin(scene, gates):
    if gates:
        scene.start()


def policy_of(scene, name):
    return scene.pool.assignment(scene.task_is(name, name, "running").assignment).policy


@BOTH_WAYS
@pytest.mark.parametrize(
    "affinity",
    [
        terms(label("capacity", "NotIn", "spot")),
        terms(label("capacity", "DoesNotExist"), label("capacity", "In", "reserved")),
    ],
)
def test_a_pod_goes_on_waiting_when_a_node_joins_that_it_may_not_use(scene, gates, affinity):
    scene.add_nodes(node("steady"))
    scene.add(pod("first", gates=gates))
    begin(scene, gates)
    scene.node_of("first")
    scene.add(pod("choosy", gates=gates, affinity=affinity))
    if gates:
        scene.task_is("choosy", "choosy", "ready")
    scene.add_nodes(node("spot", 2, SPOT))
    scene.add(pod("witness", gates=gates))
    assert scene.node_of("witness") == "spot"
    assert scene.pod("choosy").is_gated == bool(gates)
    scene.end("first")
    assert scene.node_of("choosy") == "steady"


@BOTH_WAYS
@pytest.mark.parametrize("by", ["affinity", "taint"])
def test_preferences_are_kept_to_while_there_is_room(scene, gates, by):
    liked = [{"weight": 50, "preference": label("capacity", "In", "spot")}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": liked}}
    taints = [{"key": "dear", "effect": "PreferNoSchedule"}] if by == "taint" else []
    spec = {"affinity": affinity} if by == "affinity" else {}
    scene.add_nodes(node("dear", 4, taints=taints), node("spot", 6, SPOT))
    scene.add(*(pod(f"p{n}", gates=gates, **spec) for n in range(6)))
    begin(scene, gates)
    assert [scene.node_of(f"p{n}") for n in range(6)] == ["spot"] * 6
    scene.add(pod("extra", gates=gates, **spec))
    assert scene.node_of("extra") == "dear"


@BOTH_WAYS
@pytest.mark.parametrize(("low", "high"), [(None, "high"), ("headroom", None)])
def test_a_higher_priority_preempts(scene, gates, low, high):
    scene.add_nodes(node("only"))
    scene.add(pod("low", gates=gates, priorityClassName=low, **PROMPT))
    begin(scene, gates)
    scene.node_of("low")
    scene.add(pod("urgent", gates=gates, priorityClassName=high))
    assert scene.node_of("urgent") == "only"
    assert [each.metadata.name for each in scene.pods()] == ["urgent"]


def test_only_as_many_are_released_as_could_preempt(scene):
    scene.add_nodes(node("only"))
    scene.add(pod("low"))  # it is slow to end
    scene.start()
    scene.node_of("low")
    scene.add(pod("polite", priorityClassName="polite"), pod("peer"))
    scene.add(*(step("w", task, priorityClassName="high") for task in "abc"))
    scene.until(lambda: scene.pod("low").metadata.deletion_timestamp, "the preemption")
    assert len([each for each in scene.pods() if each.is_gated]) == 4
    assert scene.pod("polite").is_gated and scene.pod("peer").is_gated


def test_a_high_priority_that_has_room_is_placed_by_flowtime(scene):
    scene.add_nodes(node("full"), node("free"))
    scene.add(pod("low", gates=(), nodeName="full"), pod("urgent", priorityClassName="high"))
    scene.start()
    assert policy_of(scene, "urgent") == "slack"


@BOTH_WAYS
def test_a_pod_takes_the_room_of_a_pause_pod(scene, gates):
    scene.add_nodes(node("only"))
    kept = {"priorityClassName": "headroom", "restartPolicy": "Always"}
    scene.add(pod("pause", gates=(), nodeName="only", **kept, **PROMPT), pod("task", gates=gates))
    begin(scene, gates)
    assert scene.node_of("task") == "only"
    assert [each.metadata.name for each in scene.pods()] == ["task"]


def test_headroom_is_free(scene):
    scene.add_nodes(node("only", 2))
    kept = {"priorityClassName": "headroom", "restartPolicy": "Always"}
    scene.add(pod("pause", gates=(), nodeName="only", **kept), pod("first"))
    scene.start()
    scene.node_of("first")
    assert scene.pool.machine("only").occupied == {}
    scene.add(pod("second"))
    scene.until(lambda: scene.pod("pause").metadata.deletion_timestamp, "the preemption")
    scene.add(pod("third"))
    scene.task_is("third", "third", "ready")
    scene.options.refused_wait = 0  # it keeps its room while the pause pod ends
    scene.add(pod("fourth"))
    scene.task_is("fourth", "fourth", "ready")
    scene.delete("pause")
    assert policy_of(scene, "second") == "slack"


@BOTH_WAYS
def test_a_pod_that_cannot_be_bound_keeps_no_room_and_is_seen_by_autoscalers(scene, gates):
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    listener = pod("listener", 0, gates=(), nodeName="only", priorityClassName="high")
    stuck = pod("stuck", gates=gates, priorityClassName="polite")
    for manifest in (listener, stuck):
        manifest["spec"]["containers"][0] |= port
    scene.add_nodes(node("only"))
    scene.add(listener, stuck)
    begin(scene, gates)
    scene.until(lambda: scene.pod("stuck").is_unschedulable, "the refusal")
    scene.add(pod("next", gates=gates))
    if gates:
        assert scene.pod("stuck").status.nominated_node_name == "only"
        scene.task_is("next", "next", "ready")
        scene.options.refused_wait = 0
    assert scene.node_of("next") == "only"
    assert [each.metadata.name for each in demand(scene.pods())] == ["stuck"]
    if gates:  # as if the nomination had been slow to land
        scene.admin.patch(f"{PODS}/stuck/status", {"status": {"nominatedNodeName": "only"}})
        scene.until(lambda: demand(scene.pods()), "that one to be cleared too")


def test_pools_with_like_names_have_a_lease_each(scene):
    plane, elections = scene.plane, []
    for release, pool in {"under": "ml_a", "dot": "ml.a"}.items():
        plane.install(release, "controller.observe=false", f"controller.pool={pool}")
        lease = {"group": "coordination.k8s.io", "resource": "leases", "namespace": "flowtime"}
        plane.wait_for_rights(release, verb="create", **lease)
        elections.append(Election(plane.account(release), "flowtime", pool, 999))
    for election in elections * 2:
        election.stand()
        assert election.is_leading
