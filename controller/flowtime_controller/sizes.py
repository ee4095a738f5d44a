"""Lowers a gated pod's requests to what the pool books. Limits stay, so that `-Xmx` stays true."""

import math
import time
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from flowtime_client import Pool
from flowtime_controller.cluster import Cluster, ClusterError, Refusals
from flowtime_controller.engines import identify
from flowtime_controller.needs import requests_of, thousandths
from flowtime_controller.objects import Container, Pod, Resources
from flowtime_controller.options import Options
from flowtime_core.records.amounts import read_amounts

# The steps in which each resource is lowered, in thousandths. Memory has no part of a byte.
_STEPS = {"cpu": 1, "memory": 1000}
# An init container cannot be resized, so one that asks for more would keep its pod above its size.
_SMALL = thousandths({"cpu": "500m", "memory": "512Mi"})
_TICKS_BETWEEN_READS = 5
_TICKS_AFTER_REFUSAL = 600


def can_be_lowered(pod: Pod) -> bool:
    """A resize may not change a pod's QoS class, nor the requests of the pod as a whole."""
    starters = (each for each in pod.spec.init_containers if each.restart_policy != "Always")
    asked = [thousandths(each.resources.requests) for each in starters]
    return (
        pod.status.qos_class == "Burstable"
        and not pod.spec.resources.requests
        and all(each[name] <= _SMALL[name] for each in asked for name in _STEPS)
    )


def lowered(pod: Pod, booking: Mapping[str, float]) -> Pod:
    """Give the pod as it would be at this booking. The largest containers give way first."""
    if not booking or not can_be_lowered(pod):
        return pod
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    asked = [thousandths(each.resources.requests) for each in (*pod.spec.containers, *sidecars)]
    booked, overhead = dict(read_amounts("", booking)), thousandths(pod.spec.overhead)
    caps = {
        name: max(_cap([each[name] for each in asked], booked[name] - overhead[name]) // step, 1)
        * step
        for name, step in _STEPS.items()
        if name in booked
    }

    def capped(container: Container) -> Container:
        requests = container.resources.requests
        own = thousandths(requests)
        cut = {name: f"{cap}m" for name, cap in caps.items() if own[name] > cap}
        return replace(container, resources=Resources(requests | cut))

    init = tuple(capped(each) if each in sidecars else each for each in pod.spec.init_containers)
    spec = replace(
        pod.spec, containers=tuple(map(capped, pod.spec.containers)), init_containers=init
    )
    return pod if spec == pod.spec else replace(pod, spec=spec)


def _cap(amounts: list[int], total: int) -> int:
    """Find the highest cap under which the amounts add up to no more than the total."""
    for at, amount in enumerate(sorted(amounts)):
        if amount > (share := total // (len(amounts) - at)):
            return share
        total -= amount
    return max(amounts, default=0)


class Sizes:
    """What the pool has learnt of each type, and which resizes the cluster refuses."""

    def __init__(self, cluster: Cluster, pool: Pool, options: Options) -> None:
        self._cluster, self._pool, self._options = cluster, pool, options
        self.runtimes: dict[str | None, float] = {}  # by type
        self._sizes: dict[tuple[str | None, int, int], dict[str, float]] = {}  # by type and request
        self.sizable: Mapping[str, str | None] = {}  # the types of held pods, by uid
        self._read_at = -math.inf
        self._refused_at: dict[tuple[str, str | None], float] = {}  # by namespace and type
        self._too_small: dict[str | None, int] = {}  # memory, by type
        self._refusals = Refusals("pods that cannot be resized run as they asked")

    def refresh(self) -> None:
        if time.monotonic() - self._read_at >= _TICKS_BETWEEN_READS * self._options.tick:
            types, is_on = list(self._pool.types()), self._pool.status().sizing
            self.runtimes = {t.type: t.runtime for t in types if t.type and t.runtime is not None}
            self._sizes = {
                _key(each.type, Counter(dict(read_amounts("", each.requested)))): each.size
                for each in types
                if is_on and each.size
            }
            self._read_at = time.monotonic()

    def expected(self, pod: Pod, type: str | None) -> Pod:
        """Give a pod as it would be at its type's size."""
        size = self._sizes.get(_key(type, requests_of(pod))) if type and self._sizes else None
        if not size or self.is_refused(pod):
            return pod
        smaller = lowered(pod, size)
        return smaller if requests_of(smaller)["memory"] > self._too_small.get(type, -1) else pod

    def note_too_small(self, pod: Pod, type: str | None) -> None:
        """A pod ran out of memory at a size that the pool had not booked, so cannot learn from."""
        self._too_small[type] = max(self._too_small.get(type, 0), requests_of(pod)["memory"])

    def of_held(self, pod: Pod) -> Pod:
        return self.expected(pod, self.sizable.get(pod.uid))

    def is_refused(self, pod: Pod) -> bool:
        """Whether a pod like this one was lately refused. A LimitRange may refuse only some."""
        at = self._refused_at.get(_likeness(pod)) if self._refused_at else None
        return at is not None and time.monotonic() - at < _TICKS_AFTER_REFUSAL * self._options.tick

    def resize(self, smaller: Pod) -> bool:
        """Give a pod these requests, and return whether the API server allowed that."""
        lists = {
            "containers": smaller.spec.containers,
            "initContainers": smaller.spec.init_containers,
        }
        spec = {
            field: [{"name": c.name, "resources": {"requests": c.resources.requests}} for c in some]
            for field, some in lists.items()
            if some
        }
        try:
            change = {"metadata": {"uid": smaller.uid}, "spec": spec}
            self._cluster.patch(f"{smaller.path}/resize", change)
        except Exception as error:  # a credential plugin's too
            # A server that cannot resize answers 404 too, but does not name the pod.
            is_missing = isinstance(error, ClusterError) and error.status == 404
            if is_missing and f'"{smaller.metadata.name}"' in str(error):
                return False
            self._refusals.note(error)
            self._refused_at[_likeness(smaller)] = time.monotonic()
            return False
        return True


def _key(type: str | None, asked: Counter[str]) -> tuple[str | None, int, int]:
    return type, asked["cpu"], asked["memory"]


def _likeness(pod: Pod) -> tuple[str, str | None]:
    return pod.metadata.namespace, identify(pod).type
