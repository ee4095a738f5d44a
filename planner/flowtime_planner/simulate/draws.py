"""Draws the runtimes of one forecast, and passes signals on as the core's `ancestors` does.

A task's runtime is drawn when it starts, so it follows what was drawn for its ancestors. A draw is
a hash of the task and of `RunRow.draw`. So a forecast moves only when the pool does.
"""

from math import exp, expm1, isnan, log1p, nan

from flowtime_core.learning.trend import OWN_SHARE
from flowtime_planner.schedule import cost
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import State, TaskRow

# Each type has three samples to draw from, for tasks with a given runtime, for tasks that follow
# their ancestors, and for the rest. They hold log ratios, residuals and log runtimes.
SAMPLES = 3
MISSES, RESIDUALS, RUNS = range(SAMPLES)


@compiled
def inherit(s: State, task: TaskRow) -> None:
    """Give a task that is about to be ready its parents' signal, and revise its rank."""
    first, parents = s.workflows[task.workflow].first, s.links[task.links + task.child_count :]
    total, count = 0.0, 0
    for link in range(task.parent_count):
        signal = s.tasks[first + parents[link].target].signal
        if not isnan(signal):
            total, count = total + signal, count + 1
    task.signal = total / count if count else nan
    if count and isnan(task.given):
        task.tail *= exp(s.run.tail_slope * task.signal)
        task.rank = cost.estimate(s, task) + task.tail


@compiled
def pass_on(s: State, task: TaskRow) -> None:
    trend = s.trends[task.type]
    if trend.high > trend.low:
        run = max(0.0, s.pool.now - task.started_at - task.fetch) * task.speed
        if not isnan(task.true_runtime):  # It may have been slowed by its size.
            run = task.true_runtime
        surprise = min(max(log1p(run), trend.low), trend.high) - trend.log_mean
        is_first = isnan(task.signal)
        task.signal = surprise if is_first else (1 - OWN_SHARE) * task.signal + OWN_SHARE * surprise


@compiled
def draw_run(s: State, row: int, planned: float) -> float:
    """Draw the seconds of a task that starts now, and that was `planned` to take so many."""
    task = s.tasks[row]
    count = s.samples[_sample_of(s, task)].count
    return _run_at(s, task, int(_uniform(s, row) * count), planned) if count else planned


@compiled
def draw_end(s: State, row: int) -> float:
    """Draw the end of a running task, from those runs that are longer than it has run."""
    task, now = s.tasks[row], s.pool.now
    count = s.samples[_sample_of(s, task)].count
    if not count:
        return cost.revised_due(task, now)
    began, planned = task.started_at + task.fetch, cost.duration(task, task.speed) - task.fetch
    for first in range(count):
        if began + _run_at(s, task, first, planned) >= now:
            return began + _run_at(
                s, task, first + int(_uniform(s, row) * (count - first)), planned
            )
    # No run was this long. The rule for an overdue task then gives the median.
    overrun = now - began - _run_at(s, task, count - 1, planned)
    return now + 2 * _uniform(s, row) * max(overrun, cost.OVERDUE_SHARE * (now - began))


@compiled
def _sample_of(s: State, task: TaskRow) -> int:
    if not isnan(task.given):
        return SAMPLES * task.type + MISSES
    return SAMPLES * task.type + (RESIDUALS if cost.follows_ancestors(s, task) else RUNS)


@compiled
def _run_at(s: State, task: TaskRow, index: int, planned: float) -> float:
    """Give the task's seconds on its machine, if it takes this value of its sample."""
    value = s.sample_values[s.samples[_sample_of(s, task)].first + index]
    if not isnan(task.given):
        return planned * exp(value)
    if cost.follows_ancestors(s, task):
        value += cost.typical_log(s, task)
    is_by_kind = not isnan(task.kind_run) and task.estimate > 0
    return max(expm1(value), 0.0) * (planned / task.estimate if is_by_kind else 1 / task.speed)


@compiled
def _uniform(s: State, row: int) -> float:
    workflow = s.workflows[s.tasks[row].workflow]
    mixed = _mix(_mix(_mix(s.run.draw + 1) + workflow.number) + row - workflow.first)
    return mixed / 2**32


@compiled
def _mix(number: int) -> int:
    number &= 0xFFFFFFFF
    for _ in range(2):
        number = (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return number ^ number >> 16
