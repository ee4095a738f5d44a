"""The `flowtime demo` and `flowtime traffic` commands."""

import logging
import secrets
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli import options
from flowtime_cli.serve import NoToken
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec

if TYPE_CHECKING:
    from flowtime_simulator.live import Load

log = logging.getLogger(__name__)

_POOL = "demo"
_CLUSTER = "cluster"
_FLEET = "6x4"
_LEARNING_SPEEDUP = 120.0  # so that a round of learning begins about once a minute
_READY_SECONDS = 10.0


def demo(
    port: Annotated[
        int | None, typer.Option(help="The port: 8000. Also FLOWTIME_PORT.", show_default=False)
    ] = None,
    no_token: NoToken = False,
) -> None:
    """Serve, with generated traffic, and print the page's address. Nothing is kept afterwards."""
    from flowtime_service.server import run_server
    from flowtime_service.settings import load_settings

    settings = load_settings(port=port, no_token=no_token or None)
    if settings.tokens_file and not settings.token:  # The generated traffic needs an admin's token.
        settings = load_settings(port=port, token=secrets.token_hex())
    token = settings.token.get_secret_value() if settings.token else None

    def begin(url: str) -> None:
        for pool in (_CLUSTER, _POOL):
            threading.Thread(target=_feed_demo, args=(url, token, pool), daemon=True).start()

    typer.echo("Starting. The first start compiles the actor, which takes a while.", err=True)
    with tempfile.TemporaryDirectory(prefix="flowtime-demo-") as folder:
        # Never the Redis of the environment, which may hold real work.
        private = {"redis_url": None, "redis_replicas": None, "data_dir": Path(folder)}
        run_server(settings.model_copy(update=private), when_listening=begin)


def _feed_demo(url: str, token: str | None, pool: str) -> None:
    from flowtime_client import Client, FlowtimeError
    from flowtime_simulator.live import LiveCluster, Load

    try:
        with Client(url, token=token) as client:
            load = Load() if pool == _CLUSTER else Load(speedup=_LEARNING_SPEEDUP, gpus=True)
            cluster = LiveCluster(
                client.pool(pool), *_fleet_and_load(pool == _CLUSTER, _FLEET, load)
            )
            if pool == _CLUSTER:
                typer.echo(f"Flowtime is running at {url}/?pool={pool} (Ctrl-C stops it)")
                typer.echo(f"Watch the actor learn, under Models, at {url}/?pool={_POOL}")
            cluster.run()
    except FlowtimeError as error:
        log.error(f"the demo's traffic has stopped: {error.detail}")


def _fleet_and_load(is_cluster: bool, fleet: str, load: "Load") -> tuple[list[MachineSpec], "Load"]:
    from flowtime_formats.fleets import read_fleet
    from flowtime_simulator.generator.gpus import GPU_FLEET
    from flowtime_simulator.live import FAULTY_MACHINE, sized_fleet

    if is_cluster:
        return sized_fleet(), replace(load, sized=True, faulty=FAULTY_MACHINE)
    return GPU_FLEET if load.gpus else read_fleet(fleet), load


def traffic(
    url: options.Url = options.LOCAL_URL,
    token: options.Token = None,
    pool: Annotated[str, typer.Option(help="It is made, on a manual clock, if need be.")] = _POOL,
    fleet: options.Fleet = _FLEET,
    rate: Annotated[float, typer.Option(help="Arrivals in an hour of the pool's clock.")] = 30.0,
    speedup: Annotated[float, typer.Option(help="The pool's seconds in each real one.")] = 60.0,
    failure_rate: Annotated[float, typer.Option(help="The chance that an attempt fails.")] = 0.005,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same workflows.")] = 0,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long.", show_default="never")
    ] = None,
    cluster: Annotated[
        bool,
        typer.Option("--cluster", help="Replace --fleet: capacities, data and a faulty machine."),
    ] = False,
    gpus: Annotated[
        bool, typer.Option("--gpus", help="Replace --fleet: a few GPUs, which some tasks need.")
    ] = False,
) -> None:
    """Keep sending generated workflows to a service, and run its pool's tasks, sped up."""
    from flowtime_client import Client
    from flowtime_simulator.live import LiveCluster, Load

    if cluster and gpus:
        raise InvalidInputError("give --cluster or --gpus, not both: each has its own machines")
    wanted = Load(rate, speedup, failure_rate, seed, gpus=gpus)
    machines, load = _fleet_and_load(cluster, fleet, wanted)
    with Client(url, token=token) as client:
        client.wait_until_ready(_READY_SECONDS)
        live = LiveCluster(client.pool(pool), machines, load)
        typer.echo(f"Sending workflows to the pool {pool}, at {speedup:g} times real time")
        live.run(seconds)
