"""Groups a workflow's tasks into few enough nodes to draw."""

import re
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from flowtime_core.records.task import Task

MOST_NODES = 64

_MOST_UNFOLDED = 32  # more tasks, fitted to a screen, cannot be read
_MOST_EDGES = 250
_BANDS = 20
_NUMBER = re.compile(r"\d+")


class Folding(NamedTuple):
    by: str  # `task`, `type` or `depth`
    names: list[str]
    node_of: list[int]  # for each task
    edges: list[tuple[int, int]]


def fold(tasks: Sequence[Task]) -> Folding:
    """Return the finest grouping that fits. Grouping by depth always does."""
    for by, labels in _labellings(tasks):
        places = {name: place for place, name in enumerate(dict.fromkeys(labels))}
        if len(places) > MOST_NODES:
            continue
        node_of = [places[label] for label in labels]
        pairs = {(node_of[p], node_of[n]) for n, task in enumerate(tasks) for p in task.parents}
        edges = sorted(pair for pair in pairs if pair[0] != pair[1])
        if len(edges) <= _MOST_EDGES:
            return Folding(by, list(places), node_of, edges)
    raise AssertionError("bands of depth have few edges")


def _labellings(tasks: Sequence[Task]) -> Iterator[tuple[str, list[str]]]:
    if len(tasks) <= _MOST_UNFOLDED:
        yield "task", [task.id for task in tasks]
    yield "type", [task.type or _NUMBER.sub("#", task.id) for task in tasks]
    depths, parents = [0] * len(tasks), {n: task.parents for n, task in enumerate(tasks)}
    for n in TopologicalSorter(parents).static_order():
        depths[n] = max((depths[parent] + 1 for parent in parents[n]), default=0)
    deepest = max(depths)
    width = deepest // _BANDS + 1
    names = [
        f"depth {first + 1}" + (f" to {min(first + width, deepest + 1)}" if width > 1 else "")
        for first in range(0, deepest + 1, width)
    ]
    yield "depth", [names[depth // width] for depth in depths]
