"""The objects that the routes share, and the background tasks."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from fastapi import Request

from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.clock import ClockWatch, log_rewinding
from flowtime_service.forecasts import Forecasts
from flowtime_service.heartbeats import SWEEP_SECONDS, HeartbeatSweep, log_lapses
from flowtime_service.metrics.recorder import Recorder
from flowtime_service.policies import Policies
from flowtime_service.polls import Polls
from flowtime_service.settings import ServerSettings
from flowtime_service.store.durability import (
    UnsuitableRedisError,
    durability_warnings,
    has_free_memory,
)
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.pools import Store
from flowtime_service.tokens import Tokens
from flowtime_service.turns import Turns

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 5.0
_POOLS_AT_ONCE = 8
_SLOW_POOL_SECONDS = 1.0  # the longest that a slow pool delays the next ones
_LOADING_SECONDS = 10.0  # after which the service starts, and a slow pool's own requests wait


class Service:
    def __init__(self, settings: ServerSettings, redis_url: str) -> None:
        self.settings = settings
        self.tokens = Tokens(settings)
        self.redis_url = redis_url
        self.store = Store(Link(redis_url, settings.redis_replicas), settings.checkpoint_every)
        self.policies = Policies(self.store.link)
        self.turns = Turns()
        self.forecasts = Forecasts(self.store, self.policies, self.turns)
        self.polls = Polls(self.store, self.policies)
        self.metrics = Recorder(self.store, settings.metrics_pools)
        self._heartbeats = HeartbeatSweep(self.store)
        self._clock = ClockWatch()
        self.store.observers += (log_rewinding, log_lapses)
        self._loaded = False
        self._redis_away = False
        self._redis_full = False
        self._upkeep: dict[str, asyncio.Task[None]] = {}
        self.unreadable: set[str] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Load every pool and run the background tasks. They retry while Redis is away."""
        with contextlib.suppress(UnavailableError):
            await self._load()
        tasks = [
            asyncio.create_task(_repeat(self._watch, SWEEP_SECONDS)),
            asyncio.create_task(_repeat(self._keep_pools, _UPKEEP_SECONDS)),
        ]
        try:
            yield
        finally:
            tasks += self._upkeep.values()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.store.close()

    async def check_ready(self) -> bool:
        """Raises unless writes can be served. Returns whether Redis has room for new work."""
        free = await has_free_memory(self.store.link)
        if not self._loaded:
            raise UnavailableError("the pools have not been read from Redis yet")
        return free

    async def _load(self) -> None:
        for warning in await durability_warnings(self.store.link):
            log.warning(warning)
        await self._start_upkeep()
        if self._upkeep:
            await asyncio.wait(self._upkeep.values(), timeout=_LOADING_SECONDS)
        self._loaded = True

    async def _watch(self) -> None:
        try:
            if not self._loaded:
                await self._load()
            await self._heartbeats.sweep()
        except (UnavailableError, UnsuitableRedisError) as error:
            if not self._redis_away:
                log.error(f"{error.detail}; answering 503 until it is back")
            self._redis_away = True
        else:
            if self._redis_away:
                log.info("Redis is back")
            self._redis_away = False

    async def _keep_pools(self) -> None:
        await self._start_upkeep()
        self.metrics.forget_deleted_pools()
        full = not await has_free_memory(self.store.link)
        if full and not self._redis_full:
            log.error("Redis has reached its maxmemory, so new work is refused")
        self._redis_full = full

    async def _start_upkeep(self) -> None:
        """Each pool has a task of its own, so that one that is slow to read holds up no other."""
        names = {*await self.store.names(), *(pool.name for pool in self.store.cached())}
        self.unreadable &= names
        started: set[asyncio.Task[None]] = set()
        for name in names - self._upkeep.keys():
            self._upkeep[name] = asyncio.create_task(self._keep_pool(name))
            started.add(self._upkeep[name])
            if len(started) == _POOLS_AT_ONCE:
                await asyncio.wait(started, timeout=_SLOW_POOL_SECONDS)
                started.clear()

    async def _keep_pool(self, name: str) -> None:
        """Catch up with other processes' writes, and delete what has expired."""
        try:
            await self.store.read(name, lambda locked: self.policies.for_pool(locked.pool))
            self.unreadable.discard(name)
            await self.store.read(
                name, lambda locked: locked.archive.prune(self._clock.doubtful_lead)
            )
        except UnreadableDataError as error:
            if name not in self.unreadable:
                log.error(f"a pool cannot be read: {error.detail}", extra={"pool": name})
            self.unreadable.add(name)
        except UnavailableError:
            pass
        except Exception:
            log.exception("background work failed", extra={"pool": name})
        finally:
            del self._upkeep[name]


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _repeat(work: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
        except UnavailableError:
            pass
        except Exception:
            log.exception("background work failed")
            await asyncio.sleep(_UPKEEP_SECONDS)
