"""Keeps the ranks of a workflow right as tasks are added to it, or changed.

A small workflow is ranked afresh after each change. In a large one that would make every change
slow, so it stores its ranks, and a change raises only those of the nearest ancestors. Changes that
left some rank wrong are counted, and the workflow is ranked afresh once they are an eighth of it.
"""

from heapq import heapify, heappop, heappush

from flowtime_core.records.dag import shape_of
from flowtime_core.records.workflow import ENDED, AddedTask, Ranks, Workflow
from flowtime_core.state.journal import Journal
from flowtime_core.state.pool import Pool

LARGE = 256  # tasks
_STALE_SHARE = 1 / 8
_MOST_ANCESTORS = 32  # that one change reaches, beyond its own tasks' parents


def rank_afresh(pool: Pool, workflow: Workflow, undo: Journal, *, may_change: bool = True) -> None:
    """Call this after any change to the tasks. The planner then reads the whole workflow again."""
    undo.now_and_on_undo(_forget_graph, pool, workflow)
    ranks = None
    if may_change and len(workflow.states) > LARGE:
        shape = workflow.shape
        paths = shape.total_runtime, shape.critical_path
        ranks = Ranks(list(shape.tails), list(shape.shortest_tails), *paths)
    undo.set(workflow, "ranks", ranks)
    _ = workflow.children  # It is listed now, so that the next change is quick.


def follow_change(
    pool: Pool, workflow: Workflow, before: dict[int, AddedTask], new: list[int], undo: Journal
) -> None:
    """Follow a change that replaced the tasks in `before`, and added those in `new`."""
    ranks = workflow.ranks
    is_relinked = any(_links(workflow.added[task]) != _links(old) for task, old in before.items())
    if ranks is None or is_relinked or _is_due(ranks, len(before) + len(new)):
        rank_afresh(pool, workflow, undo)
        return
    undo.on_undo(_forget_graph, pool, workflow)
    for name in ("spec", "shape"):
        vars(workflow).pop(name, None)
    if new:
        _append(workflow, ranks, new, undo)
    gains = [workflow.estimate_of(task) - old.estimate for task, old in before.items()]
    work = sum(gains) + sum(map(workflow.estimate_of, new))
    undo.set(ranks, "total_runtime", ranks.total_runtime + work)
    changed = [*before, *new]
    is_exact = _raise_ancestors(pool, workflow, ranks, changed, undo)
    if not is_exact or any(gain < 0 for gain in gains):
        undo.set(ranks, "stale", ranks.stale + len(changed))
    pool.touch_extended(workflow.key, changed)


def tasks_to_rank(workflow: Workflow, changed: int) -> int:
    """About how many tasks a change to so many will visit, if it gives none other parents."""
    is_afresh = workflow.ranks is None or _is_due(workflow.ranks, changed)
    return changed + len(workflow.states) * is_afresh


def _is_due(ranks: Ranks, changed: int) -> bool:
    return ranks.stale + changed > _STALE_SHARE * len(ranks.tails)


def _links(added: AddedTask) -> tuple[object, ...]:
    """What the planner cannot change in place."""
    return added.task.parents, added.task.input_bytes, added.task.runtimes, added.task.wait


def _append(workflow: Workflow, ranks: Ranks, new: list[int], undo: Journal) -> None:
    """No earlier task is a child of the new ones, so they can be ranked by themselves."""
    first, tasks = new[0], [workflow.added[task] for task in new]
    among_new = [[p - first for p in one.task.parents if p >= first] for one in tasks]
    shape = shape_of(among_new, [one.estimate + one.task.wait for one in tasks])
    for known, more in ((ranks.tails, shape.tails), (ranks.shortest_tails, shape.shortest_tails)):
        known += more
        undo.on_undo(known.__delitem__, slice(first, None))
    children = workflow.children
    if len(children) == first:  # Otherwise they were listed just now, with the new tasks.
        children += ([] for _ in new)
        for task, one in zip(new, tasks, strict=True):
            for parent in one.task.parents:
                children[parent].append(task)
                undo.on_undo(children[parent].pop)


def _raise_ancestors(
    pool: Pool, workflow: Workflow, ranks: Ranks, changed: list[int], undo: Journal
) -> bool:
    """Give whether every unended ancestor was reached. Children mostly have later places."""
    waiting, longest = [-task for task in changed], ranks.critical_path
    heapify(waiting)
    for _ in range(len(changed) + _MOST_ANCESTORS):
        if not waiting:
            break
        task = -heappop(waiting)
        rank = workflow.planned_rank(task)
        longest = max(longest, rank)
        for parent in workflow.task(task).parents:
            if rank > ranks.tails[parent] and workflow.states[parent] not in ENDED:
                undo.on_undo(ranks.tails.__setitem__, parent, ranks.tails[parent])
                ranks.tails[parent] = rank
                pool.touch_task(workflow.key, parent)
                heappush(waiting, -parent)
    undo.set(ranks, "critical_path", longest)
    return not waiting


def _forget_graph(pool: Pool, workflow: Workflow) -> None:
    for name in ("spec", "shape", "children"):
        vars(workflow).pop(name, None)
    pool.touch_workflow(workflow.key)
