"""The timers of `noop` tasks.

A `noop` task is never ready. It stays blocked when its parents have ended, and its timer then runs
unless it is paused. So it can be changed, paused and reported by name like any task that waits.
"""

from heapq import heapify, heappop, heappush
from math import inf

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.journal import Journal
from flowtime_core.state.pool import Pool, Timer


def start(pool: Pool, workflow: Workflow, task: int, at: float, undo: Journal) -> None:
    if task not in workflow.paused:
        due = at + workflow.task(task).wait
        undo.put(workflow.timers, task, due)
        _index(pool, (due, workflow.number, task, workflow.key))
        pool.touch_task(workflow.key, task)


def stop(pool: Pool, workflow: Workflow, task: int, undo: Journal) -> None:
    if task in workflow.timers:
        undo.on_undo(_index, pool, (workflow.timers[task], workflow.number, task, workflow.key))
        undo.pop(workflow.timers, task)


def stop_all(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    if workflow.timers:
        undo.now_and_on_undo(setattr, pool, "timer_heap", None)
        undo.set(workflow, "timers", {})


def follow_pause(pool: Pool, workflow: Workflow, task: int, undo: Journal) -> None:
    """A pause stops a task's timer, and its end starts the whole wait again."""
    stop(pool, workflow, task, undo)
    if workflow.task(task).noop and workflow.states[task] == "blocked" and not workflow.unmet[task]:
        start(pool, workflow, task, pool.now, undo)


def first(pool: Pool) -> Timer | None:
    """Give the timer that is due first. Ties go by the order of workflows, and then of tasks."""
    if (heap := pool.timer_heap) is None:
        heap = pool.timer_heap = [
            (due, workflow.number, task, workflow.key)
            for workflow in pool.workflows.values()
            for task, due in workflow.timers.items()
        ]
        heapify(heap)
    while heap:
        due, _, task, key = heap[0]
        if (workflow := pool.workflows_by_key.get(key)) and workflow.timers.get(task) == due:
            return heap[0]
        heappop(heap)  # That timer was stopped or rolled back.
    return None


def next_due(pool: Pool) -> float:
    return timer[0] if pool.timer_heap != [] and (timer := first(pool)) else inf


def may_be_due(pool: Pool, now: float) -> bool:
    """Unlike `next_due` this changes no cache, so it may be called without the pool's lock."""
    heap = pool.timer_heap
    return heap is None or any(timer[0] <= now for timer in heap[:1])


def _index(pool: Pool, timer: Timer) -> None:
    if pool.timer_heap is not None:
        heappush(pool.timer_heap, timer)
