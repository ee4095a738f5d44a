"""Forecasts when running workflows will finish, by simulating their pool in a thread."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from flowtime_core.state.pool import Pool
from flowtime_service.large_work import off_loop
from flowtime_service.policies import Policies
from flowtime_service.store.archive import time_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.store.log import Position
from flowtime_service.store.pools import Store
from flowtime_service.turns import Turns

if TYPE_CHECKING:
    from flowtime_planner.policy import Planner
    from flowtime_planner.simulate.forecast import Finish, Forecast

Ends = Mapping[int, "Finish"]  # by the workflows' numbers

MAX_TASKS = 200_000  # a pool with more in its running workflows has no forecast

_SHARE = 0.1  # of one core, for each pool
_BURST_SECONDS = 0.5  # that may be spent at once before the share applies
_LONGEST_SECONDS = 10.0  # of CPU time, after which a forecast is given up
_WAIT_SECONDS = 0.5  # after which a request gets the previous forecast
_FRESH_SECONDS = 1.0  # on a wall clock, which moves without a commit


@dataclass
class _Latest:
    position: Position | None = None
    at: float = 0.0
    made: float = -inf  # on the monotonic clock
    ends: Ends = field(default_factory=dict)
    playing: asyncio.Task[None] | None = None
    paid_off_at: float = 0.0  # when the share will have covered the time spent so far

    def charge(self, seconds: float) -> None:
        self.paid_off_at = max(self.paid_off_at, time.monotonic() - seconds) + seconds / _SHARE


def shown_fields(pool: Pool, finish: "Finish | None") -> dict[str, Any]:
    """Give a forecast as replies show it. It may be old, so times that have passed become now."""
    if finish is None:
        return {"expected_finish": None}
    return {
        "expected_finish": max(finish.expected, time_of(pool)),
        "latest_finish": max(finish.latest, time_of(pool)),
        "guessed_runtimes": finish.guessed,
    }


class Forecasts:
    """A forecast is made on demand. It is reused until the pool changes and its budget allows."""

    def __init__(self, store: Store, policies: Policies, turns: Turns) -> None:
        self._store, self._policies, self._turns = store, policies, turns
        self._latest: WeakKeyDictionary[Pool, _Latest] = WeakKeyDictionary()

    async def ends(
        self, pool: str, if_running: str | None = None, age_per_task: float = 0.0
    ) -> Ends:
        """Forecast the running workflows, unless `if_running` names an ended one.

        A forecast is reused while it is under `age_per_task` seconds old for each task in the pool.
        """

        async def view(locked: LockedPool) -> _Latest:
            running = locked.pool.workflows
            is_wanted = bool(running) if if_running is None else if_running in running
            return await self._refreshed(locked.pool, age_per_task) if is_wanted else _Latest()

        latest = await self._store.read(pool, view)
        if latest.playing is not None:
            await asyncio.wait([latest.playing], timeout=_WAIT_SECONDS)
        return latest.ends

    async def _refreshed(self, pool: Pool, age_per_task: float) -> _Latest:
        tasks = sum(pool.task_counts.values())
        if tasks > MAX_TASKS:
            return _Latest()
        latest = self._latest.setdefault(pool, _Latest())
        position, now = self._store.position_of(pool.name), time_of(pool)
        is_fresh = latest.position == position and abs(now - latest.at) < _FRESH_SECONDS
        is_fresh |= time.monotonic() - latest.made < age_per_task * tasks
        in_debt = latest.paid_off_at - time.monotonic() > _BURST_SECONDS / _SHARE
        if not (is_fresh or in_debt or latest.playing):
            planner = cast("Planner", await self._policies.for_pool(pool))
            forecast, numbers = await off_loop(tasks, _copy, pool, planner, now, latest)
            latest.position, latest.at, latest.made = position, now, time.monotonic()
            latest.playing = asyncio.create_task(self._play(forecast, numbers, latest))
        return latest

    async def _play(self, forecast: "Forecast", numbers: dict[str, int], latest: _Latest) -> None:
        is_done, spent = False, 0.0
        try:
            while not is_done and spent < _LONGEST_SECONDS:
                is_done, seconds = await self._turns.take(forecast.play_on, forecast.interrupt)
                spent += seconds
            ends = await off_loop(len(numbers), forecast.finishes) if is_done else {}
            latest.ends = {numbers[id]: end for id, end in ends.items()}
        finally:
            latest.charge(spent)
            latest.playing = None


def _copy(
    pool: Pool, planner: "Planner", now: float, latest: _Latest
) -> tuple["Forecast", dict[str, int]]:
    from flowtime_planner.simulate.forecast import Forecast

    began = time.thread_time()
    copy = Forecast(pool, planner, now), {id: w.number for id, w in pool.workflows.items()}
    latest.charge(time.thread_time() - began)
    return copy
