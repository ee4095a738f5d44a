"""The worker's main loop. It trains one pool at a time, and renews its leases on all."""

import asyncio
import contextlib
import logging
import time

from flowtime_core.errors import FlowtimeError
from flowtime_model.online.settings import OnlineSettings
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.log import pool_names
from flowtime_service.store.models import ModelStore
from flowtime_service.worker import metrics
from flowtime_service.worker.trainer import SupersededError, Trainer

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0
_LEASE_SECONDS = 30
_AFTER_ERROR_SECONDS = 30.0


class Worker:
    """Trains the pools whose lease holds its `token`. Redis refuses other workers' writes."""

    def __init__(self, link: Link, token: bytes, settings: OnlineSettings) -> None:
        self._link = link
        self._token = token
        self._settings = settings
        self._trainers: dict[str, Trainer] = {}
        self._failed_at: dict[str, float] = {}
        self._leased: set[str] = set()

    async def run(self, stopping: asyncio.Event) -> None:
        redis_away, renewing = False, asyncio.create_task(self._renew_leases())
        while not stopping.is_set():
            try:
                busy = await self.visit_pools(stopping)
                redis_away = False
            except UnavailableError as error:
                if not redis_away:
                    log.error(f"{error.detail}; the worker waits for it")
                busy, redis_away = False, True
            if not busy:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), _IDLE_SECONDS)
        renewing.cancel()
        with contextlib.suppress(UnavailableError):
            await self.hand_over()

    async def visit_pools(self, stopping: asyncio.Event) -> bool:
        """Do one slice of work on each pool. Returns whether there was any."""
        names, busy = await pool_names(self._link), False
        for name in self._leased - set(names):
            self._forget_pool(name)
        for name in names:
            if not stopping.is_set():
                busy |= await self._visit(name)
        return busy

    async def hand_over(self) -> None:
        """Save what is unsaved, and let another worker take the pools at once."""
        for trainer in self._trainers.values():
            await trainer.save()
        for name in self._leased:
            await self._store(name).release()

    async def _renew_leases(self) -> None:
        """Renew in the background: with many pools, a turn of them all can outlast a lease."""
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 6)
            with contextlib.suppress(UnavailableError):
                for name in list(self._leased):
                    await self._store(name).renew(_LEASE_SECONDS)

    async def _visit(self, name: str) -> bool:
        if (claim := await self._store(name).claim(_LEASE_SECONDS)) is None:
            self._forget_pool(name)
            return False
        if not claim.held_before or name not in self._leased:
            self._forget_pool(name)
            self._leased.add(name)
            metrics.add_pool(name)
        if name not in self._trainers:
            if time.monotonic() - self._failed_at.get(name, -1e9) < _AFTER_ERROR_SECONDS:
                return False
            self._trainers[name] = Trainer(self._link, name, self._store(name), self._settings)
        try:
            return await self._trainers[name].work(claim.last_commit)
        except Exception as error:
            # Whether its last write landed may be unknown, so the next trainer asks Redis.
            self._trainers.pop(name).close()
            metrics.BUSY.labels(name).set(0)
            if isinstance(error, UnavailableError):
                raise
            if not isinstance(error, SupersededError):
                self._note_failure(name, error)
            return False

    def _note_failure(self, name: str, error: Exception) -> None:
        unexpected = not isinstance(error, FlowtimeError)
        log.error(f"a pool cannot learn: {error}", exc_info=unexpected, extra={"pool": name})
        metrics.ERRORS.labels(name).inc()
        self._failed_at[name] = time.monotonic()

    def _forget_pool(self, name: str) -> None:
        if name in self._leased:
            self._leased.remove(name)
            if trainer := self._trainers.pop(name, None):
                trainer.close()
            self._failed_at.pop(name, None)
            metrics.remove_pool(name)

    def _store(self, name: str) -> ModelStore:
        return ModelStore(self._link, name, self._token)
