"""No pod is stranded, whatever happens to the controller, the pool or the service."""

import httpx

from flowtime_client import Event
from flowtime_controller.election import Election
from flowtime_controller.objects import GATE
from tests.controller.conftest import LEASES, Scene
from tests.controller.control_plane import POOL
from tests.controller.manifests import node, pod, step
from tests.servers import ApiServer

LEASE = f"{LEASES}/flowtime-{POOL}-leader"


def test_no_pod_is_stranded(scene):
    scene.add_nodes(node("only"))
    scene.add(step("loop", "a", parents="b", cpu=0), step("loop", "b", parents="a", cpu=0))
    scene.add(pod("first"))
    scene.start()
    scene.node_of("first")
    scene.add(pod("waits"), pod("shared", 0, gates=("other.io/quota", GATE)), pod("huge", 2))
    for name in ("loop-a", "loop-b", "huge"):
        scene.is_released(name)
    assert "work/loop-a is left to kube-scheduler: the pool refused its workflow" in scene.log()
    assert "work/huge is left to kube-scheduler: it fits no node" in scene.log()
    assert scene.pod("waits").is_gated and scene.pod("shared").is_gated
    scene.options.max_hold = 0
    for name in ("waits", "shared"):
        scene.is_released(name)
    assert "work/waits is left to kube-scheduler: it was held for 0 s" in scene.log()
    assert [gate.name for gate in scene.pod("shared").spec.scheduling_gates] == ["other.io/quota"]
    scene.clear()
    assert set(scene.settle().values()) == {"cancelled"}


def test_a_task_that_another_caller_was_given_is_found(scene):
    scene.add_nodes(node("only"))
    scene.add(step("w", "a"), step("w", "b", parents="a"))
    scene.start()
    scene.task_is("w", "a", "running")
    finished = Event("finished", workflow=scene.workflows("w")[0].id, task="a")
    assert [each.task for each in scene.pool.assign([finished]).assignments] == ["b"]
    scene.end("w-a")
    scene.options.audit_every = 0
    scene.end("w-b")
    assert scene.settle() == {"w": "finished"}


def test_a_restart_learns_what_happened_meanwhile(scene):
    scene.add_nodes(node("only", 3))
    scene.add(step("w", "ends"), step("w", "grows"), step("w", "goes"))
    scene.start()
    for task in ("ends", "grows", "goes"):
        scene.task_is("w", task, "running")
    scene.stop()
    scene.end("w-ends")
    scene.delete("w-grows")
    scene.delete("w-goes")
    scene.add(step("w", "grows", name="larger", cpu=3))
    scene.start()
    scene.task_is("w", "grows", "running", attempts=2, resources={"cpu": 3})
    assert [scene.tasks("w")[id].state for id in ("ends", "goes")] == ["finished", "ready"]
    scene.end("larger")
    assert scene.settle() == {"w": "cancelled"}


def test_an_operator_may_cancel_a_workflow_whose_pods_go_on(scene):
    scene.add_nodes(node("only"))
    scene.add(step("w", "a"), step("w", "b", parents="a"))
    scene.start()
    scene.task_is("w", "a", "running")
    scene.pool.cancel(scene.workflows("w")[0].id)
    scene.until(lambda: len(scene.workflows("w")) == 2, "its pods to come back")
    scene.end("w-a")
    scene.end("w-b")
    scene.settle()
    assert [each.state for each in scene.workflows("w")] == ["cancelled", "finished"]


def test_a_second_copy_of_a_workflow_holds_no_room(scene):
    scene.add_nodes(node("only"))
    scene.add(step("w", "a"))
    for end in ("0" * 8, "1" * 8):
        task = {"id": "a", "resources": {"cpu": 1}}
        scene.pool.submit([task], id=f"work:workflow:w@{end}", open=True)
    scene.start()
    scene.end("w-a")
    scene.settle()
    assert [each.state for each in scene.workflows("w")] == ["cancelled", "finished"]


def test_one_replica_leads_until_it_resigns(scene):
    first, second = (Election(scene.plane.account("holding"), "flowtime", POOL, 999) for _ in "ab")
    with first:
        second.stand()
        assert (first.is_leading, second.is_leading) == (True, False)
    second.stand()
    first.stand()
    assert (first.is_leading, second.is_leading) == (False, True)


def test_the_controller_and_then_flowtime_are_killed(plane, redis_server, caplog):
    def end_those_bound():
        left = [each for each in scene.pods() if not each.has_ended]
        for each in left:
            if each.spec.node_name:
                scene.end(each.metadata.name)
        return not left

    with ApiServer(redis_server.url) as api, Scene(plane, api.url, POOL, caplog) as scene:
        scene.add_nodes(node("only", 2))
        scene.add(*(step("w", task, 90 - n) for n, task in enumerate("abc")))
        leader = scene.start_command("--max-silence=9999", "--node-start=0")
        scene.task_is("w", "a", "running")
        standby = scene.start_command("--max-silence=1")
        scene.task_is("w", "b", "running")
        scene.until(scene.placeholders, "a placeholder, as the chart has them by default")
        scene.until(lambda: "standing" in standby.output(), "the second replica")
        assert "leading" not in standby.output()
        assert httpx.get(f"http://127.0.0.1:{standby.port}/healthz", trust_env=False).is_success

        leader.kill()
        scene.merge(LEASE, {"spec": {"leaseDurationSeconds": 1}})  # as if most of it had passed
        scene.end("w-a")
        scene.delete("w-b")
        scene.add(step("w", "b", name="b-again"))
        scene.task_is("w", "a", "finished")
        # A slow takeover outlasts `--max-silence`, and then a pod is bound before it is seen.
        scene.node_of("b-again")
        scene.task_is("w", "b", "running")
        scene.task_is("w", "c", "running")
        assert len(scene.workflows("w")) == 1
        scene.until(lambda: not scene.placeholders(), "the first leader's placeholder to go")

        scene.add(step("w", "d", cpu=2))
        scene.until(lambda: "d" in scene.tasks("w"), "the next task")
        api.kill()
        scene.add(step("w", "e"))
        scene.end("w-c")
        scene.is_released("w-d")
        scene.is_released("w-e")
        assert "w-e is left to kube-scheduler: Flowtime has not answered for 1 s" in scene.log()
        api.start()
        scene.task_is("w", "c", "finished")
        scene.until(end_those_bound, "the last pods")
        assert scene.settle() == {"w": "finished"}
        assert [task.state for task in scene.tasks("w").values()] == ["finished"] * 5
        assert standby.stop() == 0
        assert not scene.admin.get(LEASE, dict)["spec"]["holderIdentity"]
