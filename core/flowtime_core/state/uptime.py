"""When a pool's machines came and went, and the bill for the time that they were not down."""

from collections.abc import Iterable

from msgspec import Struct

from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.stored import Stored
from flowtime_core.state.journal import Journal
from flowtime_core.state.machine import Machine

MAX_PERIODS = 10_000


class Period(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """How a machine was, up to a change. It counts as `down` before it is registered.

    A period records only its end, so the oldest can be dropped and the rest still make sense.
    """

    machine: str
    until: float
    state: MachineState
    taints: tuple[str, ...] = ()
    deleted: MachineSpec | None = None  # its last description, if the change was its deletion


class Uptime(Stored):
    periods: list[Period] = []  # oldest first
    known_from: float = 0.0  # Changes before this time have been dropped.
    settled: float = 0.0  # the bill up to each machine's `billed_from`


def bill(uptime: Uptime, machines: Iterable[Machine], now: float) -> float:
    """Each machine's price for all the time that it was not down, whether busy or idle."""
    return uptime.settled + sum(_owed(machine, now) for machine in machines)


def note_arrival(uptime: Uptime, now: float, machine: Machine, undo: Journal) -> None:
    _add(uptime, Period(machine.spec.id, now, "down"), undo)


def note_change(
    uptime: Uptime,
    now: float,
    machine: Machine,
    spec: MachineSpec,
    state: MachineState,
    undo: Journal,
) -> None:
    """Call this before the machine takes its new description and state."""
    old = machine.spec
    if (old.price, machine.state) != (spec.price, state):
        _settle(uptime, now, machine, undo)
    if (old.taints, machine.state) != (spec.taints, state):
        _add(uptime, Period(old.id, now, machine.state, old.taints), undo)


def note_deletion(uptime: Uptime, now: float, machine: Machine, undo: Journal) -> None:
    spec = machine.spec
    _settle(uptime, now, machine, undo)
    _add(uptime, Period(spec.id, now, machine.state, spec.taints, spec), undo)


def _owed(machine: Machine, now: float) -> float:
    if machine.state == "down" or not machine.spec.price:
        return 0.0
    return machine.spec.price * max(0.0, now - machine.billed_from) / 3600


def _settle(uptime: Uptime, now: float, machine: Machine, undo: Journal) -> None:
    undo.set(uptime, "settled", uptime.settled + _owed(machine, now))
    undo.set(machine, "billed_from", now)


def _add(uptime: Uptime, period: Period, undo: Journal) -> None:
    if len(uptime.periods) >= MAX_PERIODS:
        dropped = MAX_PERIODS // 10
        undo.set(uptime, "known_from", uptime.periods[dropped - 1].until)
        undo.set(uptime, "periods", uptime.periods[dropped:])
    uptime.periods.append(period)
    undo.on_undo(uptime.periods.pop)
