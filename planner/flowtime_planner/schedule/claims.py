"""Gives the room that preemption frees to the task that it was freed for.

Such a task claims a machine until it is assigned. It goes before all others of its priority, and
waits for that machine unless another can start it first. This module wraps `order`'s walk.
"""

from flowtime_planner.schedule import callers, eligible, order, trials
from flowtime_planner.tables.bits import has_bit, next_bit, set_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import MAX_CLAIMS, NONE, READY, State, TaskRow


@compiled
def put(s: State, row: int, machine: int) -> None:
    if s.tasks[row].claim == NONE:
        _drop_ended(s)
        if s.pool.claims == 2 * MAX_CLAIMS:  # The mirror may read new claims before ended ones.
            return
        s.claims[s.pool.claims] = row
        s.pool.claims += 1
    s.tasks[row].claim = machine


@compiled
def start_walk(s: State) -> None:
    order.start_walk(s)
    _drop_ended(s)
    for done in range(1, s.pool.claims):
        row, at = s.claims[done], done
        while at and _precedes(s, row, s.claims[at - 1]):
            s.claims[at] = s.claims[at - 1]
            at -= 1
        s.claims[at] = row
    call = s.call
    call.claims = s.pool.claims if call.only_task == NONE else 0
    call.claims_reached, call.next_unclaimed = 0, NONE


@compiled
def next_task(s: State) -> int:
    """Return the walk's next task, or NONE."""
    call = s.call
    while call.next_unclaimed == NONE:
        row = order.next_task(s)
        if row == NONE:
            break
        if not call.claims or (s.tasks[row].claim == NONE and s.tasks[row].status == READY):
            call.next_unclaimed = row
    row = call.next_unclaimed
    while call.claims_reached < call.claims:
        claimant = s.claims[call.claims_reached]
        owner = s.tasks[claimant].workflow
        workflow = s.workflows[owner]
        if row != NONE and s.workflows[s.tasks[row].workflow].priority > workflow.priority:
            break
        call.claims_reached += 1
        is_asked_for = call.only_workflow in (NONE, owner)
        if is_asked_for and not callers.is_absent(s, workflow):
            return claimant
    call.next_unclaimed = NONE
    return row


@compiled
def steer(s: State, task: TaskRow) -> None:
    """Narrow `s.allowed` to the claimed machine, or to those that can start the task sooner."""
    end, is_allowed = s.pool.machines, has_bit(s.allowed, task.claim)
    for word in range(s.pool.words):
        s.narrowed[word] = 0
    if not (is_allowed and trials.can_start(s, task, task.claim)):
        row = next_bit(s.allowed, 0, end)
        while row < end:
            set_bit(s.narrowed, row, trials.can_start(s, task, row))
            row = next_bit(s.allowed, row + 1, end)
        if eligible.prefer(s, s.narrowed) or not _is_being_freed(s, task.claim):
            return
    set_bit(s.narrowed, task.claim, True)
    eligible.prefer(s, s.narrowed)


@compiled
def _is_being_freed(s: State, machine: int) -> bool:
    occupant = s.machines[machine].last_occupant
    while occupant != NONE and not s.tasks[occupant].is_stopping:
        occupant = s.tasks[occupant].before
    return occupant != NONE


@compiled
def _precedes(s: State, row: int, other: int) -> bool:
    mine, theirs = s.workflows[s.tasks[row].workflow], s.workflows[s.tasks[other].workflow]
    if mine.priority != theirs.priority:
        return mine.priority > theirs.priority
    if mine.number != theirs.number:
        return mine.number < theirs.number
    return s.tasks[row].position < s.tasks[other].position


@compiled
def _drop_ended(s: State) -> None:
    kept = 0
    for at in range(s.pool.claims):
        if s.tasks[s.claims[at]].claim != NONE:
            s.claims[kept] = s.claims[at]
            kept += 1
    s.pool.claims = kept
