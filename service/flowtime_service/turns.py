"""Lets the pools' simulations take turns, so that a slow one holds up no other, nor a shutdown."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from flowtime_service.store.link import UnavailableError

T = TypeVar("T")

_TURN_SECONDS = 0.05


class Turns:
    def __init__(self) -> None:
        self._queue = asyncio.Lock()  # It is granted in the order of asking.
        self._overrunning: set[asyncio.Future[Any]] = set()
        self._is_closed = False

    async def take(
        self, work: Callable[[], T], interrupt: Callable[[], None] | None = None
    ) -> tuple[T, float]:
        """Call `work` in a thread, and give its result and its CPU seconds.

        `interrupt` is called when the turn is over or the service stops. Work that has none runs
        on beside the next turns, and is abandoned by `close`.
        """

        def timed() -> tuple[T, float]:
            began = time.thread_time()
            return work(), time.thread_time() - began

        if interrupt is None:
            return await self._take_to_its_end(timed)
        async with self._queue:
            timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, interrupt)
            try:
                return await asyncio.to_thread(timed)
            except asyncio.CancelledError:
                interrupt()
                raise
            finally:
                timer.cancel()

    def close(self) -> None:
        """Stop waiting for work that cannot be interrupted, and begin no more of it."""
        self._is_closed = True
        for outcome in self._overrunning:
            outcome.cancel()

    async def _take_to_its_end(self, work: Callable[[], T]) -> T:
        async with self._queue:
            if self._is_closed:
                raise UnavailableError("the service is stopping")
            outcome = asyncio.wrap_future(_in_daemon_thread(work))
            self._overrunning.add(outcome)
            outcome.add_done_callback(self._overrunning.remove)
            await asyncio.wait([outcome], timeout=_TURN_SECONDS)
        await asyncio.wait([outcome])
        if outcome.cancelled():
            raise UnavailableError("the service is stopping")
        return outcome.result()


def _in_daemon_thread(work: Callable[[], T]) -> Future[T]:
    """A process that ends would wait for an executor's thread."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
