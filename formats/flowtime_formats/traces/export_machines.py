"""Works out a trace's roster from the changes that a pool has kept."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from flowtime_core.limits import MAX_MACHINES
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.machine import by_number
from flowtime_core.state.pool import Pool
from flowtime_core.state.uptime import Period
from flowtime_formats.traces.roster import Change, Roster

_MACHINE_WENT = ("machine_down", "machine_deleted", "heartbeat_timeout")


class MachineRecords(NamedTuple):
    """A copy of what a pool knows of its machines, which its later changes do not reach."""

    present: Sequence[MachineSpec]
    speeds: dict[str, float]
    periods: Sequence[Period]  # The last are the present ones, which have no end.
    known_from: float


class _Life(NamedTuple):
    """One machine under a name, which a machine of another description may take later."""

    spec: MachineSpec
    periods: list[Period]


def machine_records(pool: Pool) -> MachineRecords:
    machines = sorted(pool.machines.values(), key=by_number)
    return MachineRecords(
        [one.spec for one in machines],
        {one.spec.id: one.speed for one in machines},
        pool.uptime.periods + [Period(m.spec.id, inf, m.state, m.spec.taints) for m in machines],
        pool.uptime.known_from,
    )


def roster_of(records: MachineRecords, workflows: Sequence[Workflow]) -> Roster:
    """Give the machines that were up at some time since the first of these workflows arrived."""
    began = min((one.submitted_at for one in workflows), default=None)
    if began is None:
        up = {one.machine for one in records.periods if (one.until, one.state) == (inf, "up")}
        return Roster([spec for spec in records.present if spec.id in up])
    losses = {
        (attempt.machine, attempt.ended_at)
        for workflow in workflows
        for attempts in workflow.attempts.values()
        for attempt in attempts
        if attempt.reason in _MACHINE_WENT
    }
    names = {period.machine for period in records.periods}
    machines: dict[str, MachineSpec] = {}
    changes = {}
    for life in _lives(records):
        spec = replace(life.spec, taints=_usual_taints(life, began))
        own = _changes(life, spec.taints, began, losses)
        if not any(change.state == "up" for change in own) or len(machines) == MAX_MACHINES:
            continue
        if spec.id in machines:
            others = (f"{spec.id[:110]}.earlier-{number}" for number in count(1))
            spec = replace(spec, id=next(name for name in others if name not in names))
            names.add(spec.id)
        machines[spec.id] = spec
        if own != [Change(began, "up")]:
            changes[spec.id] = own
    return Roster(list(machines.values()), changes)


def _lives(records: MachineRecords) -> list[_Life]:
    """List the present machines, and then the deleted ones, latest first."""
    lives = [_Life(spec, []) for spec in records.present]
    latest = {life.spec.id: life for life in lives}
    for period in reversed(records.periods):
        life, gone = latest.get(period.machine), period.deleted
        if gone and (life is None or _hardware(life.spec) != _hardware(gone)):
            life = latest[gone.id] = _Life(gone, [Period(gone.id, inf, "down")])
            lives.append(life)
        if life:
            life.periods.append(period)
    return [_Life(life.spec, life.periods[::-1]) for life in lives]


def _hardware(spec: MachineSpec) -> MachineSpec:
    """Leave out what changes as other work comes and goes."""
    return replace(spec, occupied=(), taints=(), slots=1 if spec.capacity else spec.slots)


def _since(life: _Life, began: float) -> Iterator[tuple[float, Period]]:
    """Give each period that lasted for some time after `began`, with its start."""
    start = began
    for period in life.periods:
        if period.until > start:
            yield start, period
            start = period.until


def _usual_taints(life: _Life, began: float) -> tuple[str, ...]:
    """The taints that it had for longest while up. An autoscaler taints a node as it removes it."""
    lasted = defaultdict[tuple[str, ...], float](float)
    for start, period in _since(life, began):
        if period.state == "up":
            lasted[period.taints] += period.until - start
    return max(lasted, key=lasted.__getitem__, default=())


def _changes(
    life: _Life, taints: tuple[str, ...], began: float, losses: set[tuple[str, float | None]]
) -> list[Change]:
    changes: list[Change] = []
    for start, period in _since(life, began):
        is_barred = period.state == "up" and not set(period.taints) <= set(taints)
        state = "draining" if is_barred else period.state
        if state != (changes[-1].state if changes else "down"):
            is_abrupt = state == "down" and (life.spec.id, start) in losses
            changes.append(Change(start, state, is_abrupt))
    return changes
