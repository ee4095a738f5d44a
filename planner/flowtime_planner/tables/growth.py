"""Adds tasks to a large workflow's rows, and replaces them, without reading the rest again.

Such a workflow has stored ranks. Its tasks' positions are their places, and a task's children are
listed latest first, so that a new one goes in front of its parent's links.
"""

from collections.abc import Sequence
from math import ceil, log2

import numpy as np

from flowtime_core.records.dag import Shape
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_planner.schedule import limits, order
from flowtime_planner.tables import occupancy, tasks
from flowtime_planner.tables.compiler import compiled, quick_entry
from flowtime_planner.tables.loader import Loader, Packed
from flowtime_planner.tables.state import ASSIGNED, BLOCK_SIZES, ENDED, State, TaskRow, WorkflowRow


def pack(loader: Loader, workflow: Workflow) -> Packed:
    """Pack the whole workflow, with room for as many links again."""
    children = [tuple(reversed(own)) for own in workflow.children]
    shape = _shape(workflow, range(len(children)), children)
    static_tasks, links = loader.pack_tasks(workflow.spec, shape)
    return Packed(static_tasks, np.resize(links, 2 * len(links) + len(children)))


def extend(loader: Loader, row: int, workflow: Workflow, places: list[int]) -> bool:
    """Read these tasks. If this gives False, the workflow must be read again whole."""
    assert workflow.ranks is not None
    s, part = loader.state, WorkflowSpec(tuple(map(workflow.task, places)))
    static_tasks, links = loader.pack_tasks(part, _shape(workflow, places, [()] * len(places)))
    static_tasks["by_position"] = places
    s.attach("static_tasks", static_tasks)
    s.attach("static_links", links)
    set_paths(s, row, workflow.ranks.total_runtime, workflow.ranks.critical_path)
    return _put_tasks(s, row, len(places))


def _shape(workflow: Workflow, places: Sequence[int], children: list[tuple[int, ...]]) -> Shape:
    paths = workflow.paths
    return Shape(
        runtimes=list(map(workflow.estimate_of, places)),
        order=[],
        parents=[workflow.task(place).parents for place in places],
        children=children,
        ranks=[],
        tails=[paths.tails[place] for place in places],
        shortest_tails=[paths.shortest_tails[place] for place in places],
        by_rank=list(places),
        total_runtime=paths.total_runtime,
        critical_path=paths.critical_path,
    )


@quick_entry
def set_paths(s: State, row: int, total_runtime: float, critical_path: float) -> None:
    workflow = s.workflows[row]
    workflow.critical_path = critical_path
    workflow.is_reranked = s.pool.by_rank and not s.pool.by_arrival
    rounded = 2.0 ** ceil(log2(max(total_runtime, 1.0)))
    if rounded != workflow.total_work:
        workflow.total_work = rounded
        tasks.recount_area(s, workflow)
    order.mark_dirty(s, row)


@compiled
def _add_child(s: State, parent: TaskRow, child: int, amount: float) -> bool:
    """With no spare link, the parent's move to the block's end, behind as many spare ones."""
    workflow = s.workflows[parent.workflow]
    if not parent.spare_links:
        own = parent.child_count + parent.parent_count + 2 * parent.kind_count
        if not _has_room(workflow, 2 * own + 1):
            return False
        moved = workflow.links_end + own + 1
        for link in range(own):
            s.links[moved + link] = s.links[parent.links + link]
        parent.links, parent.spare_links, workflow.links_end = moved, own + 1, moved + own
    parent.links -= 1
    parent.spare_links -= 1
    parent.child_count += 1
    s.links[parent.links].target, s.links[parent.links].amount = child, amount
    return True


@compiled
def _has_room(workflow: WorkflowRow, links: int) -> bool:
    return workflow.links_end + links <= workflow.links + (1 << workflow.block % BLOCK_SIZES)


@quick_entry
def _put_tasks(s: State, row: int, count: int) -> bool:
    workflow, links = s.workflows[row], 0
    known = workflow.task_count
    for at in range(count):
        static = s.static_tasks[at]
        index, own = static.by_position, static.parent_count + 2 * static.kind_count
        if index >= 1 << workflow.block // BLOCK_SIZES or not _has_room(workflow, own):
            return False
        task = s.tasks[workflow.first + index]
        if index < known:
            if s.profiles[task.profile].hold_count and not s.profiles[static.profile].hold_count:
                return False  # It may have been the workflow's only task with holds.
            if task.status == ASSIGNED:
                occupancy.leave(s, workflow.first + index)
            tasks.move(s, task, ENDED)
            tasks.describe(s, task, static)
        else:
            for link in range(own):
                s.links[workflow.links_end + link] = s.static_links[links + link]
            task.position = index
            workflow.task_count += 1
            tasks.append(s, row, task, static)
        links += own
    if workflow.has_holds and not workflow.is_reranked:
        limits.mark_runs(s, workflow)
    for index in range(known, workflow.task_count):
        task = s.tasks[workflow.first + index]
        for at in range(task.parent_count):
            edge = s.links[task.links + task.child_count + at]
            if not _add_child(s, s.tasks[workflow.first + edge.target], index, edge.amount):
                return False
    return True
