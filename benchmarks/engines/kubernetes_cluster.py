"""Flowtime beside kube-scheduler alone, on a real control plane with no kubelet.

    python -m benchmarks.engines.kubernetes_cluster [stream] [delay] [rate]

Each measurement has a new control plane. The stream is the start of a reference trace, and this
script is its engine and its kubelet: it makes a pod when its parents have ended, and ends it once
it has been bound for its runtime over its node's speed. Flowtimes are given in the trace's seconds,
so a real delay counts `--speed-up` times.
"""

import argparse
import queue
import statistics
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.processes import processor_seconds
from flowtime_client import Client
from flowtime_controller.objects import GATE, Pod
from flowtime_controller.watch import Watch
from flowtime_core.records.amounts import write_amounts
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_planner.policy import BASELINES, RULES
from flowtime_simulator.simulation import simulate
from tests.controller import manifests
from tests.controller.control_plane import POOL, ControlPlane
from tests.servers import ApiServer, RedisServer, wait_for
from tests.shared_data import SHARED

checks = Checks("engines.kubernetes_cluster")

PODS = "/api/v1/namespaces/work/pods"
WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/work/workflows"
DATA = SHARED / "clusters"
WAYS = {"alone": "kube-scheduler alone", "known": "Graph known", "unknown": "Graph unknown"}
LINGER = 120  # the controller's default


class Bench:
    def __init__(self, admin):
        self.admin, self.gates, self.pool = admin, (), None
        self.programs = {}  # by name
        self.threads = ThreadPoolExecutor(16)
        self._on_bound = {}  # by pod's name
        self._wake = threading.Event()
        self.watch = Watch(admin, PODS, Pod, self._wake)
        self.watch.start()
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self):
        while self._wake.wait():
            self._wake.clear()
            for pod, _ in self.watch.take():
                if pod.spec.node_name and (tell := self._on_bound.pop(pod.metadata.name, None)):
                    tell(pod.spec.node_name)

    def make(self, pod, on_bound):
        self._on_bound[pod["metadata"]["name"]] = on_bound
        self.admin.send("POST", PODS, pod)

    def bind(self, count):
        """The seconds from making `count` pods at once, in workflows of 50, until all are bound."""
        run, bound = uuid.uuid4().hex[:8], threading.Semaphore(0)
        pods = [
            manifests.step(f"w{run}-{n // 50}", f"t{n}", gates=self.gates) for n in range(count)
        ]
        began = time.monotonic()
        list(self.threads.map(lambda pod: self.make(pod, lambda _: bound.release()), pods))
        if not all(bound.acquire(timeout=120) for _ in pods):
            sys.exit("a pod was never bound")
        return time.monotonic() - began

    def processor_seconds(self):
        return Counter({name: processor_seconds(each) for name, each in self.programs.items()})

    def warm_up(self):
        """Opens the connections, and loads the planner."""
        self.bind(32)
        self.admin.send("DELETE", PODS, {"gracePeriodSeconds": 0})
        wait_for(lambda: not (self.pool and list(self.pool.assignments())), "an empty pool")

    def deciders(self):
        """Who chose the node of each pod that ran to its end."""
        workflows = (self.pool.workflow(each.id) for each in self.pool.workflows())
        ended = [task for each in workflows for task in each.tasks if task.state == "finished"]
        return Counter(
            self.pool.assignment(task.assignment).policy if task.assignment else "observed"
            for task in ended
        )


@contextmanager
def cluster(nodes, policy, *flags, calls_a_second=2000):
    """With no policy, kube-scheduler is alone."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plane = stack.enter_context(ControlPlane(folder, calls_a_second, is_thrifty=False))
        plane.add_namespace("work")
        plane.add_nodes(*nodes)
        bench = Bench(plane.admin)
        bench.programs |= plane.programs
        stack.callback(bench.watch.stop)
        if policy:
            plane.install("holding", "controller.observe=false")
            plane.wait_for_rights("holding", verb="patch", resource="pods")
            redis = stack.enter_context(RedisServer())
            api = stack.enter_context(ApiServer(redis.url))
            bench.gates, bench.pool = (GATE,), stack.enter_context(Client(api.url)).pool(POOL)
            bench.pool.configure(policy=policy, learning=False)
            controller = stack.enter_context(plane.controller("holding", api.url, *flags))
            bench.programs |= {"controller": controller, "Flowtime": api, "Redis": redis}
            wait_for(lambda: bench.pool.status().counts.machines == len(nodes), "the machines")
        bench.warm_up()
        yield bench
        if policy and ("has not answered" in (said := controller.output()) or "WARNING" in said):
            sys.exit(f"the controller was in trouble:\n{said}")


class Play:
    """One workflow. With its graph it looks like Argo's, and without, its pods name no parents."""

    def __init__(self, bench, workflow, speeds, speed_up, has_graph):
        self.bench, self.tasks, self.speeds = bench, workflow.task_specs(), speeds
        self.speed_up, self.has_graph = speed_up, has_graph
        self.name, self.lock = f"w{uuid.uuid4().hex[:8]}", threading.Lock()
        self.type = min(workflow.types)  # the same for each run of one pipeline
        self.waits = {task.id: set(task.parents) for task in self.tasks}
        self.left, self.outcome = len(self.tasks), queue.Queue()

    def after(self, seconds, job, *arguments):
        def attempt():
            try:
                job(*arguments)
            except Exception as error:
                self.outcome.put(error)

        timer = threading.Timer(seconds, attempt)
        timer.daemon = True
        timer.start()

    def ended_at(self):
        if isinstance(outcome := self.outcome.get(timeout=3600), Exception):
            raise outcome
        return outcome

    def start(self):
        if self.has_graph:
            calls = [
                {"name": t.id, "template": t.id, "dependencies": t.parents} for t in self.tasks
            ]
            templates = [
                {"name": t.id, "metadata": {"annotations": self.notes(t)}, "container": box(t)}
                for t in self.tasks
            ]
            main = {"name": "main", "dag": {"tasks": calls}}
            workflow = manifests.argo_workflow(self.name, [main, *templates])
            self.bench.admin.send("POST", WORKFLOWS, workflow)
        self.make_ready()

    def notes(self, task):
        runtime = f"{task.runtime / self.speed_up:.6f}"
        return {"flowtime.io/runtime": runtime, "flowtime.io/type": task.type}

    def make_ready(self):
        with self.lock:
            ready = [task for task in self.tasks if self.waits.get(task.id) == set()]
            for task in ready:
                del self.waits[task.id]
        for task in ready:
            options = {"gates": self.bench.gates, "containers": [box(task)]}
            if self.has_graph:
                names = (f"{self.name}-{task.id}", self.name, f"{self.name}.{task.id}")
                pod = manifests.argo_pod(*names, **options)
            else:
                pod = manifests.step(self.name, task.id, **options)
                pod["metadata"]["annotations"]["flowtime.io/workflow-type"] = self.type
            pod["metadata"]["annotations"] |= self.notes(task)
            self.bench.make(pod, partial(self.run, task))

    def run(self, task, node):
        self.after(task.runtime / self.speeds[node] / self.speed_up, self.end, task)

    def end(self, task):
        succeeded = {"status": {"phase": "Succeeded"}}
        self.bench.admin.patch(f"{PODS}/{self.name}-{task.id}/status", succeeded)
        with self.lock:
            self.left -= 1
            is_last = not self.left
            for parents in self.waits.values():
                parents.discard(task.id)
        self.make_ready()
        if is_last:
            ended_at = time.monotonic()
            if self.has_graph:
                path = f"{WORKFLOWS}/{self.name}"
                self.bench.admin.send("PATCH", path, succeeded, "application/merge-patch+json")
            self.outcome.put(ended_at)


def as_requests(amounts):
    names = {"gpu": "example.com/gpu"}
    return {names.get(name, name): str(amount) for name, amount in amounts.items()}


def box(task):
    return manifests.container(**as_requests(task.resources))


def node_of(machine):
    room = as_requests(write_amounts(machine.capacity))
    labels = {"flowtime.io/speed": str(machine.speed)}
    return manifests.node(machine.id, labels=labels, allocatable=room)


def play(bench, stream, fleet, speed_up, has_graph):
    """Each workflow's flowtime."""
    speeds = {machine.id: machine.speed for machine in fleet}
    plays = [(at, Play(bench, workflow, speeds, speed_up, has_graph)) for at, workflow in stream]
    began = time.monotonic() - min(at for at, _ in plays) / speed_up
    for at, each in plays:
        each.after(began + at / speed_up - time.monotonic(), each.start)
    return [(each.ended_at() - began) * speed_up - at for at, each in plays]


def measure_stream(options):
    stream = read_trace(DATA / "traces" / options.trace)[: options.workflows]
    fleet, speed_up = read_fleet(str(DATA / options.fleet)), options.speed_up
    pods = sum(len(workflow.ids) for _, workflow in stream)
    print(f"{len(stream)} workflows, {pods} pods, {len(fleet)} nodes, {speed_up:g} times as fast")
    for name in ("kube", "slack"):
        result = simulate(stream, fleet, (RULES | BASELINES)[name], "hold")
        print(
            f"Simulated `{name}`: mean {result.mean_flowtime:.0f} s, "
            f"worst {result.percentile(100):.0f} s, lower bound {result.lower_bound:.0f} s"
        )
    flags = (f"--max-hold={options.max_hold / speed_up}", f"--linger={LINGER / speed_up}")
    flags += ("--max-placeholders=0",)
    means = {}
    for way in options.ways:
        policy = None if way == "alone" else options.policy
        with cluster(list(map(node_of, fleet)), policy, *flags) as bench:
            flowtimes = play(bench, stream, fleet, speed_up, way == "known")
            means[way] = statistics.fmean(flowtimes)
            line = f"{WAYS[way]}: mean {means[way]:.0f} s, worst {max(flowtimes):.0f} s"
            if policy and "alone" in means:
                gap = means[way] / means["alone"] - 1
                checks.hold(f"gap to kube-scheduler, graph {way}", gap)
                line += f", mean {gap:+.1%}"
            if policy:
                wait_for(lambda: not list(bench.pool.assignments()), "the last reports")
                line += f"; pods by who chose their node: {dict(bench.deciders())}"
            print(line, flush=True)


def measure_delay(options):
    delays = []
    for policy in (None, options.policy):
        with cluster([manifests.node(f"n{n}", 16) for n in range(14)], policy) as bench:
            delays.append(statistics.median(time.sleep(0.05) or bench.bind(1) for _ in range(51)))
    alone, both = (1000 * delay for delay in delays)
    print(f"A lone pod is bound in {alone:.0f} ms alone, {both:.0f} ms with Flowtime", flush=True)
    checks.hold("added delay, ms", both - alone)


def measure_rate(options):
    for limit in options.limits:
        rates = []
        for policy in (None, options.policy):
            nodes = [manifests.node(f"n{n}", 16) for n in range(options.nodes)]
            with cluster(nodes, policy, calls_a_second=limit) as bench:
                before = bench.processor_seconds()
                rates.append(options.pods / bench.bind(options.pods))
                spent = (bench.processor_seconds() - before).items()
                each = [f"{name} {1000 * seconds / options.pods:.2f}" for name, seconds in spent]
                print(f"Milliseconds of CPU for each pod: {', '.join(each)}", flush=True)
        alone, both = rates
        print(
            f"{options.pods} pods, {options.nodes} nodes, a limit of {limit} calls a second: "
            f"{alone:.0f} pods a second alone, {both:.0f} with Flowtime ({both / alone:.0%})",
            flush=True,
        )
        checks.hold(f"share of kube-scheduler's rate at a limit of {limit}", both / alone)


PARTS = {"stream": measure_stream, "delay": measure_delay, "rate": measure_rate}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--policy", default="actor")
    parser.add_argument("--trace", default="mixed-0.6.csv")
    parser.add_argument("--fleet", default="mixed.csv")
    parser.add_argument("--workflows", type=int, default=16)
    parser.add_argument("--speed-up", type=float, default=15)
    parser.add_argument("--max-hold", type=float, default=540, help="in the trace's seconds")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument(
        "--limits",
        nargs="+",
        type=int,
        default=[50, 2000],
        help="on kube-scheduler's calls a second: its default, and next to none",
    )
    options = checks.parse(parser, "parts", "ways")
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    require_reference_data()
    for part in options.parts or PARTS:
        PARTS[part](options)
    checks.finish()


if __name__ == "__main__":
    main()
