"""The `flowtime worker` command."""

from typing import Annotated

from flowtime_cli.serve import NoToken, server_option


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
