"""Queued tasks that should move: the rule prefers another machine, and it is clearly sooner.

Tasks are taken from the back of the queue that will last longest. Those that are moved are planned
again as any ready task is, and keep off the machine that they left.
"""

from math import inf

from flowtime_planner.schedule import cost, eligible, offers, rules, trials
from flowtime_planner.schedule.plan import forecast
from flowtime_planner.tables.compiler import compile_entries, compiled, entry
from flowtime_planner.tables.state import NONE, MachineRow, Offer, State, TaskRow

CLEARLY_SOONER = 0.75  # of the time that the task has left where it is
LEAST_GAIN = 1.0
_MOST_ATTEMPTS = 8  # so that no task goes to and fro
_MOST_KEPT = 16  # once this many have been looked at and left, the rest are too


@entry
def find_moves(s: State, limit: int) -> int:
    """Just after `plan.begin`: fill `s.waiting` with them, and give how many."""
    forecast(s)
    for row in range(s.pool.machines):
        machine = s.machines[row]
        machine.movable, machine.backlog = machine.last_queued, machine.start
    found = left = 0
    while found < limit and left < _MOST_KEPT:
        row = _longest_queue(s)
        if row == NONE:
            break
        machine = s.machines[row]
        task, index = s.tasks[machine.movable], machine.movable
        seconds, usual_start = cost.duration(task, machine.speed), machine.start
        machine.start = machine.backlog = max(s.pool.now, machine.backlog - seconds / machine.slots)
        machine.movable = task.before
        if task.attempts <= _MOST_ATTEMPTS and _finds_better(s, task, machine, seconds):
            s.waiting[found].workflow = task.workflow
            s.waiting[found].task = index - s.workflows[task.workflow].first
            found += 1
        else:
            machine.start = usual_start
            left += 1
    return found


@compiled
def _longest_queue(s: State) -> int:
    longest, latest = NONE, -inf
    for row in range(s.pool.machines):
        machine = s.machines[row]
        if machine.movable != NONE:
            is_failing = trials.fails(s, s.tasks[machine.movable], row)
            backlog = inf if is_failing else machine.backlog
            if backlog > latest:
                longest, latest = row, backlog
    return longest


@compiled
def _finds_better(s: State, task: TaskRow, machine: MachineRow, seconds: float) -> bool:
    s.call.runtime = cost.estimate(s, task)
    eligible.allow(s, s.profiles[task.profile])
    trials.avoid_doubted(s, task)
    offers.gather(s, task, True)
    if not s.call.offers:
        return False
    rules.score(s, task)
    offer, now = s.offers[rules.best_offer(s)], s.pool.now
    other, staying = s.machines[offer.machine], machine.start + seconds - now
    is_sooner = offer.finish - now < min(CLEARLY_SOONER * staying, staying - LEAST_GAIN)
    is_safer = trials.fails(s, task, task.machine) and not trials.fails(s, task, offer.machine)
    if offer.machine == task.machine or not (is_sooner or is_safer):
        return False
    _expect(other, offer)
    return True


@compiled
def _expect(machine: MachineRow, offer: Offer) -> None:
    """Roughly, since the task is placed for real only later."""
    machine.start += (offer.fetch + offer.run) / machine.slots


compile_entries()
