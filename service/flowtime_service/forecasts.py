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

if TYPE_CHECKING:
    from flowtime_planner.policy import Planner
    from flowtime_planner.simulate.forecast import Finish, Forecast

Ends = Mapping[int, "Finish"]  # by the workflows' numbers

MAX_TASKS = 200_000  # a pool with more in its running workflows has no forecast

_SHARE = 0.1  # of one core, for all pools
_BURST_SECONDS = 0.5  # that may be spent at once before the share applies
_WAIT_SECONDS = 0.5  # after which a request gets the previous forecast
_FRESH_SECONDS = 1.0  # on a wall clock, which moves without a commit


@dataclass
class _Latest:
    position: Position | None = None
    at: float = 0.0
    made: float = -inf  # on the monotonic clock
    ends: Ends = field(default_factory=dict)
    playing: asyncio.Task[None] | None = None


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
    """A forecast is made on demand. It is reused until the pool changes and the budget allows."""

    def __init__(self, store: Store, policies: Policies) -> None:
        self._store, self._policies = store, policies
        self._latest: WeakKeyDictionary[Pool, _Latest] = WeakKeyDictionary()
        self._one_at_a_time = asyncio.Lock()
        self._paid_off_at = 0.0  # when the share will have covered the time spent so far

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
        in_debt = self._paid_off_at - time.monotonic() > _BURST_SECONDS / _SHARE
        if not (is_fresh or in_debt or latest.playing):
            planner = cast("Planner", await self._policies.for_pool(pool))
            forecast, numbers = await off_loop(tasks, self._copy, pool, planner, now)
            latest.position, latest.at, latest.made = position, now, time.monotonic()
            latest.playing = asyncio.create_task(self._play(forecast, numbers, latest))
        return latest

    def _copy(
        self, pool: Pool, planner: "Planner", now: float
    ) -> tuple["Forecast", dict[str, int]]:
        from flowtime_planner.simulate.forecast import Forecast

        began = time.monotonic()
        copy = Forecast(pool, planner, now), {id: w.number for id, w in pool.workflows.items()}
        self._charge(began)
        return copy

    async def _play(self, forecast: "Forecast", numbers: dict[str, int], latest: _Latest) -> None:
        try:
            async with self._one_at_a_time:
                began = time.monotonic()
                ends = await asyncio.to_thread(forecast.finishes)
                self._charge(began)
            latest.ends = {numbers[id]: end for id, end in ends.items()}
        finally:
            latest.playing = None

    def _charge(self, began: float) -> None:
        self._paid_off_at = max(self._paid_off_at, began) + (time.monotonic() - began) / _SHARE
