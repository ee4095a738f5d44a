"""Times out machines, tasks and leases in wall-clock pools. A manual clock does as it advances."""

import asyncio
import logging
import math
import time
from collections import deque

from flowtime_core.commands.callers import lapsed
from flowtime_core.commands.transaction import Transaction
from flowtime_core.state import timers
from flowtime_core.state.events import Lapsed
from flowtime_core.state.pool import Pool
from flowtime_core.state.rewind import TOLERANCE
from flowtime_service.store.locked_pool import LockedPool, Reply, Write
from flowtime_service.store.pools import Store

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.2

_NOTICEABLE_SECONDS = 3 * SWEEP_SECONDS


class Presence:
    """Records this service's outages, so that heartbeats missed in one do not count."""

    def __init__(self) -> None:
        self._back_at = math.inf  # from the last start, or outage of Redis
        self._last_seen = 0.0
        self._stalls: deque[tuple[float, float]] = deque(maxlen=256)  # end and length

    def note_outage(self) -> None:
        self._back_at = math.inf

    def note_present(self, now: float) -> None:
        self._back_at = min(self._back_at, now)
        self.note_time(now)

    def note_time(self, now: float) -> None:
        """Record a long gap since the last call as a stall, such as a paused process."""
        if now - self._last_seen > _NOTICEABLE_SECONDS:
            self._stalls.append((now, now - self._last_seen))
        elif now < self._last_seen - TOLERANCE:  # the stalls were timed by a wrong clock
            self._stalls.clear()
            self._stalls.append((now, math.inf))
        self._last_seen = now

    def awake_since(self, timeout: float) -> float:
        """When the last outage or long stall ended.

        Stalls much shorter than `timeout` are ignored, or frequent ones would stop machines from
        ever timing out.
        """
        return max([self._back_at, *(end for end, length in self._stalls if length > timeout / 4)])


def log_lapses(transaction: Transaction) -> None:
    for event in transaction.events if transaction.ended else ():
        if type(event) is Lapsed and event.workflow is not None:
            facts = {"pool": transaction.pool.name, "workflow": event.workflow}
            log.warning("a workflow was cancelled, because its lease ran out", extra=facts)


class HeartbeatSweep:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._presence = Presence()
        self._failures = 0
        self._writes: dict[str, asyncio.Future[Reply]] = {}

    async def sweep(self) -> None:
        await self._store.link.call("PING")
        self._check_for_outage()
        self._presence.note_present(time.time())
        for name in [name for name, write in self._writes.items() if write.done()]:
            self._writes.pop(name).result()
        for pool in self._store.cached():  # no write is waited for, since its pool may be slow
            if pool.name not in self._writes and _seems_due(pool, self._presence):
                write = self._store.write(pool.name, Write(self._expire))
                self._writes[pool.name] = asyncio.ensure_future(write)

    async def _expire(self, locked: LockedPool) -> Reply:
        if locked.pool.configured and locked.pool.settings.clock == "wall":
            self._check_for_outage()
            self._presence.note_time(time.time())
            work = locked.begin()
            work.expire_silent(self._presence.awake_since(_shortest_timeout(locked.pool)))
            work.expire_leases(self._presence.awake_since)
        return Reply(200, b"")

    def _check_for_outage(self) -> None:
        if self._failures != self._store.link.failures:
            self._failures = self._store.link.failures
            self._presence.note_outage()


def _shortest_timeout(pool: Pool) -> float:
    settings = pool.settings
    return min(settings.heartbeat_timeout or math.inf, settings.task_timeout or math.inf)


def _seems_due(pool: Pool, presence: Presence) -> bool:
    """Whether a write would set the pool's clock back, end a `noop` or time something out."""
    settings, now = pool.settings, time.time()
    if settings.clock != "wall":
        return False
    if pool.now > now + TOLERANCE or timers.may_be_due(pool, now):
        return True
    if lapsed(pool, now, now, presence.awake_since):
        return True
    if (timeout := _shortest_timeout(pool)) == math.inf:
        return False
    awake = now - presence.awake_since(timeout)
    if awake >= (settings.task_timeout or math.inf) and now >= pool.next_timeout:
        return True
    timeout = settings.heartbeat_timeout or math.inf
    return awake > timeout and any(
        machine.last_seen < now - timeout and machine.state != "down"
        for machine in pool.machines.values()
    )
