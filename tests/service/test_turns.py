"""A simulation that cannot be interrupted, as the page's replay is, holds up nothing else."""

import asyncio
import threading

import pytest

from flowtime_service.store.link import UnavailableError
from flowtime_service.turns import Turns

PATIENCE = 60


async def begun(turns, may_end):
    """Give the task of some long work once that runs, and its thread."""
    loop = asyncio.get_running_loop()
    thread = loop.create_future()

    def work():
        loop.call_soon_threadsafe(thread.set_result, threading.current_thread())
        return may_end.wait(PATIENCE)

    return asyncio.create_task(turns.take(work)), await thread


def test_others_have_their_turns_while_long_work_runs():
    async def check():
        turns, may_end = Turns(), threading.Event()
        long, _ = await begun(turns, may_end)
        assert (await turns.take(lambda: "a forecast", lambda: None))[0] == "a forecast"
        with pytest.raises(ZeroDivisionError):
            await turns.take(lambda: 1 / 0)
        assert not long.done()
        may_end.set()
        assert (await long)[0]

    asyncio.run(check())


def test_a_shutdown_does_not_wait_for_long_work():
    may_end = threading.Event()

    async def check():
        turns = Turns()
        long, thread = await begun(turns, may_end)
        turns.close()
        for request in (long, turns.take(may_end.set)):
            with pytest.raises(UnavailableError, match="stopping"):
                await request
        return thread

    thread = asyncio.run(check())
    assert thread.daemon and thread.is_alive()
    may_end.set()
