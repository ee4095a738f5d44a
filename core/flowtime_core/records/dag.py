"""Walks over a task graph given as each task's parents. None of them recurses."""

from collections.abc import Sequence
from typing import NamedTuple

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.limits import MAX_TEXT_LENGTH

_CYCLE_TASKS_NAMED = 20

Edges = Sequence[Sequence[int]]


class Shape(NamedTuple):
    """A graph's indexes under one set of runtimes. Neighbours come highest rank first."""

    runtimes: list[float]
    order: list[int]  # Parents come before children. Tasks on or after a cycle are left out.
    parents: list[tuple[int, ...]]
    children: list[tuple[int, ...]]
    ranks: list[float]  # a task's runtime plus its tail
    tails: list[float]  # the highest rank among a task's children
    shortest_tails: list[float]  # the least total runtime from a task's children to an exit
    by_rank: list[int]  # highest rank first, ties as listed
    total_runtime: float
    critical_path: float


def shape_of(parents: Edges, runtimes: list[float]) -> Shape:
    count = len(parents)
    children = reverse(parents, range(count))
    order = _topological_order(parents, children)
    ranks, tails, shortest_tails = [0.0] * count, [0.0] * count, [0.0] * count
    shortest = [0.0] * count
    for task in reversed(order):
        if below := children[task]:
            tails[task] = max(map(ranks.__getitem__, below))
            shortest_tails[task] = min(map(shortest.__getitem__, below))
        ranks[task] = runtimes[task] + tails[task]
        shortest[task] = runtimes[task] + shortest_tails[task]
    by_rank = sorted(range(count), key=ranks.__getitem__, reverse=True)
    return Shape(
        runtimes=runtimes,
        order=order,
        parents=reverse(children, by_rank),
        children=reverse(parents, by_rank),
        ranks=ranks,
        tails=tails,
        shortest_tails=shortest_tails,
        by_rank=by_rank,
        total_runtime=sum(runtimes),
        critical_path=max(ranks, default=0.0),
    )


def longest_path(shape: Shape, runtimes: Sequence[float]) -> float:
    """Give the critical path of the same graph with other runtimes."""
    ranks, children = list(runtimes), shape.children
    for task in reversed(shape.order):
        if below := children[task]:
            ranks[task] += (
                ranks[below[0]] if len(below) == 1 else max(map(ranks.__getitem__, below))
            )
    return max(ranks, default=0.0)


def check_acyclic(ids: Sequence[str], parents: Edges, shape: Shape) -> None:
    if len(shape.order) == len(ids):
        return
    cycle = find_cycle(parents, shape.order)
    names = [quoted(ids[task], MAX_TEXT_LENGTH + 2) for task in cycle[:_CYCLE_TASKS_NAMED]]
    if len(cycle) > _CYCLE_TASKS_NAMED:
        names.append(f"({len(cycle) - _CYCLE_TASKS_NAMED:,} more)")
    path = " -> ".join([*names, names[0]])
    raise InvalidInputError(f"the tasks form a cycle: {path}", code="cycle")


def find_cycle(parents: Edges, order: Sequence[int]) -> list[int]:
    """Find one cycle among the tasks that `order` left out, and list it parent before child."""
    reached = set(order)
    task = next(task for task in range(len(parents)) if task not in reached)
    walked: dict[int, int] = {}
    while task not in walked:
        walked[task] = len(walked)
        task = next(parent for parent in parents[task] if parent not in reached)
    cycle = list(walked)[walked[task] :]
    return [cycle[0], *reversed(cycle[1:])]


def reverse(edges: Edges, order: Sequence[int]) -> list[tuple[int, ...]]:
    turned: list[list[int]] = [[] for _ in edges]
    for task in order:
        for other in edges[task]:
            turned[other].append(task)
    return [tuple(others) for others in turned]


def _topological_order(parents: Edges, children: Edges) -> list[int]:
    unmet = [len(above) for above in parents]
    order = [task for task, count in enumerate(unmet) if not count]
    for task in order:
        for child in children[task]:
            unmet[child] -= 1
            if not unmet[child]:
                order.append(child)
    return order
