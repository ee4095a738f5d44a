"""`flowtime sizes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli.options import AsJson, Connection, TemplatePaths, with_connection
from flowtime_cli.printing import amount, duration, say, show_json, show_table

if TYPE_CHECKING:
    from flowtime_client.api.task_types import Hours, TaskType

_UNITS = {"cpu": "core-hours", "memory": "GiB-hours"}


@with_connection
def sizes(
    connection: Connection,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Nextflow's traces or folders of them, or a trace, in place of a pool."
        ),
    ] = None,
    templates: TemplatePaths = None,
    as_json: AsJson = False,
) -> None:
    """List what each type of task requests, uses and would be booked, most wasteful first."""
    if files:
        from flowtime_formats.traces.files import read_traces
        from flowtime_formats.workflows.template_files import read_templates
        from flowtime_simulator.task_types import types_of

        is_sizing, types = False, types_of(read_traces(files, read_templates(templates))[0])
    else:
        with connection as pool:
            is_sizing, types = pool.status().sizing, list(pool.types())
    if as_json:
        show_json({"sizing": is_sizing, "types": types})
        return
    show_table(list(map(_row, types)), "No task with a type has finished, and none gave `used`.")
    if not types:
        return
    say("")
    if not any(one.used for one in types):
        why = "No task says what it used" if files else "No report has given `used`"
        say(f"{why}, so nothing can be sized.")
        return
    for resource in _UNITS:
        _show_total(types, resource)
    if not files:
        say(f"Sizing is {'on' if is_sizing else 'off, so tasks are booked what they request'}.")


def _row(one: "TaskType") -> dict[str, str | None]:
    row = {
        "TYPE": one.type or "(no type)",
        "RUNS": f"{one.runs:,}" if one.runs else None,
        "KILLS": f"{one.kills:,}" if one.kills else None,
        "RUNTIME": None if one.runtime is None else duration(one.runtime),
    }
    for resource in _UNITS:
        for suffix, amounts in (("", one.requested), (" USED", one.used), (" SIZE", one.size)):
            value = amounts.get(resource)
            row[resource.upper() + suffix] = None if value is None else amount(round(value, 3))
    for resource, heading in (("cpu", "UNUSED CORE-H"), ("memory", "UNUSED GiB-H")):
        hours = _hours_of(one, resource)
        row[heading] = f"{hours.unused:,.2f}" if hours.booked else None
    return row


def _show_total(types: "list[TaskType]", resource: str) -> None:
    """Say how much of a resource went unused, and what the same runs would book at their sizes."""
    booked = unused = at_size = 0.0
    for one in types:
        hours = _hours_of(one, resource)
        share = one.size[resource] / one.requested[resource] if resource in one.size else 1
        booked, unused = booked + hours.booked, unused + hours.unused
        at_size += share * hours.requested
    if booked:
        say(
            f"Of {booked:,.2f} {_UNITS[resource]} booked, {unused / booked:.0%} went unused. "
            f"At these sizes, the same runs would book {at_size:,.2f}."
        )


def _hours_of(one: "TaskType", resource: str) -> "Hours":
    return one.core_hours if resource == "cpu" else one.memory_gib_hours
