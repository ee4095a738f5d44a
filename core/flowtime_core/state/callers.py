"""Keeps each workflow's `Caller`, and the revocations that it has yet to be told of.

A workflow has a caller once it has a lease, or has been retried or asked for by name. The caller
goes when the workflow ends, unless it has a lease and some attempts have yet to stop.
"""

from collections.abc import Iterable
from itertools import chain

from msgspec.structs import replace

from flowtime_core.records.attempt import Revocation, workflow_key_of
from flowtime_core.records.caller import Caller
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.journal import Journal
from flowtime_core.state.pool import Pool, Unannounced


def caller_of(pool: Pool, workflow: Workflow) -> Caller:
    return pool.callers.get(workflow.key) or Caller(workflow.submitted_at, workflow.submitted_at)


def on_call(pool: Pool, event: events.Called, undo: Journal) -> None:
    undo.put(pool.callers, event.key, event.caller)


def on_lapse(pool: Pool, event: events.Lapsed, undo: Journal) -> None:
    undo.pop(pool.callers, event.key)


def start_lease(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    """Start or lift the lease of a workflow that was just submitted or changed."""
    lease = workflow.controls.lease
    if lease is not None or workflow.key in pool.callers:
        caller = replace(caller_of(pool, workflow), renewed_at=pool.now, lease=lease)
        undo.put(pool.callers, workflow.key, caller)


def on_retry(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    undo.put(pool.callers, workflow.key, Caller(pool.now, pool.now, workflow.controls.lease))


def on_end(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    if caller := pool.callers.get(workflow.key):
        held = sum(tries[-1].is_open for tries in workflow.attempts.values()) if caller.lease else 0
        _set_stopping(pool, workflow.key, held, undo)


def on_stopped(pool: Pool, assignment: str, undo: Journal) -> None:
    """An attempt that outlived its workflow has given up its room."""
    if caller := pool.callers.get(key := workflow_key_of(assignment)):
        _set_stopping(pool, key, caller.stopping - 1, undo)


def _set_stopping(pool: Pool, key: str, count: int, undo: Journal) -> None:
    if count:
        undo.put(pool.callers, key, replace(pool.callers[key], stopping=count))
    else:
        undo.pop(pool.callers, key)


def on_note(pool: Pool, event: events.Noted, undo: Journal) -> None:
    undo.set(pool, "unannounced", with_revocations(pool.unannounced, event.revocations))


def on_announce(pool: Pool, event: events.Announced, undo: Journal) -> None:
    left = {} if event.keys is None else dict(pool.unannounced)
    for key in event.keys or ():
        del left[key]
    undo.set(pool, "unannounced", left)


def with_revocations(known: Unannounced, revocations: Iterable[Revocation]) -> Unannounced:
    """Return a copy with these added. Copying keeps the order of the keys through a rollback."""
    new: dict[str, list[Revocation]] = {}
    for revocation in revocations:
        new.setdefault(workflow_key_of(revocation.assignment), []).append(revocation)
    return known | {key: (*known.get(key, ()), *more) for key, more in new.items()}


def all_unannounced(pool: Pool) -> tuple[Revocation, ...]:
    return tuple(chain.from_iterable(pool.unannounced.values()))
