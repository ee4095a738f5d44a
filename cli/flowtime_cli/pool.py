"""`flowtime status`, `pools`, `configure` and `delete-pool`."""

from collections import Counter
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from flowtime_cli.options import (
    LOCAL_URL,
    AsJson,
    Connection,
    Token,
    Url,
    client_of,
    pairs,
    with_connection,
)
from flowtime_cli.printing import (
    amount,
    counts,
    duration,
    money,
    say,
    show_json,
    show_rows,
    show_table,
)
from flowtime_cli.workflows import FORECAST_FIELDS, time_left
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.settings import PoolSettings

if TYPE_CHECKING:
    from flowtime_client.api.pools import PoolStatus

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
        "Health": health and counts(health),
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


def pools(url: Url = LOCAL_URL, token: Token = None, as_json: AsJson = False) -> None:
    """List the pools."""
    with client_of(url, token) as client:
        every = list(client.pools())
    if as_json:
        show_json({"pools": every})
    else:
        show_table(list(map(_row, every)), "The token may use no pool.")


def _row(pool: "PoolStatus") -> dict[str, str | None]:
    return {
        "POOL": pool.id,
        "POLICY": pool.policy,
        "CLOCK": pool.clock,
        "MACHINES": f"{pool.counts.machines:,}",
        "WORKFLOWS": counts(pool.counts.workflows),
        "MEAN FLOWTIME": None if pool.mean_flowtime is None else duration(pool.mean_flowtime),
    }


@with_connection
def configure(
    connection: Connection,
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SETTING=VALUE...",
            help="Such as policy=slack, sizing=true, task_timeout=null or 'shares={\"ml\": 3}'.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the pool that --pool names, or change its settings, and show them all."""
    changes = pairs("a setting", settings, "sizing=true")
    with connection as pool:
        now = pool.configure(**_checked({name: _value(text) for name, text in changes.items()}))
    if as_json:
        show_json(now)
    else:
        names = PoolSettings.__struct_fields__
        show_rows([("pool", now.id), *((name, _text(getattr(now, name))) for name in names)])


def _checked(changes: dict[str, Any]) -> dict[str, Any]:
    """Check the names here, since the client takes `at` for an option of its own."""
    for name in changes.keys() - set(PoolSettings.__struct_fields__):
        known = ", ".join(PoolSettings.__struct_fields__)
        raise InvalidInputError(f"there is no setting {quoted(name)}; the settings are {known}")
    return changes


def _value(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return text


def _text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def delete_pool(
    name: Annotated[str, typer.Argument(metavar="POOL", help="`default` is emptied instead.")],
    force: Annotated[bool, typer.Option("--force", help="Even if it has open work.")] = False,
    url: Url = LOCAL_URL,
    token: Token = None,
) -> None:
    """Delete a pool, with its machines, workflows and models."""
    with client_of(url, token) as client:
        client.pool(name).delete(force=force)
    say(f"{name} is {'emptied' if name == 'default' else 'deleted'}")
