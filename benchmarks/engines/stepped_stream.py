"""Stand-ins for a workflow engine and the kubelets, which play a stream on a stepped cluster."""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.engines.stepped_cluster import MADE_AT, settle
from flowtime_controller.needs import requests_of, thousandths
from flowtime_controller.objects import GATE
from tests.controller import manifests, metrics_api

PODS = "/api/v1/namespaces/work/pods"
WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/work/workflows"
STEP = 10  # the seconds between an autoscaler's scans, and between Argo's looks at a workflow
SHORTEST_SAMPLED = 30  # metrics-server needs two scrapes of a pod, 15 s apart
EVICTED = {
    "phase": "Failed",
    "reason": "Evicted",
    "message": "The node was low on resource: memory.",
}


def box(task):
    """As Nextflow writes it: memory has a limit, and cores have none."""
    container = manifests.container(cpu=task.resources["cpu"], memory=task.resources["memory"])
    container["resources"]["limits"] = {"memory": str(task.resources["memory"])}
    return container


@dataclass
class Attempt:
    run: "Run"
    task: object
    left: float  # seconds of its runtime
    made_at: float
    pod: object = None  # once it is bound
    started_at: float = 0.0
    pace: float = 1.0

    def used(self, name):
        """Use above the request counts as the request, as in the simulator."""
        return min((self.task.used or {}).get(name, math.inf), self.task.resources[name])

    def booked(self, name):
        return requests_of(self.pod)[name] / 1000


class Run:
    def __init__(self, name, at, workflow):
        self.name, self.at, self.type = name, at, min(workflow.types)
        self.tasks = {task.id: task for task in workflow.task_specs()}
        self.waits = {id: set(task.parents) for id, task in self.tasks.items()}
        self.left, self.ended_at = len(self.tasks), None

    def take_ready(self):
        ready = [id for id, parents in self.waits.items() if not parents]
        for id in ready:
            del self.waits[id]
        return [self.tasks[id] for id in ready]

    def finish(self, task, now):
        self.left, self.ended_at = self.left - 1, now
        for parents in self.waits.values():
            parents.discard(task.id)


class Stream:
    """With `has_graph` a run is an Argo Workflow that gives runtimes. Otherwise it is only pods."""

    def __init__(self, admin, scheduler, arrivals, *, is_held, has_graph):
        self.admin, self.clock, self.scheduler = admin, admin.clock, scheduler
        self.gates, self.has_graph = (GATE,) * is_held, has_graph
        first = min(at for at, _ in arrivals)
        self.runs = [Run(f"w{n}", at - first, each) for n, (at, each) in enumerate(arrivals)]
        self.attempts, self.made, self.evictions = {}, 0, 0
        self._coming, self._threads, self._writes = list(self.runs), ThreadPoolExecutor(4), []

    def play(self, autoscaler, max_hold):
        """Give each run's flowtime."""
        while any(run.left for run in self.runs):
            now = self.clock.now
            if autoscaler:
                autoscaler.join(now)
            self._end_due()
            while self._coming and self._coming[0].at <= now:
                self._begin(self._coming.pop(0))
            while True:
                for write in self._writes:
                    write.result()
                self._writes.clear()
                settle(self.scheduler, self.clock)
                if not self._share_nodes():
                    break
            if autoscaler:
                autoscaler.scan(now, self.scheduler.pods.all(), self.scheduler.nodes.all())
            self._advance(autoscaler, max_hold)
        return [run.ended_at - run.at for run in self.runs]

    def _advance(self, autoscaler, max_hold):
        now, running = self.clock.now, [each for each in self.attempts.values() if each.pod]
        times = [now + each.left / each.pace for each in running]
        times += [run.at for run in self._coming[:1]]
        waiting = [each for each in self.attempts.values() if not each.pod]
        times += [
            at for each in waiting if self.gates and (at := each.made_at + max_hold + 1) > now
        ]
        if autoscaler:
            is_foreseeing = self.has_graph and self.gates and running
            times.append(now if waiting or is_foreseeing else autoscaler.next_change())
        if any(run.left for run in self.runs):
            self.clock.now = max(now + STEP, math.ceil(min(times) / STEP - 1e-9) * STEP)
        for each in running:
            each.left -= (self.clock.now - now) * each.pace

    def _write(self, job, *arguments):
        self._writes.append(self._threads.submit(job, *arguments))

    def _notes(self, task):
        runtime = {"flowtime.io/runtime": str(task.runtime)} if self.has_graph else {}
        return {"flowtime.io/type": task.type} | runtime

    def _begin(self, run):
        if self.has_graph and self.gates:
            tasks = run.tasks.values()
            calls = [{"name": t.id, "template": t.id, "dependencies": t.parents} for t in tasks]
            templates = [
                {"name": t.id, "metadata": {"annotations": self._notes(t)}, "container": box(t)}
                for t in tasks
            ]
            templates.append({"name": "main", "dag": {"tasks": calls}})
            self.admin.send("POST", WORKFLOWS, manifests.argo_workflow(run.name, templates))
        for task in run.take_ready():
            self._make(run, task)

    def _make(self, run, task):
        self.made += 1
        name, options = f"p{self.made}", {"gates": self.gates, "containers": [box(task)]}
        if self.has_graph:
            pod = manifests.argo_pod(name, run.name, f"{run.name}.{task.id}", **options)
        else:
            notes = {"flowtime.io/task": task.id, "flowtime.io/workflow-type": run.type}
            labels = {"flowtime.io/workflow": run.name}
            pod = manifests.pod(name, labels=labels, notes=notes, **options)
        pod["metadata"]["annotations"] |= self._notes(task) | {MADE_AT: str(self.clock.now)}
        self.attempts[name] = Attempt(run, task, task.runtime, self.clock.now)
        self._write(self.admin.send, "POST", PODS, pod)

    def _end_due(self):
        now = self.clock.now
        due = {name: each for name, each in self.attempts.items() if each.pod and each.left < 1e-6}
        self.clock.samples = []
        for name, each in due.items():
            if each.task.used and (seconds := now - each.started_at) >= SHORTEST_SAMPLED:
                cores = each.used("cpu") * min(each.task.runtime / (seconds - STEP), 1)
                use = metrics_api.sample(name, now, seconds, cores, each.used("memory"))
                self.clock.samples.append(use)
        if self.clock.samples:
            self.scheduler.sample()
        for name, each in due.items():
            del self.attempts[name]
            self._write(
                self.admin.patch, f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}}
            )
            each.run.finish(each.task, now)
        for write in self._writes:  # an engine makes a pod only once its parents have ended
            write.result()
        for run in {each.run.name: each.run for each in due.values()}.values():
            for task in run.take_ready():
                self._make(run, task)
            if not run.left and self.has_graph and self.gates:
                ended, merge = {"status": {"phase": "Succeeded"}}, "application/merge-patch+json"
                self.admin.send("PATCH", f"{WORKFLOWS}/{run.name}", ended, merge)

    def _share_nodes(self):
        """Start the bound pods, and share each node as a kubelet does. Gives whether it evicted."""
        by_node, evictions = defaultdict(dict), self.evictions
        for pod in self.scheduler.pods.all():
            if pod.spec.node_name and (each := self.attempts.get(pod.metadata.name)):
                if not each.pod:
                    each.pod, each.started_at = pod, self.clock.now
                by_node[pod.spec.node_name][pod.metadata.name] = each
        for node in self.scheduler.nodes.all():
            here, room = by_node[node.metadata.name], thousandths(node.status.allocatable)
            if sum(each.used("memory") for each in here.values()) > room["memory"] / 1000:
                name = max(here, key=lambda n: here[n].used("memory") - here[n].booked("memory"))
                self.admin.patch(f"{PODS}/{name}/status", {"status": EVICTED})
                self._make(here[name].run, self.attempts.pop(name).task)
                self.evictions += 1
            _share_cores(here.values(), room["cpu"] / 1000)
        return self.evictions > evictions


def _share_cores(attempts, cores):
    """Each has the cores that it booked. Those that use more share what is left."""
    wanted = [each.used("cpu") for each in attempts]
    sure = wanted
    if sum(wanted) > cores:
        sure = [min(each.used("cpu"), each.booked("cpu")) for each in attempts]
    lacking = sum(wanted) - sum(sure)
    share = (cores - sum(sure)) / lacking if lacking else 1
    for each, least, most in zip(attempts, sure, wanted, strict=True):
        each.pace = (least + share * (most - least)) / most if most else 1
