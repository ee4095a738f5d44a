"""`flowtime status`, `machines`, `drain` and `clear`."""

from collections import Counter
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from flowtime_cli.options import AsJson, Connection, with_connection
from flowtime_cli.printing import amount, counts, duration, money, show_json, show_rows, show_table
from flowtime_cli.workflows import FORECAST_FIELDS, time_left

if TYPE_CHECKING:
    from flowtime_client.api.machines import MachineStatus

_FORECASTS_SHOWN = 5


@with_connection
def status(connection: Connection, as_json: AsJson = False) -> None:
    """Show a pool's machines, work and mean flowtime, and when its oldest workflows will end."""
    with connection as pool:
        now, fleet = pool.status(), list(pool.machines())
        oldest = list(islice(pool.workflows(state="running"), _FORECASTS_SHOWN))
    states = Counter(machine.state for machine in fleet)
    health = Counter(machine.health.state for machine in fleet)
    if as_json:
        ends = [{name: getattr(one, name) for name in ("id", *FORECAST_FIELDS)} for one in oldest]
        more = {"machine_states": states, "machine_healths": health, "forecasts": ends}
        show_json(msgspec.to_builtins(now) | more)
        return
    del health["healthy"]
    rows = {
        "Pool": f"{now.id}: policy {now.policy}, dispatch {now.dispatch}, {now.clock} clock",
        "Machines": counts(states),
        "Set aside": health and counts(health),
        "Workflows": counts(now.counts.workflows),
        "Tasks": counts(now.counts.tasks),
        "Failed attempts": now.counts.failures and counts(now.counts.failures),
        "Demand": ", ".join(f"{name} {amount(need)}" for name, need in now.demand.items()),
        "Held": ", ".join(
            f"{n} {held:,} of {now.limits.get(n, 1):,}" for n, held in now.held.items()
        ),
        "Mean flowtime": now.mean_flowtime is not None and duration(now.mean_flowtime),
        "Lower bound": now.lower_bound is not None and duration(now.lower_bound),
        "Cost": now.cost and money(now.cost),
        "Bill": now.bill and money(now.bill),
    }
    lines = [(name, str(value)) for name, value in rows.items() if value]
    lines += [("Ends", f"{w.id} in {left}") for w in oldest if (left := time_left(w, now.now))]
    show_rows(lines)


@with_connection
def machines(connection: Connection, as_json: AsJson = False) -> None:
    """List a pool's machines, with their health and what is free on them."""
    with connection as pool:
        _show(list(pool.machines()), as_json)


@with_connection
def drain(
    ids: Annotated[list[str], typer.Argument(metavar="MACHINE...", help="Machines' ids.")],
    connection: Connection,
    undo: Annotated[bool, typer.Option("--undo", help="Let them take tasks again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give machines no new tasks. They keep those that they have."""
    before, after = ("draining", "up") if undo else ("up", "draining")
    with connection as pool:
        # All are read first: a mistyped id must change nothing, and register nothing.
        found = [pool.machine(id) for id in dict.fromkeys(ids)]
        changed = [pool.put_machine(m.id, state=after) if m.state == before else m for m in found]
    _show(changed, as_json)


@with_connection
def clear(
    ids: Annotated[list[str], typer.Argument(metavar="MACHINE...", help="Machines' ids.")],
    connection: Connection,
    as_json: AsJson = False,
) -> None:
    """Forget machines' failures and measured speeds, as after a repair."""
    with connection as pool:
        found = [pool.machine(id) for id in dict.fromkeys(ids)]  # a mistyped id changes nothing
        cleared = [pool.clear_machine(machine.id) for machine in found]
    _show(cleared, as_json)


def _show(fleet: "list[MachineStatus]", as_json: bool) -> None:
    if as_json:
        show_json({"machines": fleet})
    else:
        show_table(list(map(_row, fleet)), "The pool has no machines.")


def _row(machine: "MachineStatus") -> dict[str, str | None]:
    free, measured = machine.free or {}, machine.measured_speed
    return {
        "MACHINE": machine.id,
        "STATE": machine.state,
        "HEALTH": machine.health.state,
        "SPEED": f"{machine.speed:g}" + (f" (measured {measured:.3g})" if measured else ""),
        "TASKS": f"{machine.open_assignments:,}",
        "SLOTS": f"{machine.slots:,}" if machine.capacity is None else None,
        "FREE": ", ".join(
            f"{name} {amount(free.get(name, 0))}/{amount(whole)}"
            for name, whole in (machine.capacity or {}).items()
        ),
        "KIND": machine.kind,
        "TAINTS": ", ".join(machine.taints),
        "NOTE": machine.health.reason,
    }
