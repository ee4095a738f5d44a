"""A workflow's `max_running`, and a task's `holds` of the pool's `limits`.

Holds are part of a profile. In each call, the first task of a profile that is not placed reserves
its holds, and later tasks may only take what is left. So holders drain until the task fits, however
many or however much it needs. It then keeps its reservation while it waits for a machine.
"""

from flowtime_planner.schedule import eligible
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, ProfileRow, State, TaskRow, WorkflowRow

# A call looks this many tasks past those that would fill a workflow, for one that can start now.
_LOOKAHEAD = 16


@compiled
def start_call(s: State) -> None:
    s.call.serial += 1
    for at in range(s.pool.limits):
        s.limits[at].reserved = 0


@compiled
def count_held(s: State, profile: ProfileRow, sign: int) -> None:
    for at in range(profile.holds, profile.holds + profile.hold_count):
        s.limits[s.holds[at].limit].held += sign * s.holds[at].count


@compiled
def is_full(s: State, workflow: WorkflowRow) -> bool:
    """Whether this call need look at no more of the workflow's tasks."""
    most = workflow.max_running
    return most > 0 and (
        workflow.assigned >= most
        or workflow.assigned + _held_back(s, workflow) >= most + _LOOKAHEAD
    )


@compiled
def admits(s: State, task: TaskRow) -> bool:
    """Whether the limits let the task start now."""
    if is_full(s, s.workflows[task.workflow]):
        return False
    profile = s.profiles[task.profile]
    for at in range(profile.holds, profile.holds + profile.hold_count):
        limit = s.limits[s.holds[at].limit]
        if limit.held + limit.reserved + s.holds[at].count > limit.total:
            profile.blocked_in = s.call.serial
            reserve(s, profile)
            eligible.mark_unschedulable(s, profile)
            return False
    return True


@compiled
def mark_runs(s: State, workflow: WorkflowRow) -> None:
    """Set each task's `run_end`, by which a call passes over a loop's tasks in one step."""
    end, profile = 0, NONE
    for position in range(workflow.task_count - 1, -1, -1):
        task = s.tasks[workflow.first + s.tasks[workflow.first + position].by_position]
        if task.profile != profile:
            end, profile = position + 1, task.profile
        task.run_end = end


@compiled
def next_position(s: State, task: TaskRow) -> int:
    """Where the walk goes on in this task's workflow. Holds do not come free during a call."""
    is_blocked = s.profiles[task.profile].blocked_in == s.call.serial
    # Where ranks are revised, neighbours by position are not neighbours in the walk.
    skips_run = is_blocked and not s.workflows[task.workflow].is_reranked
    return task.run_end if skips_run else task.position + 1


@compiled
def reserve(s: State, profile: ProfileRow) -> None:
    """Keep one task's holds for the rest of this call, unless such a task can never start."""
    if not profile.hold_count or profile.reserved_in == s.call.serial:
        return
    profile.reserved_in = s.call.serial
    if not s.masks[profile.mask].share:
        return
    for at in range(profile.holds, profile.holds + profile.hold_count):
        if s.holds[at].count > s.limits[s.holds[at].limit].total:
            return
    for at in range(profile.holds, profile.holds + profile.hold_count):
        s.limits[s.holds[at].limit].reserved += s.holds[at].count


@compiled
def hold_back(s: State, task: TaskRow) -> bool:
    """Count a task that waits for a machine, and give whether its workflow could use that one."""
    workflow = s.workflows[task.workflow]
    if workflow.max_running:
        workflow.held_back, workflow.held_back_in = _held_back(s, workflow) + 1, s.call.serial
        if workflow.assigned + workflow.held_back > workflow.max_running:
            return False
    reserve(s, s.profiles[task.profile])
    return True


@compiled
def count_on(s: State, task: TaskRow) -> bool:
    """Like `hold_back`, but every such task has its holds kept, as if all of them were to start."""
    s.profiles[task.profile].reserved_in = 0
    return hold_back(s, task)


@compiled
def _held_back(s: State, workflow: WorkflowRow) -> int:
    return workflow.held_back if workflow.held_back_in == s.call.serial else 0
