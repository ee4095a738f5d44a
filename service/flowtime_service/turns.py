"""Shares one thread among the pools' simulations, so that a slow one holds up no other."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_TURN_SECONDS = 0.05


class Turns:
    def __init__(self) -> None:
        self._queue = asyncio.Lock()  # It is granted in the order of asking.

    async def take(
        self, work: Callable[[], T], interrupt: Callable[[], None] = lambda: None
    ) -> tuple[T, float]:
        """Call `work` in a thread, and give its result and its CPU seconds.

        `interrupt` is called when the turn is over or the service stops. Without it, work must be
        short.
        """

        def timed() -> tuple[T, float]:
            began = time.thread_time()
            return work(), time.thread_time() - began

        async with self._queue:
            timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, interrupt)
            try:
                return await asyncio.to_thread(timed)
            except asyncio.CancelledError:
                interrupt()
                raise
            finally:
                timer.cancel()
