"""Answers a scrape with this process's counters and the pools' gauges.

The pools are read from Redis first, so all processes agree. While it is away they are left out.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowtime_core.errors import plain
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.forecasts import Ends
from flowtime_service.metrics.gauges import POOL_GAUGES, Values, measure
from flowtime_service.service import Service
from flowtime_service.store.durability import has_free_memory
from flowtime_service.store.link import UnavailableError
from flowtime_service.store.locked_pool import LockedPool

_TIMEOUT_SECONDS = 3.0  # under a scrape's own, because the metrics matter most when Redis hangs
_POOLS_AT_ONCE = 8
_FORECAST_AGE = 0.005  # seconds for each task in the pool, which keeps forecasts cheap
_SERVICE_GAUGES = {
    "redis_writable": "1 if Redis is a primary that takes writes.",
    "redis_full": "1 if Redis has reached its maxmemory.",
    "unreadable_pools": "Pools whose stored data is damaged.",
    "pools_left_out": "Pools whose gauges this scrape lacks.",
    "waiting_polls": "Calls for assignments that wait in this process.",
}

_Rows = Iterable[tuple[Sequence[str], float]]


async def scrape(service: Service) -> bytes:
    found = _Scrape(service)
    with contextlib.suppress(UnavailableError, TimeoutError):
        await found.read()
    return generate_latest(found)


class _Scrape(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._pools: dict[str, Values] = {}
        self._values: dict[str, float] = {}  # of `_SERVICE_GAUGES`, once Redis has answered

    async def read(self) -> None:
        """Read the pools that have metrics. Those that are too slow to read are left out."""
        service, unreadable = self._service, set(self._service.unreadable)
        deadline = asyncio.get_running_loop().time() + _TIMEOUT_SECONDS
        async with asyncio.timeout_at(deadline):
            names = await service.store.names()
            try:
                writable, full = True, not await has_free_memory(service.store.link)
            except UnavailableError:
                writable = full = False
        settled, remaining = set[str](), iter(service.metrics.choose_pools(names))

        async def read_remaining() -> None:
            for name in remaining:
                try:
                    if values := await self._read_pool(name):
                        self._pools[name] = values
                    unreadable.discard(name)
                except UnreadableDataError:
                    unreadable.add(name)
                except UnavailableError:
                    continue
                settled.add(name)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await asyncio.gather(*(read_remaining() for _ in range(_POOLS_AT_ONCE)))
        service.metrics.forget_deleted_pools()
        self._values = {
            "redis_writable": writable,
            "redis_full": full,
            "unreadable_pools": len(unreadable.intersection(names)),
            "pools_left_out": len(set(names) - settled),
            "waiting_polls": service.polls.waiting,
        }

    async def _read_pool(self, name: str) -> Values | None:
        """Only a pool with deadlines needs a forecast, and is read again once that is made."""
        store = self._service.store
        values, has_deadlines = await store.read(name, partial(self._measure, {}))
        if has_deadlines:
            ends = await self._service.forecasts.ends(name, age_per_task=_FORECAST_AGE)
            values, _ = await store.read(name, partial(self._measure, ends))
        return values

    async def _measure(self, ends: Ends, locked: LockedPool) -> tuple[Values | None, bool]:
        if not locked.pool_exists:
            return None, False
        await self._service.policies.for_pool(locked.pool)  # this loads a newly promoted model
        values = measure(locked.pool, self._service.policies.live_version(locked.pool), ends)
        return values, any(one.controls.deadline for one in locked.pool.workflows.values())

    def collect(self) -> Iterator[Metric]:
        recorder, values = self._service.metrics, self._values
        for pool in sorted(self._pools):
            recorder.series_of(pool)  # a counter must be seen at 0 to have a first rate
        yield from recorder.registry.collect()
        for name, (meaning, *label) in POOL_GAUGES.items():
            yield _gauge(name, meaning, self._rows(name), ["pool", *label])
        yield _gauge("redis_up", "1 if Redis answered this scrape.", [((), bool(values))])
        errors = self._service.store.link.failures
        yield CounterMetricFamily(
            "flowtime_redis_errors", "Commands that Redis failed or refused.", errors
        )
        for name, meaning in _SERVICE_GAUGES.items():
            yield _gauge(name, meaning, [((), values[name])] if values else [])

    def _rows(self, gauge: str) -> _Rows:
        for pool in sorted(self._pools):
            if isinstance(value := self._pools[pool][gauge], Mapping):
                yield from (((pool, label), each) for label, each in value.items())
            else:
                yield (pool,), value


def _gauge(name: str, meaning: str, rows: _Rows, labels: Sequence[str] = ()) -> Metric:
    family = GaugeMetricFamily(f"flowtime_{name}", meaning, labels=labels)
    # Names that escape alike share one series, since Prometheus would drop a repeated one.
    series: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for values, value in rows:
        series[tuple(map(_escaped, values))] += value
    for values, value in series.items():
        family.add_metric(values, value)
    return family


def _escaped(label: str) -> str:
    """Escape the control characters. Prometheus's own format does that for line feeds only."""
    return "\n".join(map(plain, label.split("\n")))
