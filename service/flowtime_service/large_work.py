"""Runs work on a large workflow in a thread, so that the event loop goes on serving other pools.

Python code gives up the interpreter's lock every millisecond. One call into a library does not, so
what is large is also encoded and decoded in parts.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar, TypeVarTuple

import msgspec

from flowtime_core.commands.reports import Report
from flowtime_core.state import events
from flowtime_core.state.pool import Pool
from flowtime_core.state.ranks import tasks_to_rank

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

LARGE_TASKS = 5000  # fewer take some tens of milliseconds at most
BYTES_A_TASK = 50  # about, as stored
TASKS_AN_END = 10  # Ending or archiving any workflow costs about as much as this many tasks.
PAUSE_SECONDS = 0.03

waiting_tasks: set[asyncio.Task[Any] | None] = set()


async def off_loop(tasks: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call `work`, in a thread if it is on many `tasks`. The pool stays locked meanwhile."""
    if tasks < LARGE_TASKS:
        return work(*arguments)
    waiting_tasks.add(asyncio.current_task())
    began = time.monotonic()
    try:
        result = await asyncio.to_thread(work, *arguments)
    finally:
        waiting_tasks.discard(asyncio.current_task())
    # A request needs the loop several times. With no pause it would wait for each step in a row.
    await asyncio.sleep(min((time.monotonic() - began) / 2, PAUSE_SECONDS))
    return result


def json_list(items: Iterable[Any]) -> Any:
    """Encode the items as a JSON list, in parts, for use inside a reply."""
    rest, text = iter(items), bytearray(b"[")
    while some := list(islice(rest, 200)):
        text += b"," * (len(text) > 1) + msgspec.json.encode(some)[1:-1]
    text += b"]"
    return msgspec.Raw(text)


def tasks_touched(pool: Pool, commit: Iterable[events.Event]) -> int:
    """About how many tasks these events will change."""
    count = 0
    for event in commit:
        if type(event) is events.Assigned or type(event) is events.Closed:
            count += 1
        elif type(event) is events.Submitted:
            count += len(event.spec.ids)
        elif type(event) is events.Extended:
            workflow = pool.workflows.get(event.workflow)
            count += tasks_to_rank(workflow, len(event.tasks)) if workflow else len(event.tasks)
        elif type(event) is events.Reopened:
            count += len(event.record.states)
        elif type(event) is events.Sealed:
            count += len(workflow.states) if (workflow := pool.workflows.get(event.workflow)) else 0
        elif type(event) is events.Ended or type(event) is events.Abandoned:
            workflow = pool.workflows.get(event.workflow)
            count += workflow.remaining if workflow else 0
        else:
            count += 1
    return count


def tasks_reported_on(pool: Pool, reports: Iterable[Report]) -> int:
    """About how many tasks these reports may free or cancel."""
    count = 0
    for report in reports:
        held = pool.assignments.get(report.assignment or "")
        if held and (held.state != "stopping" or not held.is_withdrawn):
            workflow, task = pool.workflows[held.workflow], held.index
        elif (named := pool.workflows.get(report.workflow or "")) and report.task in named.places:
            workflow, task = named, named.places[report.task or ""]
        else:
            count += 1
            continue
        freed = len(workflow.children[task])
        count += 1 + (freed if report.type in ("finished", "skipped") else 0)
        count += workflow.remaining if report.type == "failed" else 0
        count += TASKS_AN_END if workflow.remaining == 1 else 0
    return count


def tasks_to_load(pool: Pool) -> int:
    """About how many tasks the planner must read before its next decision."""
    if not pool.task_counts["ready"]:
        return 0
    if pool.changes is None:
        return sum(pool.task_counts.values())
    count = sum(map(len, (*pool.changes.tasks.values(), *pool.changes.extended.values())))
    for key in pool.changes.workflows:
        count += len(workflow.states) if (workflow := pool.workflows_by_key.get(key)) else 0
    return count
