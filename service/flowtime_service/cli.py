"""The root command. Commands import what is heavy only when they run."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_controller.cli import kubernetes
from flowtime_core.cli import inspect
from flowtime_core.errors import FlowtimeError
from flowtime_dlt.cli import app as dlt_app
from flowtime_model.batch.cli import plan
from flowtime_model.cli import train
from flowtime_model.compare.cli import compare
from flowtime_simulator.cli import replay, simulate_command, trace

if TYPE_CHECKING:
    from flowtime_client import FlowtimeError as ClientError
    from flowtime_core.policy import Policy
from flowtime_service.commands import pool, workflows
from flowtime_service.commands.printing import plain
from flowtime_service.commands.why import why
from flowtime_service.demo import demo, traffic
from flowtime_service.models_cli import app as models_app
from flowtime_service.serve import serve
from flowtime_service.worker.cli import worker

app = typer.Typer(
    help="Flowtime says which machine each ready task of a DAG workflow should run on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(dlt_app, name="dlt")
app.add_typer(models_app, name="models")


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


def _load_actor(path: Path | None) -> "Policy":
    from flowtime_model.actor import load_actor

    return load_actor(path)


app.command()(serve)
app.command()(worker)
app.command()(kubernetes)
app.command()(demo)
app.command()(inspect)
app.command()(trace)
app.command()(simulate_command(_load_actor))
app.command()(replay)
app.command()(train)
app.command()(compare)
app.command()(plan)
app.command()(traffic)
for command in (
    pool.status,
    workflows.submit,
    workflows.workflows,
    why,
    workflows.cancel,
    workflows.retry,
    pool.machines,
    pool.drain,
    pool.clear,
):
    app.command(rich_help_panel="For a running service")(command)


def _refusals() -> "tuple[type[FlowtimeError], type[ClientError]]":
    from flowtime_client import FlowtimeError as ClientError

    return FlowtimeError, ClientError


def main() -> None:
    try:
        app()
    except _refusals() as error:
        no_token = "the service needs its token: use --token or FLOWTIME_TOKEN"
        detail = no_token if error.code == "unauthorized" else error.detail
        print(f"flowtime: {plain(detail)}", file=sys.stderr)
        sys.exit(1)
