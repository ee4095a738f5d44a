"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.settings import DEFAULTS, Dispatch, Order

if TYPE_CHECKING:
    from flowtime_client import Client, Pool
    from flowtime_simulator.disturbances import Disturbances

Command = Callable[..., None]
Connection = AbstractContextManager["Pool"]

_RETRY_SECONDS = 5.0

TraceFile = Annotated[
    Path, typer.Argument(help="A CSV of `arrival` and `workflow`, a pool's trace, or a history.")
]
FLEET_HELP = "A CSV of machines, or TxN: 6x4 is four machines of each of six speeds."
Fleet = Annotated[str, typer.Option(metavar="FLEET", help=FLEET_HELP)]
TraceFleet = Annotated[
    str | None,
    typer.Option(metavar="FLEET", help=FLEET_HELP, show_default="a pool's own machines"),
]
DispatchMode = Annotated[
    Dispatch, typer.Option(help="`hold` hands a task out only when it can start at once.")
]
TaskOrder = Annotated[Order, typer.Option(help="Which ready task is placed first.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Workers = Annotated[int, typer.Option(min=1, max=1024, help="Local processes.")]
DaskAddress = Annotated[
    str | None, typer.Option("--dask", metavar="ADDRESS", help="Run on this Dask cluster instead.")
]
TemplatePaths = Annotated[
    list[Path] | None,
    typer.Option(
        "--templates",
        metavar="PATH",
        help="A file or folder with the Argo templates that a workflow refers to. Repeatable.",
    ),
]

LOCAL_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(metavar="URL", envvar="FLOWTIME_URL", help="The service.")]
Token = Annotated[str | None, typer.Option(envvar="FLOWTIME_TOKEN", help="Its bearer token.")]


def with_groups(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Let commands share groups of options. Each group is the parameters of a function.

    The command's parameter of that name gets the function's result. If the command declares one of
    the options itself, `--help` shows the command's version.
    """

    def decorate(command: Command) -> Command:
        members = {name: inspect.signature(make).parameters for name, make in groups.items()}
        own = {n: p for n, p in inspect.signature(command).parameters.items() if n not in groups}
        added = [p for each in members.values() for p in each.values() if p.name not in own]

        @functools.wraps(command)
        def run(**given: object) -> None:
            made = {
                name: make(**{option: given[option] for option in members[name]})
                for name, make in groups.items()
            }
            command(**{name: given[name] for name in own}, **made)

        every = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *added)]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in every}
        return run

    return decorate


def in_panel(panel: str, text: str, *names: str, **more: Any) -> Any:
    """Make an option that `--help` shows under the heading `panel`."""
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


_fault = functools.partial(in_panel, "What goes wrong", min=0)
_share = functools.partial(_fault, max=1)
_setting = functools.partial(in_panel, "The pool's settings")


def disturbances(
    noise: Annotated[float, _share("Estimates are off by up to this share, either way.")] = 0.0,
    missing: Annotated[float, _share("The share of tasks sent with no runtime.")] = 0.0,
    failure_rate: Annotated[float, _share("The chance that an attempt fails.")] = 0.0,
    losses_per_hour: Annotated[float, _fault("How often each machine goes down.")] = 0.0,
    downtime: Annotated[float, _fault("Seconds until a lost machine is back.")] = 300.0,
    broken: Annotated[float, _share("The share of machines that fail every task at once.")] = 0.0,
    slow: Annotated[float, _share("The share of machines that are slower than they say.")] = 0.0,
    slowdown: Annotated[float, _fault("How many times as long those take.", min=1)] = 10.0,
    hung: Annotated[float, _share("The share of machines on which no task ever ends.")] = 0.0,
    seed: Annotated[int, _fault("The same seed gives the same bad luck.")] = 0,
) -> "Disturbances":
    from flowtime_simulator.disturbances import Disturbances

    return Disturbances(
        noise, missing, failure_rate, losses_per_hour, downtime, seed, broken, slow, hung, slowdown
    )


def pool_settings(
    cost_weight: Annotated[
        float, _setting("The seconds of flowtime that are worth one unit of price.", min=0)
    ] = 0.0,
    share: Annotated[
        list[str] | None,
        _setting("A group's share of the pool, else 1. Repeatable.", metavar="GROUP=WEIGHT"),
    ] = None,
    share_memory: Annotated[
        float, _setting("Seconds over which a group's past use fades. 0 remembers none.", min=0)
    ] = DEFAULTS.share_memory,
    limit: Annotated[
        list[str] | None,
        _setting("A limit for tasks' holds, else the trace's or 1. Repeatable.", metavar="NAME=N"),
    ] = None,
    machine_health: Annotated[
        bool, _setting("Avoid machines on which tasks fail that succeed elsewhere.")
    ] = True,
    retry_delay: Annotated[
        float | None, _setting("Seconds before a failed task is tried again. It doubles.")
    ] = DEFAULTS.retry_delay,
    max_losses: Annotated[
        int | None, _setting("How often a running task may lose its machine. 0 is no limit.")
    ] = DEFAULTS.max_losses,
    task_timeout: Annotated[
        float | None, _setting("Seconds past its expected finish at which a task is revoked.")
    ] = None,
    rebalance: Annotated[
        bool, _setting("Move queued tasks to machines that would finish sooner.", "--rebalance")
    ] = False,
    sizing: Annotated[
        bool, _setting("Book what each type of task really uses, and not its request.", "--sizing")
    ] = False,
) -> dict[str, Any]:
    """Check the settings, and return those that differ from a new pool's."""
    given = {
        "cost_weight": cost_weight,
        "share_memory": share_memory,
        "shares": _by_name("share", share, float, "research=3, with a weight from 1e-6 to 1e6"),
        "limits": _by_name("limit", limit, int, "licence=4, with a whole number from 0 to 1e9"),
        "machine_health": machine_health,
        "retry_delay": retry_delay,
        "max_losses": max_losses or None,
        "task_timeout": task_timeout,
        "rebalance": rebalance,
        "sizing": sizing,
    }
    DEFAULTS.changed(given)
    return {name: value for name, value in given.items() if value != getattr(DEFAULTS, name)}


def pairs(what: str, texts: list[str] | None, like: str) -> dict[str, str]:
    """Read words of the form NAME=VALUE."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise InvalidInputError(f"{what} must look like {like}, and {quoted(text)} does not")
        if name in values:
            raise InvalidInputError(f"{quoted(name)} is given twice")
        values[name] = value
    return values


def _by_name(option: str, texts: list[str] | None, kind: type, like: str) -> dict[str, Any]:
    """Read a repeated option of the form NAME=NUMBER, for the setting that is its plural."""
    numbers: dict[str, Any] = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        if name in numbers:
            raise InvalidInputError(f"--{option} gives {quoted(name)} twice")
        try:
            numbers[name] = kind(number)
            DEFAULTS.changed({f"{option}s": {name: numbers[name]}})
        except (ValueError, InvalidInputError):
            raise InvalidInputError(f"--{option} {quoted(text)} must look like {like}") from None
    return numbers


def client_of(url: str, token: str | None) -> "Client":
    from flowtime_client import Client

    return Client(url, token=token, retry_for=_RETRY_SECONDS)


@contextmanager
def _connect(
    name: Annotated[str, typer.Option("--pool", help="The pool.")] = "default",
    url: Url = LOCAL_URL,
    token: Token = None,
) -> Iterator["Pool"]:
    with client_of(url, token) as client:
        yield client.pool(name)


with_connection = with_groups(connection=_connect)
with_conditions = with_groups(settings=pool_settings, disturbances=disturbances)
