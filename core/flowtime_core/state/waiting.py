"""Why a ready task is not handed out, and until when."""

from collections import Counter
from heapq import heappop, heappush
from math import ceil, inf
from typing import Literal

from flowtime_core.errors import quoted
from flowtime_core.records.amounts import ONE, Requests
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.task import Profile
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import timers
from flowtime_core.state.booking import is_sizing, least_booking, needs_its_request
from flowtime_core.state.holdings import why_never
from flowtime_core.state.machine import by_number
from flowtime_core.state.pool import Pool, RetryTimes

WaitingReason = Literal[
    "no_machine", "no_match", "busy", "limit", "backoff", "paused", "max_running", "holds", "noop"
]

# For this many seconds, a task avoids a machine that declined it. Under `hold`, it also avoids one
# that it failed on (or for ten of its runs, if that is longer) and one that it lost (or for one
# run). Without a time limit, it could wait for ever beside an idle machine.
PATIENCE = 60.0
_FIRST_AVOIDANCE = 300.0  # the most seconds that a task keeps off a machine after one failure
LONGEST_BACKOFF = 1024  # times `retry_delay`
_SOON = 1.0  # a wall clock's timeouts are applied within this


def not_before(pool: Pool, workflow: Workflow, task: int) -> float:
    """Return the earliest time at which a ready task may be assigned."""
    if task in workflow.paused:
        return inf
    if pool.settings.retry_delay and (failed := workflow.charged(task)):
        if failed[-1].engine_retries:  # the engine has a delay of its own
            return -inf
        doubled = min(2 ** max(workflow.failures(task) - 1, 0), LONGEST_BACKOFF)
        return (failed[-1].ended_at or 0.0) + float(doubled) * pool.settings.retry_delay
    return -inf


def declined_until(workflow: Workflow, task: int) -> float:
    declined = [a.ended_at or 0.0 for a in workflow.attempts.get(task, ()) if a.state == "declined"]
    return declined[-1] + PATIENCE if declined else -inf


def setbacks(workflow: Workflow, task: int) -> list[Assignment]:
    """List the attempts whose machines the task avoids. A single loss counts as bad luck."""
    is_losing = workflow.losses(task) > 1
    attempts = (a for a in workflow.attempts.get(task, ()) if a.number >= workflow.retried_from)
    return [a for a in attempts if _may_be_the_machine(a) or (is_losing and a.is_loss)]


def _may_be_the_machine(attempt: Assignment) -> bool:
    """A task that ran out of memory and booked none may only have had greedy neighbours."""
    if attempt.cause == "out_of_memory":
        return not dict(attempt.resources).get("memory")
    return attempt.is_charged and attempt.cause != "task"


def avoids_until(workflow: Workflow, task: int) -> float:
    """Give the time until which a task would rather wait than go back where it had a setback.

    One failure is thin evidence, so even a long task soon tries an idle machine again.
    """
    if not (left := setbacks(workflow, task)):
        return -inf
    wait = left[-1].duration
    if left[-1].is_charged:
        wait = min(10 * wait, _FIRST_AVOIDANCE if len(left) == 1 else inf)
    return (left[-1].ended_at or 0.0) + max(PATIENCE, wait)


def next_change(pool: Pool) -> float:
    """Return the next time at which a timer ends, so that a call could get a different answer."""
    if not (pool.retries or pool.doubted) and pool.settings.task_timeout is None:
        return timers.next_due(pool)
    times = [timers.next_due(pool), inf if pool.next_timeout == inf else _next_timeout(pool)]
    if pool.task_counts["ready"]:
        healths = (pool.machines[id].health for id in pool.doubted)
        times += [health.trial_at for health in healths if health and health.trial_at is not None]
    if pool.retries:
        times.append(_next_for_a_retry(pool))
    return min((time for time in times if time > pool.now), default=inf)


def _next_for_a_retry(pool: Pool) -> float:
    """Each retry's times enter a heap once. One that no longer holds is dropped from its top."""
    index = pool.retry_times
    if pool.now < index.dropped_until:  # A rollback has taken the clock back.
        index = pool.retry_times = RetryTimes(unread=set(pool.retries))
    while index.unread:
        retry = index.unread.pop()
        for time in _times_of(pool, *retry):
            heappush(index.heap, (time, retry))
    index.dropped_until = pool.now
    while index.heap:
        time, retry = index.heap[0]
        if time > pool.now and retry in pool.retries and time in _times_of(pool, *retry):
            return time
        heappop(index.heap)
    return inf


def _times_of(pool: Pool, key: str, task: int) -> list[float]:
    workflow = pool.workflows_by_key[key]
    times = not_before(pool, workflow, task), declined_until(workflow, task)
    return [time for time in (*times, avoids_until(workflow, task)) if pool.now < time < inf]


def _next_timeout(pool: Pool) -> float:
    """This is exact on a manual clock, so that a run does not depend on what the pool cached."""
    if pool.settings.clock == "manual" or pool.next_timeout <= pool.now:
        running = (a for a in pool.assignments.values() if a.started_at is not None)
        pool.first_due = min((assignment.due for assignment in running), default=inf)
    return pool.next_timeout if pool.next_timeout > pool.now else pool.now + _SOON


def why_waiting(
    pool: Pool,
    workflow: Workflow,
    task: int,
    among: int = -1,
    now: float | None = None,
    *,
    was_asked: bool = False,
) -> tuple[WaitingReason, str | None]:
    """Give the reason and its detail.

    `was_asked` says that a call has just passed the task over, and `among` are the machines that
    the call was limited to.
    """
    now = pool.now if now is None else now
    if (until := not_before(pool, workflow, task)) == inf:
        return "paused", None
    if until > now:
        return "backoff", f"it is tried again in {until - now:,.1f} s"
    profile, limits = workflow.profile_of(task), pool.settings.limits
    if profile.holds and (never := why_never(profile.holds, limits)):
        return "holds", never
    if not pool.fleet.up:
        return "no_machine", None
    if mismatch := pool.fleet.mismatch(profile, among):
        return "no_match", mismatch
    if task in workflow.attempts and (until := declined_until(workflow, task)) > now:
        declined = (a.machine for a in workflow.attempts[task] if a.state == "declined")
        if not pool.fleet.eligible(profile) & among & ~pool.fleet.named(declined):
            return (
                "backoff",
                f"every machine declined it; it is offered in {until - now:,.1f} s",
            )
    if pool.holdings.is_full(workflow):
        return "max_running", pool.holdings.why_full(workflow)
    asked_at = pool.outlook.asked_at
    is_passed = was_asked or (asked_at > -inf and asked_at >= not_before(pool, workflow, task))
    if profile.holds and (detail := _why_held(pool, workflow, task, is_passed)):
        return "holds", detail
    if pool.settings.dispatch != "hold":
        return "limit", None
    if not is_passed and _has_room(pool, profile, least_booking(pool, workflow, task)):
        return "limit", None
    if task in workflow.claims:
        return "busy", _why_not_freed(pool, workflow.claims[task])
    if was_asked or not pool.fleet.with_capacity:  # A call has no time to search the machines.
        return "busy", None
    return "busy", _why_no_slot(pool, profile, least_booking(pool, workflow, task))


def _why_no_slot(pool: Pool, profile: Profile, booking: Requests) -> str | None:
    """Name a machine that lacks only a slot, since a wait beside free cores looks like a fault."""
    known = pool.outlook.no_slot
    if (profile, booking) not in known:
        eligible, known[profile, booking] = pool.fleet.eligible(profile), None
        for id, row in pool.fleet.row_of.items():
            machine = pool.machines[id]
            if machine.idle_slots or not machine.spec.capacity or not eligible >> row & 1:
                continue
            free = machine.free
            if all(need <= free.get(name, 0) for name, need in machine.spec.held_by(booking)):
                slots = f"its slots ({machine.spec.slots:,}) are all taken"
                known[profile, booking] = f"{quoted(id)} has the resources, but {slots}"
                break
    return known[profile, booking]


def _why_not_freed(pool: Pool, machine: str) -> str | None:
    """Name the attempts whose stops are still to be reported, on the machine freed for a task."""
    stopping = [one for one in pool.machines[machine].occupants if one.state == "stopping"]
    if not stopping:
        return None
    first = min(stopping, key=by_number)
    more = f" and {len(stopping) - 1:,} more" if len(stopping) > 1 else ""
    return (
        f"it waits for the stop of {first.workflow}/{first.task}{more} "
        f"on {quoted(machine)} to be reported"
    )


def why_blocked(
    workflow: Workflow, task: int, now: float
) -> tuple[WaitingReason | None, str | None]:
    """Give the reason and its detail for a blocked task, if that is more than its parents."""
    if task in workflow.timers:
        return "noop", f"it finishes in {max(workflow.timers[task] - now, 0.0):,.1f} s"
    return "paused" if task in workflow.paused else None, None


def _why_held(pool: Pool, workflow: Workflow, task: int, was_asked: bool) -> str | None:
    profile, known = workflow.profile_of(task), pool.outlook.lacks
    if profile.holds not in known:
        known[profile.holds] = pool.holdings.why_lacking(profile.holds, pool.settings.limits)
    if known[profile.holds] or not was_asked:
        return known[profile.holds]
    booking = least_booking(pool, workflow, task)
    if pool.settings.dispatch == "hold" and not _has_room(pool, profile, booking):
        return None
    return pool.holdings.why_kept(profile, pool.settings.limits)


def _has_room(pool: Pool, profile: Profile, booking: Requests) -> bool:
    known = pool.outlook.has_room
    if (profile, booking) not in known:
        eligible = pool.fleet.eligible(profile)
        known[profile, booking] = any(
            eligible >> row & 1 and pool.machines[id].has_room(booking)
            for id, row in pool.fleet.row_of.items()
        )
    return known[profile, booking]


def demand(pool: Pool, *, as_requested: bool = False) -> dict[str, int]:
    """What the ready tasks would be booked, in thousandths of each resource.

    Tasks that are paused or past a limit are left out, since more machines would not start them.
    """
    if (surplus := pool.outlook.surplus) is None:
        in_order = sorted(pool.workflows.values(), key=by_number)
        tasks = pool.holdings.surplus(in_order, pool.settings.limits)
        surplus = pool.outlook.surplus = Counter((task.sized_as, task.resources) for task in tasks)
    needs = pool.ready_needs - surplus
    if is_sizing(pool) and not as_requested:
        needs = _sized_needs(pool, needs)
    total: dict[str, float] = {}
    for (_, resources), count in needs.items():
        for name, amount in resources:
            total[name] = total.get(name, 0) + count * amount
    plain = sum(count for (_, resources), count in surplus.items() if not resources)
    if pool.fleet.largest("cpu") and (count := _ready_without_resources(pool) - plain):
        total["cpu"] = total.get("cpu", 0) + count * ONE
    return {name: ceil(round(amount, 6)) for name, amount in sorted(total.items())}


def _sized_needs(
    pool: Pool, requests: Counter[tuple[str | None, Requests]]
) -> Counter[tuple[str | None, Requests]]:
    needs = Counter[tuple[str | None, Requests]]()
    for (task_type, request), count in requests.items():
        needs[task_type, pool.uses.sized(task_type, request)] += count
    for key, place in pool.retries:
        workflow = pool.workflows_by_key[key]
        if place not in workflow.paused and needs_its_request(workflow, place):
            task = workflow.task(place)
            if needs[sized := (task.sized_as, pool.uses.sized(task.sized_as, task.resources))]:
                needs[sized] -= 1
                needs[task.sized_as, task.resources] += 1
    return needs


def _ready_without_resources(pool: Pool) -> int:
    if not (count := pool.task_counts["ready"] - pool.ready_needs.total()):
        return 0
    workflows = pool.workflows.values()
    return count - sum(one.states[task] == "ready" for one in workflows for task in one.paused)
