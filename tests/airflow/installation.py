"""A real Airflow with SQLite and the KubernetesExecutor, from an environment of its own."""

import json
import secrets
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.airflow.kubelet import Kubelet
from tests.controller.conftest import PODS
from tests.controller.control_plane import Program, Started, own_environment, write_kubeconfig
from tests.servers import free_port
from tests.shared_data import ROOT

DAGS = (ROOT / "examples/airflow/word_count.py", Path(__file__).with_name("dags.py"))
WORKER = {"name": "base", "image": "none", "resources": {"requests": {"cpu": "1"}}}
TEMPLATE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "worker"},
    "spec": {"restartPolicy": "Never", "containers": [WORKER]},
}


def kill_tree(program):
    """The executor would take half a minute to end in good order."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(program.process.pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Airflow(Started):
    """Only its scheduler gets `plugin_settings`: workers are told nothing of Flowtime."""

    def __init__(self, venv, folder, plane, plugin_settings):
        super().__init__()
        self.venv, self.folder, self.plane = venv, folder, plane
        self.plugin_settings = plugin_settings
        url = f"http://127.0.0.1:{(port := free_port())}"
        self.http = httpx.Client(base_url=f"{url}/api/v2", timeout=60, trust_env=False)
        settings = {
            "core__executor": "KubernetesExecutor",
            "core__load_examples": False,
            "core__dags_are_paused_at_creation": False,
            "core__simple_auth_manager_all_admins": True,
            "core__execution_api_server_url": f"{url}/execution/",
            "api__host": "127.0.0.1",
            "api__port": port,
            "api__base_url": url,
            "api_auth__jwt_secret": secrets.token_hex(32),
            "workers__execution_api_timeout": 120,  # A loaded machine may take that long.
            "core__dagbag_import_timeout": 120,
            "scheduler__scheduler_idle_sleep_time": 0.5,
            "kubernetes_executor__in_cluster": False,
            "kubernetes_executor__config_file": folder / "kubeconfig",
            "kubernetes_executor__namespace": "work",
            "kubernetes_executor__pod_template_file": folder / "template.json",
        }
        inherited = {k: v for k, v in own_environment().items() if not k.startswith(("AIR", "PY"))}
        self.environment = inherited | {
            f"AIRFLOW__{k.upper()}": str(v) for k, v in settings.items()
        }
        self.environment |= {"AIRFLOW_HOME": str(folder), "PATH": f"{venv}/bin:/usr/bin:/bin"}

    def _start(self):
        self.enter_context(self.http)
        self._grant_rights()
        (self.folder / "template.json").write_text(json.dumps(TEMPLATE))
        for name in ("dags", "pods"):
            (self.folder / name).mkdir()
        for file in DAGS:
            shutil.copy(file, self.folder / "dags")
        self._command("db", "migrate")
        api = self._serve("api-server")
        self._command("dags", "reserialize")
        self.scheduler = self._serve("scheduler", "--skip-serve-logs", **self.plugin_settings)
        self.kubelet = Kubelet(self.plane.admin, PODS, self.folder / "pods", self.environment)
        self.enter_context(self.kubelet)
        api.is_ready = self._log_in
        api.wait_until_ready()

    def _grant_rights(self):
        """Give the scheduler the rights to pods that Airflow's own chart gives it."""
        send, rbac = self.plane.admin.send, "/apis/rbac.authorization.k8s.io/v1/namespaces/work"
        name = {"metadata": {"name": "airflow"}}
        verbs = ["create", "list", "get", "patch", "watch", "delete"]
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]
        account = {"kind": "ServiceAccount", "name": "airflow", "namespace": "flowtime"}
        binding = {"roleRef": {"kind": "Role", "name": "airflow"}, "subjects": [account]}
        send("POST", "/api/v1/namespaces/flowtime/serviceaccounts", name)
        send("POST", f"{rbac}/roles", name | {"rules": rules})
        send("POST", f"{rbac}/rolebindings", name | binding)
        server, token = f"https://127.0.0.1:{self.plane.port}", self.plane.token_of("airflow")
        authority = self.plane.folder / "certificate.pem"
        write_kubeconfig(self.folder / "kubeconfig", server, token, authority)

    def _command(self, *words):
        command = [self.venv / "bin/airflow", *words]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def _serve(self, *words, **variables):
        program = Program(self.venv / "bin/airflow", *words)
        program.environment = lambda: self.environment | variables
        self.enter_context(program)
        self.callback(shutil.copy, program.folder / "output.log", self.folder / f"{words[0]}.log")
        self.callback(kill_tree, program)
        return program

    def _log_in(self):
        try:
            reply = self.http.get(self.http.base_url.join("/auth/token"))
        except httpx.TransportError:
            return False
        self.http.headers["Authorization"] = f"Bearer {reply.json()['access_token']}"
        return True

    def call(self, method, path, **body):
        reply = self.http.request(method, path, json=body or None)
        assert reply.is_success, reply.text
        return reply.json()

    def trigger(self, dag, run):
        self.call("POST", f"/dags/{dag}/dagRuns", dag_run_id=run, logical_date=None)

    def state(self, dag, run):
        return self.call("GET", f"/dags/{dag}/dagRuns/{run}")["state"]

    def tasks(self, dag, run):
        """Each task instance's state and number of tries, by the name that Flowtime gives it."""
        found = self.call("GET", f"/dags/{dag}/dagRuns/{run}/taskInstances")["task_instances"]
        return {
            one["task_id"] + (f"({one['map_index']})" if one["map_index"] >= 0 else ""): (
                one["state"],
                one["try_number"],
            )
            for one in found
        }
