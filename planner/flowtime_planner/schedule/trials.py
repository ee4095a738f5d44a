"""Keeps tasks off the machines that are in doubt, and sends them the trials that test the doubt.

The core's `learning` decides which machines are in doubt, and records each trial once it is made.
"""

from math import inf

from flowtime_planner.schedule import cost, eligible, timelines
from flowtime_planner.tables.bits import has_bit, set_bit
from flowtime_planner.tables.compiler import compiled, trailing_zeros
from flowtime_planner.tables.state import NONE, Doubt, State, TaskRow

# A slow machine rests for this many times the trial's run, so that short tasks go first and trials
# cost little. Any task will do after the longest rest. Both grow with each trial.
_REST_PER_SECOND = 10.0
_LONGEST_REST = 1800.0
_SHORTEST_TRIAL = 2.0  # seconds; a shorter run is too noisy to show a machine's speed


@compiled
def avoid_doubted(s: State, task: TaskRow) -> bool:
    """Leave out of `s.allowed` the machines that fail such tasks, unless there is no other."""
    is_narrowed = False
    for at in range(s.pool.doubts):
        doubt = s.doubts[at]
        is_partial = doubt.type != NONE or doubt.need != 0  # `eligible.allow` deals with the rest
        if s.pool.now < doubt.trial_at and is_partial and _concerns(s, doubt, task):
            if not is_narrowed:
                for word in range(s.pool.words):
                    s.narrowed[word] = -1
            set_bit(s.narrowed, doubt.machine, False)
            is_narrowed = True
    return is_narrowed and eligible.prefer(s, s.narrowed)


@compiled
def steer(s: State, task: TaskRow) -> bool:
    """Narrow `s.allowed` so that the task is a trial or a comparison, if one can start now."""
    for at in range(s.pool.doubts):
        doubt = s.doubts[at]
        is_allowed = s.pool.now >= doubt.trial_at and has_bit(s.allowed, doubt.machine)
        if is_allowed and _suits(s, doubt, task) and can_start(s, task, doubt.machine):
            for word in range(s.pool.words):
                s.allowed[word] = 0
            set_bit(s.allowed, doubt.machine, True)
            return True
    compared = s.types[task.type].compare_with
    if compared == NONE:
        return False
    for word in range(s.pool.words):
        s.narrowed[word], rows = 0, s.allowed[word] & s.with_room[word]
        while rows:
            row = 64 * word + trailing_zeros(rows)
            rows &= rows - 1
            if row != compared and can_start(s, task, row):
                set_bit(s.narrowed, row, True)
    return eligible.prefer(s, s.narrowed)


@compiled
def note_placement(s: State, task: TaskRow) -> None:
    """Note that this task is the trial or the comparison, so that the call sends no other."""
    if s.types[task.type].compare_with != task.machine:
        s.types[task.type].compare_with = NONE
    is_trial = False
    for at in range(s.pool.doubts):
        doubt = s.doubts[at]
        if doubt.machine == task.machine and doubt.backoff:
            doubt.trial_at = inf
        elif doubt.machine == task.machine and s.pool.now >= doubt.trial_at:
            is_trial |= _concerns(s, doubt, task)
    if is_trial:
        for at in range(s.pool.doubts):
            if s.doubts[at].machine == task.machine:
                s.doubts[at].trial_at = inf
        if s.machines[task.machine].trial_at > -inf:
            s.machines[task.machine].trial_at = inf


@compiled
def fails(s: State, task: TaskRow, machine: int) -> bool:
    """Whether the machine is set aside for tasks like this one."""
    for at in range(s.pool.doubts):
        doubt = s.doubts[at]
        if doubt.machine == machine and not doubt.backoff and _concerns(s, doubt, task):
            return True
    return False


@compiled
def _concerns(s: State, doubt: Doubt, task: TaskRow) -> bool:
    has_need = s.profiles[task.profile].special_needs & doubt.need == doubt.need
    return has_need and (doubt.type == NONE or doubt.type == task.type)


@compiled
def _suits(s: State, doubt: Doubt, task: TaskRow) -> bool:
    if not doubt.backoff:
        return _concerns(s, doubt, task)
    run = s.call.runtime / s.machines[doubt.machine].speed
    rest = min(_REST_PER_SECOND * run, _LONGEST_REST) * doubt.backoff
    is_informative = run >= _SHORTEST_TRIAL and not cost.varies_by_kind(s, task)
    return is_informative and s.pool.now >= doubt.used_at + rest


@compiled
def can_start(s: State, task: TaskRow, row: int) -> bool:
    machine = s.machines[row]
    if not machine.has_capacity:
        return machine.start <= s.pool.now
    run = cost.run_time(s.call.runtime, cost.kind_run(s, task, machine, False), machine.speed)
    return timelines.longest_now(s, row, task.profile) >= run
