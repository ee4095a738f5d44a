"""A real etcd, kube-apiserver and kube-scheduler on loopback, for tests and benchmarks."""

import json
import os
import secrets
import subprocess
import time
from contextlib import ExitStack

import yaml

from flowtime_controller.cluster import Cluster, ClusterError
from flowtime_controller.objects import Pod
from tests.controller import manifests, metrics_api
from tests.servers import FLOWTIME, _Process, free_port, wait_for
from tests.shared_data import ROOT

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "helm", "openssl")
CHART = ROOT / "deploy/helm/flowtime"
POOL = "kubernetes"  # the chart's

# Only its name matters: like Argo's own smaller definition, it keeps whatever it is given.
ARGO_DEFINITION = """
metadata: {name: workflows.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: Workflow, plural: workflows}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""
PACKING_PROFILE = """
plugins: {score: {disabled: [{name: NodeResourcesBalancedAllocation}]}}
pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]
"""


def own_environment():
    """Nothing in it can lead a program to another cluster or service."""
    others = ("KUBE", "HELM_", "FLOWTIME_", "ETCD_")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(others) and not name.lower().endswith("_proxy")
    }


class Program(_Process):
    def __init__(self, *words, ready=lambda: True, env=None):
        super().__init__()
        self.words, self.is_ready, self.env = [str(word) for word in words], ready, env or {}

    def command(self):
        return self.words

    def environment(self):
        return own_environment() | self.env


def write_kubeconfig(path, server, token, authority=None):
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return path


def helm(kubeconfig, *words):
    command = ["helm", f"--kubeconfig={kubeconfig}", "--namespace=flowtime", *words]
    environment = own_environment() | {"HOME": str(kubeconfig.parent)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


class Started(ExitStack):
    """Calls `_start` on entry. If that fails, it stops what had been started."""

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._start()
            on_failure.pop_all()
        return self


class ControlPlane(Started):
    """`admin` may do anything. By default kube-scheduler has next to no limit on its calls."""

    def __init__(self, folder, calls_a_second=2000, packs=False, is_thrifty=True):
        super().__init__()
        self.packs, self.is_thrifty, self.programs = packs, is_thrifty, {}
        self.folder, self.port, self.calls_a_second = folder, free_port(), calls_a_second

    def _run(self, program):
        if self.is_thrifty:  # a timing would not be true to life
            program.env = {"ETCD_UNSAFE_NO_FSYNC": "true", "GOGC": "400", "GOMAXPROCS": "1"}
        self.programs[program.words[0]] = self.enter_context(program)
        self.callback(program.kill)  # they would take many seconds to end in good order
        return program

    def _start(self):
        key, token = self.folder / "key.pem", secrets.token_hex(16)
        certificate = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test"
        files = ["-keyout", key, "-out", self.folder / "certificate.pem"]
        address = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            ["openssl", *certificate.split(), *address, *files], check=True, capture_output=True
        )
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self._kubeconfig("admin", token)
        self.admin = Cluster(str(self.kubeconfig))
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            Program(
                "etcd",
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            )
        )
        self._run(
            Program(
                "kube-apiserver",
                f"--etcd-servers={etcd}",
                f"--secure-port={self.port}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                f"--tls-cert-file={self.folder / 'certificate.pem'}",
                f"--tls-private-key-file={key}",
                f"--token-auth-file={self.folder / 'tokens.csv'}",
                "--authorization-mode=RBAC",
                f"--service-account-key-file={key}",
                f"--service-account-signing-key-file={key}",
                "--service-account-issuer=flowtime-tests",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
                ready=lambda: self._answers("/readyz"),
            )
        )
        self._start_scheduler()
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        for definition in (metrics_api.DEFINITION, ARGO_DEFINITION):
            self.admin.send("POST", definitions, yaml.safe_load(definition))
        wait_for(lambda: self._answers("/apis/argoproj.io/v1alpha1/workflows"), "Argo's kind")

    def _start_scheduler(self):
        limits = {"qps": self.calls_a_second, "burst": 2 * self.calls_a_second}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), **limits},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,  # the shortest allowed
        }
        if self.packs:
            config["profiles"] = [yaml.safe_load(PACKING_PROFILE)]
        (file := self.folder / "scheduler.json").write_text(json.dumps(config))
        self._run(Program("kube-scheduler", f"--config={file}", "--secure-port=0"))

    def _answers(self, path):
        try:
            return self.admin.send("GET", path)
        except ClusterError:
            time.sleep(0.1)  # asking too often slows its start
            return False

    def _kubeconfig(self, name, token):
        server, authority = f"https://127.0.0.1:{self.port}", self.folder / "certificate.pem"
        return write_kubeconfig(self.folder / f"{name}.kubeconfig", server, token, authority)

    def add_namespace(self, name):
        self.admin.send("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def install(self, release, *values):
        """The chart's objects are only stored: nothing here makes a Deployment's pods."""
        settings = [f"--set={value}" for value in values]
        words = ("upgrade", "--install", "--create-namespace", release, CHART, *settings)
        done = helm(self.kubeconfig, *words)
        assert done.returncode == 0, done.stderr
        self._kubeconfig(release, self.token_of(f"{release}-controller"))

    def token_of(self, account):
        path = f"/api/v1/namespaces/flowtime/serviceaccounts/{account}/token"
        granted = json.loads(self.admin.send("POST", path, {"spec": {"audiences": []}}))
        return granted["status"]["token"]

    def account(self, release):
        """With the rights that the chart gives its controller."""
        return Cluster(str(self.folder / f"{release}.kubeconfig"))

    def wait_for_rights(self, release, **right):
        """The API server learns of a new role a moment after it is stored."""
        path, asker = (
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            self.account(release),
        )

        def is_allowed(wanted):
            reply = asker.send("POST", path, {"spec": {"resourceAttributes": wanted}})
            return json.loads(reply)["status"]["allowed"]

        wait_for(lambda: is_allowed({"verb": "list", "resource": "nodes"}), "the cluster's role")
        wait_for(lambda: is_allowed(right), right)

    def add_nodes(self, *nodes):
        """Returns once kube-scheduler knows them, or it might pass a nomination over."""
        mark, pods = {"newest": secrets.token_hex(8)}, "/api/v1/namespaces/default/pods"
        nodes[-1]["metadata"]["labels"] = nodes[-1]["metadata"]["labels"] | mark
        for node in nodes:
            self.admin.send("POST", "/api/v1/nodes", node)
        anywhere = {"nodeSelector": mark, "tolerations": [{"operator": "Exists"}]}
        self.admin.send("POST", pods, manifests.pod("probe", 0, gates=(), **anywhere))
        wait_for(lambda: self.admin.get(f"{pods}/probe", Pod).spec.node_name, "kube-scheduler")
        self.admin.send("DELETE", f"{pods}/probe", {"gracePeriodSeconds": 0})

    def controller(self, release, url, *flags):
        """`flowtime kubernetes`, with the arguments and the rights that the chart gives it."""
        path = f"/apis/apps/v1/namespaces/flowtime/deployments/{release}-controller"
        [container] = self.admin.get(path, dict)["spec"]["template"]["spec"]["containers"]
        port = free_port()
        program = Program(
            *FLOWTIME,
            *container["args"],
            f"--kubeconfig={self.folder / release}.kubeconfig",
            f"--url={url}",
            f"--health-port={port}",
            "--lease=999",  # so that a slow machine does not lose it
            *flags,
        )
        program.port = port
        return program
