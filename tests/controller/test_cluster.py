"""Ordering, recovery and the chart, on a real control plane."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml
from kubernetes.config import incluster_config
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_client import Event
from flowtime_controller.cluster import ClusterError
from flowtime_controller.election import Election
from flowtime_controller.objects import GATE, Pod
from tests.controller.conftest import GATED_PODS, LEASES, PLACEHOLDERS, PODS, WORKFLOWS, Scene
from tests.controller.control_plane import POOL, helm
from tests.controller.manifests import argo_pod, argo_workflow, node, pod, step
from tests.servers import ApiServer

APPS = "/apis/apps/v1/namespaces/flowtime"
LEASE = f"{LEASES}/flowtime-{POOL}-leader"
FAST = {"flowtime.io/speed": "4"}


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
    scene.add_nodes(node("second"))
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


TEMPLATES = """
- name: main
  dag:
    tasks:
      - {name: split, template: work}
      - {name: each, template: work, depends: split, withItems: [x, y]}
      - {name: maybe, template: work, depends: split, when: "1 == 2"}
      - {name: join, template: work, depends: each && maybe}
- name: work
  retryStrategy: {limit: 2}
  metadata: {annotations: {flowtime.io/runtime: "30"}}
  container: {image: none, resources: {requests: {cpu: 1}}}
"""


def test_an_argo_workflow_with_a_loop_and_a_retry(scene):
    def play(name, node_name, task, phase="Succeeded"):
        scene.add(argo_pod(name, "wf", f"wf.{node_name}"))
        scene.task_is("wf", task, "running")
        scene.end(name, phase)

    def set_status(**status):
        scene.merge(f"{WORKFLOWS}/wf", {"status": status})

    scene.add_nodes(node("only", 2))
    scene.admin.send("POST", WORKFLOWS, argo_workflow("odd", []) | {"status": {"phase": 1}})
    scene.admin.send("POST", WORKFLOWS, argo_workflow("wf", yaml.safe_load(TEMPLATES)))
    scene.start()
    play("split", "split(0)", "split")
    scene.task_is("wf", "each(1)", "ready")
    assert scene.tasks("wf")["join"].parents == ["each(0)", "each(1)", "maybe"]
    assert not list(scene.pool.assignments())  # their pods do not exist yet
    set_status(nodes={"1": {"name": "wf.maybe", "phase": "Skipped"}})
    scene.task_is("wf", "maybe", "skipped")
    play("x", "each(0:x)(0)", "each(0)", "Failed")
    scene.task_is("wf", "each(0)", "ready")
    play("y", "each(1:y)(0)", "each(1)")
    play("x-again", "each(0:x)(1)", "each(0)")
    play("join", "join(0)", "join")
    set_status(phase="Succeeded")
    scene.admin.send("POST", WORKFLOWS, argo_workflow("gone", yaml.safe_load(TEMPLATES)))
    scene.add(argo_pod("first", "gone", "gone.split(0)"))
    scene.end("first")
    scene.admin.send("DELETE", f"{WORKFLOWS}/gone")
    scene.until(lambda: scene.workflows("gone")[0].state != "running", "its end")
    assert scene.settle() == {"wf": "finished", "gone": "cancelled"}
    attempts = {id: (task.attempts, task.failures) for id, task in scene.tasks("wf").items()}
    assert attempts.pop("each(0)") == (2, 1)
    assert [attempts[id] for id in ("split", "each(1)", "join")] == [(1, 0)] * 3


def test_airflow_and_nextflow_pods_are_grouped(scene):
    def airflow(name, task, **more):
        run = {"dag_id": "etl", "run_id": "manual__2026-01-02T03:04:05+00:00", "task_id": task}
        return pod(name, notes=run | {"try_number": "1"} | more)

    def nextflow(name, task):
        labels = {"runName": "sad_curie", "processName": "ALIGN", "taskName": task}
        return pod(name, labels={f"nextflow.io/{key}": value for key, value in labels.items()})

    scene.add_nodes(node("only", 8))
    scene.add(airflow("a0", "load", map_index="0"), airflow("a1", "load", map_index="1"))
    scene.add(nextflow("n0", "ALIGN_1"), nextflow("n1", "ALIGN_2"))
    scene.start()
    scene.task_is("sad_curie", "ALIGN_2", "running")
    scene.add(nextflow("n2", "ALIGN_2"))
    scene.node_of("n2")
    scene.task_is("etl", "load(0)", "running")
    scene.end("a0", "Failed")
    scene.add(airflow("a2", "load", map_index="0", try_number="2"))
    scene.end("n1", "Failed")  # only after its retry was made
    for name in ("a2", "a1", "n0", "n2"):
        scene.end(name)
    assert scene.settle() == {"etl": "finished", "sad_curie": "finished"}
    [run] = scene.workflows("etl")
    assert run.id.startswith("work:airflow:etl:manual__2026-01-02T03:04:05+00:00@")
    assert sorted((task.id, task.type, task.attempts) for task in run.tasks) == [
        ("load(0)", "etl.load", 2),
        ("load(1)", "etl.load", 1),
    ]
    assert [task.type for task in scene.tasks("sad_curie").values()] == ["ALIGN"] * 3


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
        leader = scene.start_command()
        scene.task_is("w", "a", "running")
        standby = scene.start_command("--max-silence=1", "--node-start=0")
        scene.task_is("w", "b", "running")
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

        scene.add(step("w", "d", cpu=2))
        scene.until(scene.placeholders, "a placeholder, as the chart has them by default")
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


def test_an_observer_records_and_changes_nothing(scene, tmp_path):
    scene.add_nodes(node("fast", 1, FAST), node("roomy", 64))
    scene.add(step("w", "a", gates=()), pod("alone", gates=()), pod("held"))
    scene.add(pod("server", gates=(), nodeName="roomy", restartPolicy="Always"))
    observer = scene.start_command("--max-hold=0", f"--pool={scene.pool.id}", release="observing")
    task = scene.task_is("w", "a", "running")
    assert (task.machine, scene.pool.assignment(task.assignment).policy) == ("roomy", "observed")
    assert scene.pool.machine("roomy").occupied == {"cpu": 1}
    assert scene.pod("held").is_gated
    scene.delete("held")
    scene.end("w-a")
    scene.end("alone")
    assert scene.settle() == {"w": "finished", "alone": "finished", "held": "cancelled"}
    assert "WARNING" not in observer.output()
    (file := tmp_path / "pool.json").write_text(json.dumps(scene.pool.trace()))
    assert "slack" in CliRunner().invoke(app, ["compare", str(file), "--dispatch=hold"]).stdout


def test_the_policy_gates_and_release_all_lifts(scene):
    def made(manifest):
        scene.admin.send("POST", GATED_PODS, manifest)
        return scene.admin.get(f"{GATED_PODS}/{manifest['metadata']['name']}", Pod)

    assert made(pod("task", gates=["other.io/quota"])).is_gated
    assert len(made(pod("gated")).spec.scheduling_gates) == 1
    assert not made(pod("server", gates=(), restartPolicy="Always")).is_gated
    assert not made(pod("placed", gates=(), nodeName="somewhere")).is_gated
    scene.add(pod("elsewhere", gates=()), pod("by-template"))
    kubeconfig = f"--kubeconfig={scene.plane.folder / 'holding.kubeconfig'}"
    said = CliRunner().invoke(app, ["kubernetes", "--release-all", kubeconfig]).stdout
    assert said == "Pods released: 3\n"
    assert [g.name for each in scene.pods() for g in each.spec.scheduling_gates] == [
        "other.io/quota"
    ]


@pytest.mark.parametrize(
    ("release", "method", "path"),
    [
        ("observing", "PATCH", f"{PODS}/any"),
        ("observing", "POST", LEASES),
        ("holding", "PATCH", f"{PODS}/any/resize"),
        ("holding", "PUT", f"{LEASES}/another"),
        ("holding", "PATCH", "/api/v1/namespaces/default/pods/any"),
        ("holding", "DELETE", f"{PODS}/any"),
        ("holding", "POST", PODS),
        ("observing", "POST", PLACEHOLDERS),
        ("holding", "GET", "/api/v1/namespaces/flowtime/secrets"),
    ],
)
def test_the_chart_gives_no_more_rights(plane, release, method, path):
    with pytest.raises(ClusterError, match="forbidden"):
        plane.account(release).send(method, path)


def test_upgrades_keep_the_token_and_a_leader(plane):
    def after(*values):
        plane.install("spare", *values)
        secret = plane.admin.get("/api/v1/namespaces/flowtime/secrets/spare", dict)
        controller = plane.admin.get(f"{APPS}/deployments/spare-controller", dict)
        return secret["data"], controller["spec"]["strategy"]["type"]

    secret, _ = after()
    assert after("controller.observe=false") == (secret, "Recreate")
    assert after("controller.observe=false") == (secret, "RollingUpdate")
    assert after("redis.urlSecret=mine", "tokenSecret=mine") == (secret, "Recreate")
    sets = plane.admin.get(f"{APPS}/statefulsets", dict)["items"]
    assert "spare-redis" not in {each["metadata"]["name"] for each in sets}


def test_uninstalling_lifts_the_gates_and_deletes_the_placeholders_owner(
    scene, monkeypatch, tmp_path
):
    """Stands in for the kubelet, which gives the chart's Job its service account."""
    plane, jobs = scene.plane, "/apis/batch/v1/namespaces/flowtime/jobs"
    plane.install("leaving", "controller.observe=false", "controller.namespaces={work}")
    plane.wait_for_rights("leaving", verb="create", resource="pods", namespace="flowtime")
    scene.options.own_namespace, scene.options.max_placeholders = "flowtime", 1
    scene.options.placeholder_template = "leaving-placeholder"
    scene.add_nodes(node("only"))
    scene.add(step("w", "first", 3600), step("w", "held", 3000))
    scene.start("leaving")
    [placeholder] = scene.until(scene.placeholders, "a placeholder")
    [owner] = scene.admin.get(placeholder.path, dict)["metadata"]["ownerReferences"]
    assert owner["uid"].encode() in plane.admin.send("GET", "/api/v1/podtemplates")
    scene.stop()
    with ThreadPoolExecutor() as threads:
        uninstalling = threads.submit(helm, plane.kubeconfig, "uninstall", "leaving")
        [job] = scene.until(lambda: plane.admin.get(jobs, dict)["items"], "the Job")
        spec = job["spec"]["template"]["spec"]
        (token := tmp_path / "token").write_text(plane.token_of(spec["serviceAccountName"]))
        monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
        authority = str(plane.folder / "certificate.pem")
        monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", authority)
        address = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(plane.port),
        }
        runner, words = CliRunner(env=address | {"KUBECONFIG": None}), spec["containers"][0]["args"]
        scene.until(lambda: runner.invoke(app, words).exit_code == 0, "the Job to succeed")
        now = job["metadata"]["creationTimestamp"]
        met = [{"type": type, "status": "True"} for type in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": met}
        scene.merge(f"{jobs}/{job['metadata']['name']}/status", {"status": status})
    assert uninstalling.result().returncode == 0, uninstalling.result().stderr
    assert not scene.pod("w-held").is_gated
    roles = plane.admin.send("GET", "/apis/rbac.authorization.k8s.io/v1/roles")
    assert b"holding" in roles and b"leaving" not in roles
    owners = plane.admin.send("GET", "/api/v1/podtemplates")
    assert b"holding-placeholder" in owners and owner["uid"].encode() not in owners
