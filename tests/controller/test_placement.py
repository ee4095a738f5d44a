"""What kube-scheduler does for a pod without Flowtime, it must also do with it."""

import pytest

from flowtime_controller.election import Election
from flowtime_controller.needs import Choice, requests_of
from flowtime_controller.objects import GATE
from tests.controller.autoscaler import Autoscaler
from tests.controller.manifests import container, label, node, pod, step, terms

SPOT = {"capacity": "spot"}
BOTH_WAYS = pytest.mark.parametrize("gates", [(), (GATE,)], ids=["alone", "held"])
# There is no kubelet to end a pod that was preempted.
PROMPT = {"terminationGracePeriodSeconds": 0}


def begin(scene, gates):
    if gates:
        scene.start()


def policy_of(scene, name):
    return scene.pool.assignment(scene.task_is(name, name, "running").assignment).policy


@pytest.mark.parametrize(
    "affinity",
    [
        terms(label("capacity", "NotIn", "spot")),
        terms(label("capacity", "DoesNotExist"), label("capacity", "In", "reserved")),
    ],
)
def test_a_pod_stays_held_when_a_node_joins_that_it_may_not_use(scene, affinity):
    scene.add_nodes(node("steady"))
    scene.add(pod("first"))
    scene.start()
    scene.node_of("first")
    scene.add(pod("choosy", affinity=affinity))
    scene.task_is("choosy", "choosy", "ready")
    scene.add_nodes(node("spot", 2, SPOT))
    scene.add(pod("witness"))
    assert scene.node_of("witness") == "spot"
    assert scene.pod("choosy").is_gated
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
def test_a_high_priority_preempts(scene, gates):
    scene.add_nodes(node("only"))
    scene.add(pod("low", gates=gates, **PROMPT))
    begin(scene, gates)
    scene.node_of("low")
    scene.add(pod("urgent", gates=gates, priorityClassName="high"))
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


def test_a_pod_that_is_taken_back_loses_its_nomination(scene):
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    listener = pod("listener", 0, gates=(), nodeName="only", priorityClassName="high")
    stuck = pod("stuck", priorityClassName="polite")
    for manifest in (listener, stuck):
        manifest["spec"]["containers"][0] |= port
    scene.add_nodes(node("only"))
    scene.add(listener, stuck)
    scene.start()
    scene.until(lambda: scene.pod("stuck").is_unschedulable, "the refusal")
    assert scene.pod("stuck").status.nominated_node_name == "only"
    scene.add(pod("next"))
    scene.task_is("next", "next", "ready")
    scene.options.refused_wait = 0
    assert scene.node_of("next") == "only"
    assert scene.pod("stuck").status.nominated_node_name == ""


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


@pytest.fixture
def scaler(scene):
    scene.options.own_namespace, scene.options.max_placeholders = "flowtime", 100
    scene.options.placeholder_template = "holding-placeholder"
    return Autoscaler(scene, cpu=2)


def stood_for(scene):
    return sorted(each.metadata.annotations["flowtime.io/pod"] for each in scene.placeholders())


@BOTH_WAYS
def test_an_autoscaler_sees_the_whole_backlog(scene, scaler, gates):
    names = [f"w-{n}" for n in range(8)]
    scene.add_nodes(node("first", 2))
    scene.add(*(step("w", str(n), 3600, gates=gates) for n in range(8)))
    begin(scene, gates)
    scene.until(lambda: len(scaler.demand()) == 6, "the demand")
    assert len([each for each in scene.pods() if each.is_gated]) == (6 if gates else 0)
    scaler.scan()
    assert {scene.node_of(name) for name in names} == {"first", "added-0", "added-1", "added-2"}
    scene.until(lambda: not scene.placeholders(), "the placeholders to go")
    for name in names:
        scene.end(name)
    scaler.scan()
    assert not scaler.nodes
    assert "WARNING" not in scene.log()


def test_on_a_fixed_cluster_placeholders_take_no_room(scene, scaler):
    scene.options.max_placeholders = 2
    scene.add_nodes(node("only"))
    polite = {"priorityClassName": "polite"}  # so that none could preempt a placeholder
    scene.add(*(step("w", task, 3600 - n, **polite) for n, task in enumerate("abcd")))
    scene.start()
    scene.until(lambda: len(scaler.demand()) == 2, "the demand")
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
    [made] = scene.until(scaler.demand, "a placeholder")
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
