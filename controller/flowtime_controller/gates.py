"""Lifts Flowtime's gate. It needs nothing of Flowtime, so that no pod is stranded without it."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from flowtime_controller.cluster import CONNECTIONS, Cluster, ClusterError
from flowtime_controller.objects import GATE, Pod
from flowtime_controller.options import Options
from flowtime_controller.sizes import Sizes

log = logging.getLogger(__name__)


def lift(cluster: Cluster, pod: Pod) -> None:
    """Remove Flowtime's gate. The uid keeps the patch from reaching a later pod of that name."""
    gates = [{"name": GATE, "$patch": "delete"}]
    try:
        cluster.patch(pod.path, {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": gates}})
    except ClusterError as error:
        if error.status != 404:
            raise


def release_all(cluster: Cluster, namespaces: Sequence[str]) -> int:
    """Ungate every pod, and return how many. If one is refused, the rest are still ungated."""
    paths = [f"/api/v1/namespaces/{name}/pods" for name in namespaces] or ["/api/v1/pods"]
    gated = [pod for path in paths for pod in cluster.list_all(path, Pod)[0] if pod.is_gated]
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        lifts = [threads.submit(lift, cluster, pod) for pod in gated]
    if errors := [error for each in lifts if (error := each.exception())]:
        raise ClusterError(f"{len(errors)} of {len(gated)} pods are still gated: {errors[0]}")
    return len(gated)


class Gates:
    def __init__(self, cluster: Cluster, options: Options, sizes: Sizes) -> None:
        self._cluster, self._options, self._sizes = cluster, options, sizes
        self._threads = ThreadPoolExecutor(CONNECTIONS)
        self._lock = threading.Lock()
        self._released: set[str] = set()  # until they are seen without the gate
        self._failed: dict[str, str | None] = {}  # the node that each was to go to
        self.asked_at = math.inf  # since when Flowtime has owed an answer

    def holds(self, pod: Pod) -> bool:
        """Whether the pod waits for us. An observer holds none, and so releases none."""
        return pod.is_gated and pod.uid not in self._released and not self._options.observe

    def holds_alone(self, pod: Pod) -> bool:
        return self.holds(pod) and len(pod.spec.scheduling_gates) == 1

    def release(
        self, pod: Pod, *, to: str | None = None, sized: Pod | None = None, why: str = ""
    ) -> None:
        """Ungate the pod in the background. First make it as `sized`, and nominate `to` for it."""
        with self._lock:
            if not self.holds(pod):
                return
            self._released.add(pod.uid)
        if why:
            log.info("pod %s is left to kube-scheduler: %s", pod.name, why)
        self._threads.submit(self._send, pod, to, sized)

    def forget(self, pod: Pod) -> None:
        self._released.discard(pod.uid)
        self._failed.pop(pod.uid, None)

    def stop(self) -> None:
        """Drop the pending releases. The next leader finds them again in the pool."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def sweep(self, gated: Sequence[Pod]) -> None:
        """Release every pod if Flowtime has long been silent, and try again what failed."""
        max_silence = self._options.max_silence
        for pod in gated:
            if pod.uid in self._failed:
                self._threads.submit(self._send, pod, self._failed.pop(pod.uid, None))
            elif time.monotonic() - self.asked_at > max_silence:
                self.release(pod, why=f"Flowtime has not answered for {max_silence:g} s")

    def nominate(self, pod: Pod, node: str | None) -> None:
        """Set or clear the pod's nomination. A failure costs only the placement."""
        nomination = {"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}
        try:
            self._cluster.patch(f"{pod.path}/status", nomination)
        except Exception as error:
            log.warning("the nomination of pod %s is unchanged: %s", pod.name, error)

    def _send(self, pod: Pod, node: str | None, sized: Pod | None = None) -> None:
        if sized and sized is not pod and not self._sizes.resize(sized) and node is not None:
            self._released.discard(pod.uid)  # It may not fit that node, so it is placed again.
            return
        if node is not None:
            self.nominate(pod, node)
        try:
            lift(self._cluster, pod)
        except Exception as error:
            log.warning("pod %s is still gated: %s", pod.name, error)
            if pod.uid in self._released:
                self._failed[pod.uid] = node
