"""The root command. Commands import what is heavy only when they run."""

import sys

import typer

from flowtime_core.cli import inspect
from flowtime_core.errors import FlowtimeError
from flowtime_dlt.cli import app as dlt_app

app = typer.Typer(
    help="Flowtime says which machine each ready task of a DAG workflow should run on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(dlt_app, name="dlt")


@app.callback()
def _root() -> None:
    pass


app.command()(inspect)


def main() -> None:
    try:
        app()
    except FlowtimeError as error:
        print(f"flowtime: {error.detail}", file=sys.stderr)
        sys.exit(1)
