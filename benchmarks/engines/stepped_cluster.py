"""A real control plane and the real controller, on a clock that skips from one event to the next.

The clock stands still until every write has been seen, and kube-scheduler and the controller have
nothing left to do. So days of work take a minute, and no real delay is multiplied by a speed-up.
"""

import math
import re
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from flowtime_client import Pool
from flowtime_controller.cluster import Cluster
from flowtime_controller.controller import Controller
from flowtime_controller.needs import room_for, thousandths
from flowtime_controller.objects import Node, Pod
from flowtime_controller.watch import Watch

MADE_AT = "example.com/made-at"
_KIND = re.compile(r"/(pods|nodes|workflows)\b")
_VERSION = re.compile(rb'"resourceVersion":\s*"(\d+)"')


class Clock:
    """Takes the place of the controller's `time`, and holds what else changes with a step."""

    def __init__(self):
        self.now, self.samples = 0.0, []
        self.written, self.writes = Counter(), 0  # the latest version of each kind
        self.lock, self.news = threading.Lock(), threading.Event()

    def time(self):
        return self.now

    monotonic = time

    def install(self):
        for name, module in sys.modules.items():
            if name.startswith("flowtime_controller.") and hasattr(module, "time"):
                module.time = self


class SteppedCluster(Cluster):
    """Notes what has been written and seen, dates pods by the clock, and is the metrics API."""

    def __init__(self, kubeconfig, clock):
        super().__init__(str(kubeconfig))
        self.clock, self.seen = clock, Counter()

    def send(self, method, path, *content):
        reply = super().send(method, path, *content)
        if method != "GET" and (version := _VERSION.search(reply)):
            with self.clock.lock:
                kind = _KIND.search(path)[1]
                self.clock.written[kind] = max(self.clock.written[kind], int(version[1]))
                self.clock.writes += 1
        return reply

    def list_all(self, path, kind):
        if "metrics.k8s.io" in path:
            return msgspec.convert(self.clock.samples, list[kind]), ""
        return super().list_all(path, kind)

    def changes(self, path, kind, since):
        for type, item, version in super().changes(path, kind, since):
            if isinstance(item, Pod) and (at := item.metadata.annotations.get(MADE_AT)):
                made_at = datetime.fromtimestamp(float(at), UTC)
                item = replace(item, metadata=replace(item.metadata, creation_timestamp=made_at))
            yield type, item, version
            self.seen[_KIND.search(path)[1]] = int(version)
            self.clock.news.set()


class SteppedPool(Pool):
    clock = None

    def _write(self, method, path, reply_type, write, *rest, **options):
        timed = write | {"at": self.clock.now}
        return super()._write(method, path, reply_type, timed, *rest, **options)


class Alone:
    """Only watches, where kube-scheduler has no controller beside it."""

    def __init__(self, cluster):
        self.cluster, wake = cluster, threading.Event()
        self.pods = Watch(cluster, "/api/v1/pods", Pod, wake)
        self.nodes = Watch(cluster, "/api/v1/nodes", Node, wake)

    def __enter__(self):
        self.pods.start()
        self.nodes.start()

    def __exit__(self, *exception):
        self.pods.stop()
        self.nodes.stop()

    def sample(self):
        pass

    act = sample


class SteppedController(Controller):
    """Does the jobs of the controller's threads when it is told to."""

    def __init__(self, cluster, pool, options):
        super().__init__(cluster, pool, options)
        self.cluster, self.pods, self.nodes = cluster, self._pod_watch, self._node_watch
        self._jobs, self.sample = [], self._sample

    def __enter__(self):
        super().__enter__()
        self._load()
        self._swept_at = -math.inf
        self._options.audit_every = math.inf  # nobody else calls the pool

    def act(self):
        self._round()
        self._release_overdue()
        self._gates._threads.shutdown()  # which waits for the releases
        self._gates._threads = ThreadPoolExecutor(4)
        self._placeholders.update()


def settle(scheduler, clock):
    """Let the controller act, and kube-scheduler bind, until neither does anything."""
    for _ in range(100):
        while not _is_quiet(scheduler, clock):
            if not clock.news.wait(60):
                sys.exit("kube-scheduler never came to rest")
            clock.news.clear()
        writes = clock.writes
        scheduler.act()
        if clock.writes == writes:
            return
    sys.exit("the controller never came to rest")


def _is_quiet(scheduler, clock):
    if any(scheduler.cluster.seen[kind] < version for kind, version in clock.written.items()):
        return False
    live = [p for p in scheduler.pods.all() if not p.has_ended and p.metadata.namespace == "work"]
    pending = [pod for pod in live if not (pod.spec.node_name or pod.is_gated)]
    if not pending or not all(pod.is_unschedulable for pod in pending):
        return not pending
    rooms = {n.metadata.name: thousandths(n.status.allocatable) for n in scheduler.nodes.all()}
    for pod in live:
        if (name := pod.spec.node_name or pod.status.nominated_node_name) in rooms:
            rooms[name] -= room_for(pod)
    asked = {frozenset(room_for(pod).items()) for pod in pending}
    return not any(Counter(dict(each)) <= room for each in asked for room in rooms.values())
