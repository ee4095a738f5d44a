"""A stand-in for Cluster Autoscaler, with one group of equal nodes."""

from collections import Counter
from itertools import count

from flowtime_controller.needs import room_for, thousandths
from tests.controller.manifests import node

LOWEST_PRIORITY = -10  # the default of its `--expendable-pods-priority-cutoff`


class Autoscaler:
    """The test calls `scan`, so the time that a node takes to start is the test's to choose."""

    def __init__(self, scene, cpu):
        self.scene, self.cpu, self.nodes = scene, cpu, set()
        self._names = (f"added-{number}" for number in count())

    def demand(self):
        """List the pods that it acts on. It cannot see those that are gated or nominated."""
        return [
            pod
            for pod in self._pods()
            if pod.is_unschedulable
            and not pod.status.nominated_node_name
            and pod.spec.priority >= LOWEST_PRIORITY
        ]

    def scan(self):
        """Remove its empty nodes, and add as many as the demand fills."""
        for name in self.nodes - {pod.spec.node_name for pod in self._pods()}:
            self.scene.admin.send("DELETE", f"/api/v1/nodes/{name}")
            self.nodes.remove(name)
        rooms: list[Counter] = []
        for asked in map(room_for, self.demand()):
            if not any(asked <= room for room in rooms):
                rooms.append(thousandths(node("any", self.cpu)["status"]["allocatable"]))
            next(room for room in rooms if asked <= room).subtract(asked)
        for _, name in zip(rooms, self._names, strict=False):
            self.scene.admin.send("POST", "/api/v1/nodes", node(name, self.cpu))
            self.nodes.add(name)

    def _pods(self):
        return [pod for pod in self.scene.pods() + self.scene.placeholders() if not pod.has_ended]
