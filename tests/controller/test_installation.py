"""The chart on a real control plane: observing, its policy and rights, upgrades and removal."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kubernetes.config import incluster_config
from typer.testing import CliRunner

from flowtime_cli.main import app
from flowtime_controller.cluster import ClusterError
from flowtime_controller.objects import Pod
from tests.controller.conftest import GATED_PODS, LEASES, PLACEHOLDERS, PODS
from tests.controller.control_plane import Program, helm
from tests.controller.manifests import FAST, node, pod, step
from tests.operations.tools import tool

APPS = "/apis/apps/v1/namespaces/flowtime"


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


@pytest.fixture
def collector(plane):
    """The real garbage collector, which is installed beside the API server."""
    path = Path(tool("kube-apiserver")).resolve().with_name("kube-controller-manager")
    flags = ("--controllers=garbage-collector-controller", "--leader-elect=false")
    flags += (f"--kubeconfig={plane.kubeconfig}", "--secure-port=0", "--kube-api-qps=1000")
    with Program(tool(str(path)), *flags) as program:
        yield
        program.kill()


def test_uninstalling_lifts_the_gates_and_removes_the_placeholders(
    scene, collector, monkeypatch, tmp_path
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
    scene.until(scene.placeholders, "a placeholder")
    scene.stop()
    assert len(scene.placeholders()) == 1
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
    scene.until(lambda: not scene.placeholders(), "the garbage collector")
