"""Tasks that are added to a live workflow, or changed. The cost follows them and not its size."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.dag import check_acyclic, shape_of
from flowtime_core.errors import ConflictError, TooLargeError, quoted
from flowtime_core.pool import Pool
from flowtime_core.records import TaskFacts, Workflow, facts_in
from flowtime_core.specs import TaskSpec, build_workflow, task_spec

# The fields of a `TaskSpec` that were given, with its `id`, and perhaps `paused`.
TaskChange = Mapping[str, Any]


def changed_tasks(
    pool: Pool, workflow: Workflow, changes: Sequence[TaskChange]
) -> dict[int, TaskFacts]:
    """The tasks that are new or differ, checked, by their places in the workflow."""
    places, count = workflow.places, len(workflow.states)
    tasks = [_merged(workflow, change) for change in changes]
    new = {id: count + n for n, id in enumerate(t.id for t in tasks if t.id not in places)}
    # Their other parents stand in as bare tasks, so that they are checked as any workflow is.
    named = {parent for task in tasks for parent in task.parents if parent in places}
    batch = build_workflow([*tasks, *map(TaskSpec, named.difference(t.id for t in tasks))])
    place_of = [places[id] if id in places else new[id] for id in batch.ids]
    changed = {}
    for number, place in enumerate(place_of[: len(tasks)]):
        facts = facts_in(batch, number, 0.0)
        edges = sorted(zip([place_of[p] for p in facts.parents], facts.input_bytes, strict=True))
        facts = replace(
            facts, parents=tuple(e[0] for e in edges), input_bytes=tuple(e[1] for e in edges)
        )
        old = workflow.facts(place) if place < count else None
        if old is None or replace(old, estimate=0.0) != facts:
            estimate = pool.runtimes.estimate(facts.type, batch.nominal_runtimes[number])[0]
            changed[place] = replace(facts, estimate=estimate)
    _check(workflow, changed)
    return changed


def _merged(workflow: Workflow, change: TaskChange) -> TaskSpec:
    fields = {name: value for name, value in change.items() if name != "paused"}
    if (place := workflow.places.get(change["id"])) is None:
        return TaskSpec(**fields)
    old = workflow.facts(place)
    parents = [workflow.facts(parent).id for parent in old.parents]
    task = task_spec(
        old.id,
        old.runtime,
        old.type,
        parents,
        old.requires,
        old.needs,
        old.input_bytes,
        old.conditions,
    )
    if task.input_bytes and "parents" in fields:
        kept = {id: size for id, size in task.input_bytes.items() if id in fields["parents"]}
        task = replace(task, input_bytes=kept)
    if task.after and "parents" in fields:
        after = {id: how for id, how in task.after.items() if id in fields["parents"]}
        task = replace(task, after=after)
    return replace(task, **fields)


def _check(workflow: Workflow, changed: dict[int, TaskFacts]) -> None:
    count, name = len(workflow.states), f"workflow {quoted(workflow.id)}"
    edges, is_rewired = workflow.edges, False
    for place, facts in changed.items():
        task = f"task {quoted(facts.id)}"
        if workflow.state != "running":
            raise ConflictError(f"{name} has ended, so {task} is refused", code="workflow_ended")
        edges += len(facts.parents)
        if place >= count:
            if not workflow.is_open:
                raise ConflictError(
                    f"{name} is closed, so {task} cannot be added", code="workflow_closed"
                )
        elif (state := workflow.states[place]) not in ("blocked", "ready"):
            rule = "only its `resources` can" if state in ("assigned", "running") else "it cannot"
            raise ConflictError(f"{task} is {state}, so {rule} change", code="task_not_waiting")
        else:
            edges -= len(workflow.facts(place).parents)
            is_rewired |= facts.parents != workflow.facts(place).parents
    total = max(count, max(changed, default=0) + 1)
    for what, size, most in (
        ("tasks", total, limits.MAX_TASKS),
        ("edges", edges, limits.MAX_EDGES),
    ):
        if size > most:
            raise TooLargeError(f"{name} would have {size:,} {what}; the limit is {most:,}")
    if is_rewired:  # otherwise no earlier task leads back to a new one
        every = [changed.get(place) or workflow.facts(place) for place in range(total)]
        parents = [facts.parents for facts in every]
        check_acyclic([facts.id for facts in every], parents, shape_of(parents, [0.0] * total))
