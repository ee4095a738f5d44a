"""What a ready task is booked when its pool sizes it.

The planner decides whether to size a task, since it books the request while the pool has room to
spare, and the actor may book less than the size. The limits on that come from here.
"""

from flowtime_core.learning.sizes import LEAST_OF_A_SIZE, use_key
from flowtime_core.records.amounts import ONE, Requests
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool


def is_sizing(pool: Pool) -> bool:
    """Where no machine has a capacity, a smaller booking would gain nothing."""
    return pool.settings.sizing and bool(pool.fleet.with_capacity)


def needs_its_request(workflow: Workflow, task: int) -> bool:
    """A task is not sized again once it has run out of memory, or failed or timed out while sized.

    An orchestrator may not know why a task died, and a size must not use up all of its attempts.
    """
    return any(
        attempt.cause == "out_of_memory" or (attempt.is_charged and attempt.requested is not None)
        for attempt in workflow.attempts.get(task, ())
    )


def least_booking(pool: Pool, workflow: Workflow, task: int) -> Requests:
    """Give the task's size, or its request if it may not be sized."""
    record = workflow.task(task)
    if not is_sizing(pool) or needs_its_request(workflow, task):
        return record.resources
    return pool.uses.sized(record.sized_as, record.resources)


def may_be_booked(pool: Pool, workflow: Workflow, task: int, booked: Requests) -> bool:
    """Whether a booking is the task's size, or is tighter and still holds its type's peak."""
    size, record = least_booking(pool, workflow, task), workflow.task(task)
    if booked == size:
        return True
    if not (record.sized_as and is_sizing(pool)) or needs_its_request(workflow, task):
        return False
    known, most, amounts = (
        pool.uses.of(use_key(record.sized_as, record.resources)),
        dict(size),
        dict(booked),
    )
    least = most.copy()
    if known.size.cpu and "cpu" in most:
        least["cpu"] = int(LEAST_OF_A_SIZE * most["cpu"])
    if known.size.memory and "memory" in most:
        least["memory"] = min(most["memory"], ONE * (known.peak or 0.0))
    return amounts.keys() == most.keys() and all(
        least[name] <= amount <= most[name] for name, amount in booked
    )
