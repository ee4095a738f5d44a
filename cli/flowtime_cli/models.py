"""The `flowtime models` commands, which talk to a running service."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from flowtime_cli.options import AsJson, Connection, with_connection
from flowtime_cli.printing import show_json, show_rows
from flowtime_formats.documents.text import writing

if TYPE_CHECKING:
    from flowtime_client.api.models import Models

app = typer.Typer(help="List, upload, activate and pin a pool's models.", no_args_is_help=True)

VersionName = Annotated[str, typer.Argument(help="A version, as `list` shows it.")]


@app.command("list")
@with_connection
def list_models(*, connection: Connection, as_json: AsJson = False) -> None:
    """Show the versions, with the gate's verdict on each."""
    with connection as pool:
        _show(pool.models(), as_json)


@app.command()
@with_connection
def upload(
    file: Annotated[Path, typer.Argument(help="A model, as `flowtime train` writes one.")],
    activate: Annotated[bool, typer.Option("--activate", help="Also make it live.")] = False,
    *,
    connection: Connection,
    as_json: AsJson = False,
) -> None:
    """Store a model file as a new version."""
    from flowtime_model.model_file import encode_model, read_model

    weights = encode_model(read_model(file))  # read here, so that a refusal names the file
    with connection as pool:
        version = pool.upload_model(weights)
        _show(pool.activate_model(version) if activate else pool.models(), as_json, version=version)


@app.command()
@with_connection
def download(
    version: VersionName,
    out: Annotated[Path, typer.Option(help="The file to write.")],
    *,
    connection: Connection,
) -> None:
    """Save a version as a file, for `simulate --model` or for another pool."""
    with connection as pool:
        weights = pool.download_model(version)
    with writing(out):
        out.write_bytes(weights)


@app.command()
@with_connection
def activate(version: VersionName, *, connection: Connection, as_json: AsJson = False) -> None:
    """Make a version live, and pin it."""
    with connection as pool:
        _show(pool.activate_model(version), as_json)


@app.command()
@with_connection
def pin(
    version: Annotated[str | None, typer.Argument(show_default="the active one")] = None,
    *,
    connection: Connection,
    as_json: AsJson = False,
) -> None:
    """Keep a version live: nothing is promoted over it."""
    with connection as pool:
        _show(pool.activate_model(version or pool.models().active), as_json)


@app.command()
@with_connection
def unpin(*, connection: Connection, as_json: AsJson = False) -> None:
    """Let the worker improve on the pinned version, which stays live until it does."""
    with connection as pool:
        if pool.models().pinned:  # `configure` alone would create a pool whose name was mistyped
            pool.configure(pinned_model=None)
        _show(pool.models(), as_json)


def _show(listed: "Models", as_json: bool, **more: str) -> None:
    if as_json:
        show_json(msgspec.to_builtins(listed) | more)
        return
    rows = [("VERSION", "STATUS", "CREATED (UTC)", "REASON")]
    for model in listed.models:
        status = "pinned" if listed.pinned and model.version == listed.active else model.status
        created = datetime.fromtimestamp(model.created_at, UTC)
        rows.append((model.version, status, f"{created:%Y-%m-%d %H:%M}", model.reason))
    show_rows(rows)
    for model in listed.models:
        if model.stand_in:
            typer.echo(f"\n{model.stand_in}")
    if listed.stage:
        typer.echo(f"\nA round is under way: {listed.stage}")
