"""Where commands run: a pool, and a Dask cluster whose workers are its machines."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import dask.config
import distributed
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from flowtime_client.client import Client
from flowtime_client.commands.private_service import private_service
from flowtime_client.dask.workers import Workers, as_id, cluster_info, declared_speed
from flowtime_client.errors import FlowtimeError, InvalidInputError, NotFoundError, quoted
from flowtime_client.pool import Pool

_log = logging.getLogger(__name__)

DEFAULT_POOL = "commands"
CLUSTER_LABEL = "dask-cluster"

_CONNECT_SECONDS = 10
_SYNC_SECONDS = 1.0
_HEARTBEAT_SECONDS = 60.0
_ABANDONED_SECONDS = 5 * _HEARTBEAT_SECONDS
# The local cluster lives in this process, so it needs no web pages and no profiler.
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "1h",
}


class CommandWorkers(Workers):
    """A cluster's workers as machines with cores and memory, which several runs may share.

    Every local run on a computer has a Dask worker of its own, and they all stand for one machine.
    So a run leaves its machines in the pool when it ends.
    """

    def __init__(self, cluster: distributed.Client, pool: Pool, is_local: bool) -> None:
        super().__init__(cluster, pool, declared_speed, None)
        self._is_local = is_local
        self.label = (
            f"local-{as_id(socket.gethostname())}" if is_local else cluster_info(cluster)["id"]
        )
        self._synced_at = self._beaten_at = time.monotonic()
        self._beat_every = _HEARTBEAT_SECONDS

    def register(self) -> None:
        """Add the workers, and remove the machines of workers and clusters that have gone."""
        before, status = list(self._pool.machines()), self._pool.status()
        if status.heartbeat_timeout:
            self._beat_every = min(_HEARTBEAT_SECONDS, status.heartbeat_timeout / 3)
        self.sync()
        for machine in before:
            label = machine.labels.get(CLUSTER_LABEL)
            is_abandoned = label and status.now - machine.last_seen > _ABANDONED_SECONDS
            if machine.id not in self.by_machine and (label == self.label or is_abandoned):
                self.delete(machine.id)

    def follow(self) -> None:
        """Keep the machines up to date. It may be called at any rate."""
        if (now := time.monotonic()) - self._beaten_at > self._beat_every:
            self._beaten_at = now
            self.heartbeat()
        if now - self._synced_at > _SYNC_SECONDS:
            self._synced_at = now
            self.sync()

    def _machine_id(self, address: str) -> str:
        return self.label if self._is_local else super()._machine_id(address)

    def _room(self, address: str, info: Mapping[str, Any]) -> tuple[None, dict[str, float]]:
        # A worker with no limit may use all of its computer's memory.
        memory = info["memory_limit"] or self._total_memory(address)
        declared = {name: amount for name, amount in info["resources"].items() if name != "speed"}
        return None, {"cpu": info["nthreads"], "memory": memory, **declared}

    def _total_memory(self, address: str) -> float:
        if self._is_local:
            return MEMORY_LIMIT
        for worker in self.by_machine.values():
            if worker.address == address and worker.capacity:
                return worker.capacity["memory"]
        replies = self._cluster.run(
            lambda: distributed.system.MEMORY_LIMIT, workers=[address], on_error="ignore"
        )
        return float(replies.get(address, 0))

    def _labels(self, address: str, info: Mapping[str, Any]) -> dict[str, str]:
        own = {} if self._is_local else super()._labels(address, info)
        return own | {CLUSTER_LABEL: self.label}


class Site(NamedTuple):
    pool: Pool
    cluster: distributed.Client
    workers: CommandWorkers
    is_local: bool


@contextmanager
def connect(
    *,
    url: str | None = None,
    token: str | None = None,
    pool: str | None = None,
    dask: str | None = None,
    say: Callable[[str], None] = _log.info,
) -> Iterator[Site]:
    """Reach the service at `url`, and the Dask scheduler at `dask`. `say` gets lines for the user.

    With no `url` or FLOWTIME_URL, a private service is used. With no `dask`, this computer is.
    """
    url, token = url or os.environ.get("FLOWTIME_URL"), token or os.environ.get("FLOWTIME_TOKEN")
    with ExitStack() as stack:
        # A command may not be safe to repeat, so it is retried only if its task says so.
        settings: dict[str, Any] = {"retry_delay": 1.0, "max_attempts": 1}
        if not url:
            url, token = stack.enter_context(private_service(say))
            settings["learning"] = False  # it has no worker that could train the actor
        client = stack.enter_context(Client(url, token=token))
        client.wait_until_ready(_CONNECT_SECONDS)
        shared = client.pool(pool or DEFAULT_POOL)
        try:
            status = shared.status()
        except NotFoundError:
            status = shared.configure(**settings)
        if status.clock != "wall":
            raise InvalidInputError(f"pool {quoted(shared.id)} has a manual clock")
        cluster = stack.enter_context(_remote_cluster(dask) if dask else _local_cluster())
        workers = CommandWorkers(cluster, shared, is_local=not dask)
        workers.register()
        yield Site(shared, cluster, workers, is_local=not dask)


def _remote_cluster(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FlowtimeError(f"no Dask scheduler answers at {quoted(address)}: {error}") from None


@contextmanager
def _local_cluster() -> Iterator[distributed.Client]:
    """One worker in this process. A port would let the computer's other users run code as us."""
    with (
        dask.config.set(_LOCAL_CONFIG),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=CPU_COUNT,
            processes=False,
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as local,
        distributed.Client(local, set_as_default=False) as cluster,
    ):
        yield cluster
