"""The training of one pool, a slice at a time, so that one worker can serve many pools."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from flowtime_core.records.workflow import Workflow
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_model.model_file import BadModelError, Model, decode_model, encode_model, read_model
from flowtime_model.online.changes import since_last_change
from flowtime_model.online.scenarios import ScenarioMaker, ScenarioSplit
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.online.slices import Slices
from flowtime_model.online.state import Progress, decode_state, encode_state
from flowtime_planner.tables.rows import Float32s
from flowtime_service.catalogue import SHIPPED, Catalogue, Origin, Stage, Version
from flowtime_service.store.link import Link
from flowtime_service.store.log import PoolLog
from flowtime_service.store.models import CatalogueSnapshot, ModelStore
from flowtime_service.store.replica import Replica
from flowtime_service.worker import metrics
from flowtime_service.worker.watcher import Watcher, learns

if TYPE_CHECKING:
    from flowtime_model.online.gate import Verdict
    from flowtime_model.online.learner import Learner

log = logging.getLogger(__name__)

T = TypeVar("T")

_SAVE_SECONDS = 10.0
_WORKFLOWS_BETWEEN_LOOKS = 3  # for a change in the traffic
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
        self._slices = Slices()
        self._scenarios = ScenarioMaker(settings.scenario_tasks, self._slices.pause)
        self._snapshot = CatalogueSnapshot()
        self._progress = Progress()
        self._arrays: dict[str, Float32s] = {}  # as stored, until there is a learner
        self._learner: Learner | None = None
        self._split: ScenarioSplit | None = None  # this round's
        self._looked_at = 0  # how many workflows the pool had had at the last look for a change
        self._is_round_for_a_change = False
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
        await self._show_stage()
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

    def close(self) -> None:
        self._slices.abandon()

    @property
    def _catalogue(self) -> Catalogue:
        return self._snapshot.catalogue

    @property
    def _stage(self) -> Stage | None:
        progress = self._progress
        if progress.is_review_due:
            return "review"
        if progress.generations_left is None:
            return None
        return "training" if progress.windows_left or progress.generations_left else "gate"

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

    async def _show_stage(self) -> None:
        """Tell the models list what is under way. If the write fails, the next visit retries."""
        stage = self._stage if self._busy else None
        if stage != self._catalogue.stage:
            seen = await self._store.read()
            await self._store.write(seen, replace(seen.catalogue, stage=stage))

    async def _learn(self) -> bool:
        progress, pool = self._progress, self._replica.pool
        await self._look_for_a_change()
        new_decisions = self._decisions - progress.round_began_at
        if self._stage is None and new_decisions >= self._settings.round_decisions:
            self._begin_round()
        if self._stage is None:
            return False
        if self._split is None:
            recent = since_last_change(await self._recent())
            if not (made := await self._run(partial(self._scenarios.split, pool, recent))):
                return True
            self._split = made.result()
            return self._split is not None
        learner, split, before = await self._learner_for_active(), self._split, self._catalogue
        name, was_behind = before.next_candidate, bool(before.stand_in(None))
        self._unsaved_since = self._unsaved_since or time.monotonic()
        if progress.is_review_due:
            if reviewed := await self._run(partial(learner.review, split, was_behind)):
                verdict, progress.is_review_due = reviewed.result(), False
                await self._record(verdict)
        elif progress.windows_left:
            branched = await self._run(partial(learner.branch, pool, split))
            if branched and (figures := branched.result()):
                progress.windows_left -= 1
                metrics.note_window(self._name, figures)
        elif progress.generations_left:
            if evolved := await self._run(partial(learner.evolve, split)):
                evolved.result()
                progress.generations_left -= 1
                metrics.UPDATES.labels(self._name, "simulation").inc()
        elif judged := await self._run(partial(learner.judge, split, name, was_behind)):
            candidate, verdict = judged.result()
            progress.generations_left, self._split = None, None
            self._is_round_for_a_change = False
            await self._record(verdict, candidate)
        return True

    async def _run(self, step: Callable[[], T]) -> Future[T] | None:
        """Do a slice of this step. Until it ends or is abandoned, no other step may be given."""
        return await asyncio.to_thread(self._slices.run, step)

    async def _recent(self) -> Sequence[Workflow]:
        return await self._watcher.recent_workflows(self._link, self._replica.pool)

    def _begin_round(self) -> None:
        progress, settings = self._progress, self._settings
        progress.round_began_at = self._decisions
        progress.windows_left, progress.generations_left = settings.windows, settings.generations

    async def _look_for_a_change(self) -> None:
        """If the traffic has changed, drop the round under way, review, and begin another.

        That one is not dropped in turn, or a pool with bursty traffic would never reach the gate.
        """
        progress, submitted = self._progress, self._replica.pool.totals.submitted
        is_due = submitted - self._looked_at >= _WORKFLOWS_BETWEEN_LOOKS
        is_following_a_change = progress.is_review_due or self._is_round_for_a_change
        if not is_due or not progress.round_began_at or is_following_a_change:
            return
        self._looked_at, recent = submitted, await self._recent()
        since = since_last_change(recent)
        if len(since) < len(recent) and since[0].number > progress.change_seen_at:
            self._slices.abandon()
            progress.change_seen_at, progress.is_review_due = recent[-1].number, True
            self._split, self._is_round_for_a_change = None, True
            self._begin_round()

    async def _learner_for_active(self) -> "Learner":
        from flowtime_model.online.learner import Learner

        version = self._catalogue.active
        if self._learner is None or self._progress.rival != version:
            self._slices.abandon()
            models = await self._load(version), version, await self._load(SHIPPED)
            state = self._progress, self._arrays
            self._learner = Learner(*models, self._settings, *state, self._slices)
            self._arrays = {}
        return self._learner

    async def _load(self, version: str) -> Model:
        if version == SHIPPED:
            return read_model()
        try:
            return decode_model(await self._store.weights(version) or b"")
        except BadModelError:
            raise UnreadableDataError(f"the active model {version} cannot be loaded") from None

    async def _record(self, verdict: "Verdict", candidate: Model | None = None) -> None:
        """Store a verdict, its candidate if it has one, and the state, in one write."""
        judged = self._catalogue.active
        await self._reload()  # the gate takes a while, and an operator may have stepped in
        if not learns(self._replica.pool) or self._catalogue.active != judged:
            raise SupersededError
        after, weights, fields = self._catalogue, None, {"pool": self._name}
        origin: Origin = "promoted" if verdict.promoted else "rejected"
        if verdict.gave_way:
            after = after.giving_way(verdict.gave_way)
        if candidate is not None:
            name = fields["version"] = after.next_candidate
            version = Version(name, origin, verdict.reason, time.time(), verdict.gain_on_shipped)
            after = after.with_version(version, None)
            weights = encode_model(candidate) if verdict.usable else None
        if verdict.usable:
            after = after.with_stand_in(verdict.behind)
        if not await self._store.write(self._snapshot, after, weights=weights, state=self._state()):
            raise SupersededError
        self._unsaved_since = None
        if candidate is None:
            metrics.REVIEWS.labels(self._name).inc()
        else:
            metrics.VERDICTS.labels(self._name, origin).inc()
            metrics.GAIN.labels(self._name).set(verdict.gain)
        log.info(verdict.reason, extra=fields)
        if verdict.gave_way:
            metrics.GIVEN_WAY.labels(self._name).inc()
            log.warning(f"{judged} {verdict.gave_way}", extra={"pool": self._name})
        if verdict.behind:
            log.warning(verdict.behind, extra={"pool": self._name})

    def _state(self) -> bytes:
        assert self._learner is not None
        return encode_state(self._progress, self._learner.arrays())
