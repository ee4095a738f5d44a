"""A call for one workflow, where other workflows have callers of their own.

The walk is the same as for the whole pool, without the workflows whose callers are absent. Others'
tasks are placed in the tables too, so that they take their room, but `Planner` hands out only the
caller's and has the mirror read the rest again. Every caller's walk is the same up to its first
placement, so two callers never both leave the room to each other.
"""

from flowtime_planner.schedule import limits
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, State, TaskRow, WorkflowRow


@compiled
def is_absent(s: State, workflow: WorkflowRow) -> bool:
    return s.call.caller != NONE and not workflow.is_present


@compiled
def hands_out(s: State, task: TaskRow) -> bool:
    return s.call.caller == NONE or s.call.caller == task.workflow


@compiled
def count_reached(s: State, task: TaskRow, count: int) -> None:
    if task.workflow == s.call.caller:
        s.call.caller_ready -= count


@compiled
def is_served(s: State) -> bool:
    """Whether the caller can be given nothing more, so that the rest of the walk is needless."""
    call = s.call
    return call.caller != NONE and (
        not call.caller_ready or limits.is_full(s, s.workflows[call.caller])
    )
