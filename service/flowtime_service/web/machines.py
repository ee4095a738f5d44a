"""Machines' rows of the Gantt chart, and how full each resource is."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heapreplace
from itertools import islice
from typing import Literal

from msgspec import Struct

from flowtime_client.api.machines import MachineStatus
from flowtime_core.limits import MAX_SLOTS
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


class Use(Struct):
    resource: str | None  # none for slots
    capacity: float
    held: float
    occupied: float = 0.0
    wanted: float = 0.0  # by ready tasks


class Lane(Struct):
    machine: MachineStatus
    condition: Condition
    uses: list[Use]
    bars: list[Attempt]
    undrawn: int  # open attempts


def condition_of(machine: Machine) -> Condition:
    return "aside" if machine.state == "up" and machine.is_set_aside else machine.state


def uses_of(fleet: Iterable[Machine], pool: Pool | None = None) -> list[Use]:
    """Sum each resource's use. A draining machine counts, since it still runs tasks."""
    capacity, held, occupied = Counter[str](), Counter[str](), Counter[str]()
    slots = busy = 0
    for machine in fleet:
        spec = machine.spec
        if machine.state == "down":
            continue
        if spec.capacity is None or spec.slots < MAX_SLOTS:
            slots, busy = slots + spec.slots, busy + len(machine.occupants)
        for name, amount in spec.capacity or ():
            capacity[name] += amount
            held[name] += machine.held.get(name, 0)
        for name, amount in spec.occupied:
            occupied[name] += amount
    wanted = Counter(demand(pool) if pool else {})
    uses = [
        Use(name, *(amounts[name] / 1000 for amounts in (capacity, held, occupied, wanted)))
        for name in sorted(capacity)
    ]
    return [*uses, Use(None, slots, busy)] if slots else uses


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
    return Lane(view, condition_of(machine), uses_of([machine]), bars, undrawn)


def _bar(one: Assignment, machine: Machine, hue: int, now: float) -> Attempt:
    bar, capacity = attempt_view(one, now), dict(machine.spec.capacity or ())
    shares = [need / capacity[name] for name, need in one.resources if capacity.get(name)]
    bar.hue, bar.share = hue, round(max([1 / machine.spec.slots, *shares]), 4)
    return bar
