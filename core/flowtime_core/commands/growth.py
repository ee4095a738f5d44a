"""Checks tasks that are added to a live workflow, or changed.

It takes time in proportion to those tasks, unless the parents of an existing task change.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import ConflictError, TooLargeError, quoted
from flowtime_core.records.dag import check_acyclic, shape_of
from flowtime_core.records.task import BY_PARENT, Task, TaskSpec, check_task
from flowtime_core.records.workflow import AddedTask, Workflow
from flowtime_core.records.workflow_spec import check_size, places_of
from flowtime_core.state.pool import Pool

# The fields of a `TaskSpec` that were given, with its `id`, and perhaps `paused`.
TaskChange = Mapping[str, Any]


def changed_tasks(
    pool: Pool, workflow: Workflow, changes: Sequence[TaskChange]
) -> dict[int, AddedTask]:
    """Give the tasks that are new or differ, checked, by their places in the workflow."""
    known, count = workflow.places, len(workflow.states)
    specs = [_merged(workflow, change) for change in changes]
    check_size("the request has", len(specs), sum(len(spec.parents) for spec in specs))
    new = (id for id in places_of(specs) if id not in known)
    places = ChainMap(known, {id: place for place, id in enumerate(new, count)})
    changed = {}
    for spec in specs:
        place, task = places[spec.id], check_task(spec, places)
        task = replace(task, used=None) if task.used else task
        if place >= count or task != workflow.task(place):
            changed[place] = task
    _check(workflow, changed)
    estimate = pool.runtimes.estimate
    return {
        place: AddedTask(task, estimate(task.type, task.nominal_runtime)[0])
        for place, task in changed.items()
    }


def _merged(workflow: Workflow, change: TaskChange) -> TaskSpec:
    """Apply the change to the existing task, or make a new task of it."""
    fields = {name: value for name, value in change.items() if name != "paused"}
    if (place := workflow.places.get(change["id"])) is None:
        return TaskSpec(**fields)
    old = workflow.task_spec(place)
    parents = set(fields.get("parents", old.parents))
    for name in BY_PARENT:  # A parent that is removed takes its entries with it.
        by_parent = getattr(old, name) or {}
        fields.setdefault(name, {id: value for id, value in by_parent.items() if id in parents})
    return replace(old, **fields)


def _check(workflow: Workflow, changed: dict[int, Task]) -> None:
    count, name = len(workflow.states), f"workflow {quoted(workflow.id)}"
    edges, is_rewired = workflow.edges, False
    for place, task in changed.items():
        which = f"task {quoted(task.id)}"
        if workflow.state != "running":
            raise ConflictError(f"{name} has ended, so {which} is refused", code="workflow_ended")
        edges += len(task.parents)
        if place >= count:
            if not workflow.is_open:
                raise ConflictError(
                    f"{name} is closed, so {which} cannot be added", code="workflow_closed"
                )
        elif (state := workflow.states[place]) not in ("blocked", "ready"):
            rule = "only its `resources` can" if state in ("assigned", "running") else "it cannot"
            raise ConflictError(f"{which} is {state}, so {rule} change", code="task_not_waiting")
        else:
            edges -= len(workflow.task(place).parents)
            is_rewired |= task.parents != workflow.task(place).parents
    total = max(count, max(changed, default=0) + 1)
    check_size(f"{name} would have", total, edges, in_its_life=True)
    if (live := workflow.remaining + total - count) > limits.MAX_TASKS:
        raise TooLargeError(
            f"{name} would have {live:,} tasks that have not ended; "
            f"the limit is {limits.MAX_TASKS:,}"
        )
    # Unless an existing task has new parents, only the new tasks can form a cycle.
    first = 0 if is_rewired else count
    tasks = [changed.get(place) or workflow.task(place) for place in range(first, total)]
    parents = [tuple(parent - first for parent in one.parents if parent >= first) for one in tasks]
    check_acyclic([task.id for task in tasks], parents, shape_of(parents, [0.0] * len(tasks)))
