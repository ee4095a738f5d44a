"""The `flowtime kubernetes` command."""

import logging
import math
import re
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from flowtime_cli.options import LOCAL_URL, Token, Url
from flowtime_core.errors import InvalidInputError, quoted


def _seconds(text: str) -> Any:
    return typer.Option(min=0, metavar="SECONDS", help=text, callback=_finite)


def _finite(seconds: float) -> float:
    if not math.isfinite(seconds):
        raise typer.BadParameter(f"{seconds} is not a number of seconds")
    return seconds


def kubernetes(
    url: Url = LOCAL_URL,
    token: Token = None,
    pool: Annotated[str, typer.Option(help="A pool for this controller alone.")] = "kubernetes",
    kubeconfig: Annotated[
        str | None,
        typer.Option(envvar="KUBECONFIG", metavar="FILE", help="Not needed inside a pod."),
    ] = None,
    namespace: Annotated[
        list[str] | None, typer.Option(help="Only this namespace's pods are tasks. Repeatable.")
    ] = None,
    observe: Annotated[
        bool, typer.Option("--observe", help="Change nothing in the cluster, and only record.")
    ] = False,
    release_all: Annotated[
        bool, typer.Option("--release-all", help="Lift Flowtime's gate from every pod, and exit.")
    ] = False,
    max_hold: Annotated[float, _seconds("No pod is held longer after it was made.")] = 540,
    max_silence: Annotated[float, _seconds("Gates are lifted when Flowtime is away so long.")] = 30,
    linger: Annotated[float, _seconds("A run with no pod for so long has ended.")] = 120,
    placeholder_template: Annotated[
        str,
        typer.Option(metavar="NAME", help="The PodTemplate of placeholders. The chart has one."),
    ] = "flowtime-placeholder",
    max_placeholders: Annotated[
        int, typer.Option(min=0, max=10_000, help="The most that show autoscalers the held pods.")
    ] = 100,
    node_start: Annotated[float, _seconds("A pod that would wait longer gets a placeholder.")] = 60,
    sizing: Annotated[
        bool, typer.Option("--sizing", help="Turn the pool's `sizing` on, which lowers requests.")
    ] = False,
    lease_namespace: Annotated[
        str, typer.Option(help="Where the replicas keep their Lease and their placeholders.")
    ] = "default",
    lease: Annotated[
        int, typer.Option(min=2, metavar="SECONDS", help="When a silent leader is replaced.")
    ] = 15,
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Answer probes on this port.")
    ] = None,
    host: Annotated[
        str, typer.Option(envvar="FLOWTIME_HOST", help="The address for the probes.")
    ] = "127.0.0.1",
) -> None:
    """Schedule a Kubernetes cluster's gated pods, or only observe them."""
    namespaces = sorted(set(namespace or ()))
    for name in [*namespaces, lease_namespace]:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise InvalidInputError(f"{quoted(name)} is not a namespace's name")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,198}[a-z0-9])?", placeholder_template):
        raise InvalidInputError(f"{quoted(placeholder_template)} is not a PodTemplate's name")
    if observe and (release_all or sizing):
        other = "--release-all" if release_all else "--sizing"
        raise InvalidInputError(f"--observe changes nothing, so it cannot go with {other}")
    if not find_spec("kubernetes"):
        raise InvalidInputError("this command needs: pip install 'flowtime[kubernetes]'")
    from flowtime_client import Client
    from flowtime_controller import gates, process
    from flowtime_controller.cluster import Cluster
    from flowtime_controller.controller import Controller
    from flowtime_controller.election import Election
    from flowtime_controller.options import Options

    cluster = Cluster(kubeconfig)
    if release_all:
        typer.echo(f"Pods released: {gates.release_all(cluster, namespaces)}")
        return
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("flowtime_controller").setLevel(logging.INFO)
    handle = Client(url, token=token, retry_for=2).pool(pool)
    options = Options(
        namespaces,
        observe,
        max_hold,
        max_silence,
        linger,
        own_namespace=lease_namespace,
        placeholder_template=placeholder_template,
        max_placeholders=max_placeholders,
        node_start=node_start,
        sizing=sizing,
    )
    process.run(
        Controller(cluster, handle, options),
        None if observe else Election(cluster, lease_namespace, pool, lease),
        (host, health_port) if health_port else None,
    )
