"""A stand-in for Cluster Autoscaler, with one group of equal nodes.

Like the real one, it acts on pods that are `Unschedulable`, have no nomination and a priority of at
least -10. It first tries them on the nodes that exist or are starting, and adds nodes for the rest.
It taints a node that is not needed, and later removes it. Unlike the real one, it never evicts a
pod to empty a node, and removes nodes however lately it added one.
"""

import math
from itertools import count

from flowtime_controller.needs import room_for, thousandths
from tests.controller.manifests import node

LOWEST_PRIORITY = -10  # the default of its `--expendable-pods-priority-cutoff`
UNNEEDED = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
NODES = "/api/v1/nodes"


def demand(pods):
    """List the pods that an autoscaler acts on."""
    return [
        pod
        for pod in pods
        if pod.is_unschedulable
        and not pod.status.nominated_node_name
        and pod.spec.priority >= LOWEST_PRIORITY
    ]


class Autoscaler:
    """The caller gives the time, so that tests and benchmarks need not wait for it."""

    def __init__(self, admin, cpu, memory="64Gi", start=60, idle=600):
        self.admin, self.start, self.idle = admin, start, idle
        self._shape = {"cpu": cpu, "allocatable": {"memory": memory}}
        self._room = thousandths(node("any", **self._shape)["status"]["allocatable"])
        self._names = (f"added-{number}" for number in count())
        self.asked_at, self._starting, self._unneeded_since = {}, set(), {}
        self._past_seconds = 0

    def node_seconds(self, now):
        """A node is paid for from when it is asked for."""
        return self._past_seconds + sum(now - at for at in self.asked_at.values())

    def next_change(self):
        joins = [self.asked_at[name] + self.start for name in self._starting]
        return min(joins + [at + self.idle for at in self._unneeded_since.values()] + [math.inf])

    def join(self, now):
        """Register the nodes that have started."""
        for name in sorted(self._starting):
            if now >= self.asked_at[name] + self.start:
                self.admin.send("POST", NODES, node(name, **self._shape))
                self._starting.remove(name)

    def scan(self, now, pods, nodes):
        rooms = {each.metadata.name: thousandths(each.status.allocatable) for each in nodes}
        rooms |= {name: self._room.copy() for name in sorted(self._starting)}
        needed, live = set(self._starting), [pod for pod in pods if not pod.has_ended]
        for pod in live:
            if (name := pod.spec.node_name or pod.status.nominated_node_name) in rooms:
                rooms[name] -= room_for(pod)
                needed.add(name)
        for asked in sorted(map(room_for, demand(live)), key=self._share, reverse=True):
            name = next((name for name, room in rooms.items() if asked <= room), None)
            if name is None:
                name = next(self._names)
                rooms[name], self.asked_at[name] = self._room.copy(), now
                self._starting.add(name)
            rooms[name] -= asked
            needed.add(name)
        for name in list(self.asked_at):
            self._review(name, now, name in needed)

    def _share(self, asked):
        return asked["cpu"] / self._room["cpu"] + asked["memory"] / self._room["memory"]

    def _review(self, name, now, is_needed):
        since = self._unneeded_since.get(name)
        if is_needed and since is not None:
            del self._unneeded_since[name]
            self.admin.patch(f"{NODES}/{name}", {"spec": {"taints": None}})
        elif not is_needed and since is None:
            self._unneeded_since[name] = now
            self.admin.patch(f"{NODES}/{name}", {"spec": {"taints": [UNNEEDED]}})
        elif not is_needed and now >= since + self.idle:
            del self._unneeded_since[name]
            self._past_seconds += now - self.asked_at.pop(name)
            self.admin.send("DELETE", f"{NODES}/{name}")
