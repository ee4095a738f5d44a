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

    def note(self, pod: Pod, is_over: bool) -> None:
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

    def remove(self, pod: Pod) -> None:
        if resident := self._by_pod.pop(pod.uid, None):
            self._taken[resident.node] -= resident.asked
            del self._by_node[resident.node][pod.uid]
            if not self._by_node[resident.node]:
                del self._by_node[resident.node], self._taken[resident.node]

    def taken(self, node: str) -> Counter[str]:
        return self._taken.get(node, Counter())

    def taken_below(self, node: str, priority: int) -> Counter[str]:
        """Add up the room that a pod of this priority could take by preemption."""
        here = self._by_node.get(node, {}).values()
        return sum((each.asked for each in here if each.priority < priority), Counter())

    def lowest_priority(self) -> float:
        """Give the lowest priority from 0 up. The pool already counts the room of those below."""
        bound = (each.priority for each in self._by_pod.values() if each.is_bound)
        return min((priority for priority in bound if priority >= 0), default=float("inf"))

    def is_making_room(self, pod: Pod) -> bool:
        """Whether pods of a lower priority are leaving the node that this one is nominated for."""
        here = self._by_node.get(pod.status.nominated_node_name, {}).values()
        return any(each.is_leaving and each.priority < pod.spec.priority for each in here)
