"""A Dask cluster's workers as a pool's machines."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import dask.config
import distributed
from dask.typing import Key
from dask.utils import parse_bytes

from flowtime_client.errors import FlowtimeError, InvalidInputError, NotFoundError, quoted
from flowtime_client.limits import MAX_TEXT_LENGTH
from flowtime_client.pool import Pool

# Both are functions of a worker's entry in `distributed.Client.scheduler_info()`.
Speed = Callable[[Mapping[str, Any]], float]
Bandwidth = Callable[[Mapping[str, Any]], float | None]

_BANDWIDTH_SHARE = 0.6  # At this share, about as many bytes move as under Dask's own scheduler.


class Worker(NamedTuple):
    address: str
    slots: int | None
    state: str
    bandwidth: float | None
    capacity: Mapping[str, float] | None


def declared_speed(worker: Mapping[str, Any]) -> float:
    """The speed set by `dask worker --resources speed=2`, or else 1."""
    return float(worker["resources"].get("speed", 1.0))


def measured_bandwidth(worker: Mapping[str, Any]) -> float | None:
    """Dask's running estimate, rounded to a power of two so that it seldom changes.

    It is kept below the bandwidth in Dask's configuration. However fast the link, a transfer takes
    the time of two workers and leaves a copy in memory, and Flowtime counts only the reader.
    """
    most = _BANDWIDTH_SHARE * parse_bytes(dask.config.get("distributed.scheduler.bandwidth"))
    measured = worker["metrics"].get("bandwidth", {}).get("total")
    return min(2.0 ** round(math.log2(measured)), most) if measured else most


class Workers:
    def __init__(
        self, cluster: distributed.Client, pool: Pool, speed: Speed, bandwidth: Bandwidth | None
    ) -> None:
        self._cluster = cluster
        self._pool = pool
        self._speed = speed
        self._bandwidth = bandwidth
        # A capacity forces `hold` on the pool, so machines get none until a task needs it.
        self.with_capacities = False
        self.by_machine: dict[str, Worker] = {}

    def sync(self) -> dict[str, Worker]:
        """Update the pool's machines, and return those whose workers have gone."""
        present = set()
        for address, info in cluster_info(self._cluster)["workers"].items():
            machine = self._machine_id(address)
            present.add(machine)
            # A worker that is retiring, or paused for lack of memory, starts nothing new.
            state = "up" if info["status"] == "running" else "draining"
            slots, capacity = self._room(address, info)
            bandwidth = self._bandwidth(info) if self._bandwidth else None
            worker = Worker(address, slots, state, bandwidth, capacity)
            if self.by_machine.get(machine) != worker:
                self._pool.put_machine(
                    machine,
                    speed=self._speed(info),
                    slots=worker.slots,
                    state=state,
                    labels=self._labels(address, info),
                    capacity=capacity,
                    bandwidth=bandwidth,
                )
                self.by_machine[machine] = worker
        return {machine: self._remove(machine) for machine in self.by_machine.keys() - present}

    def heartbeat(self) -> None:
        """Send heartbeats. The next `sync` restores machines that timed out or were deleted."""
        for machine, worker in self.by_machine.items():
            try:
                is_down = self._pool.heartbeat(machine).state == "down"
            except NotFoundError:
                is_down = True
            if is_down:
                self.by_machine[machine] = worker._replace(state="down")

    def delete(self, machine: str) -> None:
        with suppress(NotFoundError):
            self._pool.delete_machine(machine)

    def remove_all(self) -> None:
        for machine in list(self.by_machine):
            self._remove(machine)

    def unpin(self, address: str, tag: str, except_for: Collection[Key]) -> None:
        """Let Dask compute again, anywhere, the results that were lost with a worker."""

        # A nested function is pickled by value, so Dask's scheduler needs no Flowtime installed.
        def on_scheduler(dask_scheduler: Any) -> None:
            pinned = [
                task
                for key, task in dask_scheduler.tasks.items()
                if task.worker_restrictions == {address} and tag in key and key not in except_for
            ]
            dask_scheduler.set_restrictions({task.key: [] for task in pinned})
            stuck = {task.key: "processing" for task in pinned if task.state == "no-worker"}
            dask_scheduler.transitions(stuck, stimulus_id=f"flowtime-unpin-{address}")

        self._cluster.run_on_scheduler(on_scheduler)

    def _machine_id(self, address: str) -> str:
        return "dask-" + as_id(address.partition("://")[2])

    def _room(
        self, address: str, info: Mapping[str, Any]
    ) -> tuple[int | None, Mapping[str, float] | None]:
        """A worker's slots and capacity."""
        return info["nthreads"], info["resources"] if self.with_capacities else None

    def _labels(self, address: str, info: Mapping[str, Any]) -> dict[str, str]:
        return _labels(address, info)

    def _remove(self, machine: str) -> Worker:
        self.delete(machine)
        return self.by_machine.pop(machine)


def cluster_info(cluster: distributed.Client) -> Mapping[str, Any]:
    if cluster.status != "running" or not (info := cluster.scheduler_info(n_workers=-1)):
        raise FlowtimeError("the connection to Dask's scheduler is lost", code="dask_lost")
    return info


def as_id(text: str) -> str:
    """The text as the end of a machine's id."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text)[-120:]


def required_labels(
    restrictions: Collection[frozenset[str]], cluster: distributed.Client
) -> dict[frozenset[str], dict[str, list[str]]]:
    """Turn each `workers` annotation into the labels that a task must require."""
    workers = cluster_info(cluster)["workers"]
    known = [_labels(address, info) for address, info in workers.items()]
    return {named: _selector(named, known) for named in restrictions}


def _selector(named: frozenset[str], known: list[dict[str, str]]) -> dict[str, list[str]]:
    names = {_without_scheme(name) for name in named}
    matching = [labels for labels in known if not names.isdisjoint(labels.values())]
    if not matching:
        raise InvalidInputError(f"no Dask worker is any of {quoted(', '.join(sorted(named)))}")
    # A name or a host still holds after its worker restarts, which an address does not.
    for kind in ("name", "host"):
        if all(labels[kind] in names for labels in matching):
            return {kind: sorted(names)}
    return {"address": [labels["address"] for labels in matching]}


def _labels(address: str, worker: Mapping[str, Any]) -> dict[str, str]:
    known_as = {"address": address, "name": worker["name"], "host": worker["host"]}
    return {kind: _without_scheme(str(value)) for kind, value in known_as.items()}


def _without_scheme(name: str) -> str:
    return name.rpartition("://")[2][-MAX_TEXT_LENGTH:]
