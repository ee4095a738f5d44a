"""The nodes in an Argo Workflow's status, and the graph of tasks that they make.

Nodes nest by name: `w.align(0:a)(1)` is an attempt inside one turn of the loop `w.align`. A node's
`children` are partly the nodes inside it, and partly those that waited for it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import inf

from msgspec import field

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents import bounds
from flowtime_formats.workflows.argo.manifest import Fields, Parameters, TemplateRef, is_true

_EXIT_HOOKS = (".onExit", ".hooks.exit")
_WITHOUT_POD = ("Suspend", "HTTP", "Plugin")
_CLOCKS_DIFFER = 2.0  # seconds, between the controller's and a machine's
_MOST_EDGES = 1000  # from one gate, before a join stands for it
_MOST_CUTS = 200  # in the last part of a name, where a loop's item may have dots and brackets

_Gate = set[int]  # the places of the tasks that something waits for


class Memoization(Fields):
    hit: bool | str | None = None


class Node(Fields):
    name: str = ""
    type: str = ""
    phase: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    children: list[str] | None = None
    boundary_id: str = field(default="", name="boundaryID")
    template_name: str = ""
    template_ref: TemplateRef | None = None
    template_scope: str = ""
    inputs: Parameters | None = None
    memoization_status: Memoization | None = None

    @property
    def is_task(self) -> bool:
        """Whether it is a pod that succeeded, or a wait that needed no pod."""
        if self.memoization_status and is_true(self.memoization_status.hit):
            return False
        if self.type in _WITHOUT_POD:
            return bool(self.started_at and self.finished_at)
        return self.type == "Pod" and self.phase == "Succeeded"

    @property
    def span(self) -> tuple[float, float]:
        if not (self.started_at and self.finished_at):
            raise InvalidInputError(
                f"the node {quoted(self.name)} has succeeded, but lacks startedAt or finishedAt; "
                "the file may be cut short"
            )
        start = self.started_at.timestamp()
        return start, max(start, self.finished_at.timestamp())


class Graph:
    """The tasks in an order in which each follows its parents. One with no node is a join."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.tasks: list[Node | None] = []
        self.parents: list[list[int]] = []
        self._ends: list[float] = []
        self._edges = 0
        self._nodes = nodes
        by_name = {node.name: id for id, node in nodes.items()}
        self._around = {id: _around(node.name, by_name) for id, node in nodes.items()}
        self._inside: defaultdict[str | None, list[str]] = defaultdict(list)
        for id, around in self._around.items():
            self._inside[around].append(id)
        self._follows: defaultdict[str, set[str]] = defaultdict(set)  # among siblings
        self._hooks: set[str] = set()  # which follow all their siblings
        self._starts: dict[str, float] = {}  # of the first task in each node
        try:
            for id in self._inside[None]:
                self._find_start(id)
            self._connect_siblings()
            self._add_inside(None, set())
        except RecursionError:
            raise bounds.too_deep() from None
        except CycleError:
            raise InvalidInputError("the children in status.nodes make a cycle") from None

    def _find_start(self, id: str) -> float:
        own = self._nodes[id].span[0] if self._nodes[id].is_task else inf
        self._starts[id] = min([own, *map(self._find_start, self._inside.get(id, ()))])
        return self._starts[id]

    def _connect_siblings(self) -> None:
        for id, node in self._nodes.items():
            for child in node.children or ():
                if child not in self._nodes:
                    raise InvalidInputError(
                        f"the node {quoted(node.name)} has a child {quoted(child)} that is not in "
                        "status.nodes; the file may be cut short"
                    )
                # Argo joins the last pods of one step to the next step, which waits for all of it.
                for earlier, later in zip(self._path(id), self._path(child), strict=False):
                    if earlier != later:
                        self._follows[later].add(earlier)
                        break
        followed = set().union(*self._follows.values())
        for around, inside in self._inside.items():
            hooks = {id for id in inside if self._nodes[id].name.endswith(_EXIT_HOOKS)} - followed
            others = [id for id in inside if id not in hooks]
            if around is not None and self._nodes[around].type == "Retry":
                for earlier, later in pairwise(sorted(others, key=self._starts.__getitem__)):
                    self._follows[later].add(earlier)
            for hook in sorted(hooks):
                self._follows[hook].update(others)
                others.append(hook)
            self._hooks |= hooks

    def _path(self, id: str) -> list[str]:
        path = [id]
        while (around := self._around[path[-1]]) is not None:
            path.append(around)
        return path[::-1]

    def _add_inside(self, around: str | None, gate: _Gate) -> _Gate:
        """Add the tasks inside a node, and give the gate that opens when they have all ended."""
        inside = sorted(self._inside.get(around, ()), key=lambda id: (self._starts[id], id))
        if not inside:
            return gate
        if len(gate) > 1 and len(gate) * len(inside) > _MOST_EDGES:
            gate = self._add(None, gate)
        done: dict[str, _Gate] = {}
        implied: _Gate = set()
        order = TopologicalSorter({id: sorted(self._follows.get(id, ())) for id in inside})
        for id in order.static_order():
            before = self._follows.get(id)
            own = set().union(*map(done.__getitem__, before)) if before else gate
            if id in self._hooks:
                own = own - implied
            if self._starts[id] < inf:
                own = self._ended_by(own, self._starts[id])
                implied |= own
            node = self._nodes[id]
            done[id] = self._add_inside(id, self._add(node, own) if node.is_task else own)
        return set().union(*done.values()) - implied

    def _ended_by(self, gate: Iterable[int], start: float) -> _Gate:
        """A task that still ran, such as a daemon, was not waited for, but its parents were."""
        ended, seen, todo = set(), set(gate), list(gate)
        while todo:
            if self._ends[task := todo.pop()] <= start + _CLOCKS_DIFFER:
                ended.add(task)
            else:
                todo += set(self.parents[task]) - seen
                seen.update(self.parents[task])
        return ended

    def _add(self, node: Node | None, gate: _Gate) -> _Gate:
        self._edges += len(gate)
        bounds.check_edge_count(self._edges)
        self.tasks.append(node)
        self.parents.append(sorted(gate))
        self._ends.append(node.span[1] if node else max(map(self._ends.__getitem__, gate)))
        return {len(self.tasks) - 1}


def _around(name: str, by_name: Mapping[str, str]) -> str | None:
    """Find the node whose name is the longest start of this one."""
    for _ in range(_MOST_CUTS):
        if (cut := max(map(name.rfind, ".[("))) <= 0:
            break
        if (name := name[:cut]) in by_name:
            return by_name[name]
    return None
