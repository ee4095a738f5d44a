"""`flowtime machines`, `add-machine`, `remove-machine`, `drain` and `clear`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowtime_cli.options import AsJson, Connection, pairs, with_connection
from flowtime_cli.printing import amount, counted, say, show_json, show_table
from flowtime_core.errors import InvalidInputError
from flowtime_core.limits import MAX_SLOTS, check_id
from flowtime_core.records.amounts import is_little_memory, read_amounts, write_amounts

if TYPE_CHECKING:
    from flowtime_client.api.machines import MachineStatus

MachineIds = Annotated[list[str], typer.Argument(metavar="MACHINE...", help="Machines' ids.")]


@with_connection
def machines(connection: Connection, as_json: AsJson = False) -> None:
    """List a pool's machines, with their health and what is free on them."""
    with connection as pool:
        _show(list(pool.machines()), as_json)


@with_connection
def add_machine(
    connection: Connection,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="MACHINE...", help="Machines' ids.")
    ] = None,
    fleet: Annotated[
        str | None, typer.Option(metavar="FLEET", help="Add all of a CSV, or of TxN, like 6x4.")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(help="At 2, tasks take half as long.", show_default="1")
    ] = None,
    slots: Annotated[
        int | None, typer.Option(help="The most tasks at once.", show_default="1, if no capacity")
    ] = None,
    capacity: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=AMOUNT", help="Such as cpu=16 or memory=64Gi. Repeatable."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For `requires`. Repeatable.")
    ] = None,
    taint: Annotated[
        list[str] | None, typer.Option(help="Keeps off tasks that do not tolerate it. Repeatable.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="As tasks' `runtimes` name it.")] = None,
    price: Annotated[float | None, typer.Option(help="For an hour of the whole machine.")] = None,
    bandwidth: Annotated[float | None, typer.Option(help="Bytes a second, for inputs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add machines. One that the pool knows is changed as the options say, and made `up`."""
    options = {
        "speed": speed,
        "slots": slots,
        "capacity": pairs("--capacity", capacity, "memory=64Gi") or None,
        "labels": pairs("--label", label, "zone=eu") or None,
        "taints": taint or None,
        "kind": kind,
        "price": price,
        "bandwidth": bandwidth,
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if bool(ids) == (fleet is not None) or (fleet and given):
        raise InvalidInputError("give either machines' ids with their options, or --fleet alone")
    if is_little_memory(read_amounts("--capacity", given.get("capacity", {}))):
        say("--capacity: memory is under 1 MB, since a plain number is bytes; write 16Gi", err=True)
    wanted = _read_fleet(fleet) if fleet is not None else dict.fromkeys(ids or (), given)
    for id in wanted:
        check_id("machine", id)
    with connection as pool:
        speeds = {machine.id: machine.speed for machine in pool.machines()}
        added: list[MachineStatus] = [
            pool.put_machine(id, **{"speed": speeds.get(id, 1), **fields}, state="up")
            for id, fields in wanted.items()
        ]
    _show(added, as_json)


def _read_fleet(fleet: str) -> dict[str, dict[str, Any]]:
    from flowtime_formats.fleets import read_fleet

    copied = ("speed", "slots", "labels", "bandwidth", "kind", "price", "taints")
    return {
        one.id: {name: getattr(one, name) for name in copied}
        | {"capacity": None if one.capacity is None else write_amounts(one.capacity)}
        for one in read_fleet(fleet)
    }


@with_connection
def remove_machine(ids: MachineIds, connection: Connection, as_json: AsJson = False) -> None:
    """Remove machines. Their tasks are assigned again, so drain them first."""
    with connection as pool:
        found = [pool.machine(id) for id in dict.fromkeys(ids)]  # a mistyped id changes nothing
        revoked = [one for machine in found for one in pool.delete_machine(machine.id)]
    if as_json:
        show_json({"revoked": revoked})
    else:
        say(f"{counted(len(found), 'machine')} removed; {counted(len(revoked), 'task')} taken back")


@with_connection
def drain(
    ids: MachineIds,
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
def clear(ids: MachineIds, connection: Connection, as_json: AsJson = False) -> None:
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
    has_slots = machine.capacity is None or machine.slots < MAX_SLOTS
    return {
        "MACHINE": machine.id,
        "STATE": machine.state,
        "HEALTH": machine.health.state,
        "SPEED": f"{machine.speed:g}" + (f" (measured {measured:.3g})" if measured else ""),
        "TASKS": f"{machine.open_assignments:,}",
        "SLOTS": f"{machine.slots:,}" if has_slots else None,
        "FREE": ", ".join(
            f"{name} {amount(free.get(name, 0))}/{amount(whole)}"
            for name, whole in (machine.capacity or {}).items()
        ),
        "KIND": machine.kind,
        "TAINTS": ", ".join(machine.taints),
        "NOTE": machine.health.reason,
    }
