"""Which pods take room on each node, as kube-scheduler counts them."""

from collections import Counter, defaultdict
from typing import NamedTuple

from flowtime_controller.needs import room_for
from flowtime_controller.objects import Pod


class _Resident(NamedTuple):
    node: str
    asked: Counter[str]
    priority: int
    is_bound: bool
    is_leaving: bool


class Residents:
    """A pod counts on a node from when it is sent or nominated there, until it ends."""

    def __init__(self) -> None:
        self._by_pod: dict[str, _Resident] = {}
        self._by_node: defaultdict[str, dict[str, _Resident]] = defaultdict(dict)
        self._taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # The pods that have waited for a victim to end. They stay so until they are bound.
        self.preemptors: set[str] = set()

    def note(self, pod: Pod, is_over: bool) -> None:
        if is_over or pod.spec.node_name:
            self.preemptors.discard(pod.uid)
        if not is_over and (node := pod.spec.node_name or pod.status.nominated_node_name):
            self.put(pod, node)
        elif is_over or pod.is_unschedulable:
            self.remove(pod)

    def put(self, pod: Pod, node: str) -> None:
        self.remove(pod)
        is_bound, is_leaving = bool(pod.spec.node_name), bool(pod.metadata.deletion_timestamp)
        resident = _Resident(node, room_for(pod), pod.spec.priority, is_bound, is_leaving)
        self._by_pod[pod.uid] = self._by_node[node][pod.uid] = resident
        self._taken[node] += resident.asked
        if is_leaving or not is_bound:
            here, lowest = self._by_node[node].items(), self._lowest_leaving(node)
            self.preemptors.update(u for u, r in here if not r.is_bound and r.priority > lowest)

    def remove(self, pod: Pod) -> None:
        if resident := self._by_pod.pop(pod.uid, None):
            self._taken[resident.node] -= resident.asked
            del self._by_node[resident.node][pod.uid]
            if not self._by_node[resident.node]:
                del self._by_node[resident.node], self._taken[resident.node]

    def find(self, pod: Pod) -> _Resident | None:
        return self._by_pod.get(pod.uid)

    def taken(self, node: str) -> Counter[str]:
        return self._taken.get(node, Counter())

    def taken_below(self, node: str, priority: int) -> Counter[str]:
        """Add up the room that a pod of this priority could take by preemption."""
        here = self._by_node.get(node, {}).values()
        return sum((each.asked for each in here if each.priority < priority), Counter())

    def lowest_priority(self) -> float:
        """Give the lowest priority from 0 up. Below that, only tasks take the pool's room."""
        bound = (each.priority for each in self._by_pod.values() if each.is_bound)
        return min((priority for priority in bound if priority >= 0), default=float("inf"))

    def is_making_room(self, pod: Pod) -> bool:
        """Whether pods of a lower priority are leaving the node that this one is nominated for."""
        return self._lowest_leaving(pod.status.nominated_node_name) < pod.spec.priority

    def _lowest_leaving(self, node: str) -> float:
        here = self._by_node.get(node, {}).values()
        return min((each.priority for each in here if each.is_leaving), default=float("inf"))
