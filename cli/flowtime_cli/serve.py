"""The `flowtime serve` and `flowtime worker` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer


def server_option(name: str, meaning: str) -> Any:
    return typer.Option(help=f"{meaning} Also FLOWTIME_{name}.", show_default=False)


NoToken = Annotated[
    bool,
    typer.Option(
        "--no-token", help="Listen beyond loopback even with no token. Also FLOWTIME_NO_TOKEN."
    ),
]


def serve(
    host: Annotated[str | None, server_option("HOST", "The address to bind: 127.0.0.1.")] = None,
    port: Annotated[int | None, server_option("PORT", "The port: 8000.")] = None,
    redis_url: Annotated[
        str | None, server_option("REDIS_URL", "Without one, a private Redis is started.")
    ] = None,
    data_dir: Annotated[
        Path | None, server_option("DATA_DIR", "Where the private Redis keeps its data: .flowtime.")
    ] = None,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Start no learning worker. Also FLOWTIME_NO_WORKER.")
    ] = False,
    no_token: NoToken = False,
) -> None:
    """Run the scheduler. Set FLOWTIME_TOKEN or FLOWTIME_TOKENS_FILE to require a bearer token."""
    from flowtime_service.server import run_server
    from flowtime_service.settings import load_settings

    flags = {"host": host, "port": port, "redis_url": redis_url, "data_dir": data_dir}
    run_server(load_settings(**flags, no_worker=no_worker or None, no_token=no_token or None))


def worker(
    redis_url: Annotated[
        str | None, server_option("REDIS_URL", "The Redis that the service uses.")
    ] = None,
    metrics_port: Annotated[
        int | None, server_option("METRICS_PORT", "Serve Prometheus metrics on this port.")
    ] = None,
    host: Annotated[
        str | None, server_option("HOST", "The address for the metrics: 127.0.0.1.")
    ] = None,
    no_token: NoToken = False,
) -> None:
    """Fine-tune the actor of each learning pool, and promote what passes the gate."""
    from flowtime_service.settings import load_settings
    from flowtime_service.worker.process import run_worker

    flags = {"redis_url": redis_url, "metrics_port": metrics_port, "host": host}
    run_worker(load_settings(**flags, no_token=no_token or None))
