"""Caches a pool's ended workflows for the page, so that a poll reads only the new ones."""

import time
from collections import Counter
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from msgspec import Struct

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.conditions import first_fatal_failure
from flowtime_core.state.pool import Pool
from flowtime_service.store.archive import Summary, expiry_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.web.attempts import Stay, failure_of, stay_of

MOST_LISTED = 20_000

_RECENT = 60
_RECENT_TASKS = 20_000
_TALLIES_KEPT = 1000
_OUTAGES_KEPT = 8
_READ_AT_ONCE = 500  # workflows
_REREAD_SECONDS = 600.0  # a clock that was set back puts new ends behind older ones


class Tally(Struct):
    states: dict[str, int]
    failed_task: str | None = None  # the first whose failure fails the workflow
    failure: str = ""


def tally_of(workflow: Workflow) -> Tally:
    states: dict[str, int] = {str(state): n for state, n in Counter(workflow.states).items()}
    if "failed" not in states or (task := first_fatal_failure(workflow)) is None:
        return Tally(states)
    return Tally(states, workflow.task(task).id, failure_of(workflow.last_attempt(task)))


def _ending_of(summary: Summary, pool: Pool) -> Hashable:
    """Tell one end of a workflow from its end after a retry.

    Both have the same time if a manual clock stood still, so then any new attempt is a change.
    """
    may_recur = summary.state != "finished" and summary.retained_from >= pool.now
    return (
        summary.number,
        summary.state,
        summary.retained_from,
        may_recur and pool.totals.assignments,
    )


class History:
    def __init__(self) -> None:
        self.ended: list[Summary] = []  # the last to end is first, as in `recent`
        self.recent: list[Workflow] = []
        self.is_cut = False
        self._summaries: dict[str, Summary] = {}
        self._keys: dict[int, str] = {}
        self._tallies: dict[Hashable, Tally] = {}
        self._recent: dict[Hashable, Workflow] = {}
        self._outages: dict[tuple[str, float], dict[int, list[Stay]]] = {}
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

    def key_of(self, summary: Summary) -> str:
        return self._keys[summary.number]

    async def tally(self, locked: LockedPool, summary: Summary) -> Tally:
        if summary.state == "finished":
            return Tally({"finished": summary.task_count})
        if (name := _ending_of(summary, locked.pool)) not in self._tallies:
            if len(self._tallies) >= _TALLIES_KEPT:
                self._tallies.clear()
            found = await locked.archive.by_keys([self.key_of(summary)])
            self._tallies[name] = tally_of(found[0]) if found else Tally({})
        return self._tallies[name]

    async def displaced(self, locked: LockedPool, machine: str, at: float) -> dict[str, Stay]:
        """Give the attempts that a machine lost by going down `at`, of workflows that have ended.

        Each workflow that was running then is read once, and only so many in one call.
        """
        if (machine, at) not in self._outages and len(self._outages) >= _OUTAGES_KEPT:
            self._outages.clear()
        known = self._outages.setdefault((machine, at), {})
        unread = [
            one
            for one in self.ended
            if one.submitted_at <= at <= one.retained_from and one.number not in known
        ]
        batch = _first_few(unread, _READ_AT_ONCE)
        known |= {one.number: [] for one in batch}
        for workflow in await locked.archive.by_keys(map(self.key_of, batch)):
            known[workflow.number] = [
                stay_of(workflow, one)
                for tries in workflow.attempts.values()
                for one in tries
                if one.machine == machine and one.ended_at == at
            ]
        return {stay.attempt.id: stay for stays in known.values() for stay in stays}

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
        wanted = {_ending_of(one, locked.pool): one for one in _first_few(self.ended, _RECENT)}
        unread = {one.number: name for name, one in wanted.items() if name not in self._recent}
        for one in await locked.archive.by_keys(self._keys[number] for number in unread):
            self._recent[unread[one.number]] = one
        self._recent = {name: self._recent[name] for name in wanted if name in self._recent}
        self.recent = list(self._recent.values())


def _first_few(summaries: list[Summary], most: int) -> list[Summary]:
    """Take up to `most`, and fewer if they have too many tasks to read at once."""
    taken, tasks = [], 0
    for summary in summaries[:most]:
        if tasks < _RECENT_TASKS:
            taken.append(summary)
            tasks += summary.task_count
    return taken


_histories: WeakKeyDictionary[Pool, History] = WeakKeyDictionary()


async def history_of(locked: LockedPool) -> History:
    history = _histories.setdefault(locked.pool, History())
    await history.catch_up(locked)
    return history
