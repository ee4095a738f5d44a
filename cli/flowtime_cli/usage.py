"""`flowtime usage`."""

from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli.options import AsJson, Connection, with_connection
from flowtime_cli.printing import amount, duration, money, say, show_json, show_table

if TYPE_CHECKING:
    from flowtime_client.api.usage import GroupUsage


@with_connection
def usage(
    connection: Connection,
    last: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The period's length.", min=0)
    ] = None,
    since: Annotated[
        float | None, typer.Option(help="Its start, on the pool's clock: usually Unix time.")
    ] = None,
    until: Annotated[float | None, typer.Option(help="Its end, if that is not now.")] = None,
    group: Annotated[str | None, typer.Option(help="Show only this group.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what each group has used, by default over the pool's whole retention."""
    with connection as pool:
        used = pool.usage(since=since, until=until, last=last, group=group)
    if as_json:
        show_json(used)
        return
    say(f"Over {duration(used.until - used.since)}:")
    show_table(list(map(_row, used.groups)), "No workflow ran.")


def _row(used: "GroupUsage") -> dict[str, str | None]:
    return {
        "GROUP": used.group or "(none)",
        "WORKFLOWS": f"{used.workflows:,}",
        "TASKS": f"{used.tasks:,}",
        "TASK-HOURS": f"{used.task_hours:,.2f}",
        "RESOURCE-HOURS": ", ".join(
            f"{name} {amount(hours) if name == 'memory' else f'{hours:,.2f}'}"
            for name, hours in used.resource_hours.items()
        ),
        "COST": money(used.cost) if used.cost else None,
        "MEAN WAIT": None if used.mean_wait is None else duration(used.mean_wait),
    }
