import json
import logging
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from flowtime_client import Client
from flowtime_controller import controller, holds, runs
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options
from tests.controller import manifests
from tests.controller.autoscaler import Autoscaler
from tests.controller.control_plane import PROGRAMS, ControlPlane
from tests.operations.tools import tool
from tests.servers import wait_for

PODS = "/api/v1/namespaces/work/pods"
GATED_PODS = "/api/v1/namespaces/auto/pods"  # by the chart's policy
PLACEHOLDERS = "/api/v1/namespaces/flowtime/pods"
WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/work/workflows"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/flowtime/leases"
PRIORITIES = {
    "high": {"value": 1000},
    "polite": {"value": 1000, "preemptionPolicy": "Never"},
    "headroom": {"value": -10},
}
TIMERS = ("max_hold", "max_silence", "linger", "audit_every", "refused_wait", "ignored_wait")


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    for program in PROGRAMS:
        tool(program)
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        for name in ("work", "auto"):
            plane.add_namespace(name)
        for name, fields in PRIORITIES.items():
            classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
            plane.admin.send("POST", classes, {"metadata": {"name": name}, **fields})
        holding = ["controller.observe=false", "controller.namespaces={work,auto}"]
        plane.install("holding", *holding, "gate.namespaces={auto}")
        plane.install("observing")
        plane.wait_for_rights("holding", verb="patch", resource="pods", namespace="work")
        plane.wait_for_rights("observing", verb="list", group="argoproj.io", resource="workflows")
        trial = ("POST", f"{GATED_PODS}?dryRun=All", manifests.pod("trial", gates=()))
        wait_for(lambda: "schedulingGates" in json.loads(plane.admin.send(*trial))["spec"], "gates")
        yield plane


class Scene(ExitStack):
    """One test's cluster and pool. It stands in for the engine and for the kubelet.

    No timer runs out until the test sets it to 0, so a slow machine changes nothing.
    """

    def __init__(self, plane, url, pool_name, caplog):
        super().__init__()
        self.plane, self.admin, self.url, self.caplog = plane, plane.admin, url, caplog
        self.add_nodes = plane.add_nodes
        self.pool = self.enter_context(Client(url)).pool(pool_name)
        self.pool.configure(policy="slack")
        self.options = Options(["work"], False, tick=0.1, **dict.fromkeys(TIMERS, 1e6))
        self.options.max_placeholders = 0
        self.programs, self.running = [], ExitStack()
        caplog.set_level(logging.INFO, "flowtime_controller")
        self.callback(self.clear)
        self.callback(self.stop)

    def start(self, release="holding"):
        started = controller.Controller(self.plane.account(release), self.pool, self.options)
        self.running.enter_context(started)
        return started

    def start_command(self, *flags, release="holding"):
        self.programs.append(self.plane.controller(release, self.url, "--linger=0", *flags))
        return self.running.enter_context(self.programs[-1])

    def stop(self):
        """A process would exit, but here a slow round would go on into the test's next step."""
        with patch.object(controller, "_LONGEST_STOP", 120):
            self.running.close()

    def log(self):
        return "\n".join([self.caplog.text, *(each.output() for each in self.programs)])

    def until(self, condition, what):
        try:
            return wait_for(lambda: condition() or time.sleep(0.02), what)
        except TimeoutError as error:
            pytest.fail(f"{error}\n{self.log()}")

    def add(self, *pods):
        for pod in pods:
            self.admin.send("POST", PODS, pod)

    def pod(self, name):
        return self.admin.get(f"{PODS}/{name}", Pod)

    def pods(self):
        pods = self.admin.list_all("/api/v1/pods", Pod)[0]
        return [pod for pod in pods if pod.metadata.namespace != "flowtime"]

    def placeholders(self):
        return self.admin.list_all(PLACEHOLDERS, Pod)[0]

    def node_of(self, name):
        return self.until(lambda: self.pod(name).spec.node_name, f"{name} to be bound")

    def is_released(self, name):
        return self.until(lambda: not self.pod(name).is_gated, f"{name}'s gate to go")

    def end(self, name, phase="Succeeded", **status):
        node = self.node_of(name)
        self.admin.patch(f"{PODS}/{name}/status", {"status": {"phase": phase, **status}})
        return node

    def delete(self, name):
        self.admin.send("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})

    def merge(self, path, change):
        self.admin.send("PATCH", path, change, "application/merge-patch+json")

    def workflows(self, name):
        return [self.pool.workflow(w.id) for w in self.pool.workflows() if f":{name}" in w.id]

    def tasks(self, workflow):
        return {task.id: task for found in self.workflows(workflow) for task in found.tasks}

    def task_is(self, workflow, id, state, **fields):
        def reached():
            task, wanted = self.tasks(workflow).get(id), fields | {"state": state}
            return task and all(getattr(task, name) == wanted[name] for name in wanted) and task

        return self.until(reached, f"{workflow}'s {id} to be {state}")

    def settle(self):
        """Nothing is left gated or held. Gives the workflows' states, by name."""
        self.options.linger = 0
        self.until(lambda: not list(self.pool.workflows(state="running")), "the workflows' ends")
        assert not [pod.name for pod in self.pods() if pod.is_gated]
        assert not list(self.pool.assignments())
        assert "Traceback" not in self.log()
        own = (each for each in self.pool.workflows() if "@" in each.id)
        return {w.id.split(":")[2].split("@")[0]: w.state for w in own}

    def clear(self):
        for path in (PODS, GATED_PODS, PLACEHOLDERS, WORKFLOWS, LEASES, "/api/v1/nodes"):
            self.admin.send("DELETE", path, {"gracePeriodSeconds": 0})


@pytest.fixture
def clock(monkeypatch):
    """Its `ahead` is added to the time by which pods are held, and idle workflows end."""
    clock = SimpleNamespace(ahead=0)
    clock.time = lambda: time.time() + clock.ahead
    clock.monotonic = lambda: time.monotonic() + clock.ahead
    for module in (holds, runs):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def scene(plane, api_server, pool_name, caplog):
    with Scene(plane, api_server.url, pool_name, caplog) as scene:
        yield scene


@pytest.fixture
def scaler(scene):
    scene.options.own_namespace, scene.options.max_placeholders = "flowtime", 100
    scene.options.placeholder_template = "holding-placeholder"
    return Autoscaler(scene.admin, cpu=2)
