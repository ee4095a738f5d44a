"""Machines' rows of the Gantt chart, and how full each resource is."""

from collections.abc import Iterator
from heapq import heapreplace
from itertools import islice
from typing import Literal

from msgspec import Struct

from flowtime_client.api.machines import MachineStatus
from flowtime_core.learning.health import Trait
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import ONE
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import demand
from flowtime_service.views import machine_view
from flowtime_service.web.attempts import Attempt, attempt_view

Condition = Literal["down", "aside", "draining", "up"]

MOST_PAST_BARS = 1500
MOST_OPEN_BARS = 128  # on one machine

_ATTEMPTS_SEARCHED = 12_000
_MOST_LACKING = 4  # resources that tasks want and no machine has


class Use(Struct):
    resource: str | None  # none for slots
    capacity: float = 0.0
    held: float = 0.0
    occupied: float = 0.0
    wanted: float = 0.0  # by ready tasks
    out_of_service: float = 0.0  # It is no part of `capacity`.


class Status(Struct):
    machine: MachineStatus
    condition: Condition
    down_at: float | None  # when it went down, if it is down and the pool still knows


class Lane(Struct):
    machine: MachineStatus
    condition: Condition
    uses: list[Use]
    bars: list[Attempt]
    undrawn: int  # open attempts


def condition_of(machine: Machine) -> Condition:
    return "aside" if machine.state == "up" and machine.is_set_aside else machine.state


def status_of(pool: Pool, machine: Machine) -> Status:
    down_at = None
    for period in reversed(pool.uptime.periods) if machine.state == "down" else ():
        if period.machine == machine.spec.id:
            if period.deleted is None:
                down_at = period.until
            if period.deleted or period.state != "down":
                break
    return Status(machine_view(machine), condition_of(machine), down_at)


def uses_of(machine: Machine) -> list[Use]:
    spec, held, occupied = machine.spec, machine.held, dict(machine.spec.occupied)
    uses = [
        Use(name, amount / ONE, held.get(name, 0) / ONE, occupied.get(name, 0) / ONE)
        for name, amount in spec.capacity or ()
    ]
    if spec.capacity is None or spec.slots < MAX_SLOTS:
        uses.append(Use(None, spec.slots, len(machine.occupants)))
    return uses


def uses_of_pool(pool: Pool) -> list[Use]:
    """Sum each resource's use. A machine that takes no new tasks counts for what its tasks hold."""
    totals: dict[str | None, Use] = {}
    for machine in pool.machines.values():
        is_usable, health = condition_of(machine) == "up", machine.health
        failing = health.failing if health and health.trial_at is not None else ()
        for use in uses_of(machine):
            if (total := totals.get(use.resource)) is None:
                total = totals[use.resource] = Use(use.resource)
            total.held += use.held
            if is_usable and not (failing and Trait("need", use.resource or "") in failing):
                total.capacity += use.capacity
                total.occupied += use.occupied
            else:
                total.capacity += use.held
                total.out_of_service += max(0.0, use.capacity - use.held)
    if pool.fleet.with_capacity:  # Otherwise the pool ignores what tasks request.
        wanted = demand(pool)
        lacking = [name for name, amount in wanted.items() if amount and name not in totals]
        totals |= {name: Use(name) for name in lacking[:_MOST_LACKING]}
        for name in wanted.keys() & totals.keys():
            totals[name].wanted = wanted[name] / ONE
    return sorted(totals.values(), key=lambda use: (use.resource is None, use.resource))


def open_attempts(pool: Pool, machine: Machine, now: float) -> Iterator[Attempt]:
    """Yield the attempts that occupy a slot, and then the queued ones with expected times."""

    def bar(one: Assignment) -> Attempt:
        workflow = pool.workflows.get(one.workflow)
        return _bar(one, machine, workflow.number if workflow else 0, now)

    yield from map(bar, machine.occupants)
    free = sorted(max(one.due, now) for one in machine.occupants)[-machine.spec.slots :] or [now]
    for one in machine.waiting:
        queued = bar(one)
        queued.end = free[0] + one.duration
        queued.start = heapreplace(free, queued.end)
        yield queued


def past_attempts(
    pool: Pool, ids: set[str], recent: list[Workflow], since: float, now: float
) -> tuple[list[Attempt], bool]:
    """List attempts that ended on `ids` after `since`, latest first, and say if that is all."""
    workflows = [w for w in pool.workflows.values() if w.attempts and w.last_report_at >= since]
    workflows = [*workflows[::-1], *(w for w in recent if (w.finished_at or 0.0) >= since)]
    attempts = ((w, a) for w in workflows for tries in reversed(w.attempts.values()) for a in tries)
    found = []
    for workflow, one in islice(attempts, _ATTEMPTS_SEARCHED):
        if one.machine in ids and one.started_at is not None and one.id not in pool.assignments:
            # The archive does not record when a withdrawn task frees its slot.
            end = (workflow.finished_at or now) if one.ended_at is None else one.ended_at
            if end >= since:
                found.append((end, workflow.number, one))
    found.sort(key=lambda entry: -entry[0])
    bars = []
    for end, hue, one in found[:MOST_PAST_BARS]:
        bars.append(_bar(one, pool.machines[one.machine], hue, now))
        bars[-1].end = end
    return bars, len(found) <= MOST_PAST_BARS and next(attempts, None) is None


def lane_of(pool: Pool, machine: Machine, past: list[Attempt], now: float) -> Lane:
    view = machine_view(machine)
    bars = list(islice(open_attempts(pool, machine, now), MOST_OPEN_BARS))
    undrawn = view.open_assignments - len(bars)
    bars += (one for one in past if one.machine == view.id)
    return Lane(view, condition_of(machine), uses_of(machine), bars, undrawn)


def _bar(one: Assignment, machine: Machine, hue: int, now: float) -> Attempt:
    bar, capacity = attempt_view(one, now), dict(machine.spec.capacity or ())
    shares = [need / capacity[name] for name, need in one.resources if capacity.get(name)]
    bar.hue, bar.share = hue, round(max([1 / machine.spec.slots, *shares]), 4)
    return bar
