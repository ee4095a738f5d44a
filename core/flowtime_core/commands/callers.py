"""The commands for callers that each own a workflow: who is present, leases, and revocations."""

from collections.abc import Callable, Iterable
from itertools import chain, islice
from math import inf

from msgspec.structs import replace

from flowtime_core.commands import endings
from flowtime_core.commands.context import Context
from flowtime_core.records.attempt import workflow_key_of
from flowtime_core.records.caller import PRESENT_SECONDS, Caller, Wait
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.callers import all_unannounced, caller_of
from flowtime_core.state.machine import by_number
from flowtime_core.state.pool import Pool

# The revocations of this many ended workflows are kept for callers that may never come back.
MOST_UNTOLD = 2000
_RENEWALS_A_LEASE = 3
# A wall clock's pool stores a call only this often, unless it renews a lease.
_ASKED_PRECISION = 1.0

# For a timeout of so many seconds, this gives the time since when the service could hear calls.
AwakeSince = Callable[[float], float]


def renew(context: Context, key: str) -> None:
    """Renew the lease of the workflow with this key, if it has one."""
    caller, now = context.pool.callers.get(key), context.pool.now
    if caller and caller.lease and caller.renewed_at != now:
        context.emit(events.Called(key, replace(caller, renewed_at=now)))


def note_asked(context: Context, workflow: Workflow, wants_room: bool) -> None:
    """Record a call for this workflow's assignments."""
    pool = context.pool
    if wants_room and workflow.state == "running":
        caller = caller_of(pool, workflow)
        is_exact = caller.lease or pool.settings.clock == "manual"
        if pool.now - caller.asked_at > (0.0 if is_exact else _ASKED_PRECISION):
            asked = replace(caller, asked_at=pool.now, renewed_at=pool.now)
            context.emit(events.Called(workflow.key, asked))
    renew(context, workflow.key)


def set_waiting(context: Context, id: str, wait: Wait, is_waiting: bool) -> None:
    """Record that a call for this workflow begins or ends its wait."""
    pool, workflow = context.pool, context.workflow(id)
    if workflow.state != "running" and workflow.key not in pool.callers:
        return
    caller = caller_of(pool, workflow)
    others = [one for one in caller.waits if one != wait and one.until > context.wall_time]
    changed = replace(
        caller,
        asked_at=pool.now if wait.wants_room else caller.asked_at,
        renewed_at=pool.now,
        waits=(*others, wait) if is_waiting else tuple(others),
    )
    context.emit(events.Called(workflow.key, changed))


def present_others(context: Context, workflow: Workflow) -> list[Workflow]:
    """List the workflows that a call for this one leaves room for, if they are ahead of it.

    Under `queue` a task never waits for its turn among its equals, so only priority counts.
    """
    pool, found = context.pool, []
    for other in pool.workflows.values():
        caller = pool.callers.get(other.key)
        asked_at = other.submitted_at if caller is None else caller.asked_at
        is_present = asked_at + PRESENT_SECONDS > pool.now or (
            caller is not None
            and any(wait.wants_room and wait.until > context.wall_time for wait in caller.waits)
        )
        if is_present and other is not workflow:
            found.append(other)
    if pool.settings.dispatch == "queue":
        return [other for other in found if other.controls.priority > workflow.controls.priority]
    return found


def next_call(context: Context, workflow: Workflow, others: Iterable[Workflow]) -> float:
    """Give the time to call again: to renew the lease, or when room is no longer left."""
    known, now = context.pool.callers, context.pool.now
    asked = [known[one.key].asked_at if one.key in known else one.submitted_at for one in others]
    due = min([at for at in asked if at + PRESENT_SECONDS > now], default=inf) + PRESENT_SECONDS
    if (caller := known.get(workflow.key)) and caller.lease:
        return min(due, now + caller.lease / _RENEWALS_A_LEASE)
    return due


def announce(context: Context, workflow: Workflow | None) -> None:
    """Put in `context.revoked` what a call for this workflow, or for the pool, has yet to hear."""
    pool = context.pool
    if workflow is None:
        context.revoked = list(dict.fromkeys(chain(all_unannounced(pool), context.revoked)))
        context.emit(events.Announced())
        return
    key = workflow.key
    own = (one for one in context.revoked if workflow_key_of(one.assignment) == key)
    context.revoked = list(dict.fromkeys(chain(pool.unannounced.get(key, ()), own)))
    keys = [key] if key in pool.unannounced else []
    if (excess := len(pool.unannounced) - len(pool.workflows) - MOST_UNTOLD) > 0:
        ended = (one for one in pool.unannounced if one not in pool.workflows_by_key and one != key)
        keys += islice(ended, excess)
    if keys:
        context.emit(events.Announced(tuple(keys)))


def lapsed(pool: Pool, now: float, wall_time: float, awake_since: AwakeSince) -> list[str]:
    """List the keys of the workflows whose leases have run out."""
    return sorted(
        key
        for key, caller in pool.callers.items()
        if (lease := caller.lease)
        and now - caller.renewed_at > lease
        and not _may_be_waiting(pool, caller, lease, wall_time)
        and now - awake_since(lease) > lease
    )


def _may_be_waiting(pool: Pool, caller: Caller, lease: float, wall_time: float) -> bool:
    """A wait that is over but still stored lost its process, so the lease runs from its end."""
    grace = lease if pool.settings.clock == "wall" else 0.0
    return any(wait.until + grace > wall_time for wait in caller.waits)


def expire_leases(context: Context, awake_since: AwakeSince = lambda _: -inf) -> None:
    """Cancel each workflow whose lease has run out, and free its room, as no report will come."""
    pool = context.pool
    if not (pool.callers and (keys := lapsed(pool, pool.now, context.wall_time, awake_since))):
        return
    for key in keys:
        workflow = pool.workflows_by_key.get(key)
        context.emit(events.Lapsed(key, workflow.id if workflow else None))
        if workflow:
            endings.cancel(context, workflow)
    gone = set(keys)
    held = (one for one in pool.assignments.values() if workflow_key_of(one.id) in gone)
    for attempt in sorted(held, key=by_number):
        context.emit(events.Closed(attempt.id, "revoked", pool.now))
