"""Changes the resources that a task's next attempt will get.

An open attempt keeps what it holds, so a request that changes meanwhile is stored on that attempt
and takes effect when it has ended. A task that ran out of memory is booked twice as much.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.commands.context import Context
from flowtime_core.commands.growth import TaskChange
from flowtime_core.errors import quoted
from flowtime_core.records.amounts import Requests, read_requests
from flowtime_core.records.attempt import WORKFLOW_ENDINGS, Assignment
from flowtime_core.records.workflow import AddedTask, Workflow
from flowtime_core.state import events
from flowtime_core.state.fleet import Fleet

_MEMORY = "memory"
_MOST_MEMORY = read_requests("", {_MEMORY: limits.MAX_AMOUNT})[0][1]


def defer_requests(
    context: Context, workflow: Workflow, changes: Sequence[TaskChange]
) -> list[TaskChange]:
    """Store new `resources` of tasks that have an open attempt, and return the other changes."""
    rest = []
    for change in changes:
        task = workflow.places.get(change["id"])
        is_active = task is not None and workflow.states[task] in ("assigned", "running")
        if task is None or not is_active or "resources" not in change:
            rest.append(change)
            continue
        resources = read_requests(f"task {quoted(change['id'])}", change["resources"] or {})
        if resources != workflow.request_of(task):
            context.emit(events.RequestChanged(workflow.attempts[task][-1].id, resources))
        rest.append({name: value for name, value in change.items() if name != "resources"})
    return rest


def book_next_attempts(context: Context) -> None:
    """Set the resources of the tasks in `context.to_rebook`, if they wait for another attempt.

    Each workflow changes once, because a small one is ranked afresh after every change.
    """
    pool, attempts, context.to_rebook = context.pool, context.to_rebook, []
    changed: dict[str, dict[int, AddedTask]] = {}
    largest: dict[int, float] = {}  # the most memory, for each set of eligible machines
    for attempt in attempts:
        workflow, task = pool.workflows.get(attempt.workflow), attempt.index
        if workflow is None or workflow.states[task] not in ("blocked", "ready"):
            continue
        record = workflow.task(task)
        resources = record.resources
        if attempt.next_resources is not None:
            resources = attempt.next_resources
        memory = dict(resources).get(_MEMORY)
        if attempt.cause == "out_of_memory" and memory and (_MEMORY, memory) in attempt.resources:
            profile = replace(record.profile, resources=resources)
            machines = pool.fleet.eligible(profile)
            if machines not in largest:
                largest[machines] = _largest_memory(pool.fleet, machines)
            resources = _with_memory(resources, max(memory, min(2 * memory, largest[machines])))
        if resources != record.resources:
            rebooked = AddedTask(replace(record, resources=resources), workflow.estimate_of(task))
            changed.setdefault(workflow.id, {})[task] = rebooked
    for id, tasks in changed.items():
        context.emit(events.Extended(id, tasks))


def last_attempts_to_rebook(ended: Workflow) -> list[Assignment]:
    """List the attempts that `retry` must rebook, because their task or workflow ended first."""
    return [
        last
        for *_, last in ended.attempts.values()
        if last.number >= ended.retried_from
        and (ended.states[last.index] == "failed" or last.reason in WORKFLOW_ENDINGS)
    ]


def _largest_memory(fleet: Fleet, machines: int) -> float:
    """Find the most memory of any of these machines, less what others occupy and may never free."""
    return max(
        (
            _MOST_MEMORY
            if spec.capacity is None
            else dict(spec.capacity).get(_MEMORY, 0) - dict(spec.occupied).get(_MEMORY, 0)
            for row, spec in enumerate(fleet.specs)
            if spec is not None and machines >> row & 1
        ),
        default=0,
    )


def _with_memory(resources: Requests, memory: float) -> Requests:
    return tuple((name, memory if name == _MEMORY else amount) for name, amount in resources)
