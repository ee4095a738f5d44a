"""Caches a pool's ended workflows for the page, so that a poll reads only the new ones."""

import time
from collections import Counter
from weakref import WeakKeyDictionary

from msgspec import Struct

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool
from flowtime_service.store.archive import Summary, expiry_of
from flowtime_service.store.locked_pool import LockedPool

MOST_LISTED = 20_000

_RECENT = 60
_RECENT_TASKS = 20_000
_TALLIES_KEPT = 1000
_REREAD_SECONDS = 600.0  # a clock that was set back puts new ends behind older ones


class Tally(Struct):
    states: dict[str, int]
    failed_task: str | None  # the first, and where it last ran
    failed_on: str | None


def tally_of(workflow: Workflow) -> Tally:
    states: dict[str, int] = {str(state): n for state, n in Counter(workflow.states).items()}
    if "failed" not in states or workflow.state == "finished":
        return Tally(states, None, None)
    task = workflow.states.index("failed")
    last = workflow.last_attempt(task)
    return Tally(states, workflow.task(task).id, last.machine if last else None)


class History:
    def __init__(self) -> None:
        self.ended: list[Summary] = []  # the last to end is first, as in `recent`
        self.recent: list[Workflow] = []
        self.is_cut = False
        self._summaries: dict[str, Summary] = {}
        self._keys: dict[int, str] = {}
        self._tallies: dict[tuple[int, float | None], Tally] = {}
        self._count, self._reread_at = 0, 0.0

    async def catch_up(self, locked: LockedPool) -> None:
        pool, totals = locked.pool, locked.pool.totals
        count = totals.finished + totals.failed + totals.cancelled
        is_due = time.monotonic() >= self._reread_at
        wanted = MOST_LISTED if is_due else min(MOST_LISTED, abs(count - self._count) + _RECENT)
        news = await locked.archive.latest(wanted)
        if is_due:
            self._summaries, self._reread_at = {}, time.monotonic() + _REREAD_SECONDS
        self._count = count
        expiry, known = expiry_of(pool), self._summaries
        if (
            is_due
            or any(known.get(key) != one for key, one in news.items())
            or not known.keys().isdisjoint(pool.workflows_by_key)
            or (self.ended and self.ended[-1].retained_from < expiry)
        ):
            self._merge(news, pool, expiry)
            await self._read_recent(locked)

    async def tally(self, locked: LockedPool, summary: Summary) -> Tally:
        if summary.state == "finished":
            return Tally({"finished": summary.task_count}, None, None)
        if (name := (summary.number, summary.finished_at)) not in self._tallies:
            if len(self._tallies) >= _TALLIES_KEPT:
                self._tallies.clear()
            found = await locked.archive.by_keys([self._keys[summary.number]])
            self._tallies[name] = tally_of(found[0]) if found else Tally({}, None, None)
        return self._tallies[name]

    def _merge(self, news: dict[str, Summary], pool: Pool, expiry: float) -> None:
        kept = [
            (key, one)
            for key, one in (news | self._summaries | news).items()
            if key not in pool.workflows_by_key and one.retained_from >= expiry
        ]
        self.is_cut = len(kept) >= MOST_LISTED
        self._summaries = dict(kept[:MOST_LISTED])
        self._keys = {one.number: key for key, one in self._summaries.items()}
        self.ended = list(self._summaries.values())

    async def _read_recent(self, locked: LockedPool) -> None:
        cached = {(one.number, one.finished_at): one for one in self.recent}
        wanted, tasks = list[tuple[int, float | None]](), 0
        for summary in self.ended[:_RECENT]:
            if tasks < _RECENT_TASKS:
                wanted.append((summary.number, summary.finished_at))
                tasks += summary.task_count
        unread = [self._keys[name[0]] for name in wanted if name not in cached]
        for one in await locked.archive.by_keys(unread):
            cached[one.number, one.finished_at] = one
        self.recent = [cached[name] for name in wanted if name in cached]


_histories: WeakKeyDictionary[Pool, History] = WeakKeyDictionary()


async def history_of(locked: LockedPool) -> History:
    history = _histories.setdefault(locked.pool, History())
    await history.catch_up(locked)
    return history
