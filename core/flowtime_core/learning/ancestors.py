"""Passes on what a task's ancestors took, because a large sample is slow at every step.

A finished task's surprise is its log runtime less its type's mean log runtime. A task's signal is
the mean of what its parents pass on. A parent passes on its own signal, moved towards its surprise
if it has finished. So each task is visited when it becomes ready and when it ends, and no report
walks the graph. The planner's `draws` does the same in a forecast.
"""

from math import exp

from flowtime_core.learning.trend import OWN_SHARE
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.journal import Journal
from flowtime_core.state.pool import Pool

_MOST_PARENTS_READ = 64  # Of more than this, an evenly spaced sample is read.


def inherit(pool: Pool, workflow: Workflow, tasks: list[int], undo: Journal) -> None:
    """Give these tasks their parents' signal, and revise the ranks of those with no runtime."""
    signals, revisions, book = workflow.signals, workflow.revisions, pool.runtimes
    if not signals:
        return
    last = signal = revision = None
    for place in tasks:
        task = workflow.task(place)
        is_given = task.runtime is not None or bool(task.runtimes)
        if last != (alike := (task.parents, task.type, is_given)):  # Siblings are mostly alike.
            read = task.parents[:: len(task.parents) // _MOST_PARENTS_READ + 1]
            passed = [signals[parent] for parent in read if parent in signals]
            last, signal, revision = alike, sum(passed) / len(passed) if passed else None, None
            if signal is not None and not is_given:
                revision = book.estimate(task.type, None, signal)[0], exp(book.tail_slope * signal)
        if signal is not None:
            undo.put(signals, place, signal)
        elif place in signals:
            undo.pop(signals, place)
        if revision is not None:
            undo.put(revisions, place, revision)
        elif place in revisions:
            undo.pop(revisions, place)


def pass_on(pool: Pool, workflow: Workflow, task: int, surprise: float, undo: Journal) -> None:
    """Replace a finished task's signal with the one that its children inherit."""
    if (signal := workflow.signals.get(task)) is not None:
        pool.runtimes.learn_tail_slope(signal, surprise, undo)
        surprise = (1 - OWN_SHARE) * signal + OWN_SHARE * surprise
    undo.put(workflow.signals, task, surprise)
