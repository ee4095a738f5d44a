"""Finds queued tasks to move, because the rule prefers a machine that is clearly sooner.

Tasks are taken from the back of the queue that will last longest. A moved task is planned again
like any ready task, and keeps off the machine that it left.
"""

from math import inf

from flowtime_planner.schedule import cost, eligible, offers, rules, trials
from flowtime_planner.schedule.plan import forecast
from flowtime_planner.tables.compiler import compile_entries, compiled, entry
from flowtime_planner.tables.state import NONE, MachineRow, State, TaskRow

CLEARLY_SOONER = 0.75  # as a share of the time that the task would take where it is
LEAST_GAIN = 1.0
_MOST_ATTEMPTS = 8  # this stops a task from moving back and forth
_MOST_KEPT = 16  # the search ends once this many tasks have been left where they are


@entry
def find_moves(s: State, limit: int) -> int:
    """Fill `s.waiting` with the tasks to move, and return how many. Call `plan.begin` first."""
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
    other.start += (offer.fetch + offer.run) / other.slots  # an estimate, until it is placed
    return True


compile_entries()
