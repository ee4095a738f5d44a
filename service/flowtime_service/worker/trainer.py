"""The training of one pool, a slice at a time, so that one worker can serve many pools."""

import asyncio
import logging
import math
import time
from typing import TYPE_CHECKING

from flowtime_core.storage.codec import UnreadableDataError
from flowtime_model.model_file import BadModelError, Model, decode_model, encode_model, read_model
from flowtime_model.online.scenarios import ScenarioMaker, ScenarioSplit
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.online.state import Progress, decode_state, encode_state
from flowtime_planner.tables.rows import Float32s
from flowtime_service.catalogue import SHIPPED, Version
from flowtime_service.store.link import Link
from flowtime_service.store.log import PoolLog
from flowtime_service.store.models import CatalogueSnapshot, ModelStore
from flowtime_service.store.replica import Replica
from flowtime_service.worker import metrics
from flowtime_service.worker.watcher import Watcher, learns

if TYPE_CHECKING:
    from flowtime_model.online.learner import Learner

log = logging.getLogger(__name__)

_SAVE_SECONDS = 10.0
_NOT_LEARNING_SECONDS = 3.0  # between reloads of a pool that does not learn


class SupersededError(Exception):
    """The trainer's state no longer matches Redis, so a new trainer must reload the pool."""


class Trainer:
    """Trains one pool. Each save is atomic, so a kill at any moment costs only time.

    It computes in a thread, so that the event loop can renew the leases meanwhile.
    """

    def __init__(self, link: Link, pool: str, store: ModelStore, settings: OnlineSettings) -> None:
        self._link, self._name, self._store, self._settings = link, pool, store, settings
        self._watcher = Watcher(settings.recent_workflows)
        self._replica = Replica(PoolLog(link, pool), self._watcher)
        self._scenarios = ScenarioMaker(settings.scenario_tasks)
        self._snapshot = CatalogueSnapshot()
        self._progress = Progress()
        self._arrays: dict[str, Float32s] = {}  # as stored, until there is a learner
        self._learner: Learner | None = None
        self._split: ScenarioSplit | None = None  # this round's
        self._busy = False
        self._reloaded_at = -math.inf
        self._unsaved_since: float | None = None

    async def work(self, last_commit: int) -> bool:
        """Do a slice of whatever there is to do, and say whether there was any."""
        lag = max(0, last_commit - self._replica.position.number)
        metrics.LAG.labels(self._name).set(lag)
        if not self._busy and not self._has_new_commits(last_commit):
            return False
        if not self._snapshot.epoch:
            await self._restore()
        await self._reload()
        metrics.BUSY.labels(self._name).set(1)
        metrics.SEEN.labels(self._name).set(self._decisions)
        self._busy = learns(self._replica.pool) and await self._learn()
        if self._unsaved_since is not None and (
            not self._busy or time.monotonic() - self._unsaved_since > _SAVE_SECONDS
        ):
            await self.save()
        metrics.BUSY.labels(self._name).set(self._busy)
        return self._busy

    async def save(self) -> None:
        if self._unsaved_since is not None:
            self._snapshot = self._snapshot._replace(stored=(await self._store.read()).stored)
            if await self._store.write(self._snapshot, state=self._state()):
                self._unsaved_since = None

    @property
    def _decisions(self) -> int:
        return self._replica.pool.totals.assignments

    def _has_new_commits(self, last_commit: int) -> bool:
        return last_commit != self._replica.position.number and (
            learns(self._replica.pool)
            or time.monotonic() - self._reloaded_at > _NOT_LEARNING_SECONDS
        )

    async def _restore(self) -> None:
        self._snapshot = await self._store.read()
        try:
            if (stored := await self._store.state()) is not None:
                self._progress, self._arrays = decode_state(stored)
        except UnreadableDataError as error:
            log.warning(f"{error}; starting from the active model", extra={"pool": self._name})

    async def _reload(self) -> None:
        """Reload the catalogue and then the pool, so that a missed pin fails our next write."""
        epoch, self._snapshot = self._snapshot.epoch, await self._store.read()
        await self._replica.catch_up()
        self._reloaded_at = time.monotonic()
        if not epoch == self._snapshot.epoch == self._replica.position.epoch:
            raise SupersededError

    async def _learn(self) -> bool:
        progress, settings = self._progress, self._settings
        new_decisions = self._decisions - progress.round_began_at
        if progress.generations_left is None and new_decisions >= settings.round_decisions:
            progress.round_began_at = self._decisions
            progress.windows_left = settings.windows
            progress.generations_left = settings.generations
        if progress.generations_left is None:
            return False
        pool = self._replica.pool
        if self._split is None:
            recent = await self._watcher.recent_workflows(self._link, pool)
            self._split = self._scenarios.split(pool, recent)
        if self._split is None:
            return False
        learner = await self._learner_for_active()
        self._unsaved_since = self._unsaved_since or time.monotonic()
        if progress.windows_left:
            if figures := await asyncio.to_thread(learner.branch, pool, self._split):
                progress.windows_left -= 1
                metrics.note_window(self._name, figures)
        elif progress.generations_left:
            await asyncio.to_thread(learner.evolve, self._split)
            progress.generations_left -= 1
            metrics.UPDATES.labels(self._name, "simulation").inc()
        else:
            await self._judge(learner, self._split)
        return True

    async def _learner_for_active(self) -> "Learner":
        from flowtime_model.online.learner import Learner

        version = self._snapshot.catalogue.active
        if self._learner is None or self._progress.rival != version:
            active = await self._load(version)
            self._learner = Learner(active, version, self._settings, self._progress, self._arrays)
            self._arrays = {}
        return self._learner

    async def _load(self, version: str) -> Model:
        if version == SHIPPED:
            return read_model()
        try:
            return decode_model(await self._store.weights(version) or b"")
        except BadModelError:
            raise UnreadableDataError(f"the active model {version} cannot be loaded") from None

    async def _judge(self, learner: "Learner", split: ScenarioSplit) -> None:
        before = self._snapshot.catalogue
        name, was_behind = before.next_candidate, before.stand_in(None)
        if (
            judged := await asyncio.to_thread(learner.judge, split, name, bool(was_behind))
        ) is None:
            return
        (candidate, verdict), self._split = judged, None
        self._progress.generations_left = None
        version = Version(
            name, "promoted" if verdict.promoted else "rejected", verdict.reason, time.time()
        )
        weights = encode_model(candidate) if verdict.usable else None

        await self._reload()  # the gate takes a while, and an operator may have stepped in
        now = self._snapshot.catalogue
        is_valid = learns(self._replica.pool) and now.active == before.active
        after = now.with_version(version, None)
        after = after.with_stand_in(verdict.behind if verdict.usable else was_behind)
        if not is_valid or not await self._store.write(
            self._snapshot, after, weights=weights, state=self._state()
        ):
            raise SupersededError
        self._unsaved_since = None
        metrics.VERDICTS.labels(self._name, version.origin).inc()
        metrics.GAIN.labels(self._name).set(verdict.gain)
        log.info(verdict.reason, extra={"pool": self._name, "version": name})
        if verdict.behind:
            log.warning(verdict.behind, extra={"pool": self._name})

    def _state(self) -> bytes:
        assert self._learner is not None
        return encode_state(self._progress, self._learner.arrays())
