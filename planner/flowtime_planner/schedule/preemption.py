"""Stops preemptible tasks for tasks of higher priority that would wait longer than the work lost.

The search walks the ready tasks in their order, and places none. Each task either counts on room
that is spare or being freed, or has tasks stopped for it, or reserves its place so that the next
one's wait is forecast behind it.
"""

from math import inf

from flowtime_planner.schedule import (
    claims,
    cost,
    eligible,
    limits,
    queues,
    timelines,
    trials,
    victims,
)
from flowtime_planner.tables.bits import next_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import (
    MAX_CLAIMS,
    MAX_RESERVATIONS,
    MAX_STOPS,
    NONE,
    State,
    TaskRow,
)

_LOOKAHEAD = 128  # the ready tasks that one search considers
_LEAST_GAIN = 1.0  # seconds, since a stop itself takes time


@compiled
def find_stops(s: State, is_first: bool) -> bool:
    """Add to `s.stops`. Call this at the start of a walk, with no reservations made.

    A call searches before it places anything, so that lower priorities are not given room that a
    stop would complete. That first search ends at a task that may start now, since only the policy
    knows if and where. It then returns True, and the call searches again once it has placed.
    """
    for looked_at in range(_LOOKAHEAD):
        row = claims.next_task(s)
        if row == NONE:
            break
        task = s.tasks[row]
        priority = s.workflows[task.workflow].priority
        if priority <= s.pool.lowest_preemptible:
            break
        if not looked_at:
            _survey(s, priority)
        if priority <= s.call.lowest_stoppable:
            break
        if task.not_before > s.pool.now or not limits.admits(s, task):
            continue
        if not limits.count_on(s, task):
            continue
        _allow(s, task)
        soonest, start, roomy = _find_room(s, task)
        if is_first and (start == s.pool.now or (roomy == NONE and _fits_free_room(s, task))):
            return True
        if start == s.pool.now:
            roomy = soonest
        if roomy == NONE and soonest != NONE:
            roomy = _free_room(s, row, start - s.pool.now - _LEAST_GAIN)
        if roomy != NONE:
            victims.promise(s, task, roomy)
            _reserve(s, task, roomy)
        elif soonest != NONE:
            _reserve(s, task, soonest)
            machine = s.machines[soonest]
            if machine.kept_from == inf:
                machine.kept_for = priority
            machine.kept_from = min(machine.kept_from, start)
    return False


@compiled
def _survey(s: State, highest_priority: int) -> None:
    s.call.lowest_stoppable = highest_priority
    for row in range(s.pool.machines):
        victims.survey(s, row)
        s.machines[row].kept_from = inf
    for row in range(s.pool.profiles):
        s.profiles[row].least_loss = 0.0


@compiled
def _allow(s: State, task: TaskRow) -> None:
    """Take the task in hand, and leave out the machines that the call itself would."""
    s.call.runtime = cost.estimate(s, task)
    eligible.allow(s, s.profiles[task.profile])
    trials.avoid_doubted(s, task)
    if task.avoided_count:
        eligible.avoid_failures(s, task)


@compiled
def _find_room(s: State, task: TaskRow) -> tuple[int, float, int]:
    """Return the machine that would start the task first, when, and one with spare room for it."""
    soonest, first, roomy, now, end = NONE, inf, NONE, s.pool.now, s.pool.machines
    row = next_bit(s.allowed, 0, end)
    while row < end:
        machine, start = s.machines[row], _start(s, task, row)
        # An overdue task has proved its estimate wrong, so it is expected to overrun twice as much
        # again. Otherwise a task that came with no estimate would never seem worth stopping.
        if start - now >= machine.least_overrun / 2:
            start = max(start, now + 2 * machine.least_overrun)
        if start < first:
            soonest, first = row, start
        is_in_time = now + _run(s, task, row) <= machine.kept_from
        if (roomy == NONE or row == task.claim) and is_in_time and victims.fits(s, task, row):
            roomy = row
        row = next_bit(s.allowed, row + 1, end)
    return soonest, first, roomy


@compiled
def _fits_free_room(s: State, task: TaskRow) -> bool:
    """Whether this call could place the task, if no reservation were in its way."""
    count, end = s.pool.resources, s.pool.machines
    members = s.mask_bits[s.profiles[task.profile].mask * s.pool.words :]
    row = next_bit(members, 0, end)
    while row < end:
        machine, cpu = s.machines[row], cost.default_cpu(s, task.profile, row)
        if not machine.has_capacity:
            if machine.occupants < machine.slots:
                return True
        elif timelines.fits(s.needs[task.profile * count :], cpu, s.free[row * count :], count):
            return True
        row = next_bit(members, row + 1, end)
    return False


@compiled
def _free_room(s: State, row: int, most_lost: float) -> int:
    """Stop the tasks that have run least, and return their machine, or NONE if it does not pay."""
    task, call, end = s.tasks[row], s.call, s.pool.machines
    profile, workflow = s.profiles[task.profile], s.workflows[task.workflow]
    if most_lost <= profile.least_loss or (task.claim == NONE and s.pool.claims >= MAX_CLAIMS):
        return NONE
    best, least, fewest, least_loss = NONE, inf, 0, inf
    at = next_bit(s.allowed, 0, end)
    while at < end:
        machine = s.machines[at]
        is_kept = s.pool.now + _run(s, task, at) > machine.kept_from
        count = victims.choose(s, task, at)
        if count and call.stops + count <= MAX_STOPS:
            lost, seconds = victims.lost_work(s, task, count), victims.seconds_run(s, count)
            least_loss = min(least_loss, lost)
            is_better = seconds < least or (seconds == least and count < fewest)
            is_anothers = is_kept and machine.kept_for > workflow.priority
            if is_better and lost < most_lost and not is_anothers:
                best, least, fewest = at, seconds, count
        at = next_bit(s.allowed, at + 1, end)
    if best == NONE:
        profile.least_loss = least_loss
        return NONE
    for at in range(victims.choose(s, task, best)):
        victim, stop = s.tasks[s.sorting[at].row], s.stops[call.stops]
        stop.workflow, stop.for_workflow = victim.workflow, task.workflow
        stop.task = s.sorting[at].row - s.workflows[victim.workflow].first
        stop.for_task = row - workflow.first
        call.stops += 1
        victims.stop(s, victim)
    claims.put(s, row, best)
    if not s.machines[best].has_capacity:
        queues.refresh_start(s, s.machines[best])
    return best


@compiled
def _reserve(s: State, task: TaskRow, row: int) -> None:
    machine, start, run = s.machines[row], _start(s, task, row), _run(s, task, row)
    if not machine.has_capacity:
        if machine.occupants >= machine.slots:
            queues.reserve(s, machine, run)
    elif start < inf and machine.reservations < MAX_RESERVATIONS and machine.occupants:
        timelines.reserve(s, row, task.profile, start, start + run)
        s.call.held += 1


@compiled
def _start(s: State, task: TaskRow, row: int) -> float:
    if s.machines[row].has_capacity:
        return timelines.earliest(s, row, task.profile, _run(s, task, row))
    return s.machines[row].start


@compiled
def _run(s: State, task: TaskRow, row: int) -> float:
    machine = s.machines[row]
    return cost.run_time(s.call.runtime, cost.kind_run(s, task, machine, False), machine.speed)
