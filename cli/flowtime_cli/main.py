"""The root command. Commands import what is heavy only when they run."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli import compiling, machines, pool, workflows
from flowtime_cli.capacity import capacity
from flowtime_cli.compare import compare
from flowtime_cli.demo import demo, traffic
from flowtime_cli.inspect import inspect
from flowtime_cli.kubernetes import kubernetes
from flowtime_cli.models import app as models_app
from flowtime_cli.parsing import use_plain_help
from flowtime_cli.plan import plan
from flowtime_cli.run import run
from flowtime_cli.serve import serve, worker
from flowtime_cli.simulate import replay, simulate, trace
from flowtime_cli.sizes import sizes
from flowtime_cli.train import train
from flowtime_cli.usage import usage
from flowtime_cli.why import why
from flowtime_core.errors import FlowtimeError, plain
from flowtime_dlt.cli import app as dlt_app

if TYPE_CHECKING:
    from flowtime_client import FlowtimeError as ClientError

app = typer.Typer(
    help="Flowtime says which machine each ready task of a DAG workflow should run on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"flowtime {version('flowtime')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    pass


def _add(heading: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=heading)(command)


_WORKFLOWS, _POOLS = "For workflows in a running service", "For its pools and machines"
_add("To start with", demo, run, serve, worker, kubernetes)
_add(_WORKFLOWS, workflows.submit, workflows.workflows, why)
_add(_WORKFLOWS, workflows.change, workflows.cancel, workflows.retry)
_add(_POOLS, pool.status, pool.pools, pool.configure, pool.delete_pool, sizes, usage)
_add(_POOLS, machines.machines, machines.add_machine, machines.remove_machine)
_add(_POOLS, machines.drain, machines.clear)
_add("To simulate and plan", inspect, trace, simulate, replay, traffic, compare, capacity, plan)
_add("For models", train)
app.add_typer(dlt_app, name="dlt", rich_help_panel="To simulate and plan")
app.add_typer(models_app, name="models", rich_help_panel="For models")
use_plain_help(app)


def _refusals() -> "tuple[type[FlowtimeError], type[ClientError]]":
    from flowtime_client import FlowtimeError as ClientError

    return FlowtimeError, ClientError


def main() -> None:
    compiling.report_progress()
    try:
        app()
    except _refusals() as error:
        no_token = "the service needs its token: use --token or FLOWTIME_TOKEN"
        detail = no_token if error.code == "unauthorized" else error.detail
        print(f"flowtime: {plain(detail)}", file=sys.stderr)
        sys.exit(1)
