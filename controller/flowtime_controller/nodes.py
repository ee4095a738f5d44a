"""Nodes as the pool's machines, less what other pods occupy."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

from flowtime_client import InvalidInputError, Pool
from flowtime_client.registration import as_id, shortened
from flowtime_controller.names import number_in
from flowtime_controller.needs import Choice, barring_taints, room_for, thousandths
from flowtime_controller.objects import Node, Pod
from flowtime_controller.residents import Residents
from flowtime_core import limits
from flowtime_core.records.amounts import write_amounts

log = logging.getLogger(__name__)

NODE_LABEL = "flowtime.io/node"
# Every pod tolerates these for a while, and a node that has one takes no task anyway.
_PASSING_TAINTS = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
# Cluster Autoscaler and Karpenter put these on a node that they are about to delete.
_REMOVAL_TAINTS = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}


def machine_of(node_name: str) -> str:
    return as_id(node_name, 128)


class Nodes:
    """Tracks nodes by machine id. Changes are batched until `send`, to spare the planner."""

    def __init__(self) -> None:
        self.have_changed = False
        self.residents = Residents()
        self._is_relabelled = False
        self._nodes: dict[str, Node] = {}
        self._foreign: dict[str, tuple[str, Counter[str]]] = {}  # by pod
        self._occupied: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._sent: dict[str, dict[str, Any]] = {}
        self._unsent: set[str] = set()
        self._placements: dict[Choice, dict[str, Any]] = {}
        self._fitting: dict[tuple[Choice, frozenset[tuple[str, int]]], bool] = {}

    def note(self, node: Node, is_gone: bool) -> None:
        id = machine_of(node.metadata.name)
        if not is_gone:
            self._is_relabelled |= id not in self._nodes or _marks(self._nodes[id]) != _marks(node)
            self._nodes[id] = node
        elif id in self._nodes and self._nodes[id].uid == node.uid:
            del self._nodes[id]
        self._unsent.add(id)
        self._placements.clear()
        self._fitting.clear()
        self.have_changed = True

    def take_relabelled(self) -> bool:
        """Whether a node has joined, or changed its labels or taints, since the last call."""
        was, self._is_relabelled = self._is_relabelled, False
        return was

    def note_pod(self, pod: Pod, is_foreign: bool) -> None:
        """Count the room that a foreign pod takes. Such a pod runs on a node, and is not a task.

        One of negative priority keeps headroom for others to preempt, so its room counts as free.
        """
        is_foreign = is_foreign and pod.spec.priority >= 0
        old = self._foreign.get(pod.uid)
        new = (machine_of(pod.spec.node_name), room_for(pod)) if is_foreign else None
        if new == old:
            return
        if old:
            del self._foreign[pod.uid]
            self._occupied[old[0]] -= old[1]
            self._unsent.add(old[0])
        if new:
            self._foreign[pod.uid] = new
            self._occupied[new[0]] += new[1]
            self._unsent.add(new[0])
        self._fitting.clear()
        self.have_changed = True

    def name_of(self, machine: str) -> str | None:
        return self._nodes[machine].metadata.name if machine in self._nodes else None

    def fits(self, pod: Pod) -> bool:
        """Whether some node would take the pod once the pool's own tasks there have ended."""
        choice, asked = Choice.of(pod), room_for(pod)
        key = (choice, frozenset(asked.items()))
        if key not in self._fitting:
            self._fitting[key] = any(
                _is_open(node)
                and choice.allows(node)
                and asked <= thousandths(node.status.allocatable) - self._occupied[id]
                for id, node in self._nodes.items()
            )
        return self._fitting[key]

    def could_all_hold(self, pod: Pod) -> bool:
        """Whether each node that the pod may use is large enough for it."""
        asked = room_for(pod)
        return all(
            asked <= thousandths(n.status.allocatable) for n in self._open_to(Choice.of(pod))
        )

    def send_to(self, pod: Pod, machine: str) -> str | None:
        """Name the node for an assigned pod: its machine, unless one that it prefers has room now.

        kube-scheduler takes a nominated node without scoring it, so preferences are kept to here.
        """
        if (node := self._nodes.get(machine)) is None:
            return None
        choice, asked = Choice.of(pod), room_for(pod)
        if choice.preferences or choice.liking(node) < (0, 0):
            self.residents.remove(pod)
            least = choice.liking(node)
            better = [each for each in self._open_to(choice) if choice.liking(each) > least]
            # Of nodes that it likes equally it takes the fullest, so that the others can go.
            node = max(
                (each for each in better if asked <= self._free(each)),
                key=lambda each: (choice.liking(each), -self._free(each)["cpu"]),
                default=node,
            )
        self.residents.put(pod, node.metadata.name)
        return node.metadata.name

    def to_preempt_on(self, pod: Pod) -> str | None:
        """Name a node where the pod would fit, but only without the pods of a lower priority."""
        asked = room_for(pod)
        for node in self._open_to(Choice.of(pod)):
            name, capacity = node.metadata.name, thousandths(node.status.allocatable)
            taken = self.residents.taken(name)
            staying = taken - self.residents.taken_below(name, pod.spec.priority)
            if asked <= capacity - staying and not asked <= capacity - taken:
                return name
        return None

    def rooms(self) -> list[tuple[Node, Counter[str]]]:
        """List the nodes that take pods, each with the room that it has for tasks."""
        return [
            (node, thousandths(node.status.allocatable) - self._occupied[id])
            for id, node in self._nodes.items()
            if _is_open(node)
        ]

    def _open_to(self, choice: Choice) -> list[Node]:
        return [node for node in self._nodes.values() if _is_open(node) and choice.allows(node)]

    def _free(self, node: Node) -> Counter[str]:
        return thousandths(node.status.allocatable) - self.residents.taken(node.metadata.name)

    def placement(self, pod: Pod) -> dict[str, Any]:
        """A task's `requires`, `avoids` and `tolerates`."""
        choice = Choice.of(pod)
        if choice not in self._placements:
            self._placements[choice] = self._placement(choice)
        return self._placements[choice]

    def _placement(self, choice: Choice) -> dict[str, Any]:
        """Translate the constraints. If labels and taints cannot express them, list the nodes."""
        requires: dict[str, Any] = dict(choice.selector)
        avoids: dict[str, Any] = {}
        if len(choice.terms) == 1:
            for each in choice.terms[0].match_expressions:
                if each.operator in ("In", "NotIn") and len(each.values) <= limits.MAX_LABEL_VALUES:
                    (requires if each.operator == "In" else avoids).setdefault(
                        each.key, each.values
                    )
        taints = {id: barring_taints(node) for id, node in self._nodes.items()}
        keys = {each.key for each in choice.tolerations if each.key}
        keys |= {one.key for some in taints.values() for one in some if choice.tolerates(one)}
        allowed, barred = [], []
        for id, node in self._nodes.items():
            if choice.allows(node):
                allowed.append(id)
            elif (
                all(taint.key in keys for taint in taints[id])
                and all(_has_label(node, *label) for label in requires.items())
                and not any(_has_label(node, *label) for label in avoids.items())
            ):
                barred.append(id)
        if len(barred) > limits.MAX_LABEL_VALUES and allowed:
            requires[NODE_LABEL] = allowed[: limits.MAX_LABEL_VALUES]
        elif barred:
            avoids[NODE_LABEL] = barred[: limits.MAX_LABEL_VALUES]
        return {
            "requires": {shortened(key): value for key, value in requires.items()},
            "avoids": {shortened(key): value for key, value in avoids.items()},
            "tolerates": sorted(map(shortened, keys - _PASSING_TAINTS)),
        }

    def reload(self, pool: Pool) -> None:
        """Learn what the pool has. Machines that others registered are left alone."""
        self._sent = {
            machine.id: {field: getattr(machine, field) for field in _FIELDS}
            for machine in pool.machines()
            if NODE_LABEL in machine.labels
        }
        self._unsent |= self._sent.keys() | self._nodes.keys()

    def gone(self) -> set[str]:
        """The machines that the next `send` will delete."""
        return {id for id in self._unsent if id not in self._nodes}

    def send(self, pool: Pool, threads: Executor) -> list[bool]:
        """Send the changed machines. For each, return whether that revoked any task."""
        wanted = {id: self.fields(id) if id in self._nodes else None for id in self._unsent}
        changed = sorted(id for id, fields in wanted.items() if fields != self._sent.get(id))
        revoked = list(threads.map(lambda id: self._put(pool, id, wanted[id]), changed))
        self._unsent.clear()
        return revoked

    def _put(self, pool: Pool, id: str, fields: dict[str, Any] | None) -> bool:
        if fields is None:
            del self._sent[id]
            return bool(pool.delete_machine(id))
        try:
            revoked = pool.put_machine(id, **fields).revoked
        except InvalidInputError as error:
            log.warning("node %s is left as it was: %s", id, error)
            return False
        self._sent[id] = fields
        return bool(revoked)

    def fields(self, id: str) -> dict[str, Any]:
        node = self._nodes[id]
        labels, owner = node.metadata.labels, f"node {node.metadata.name}"
        capacity, occupied = thousandths(node.status.allocatable), self._occupied[id].copy()
        slots = (capacity.pop("pods", 0) - occupied.pop("pods", 0)) // 1000
        speed = number_in(labels, "flowtime.io/speed", owner, limits.MIN_SPEED, limits.MAX_SPEED)
        kept = list(labels.items())[: limits.MAX_MACHINE_LABELS - 1]
        return {
            "speed": speed or 1.0,
            "slots": min(max(slots, 1), limits.MAX_SLOTS),
            "labels": {shortened(key): value for key, value in kept} | {NODE_LABEL: id},
            # Never `down`: the pods of a node that is not ready may well be running.
            "state": "up" if _is_open(node) and slots > 0 else "draining",
            "capacity": write_amounts(tuple(capacity.items())),
            "occupied": write_amounts(tuple((occupied & capacity).items())),
            "kind": labels.get("node.kubernetes.io/instance-type") or None,
            "price": number_in(labels, "flowtime.io/price", owner, 0, limits.MAX_PRICE),
            "taints": sorted({shortened(taint.key) for taint in barring_taints(node)}),
        }


_FIELDS = ("speed", "slots", "labels", "state", "capacity", "occupied", "kind", "price", "taints")


def _marks(node: Node) -> object:
    return node.metadata.labels, node.spec.taints


def _has_label(node: Node, key: str, wanted: str | Sequence[str]) -> bool:
    return node.metadata.labels.get(key) in ([wanted] if isinstance(wanted, str) else wanted)


def _is_open(node: Node) -> bool:
    is_ready = any(one.type == "Ready" and one.status == "True" for one in node.status.conditions)
    is_leaving = any(taint.key in _REMOVAL_TAINTS for taint in node.spec.taints)
    return is_ready and not (
        node.spec.unschedulable or is_leaving or node.metadata.deletion_timestamp
    )
