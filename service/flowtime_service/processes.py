"""Runs slow parsing in a pool of child processes.

A thread would not do: a parser holds the interpreter's lock, so no pool would be scheduled.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from typing import TypeVar

import anyio
from anyio import to_process

from flowtime_core.errors import TooLargeError
from flowtime_service.store.link import UnavailableError

T = TypeVar("T")

INLINE_BYTES = 32 * 2**10  # a body of this size is parsed sooner than it is sent to a child
TIMEOUT_SECONDS = 300
# A child keeps the memory of a job past either of these, so it is ended afterwards.
_LARGE_BYTES, _LONG_SECONDS = 4 * 2**20, 1.0

_children = anyio.CapacityLimiter(2)


async def in_child_process(work: Callable[[bytes], T], body: bytes) -> T:
    """Return `work(body)`, or raise what it raises."""
    os.environ["PYTHONSAFEPATH"] = "1"  # a child must not import from the working directory
    seconds = 0.0
    async with _children:
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                result, seconds = await to_process.run_sync(_run, work, body, cancellable=True)
            return result
        except TimeoutError:
            raise TooLargeError(f"the body took over {TIMEOUT_SECONDS} seconds to read") from None
        except anyio.BrokenWorkerProcess:
            detail = "the process that read the body was killed, perhaps for lack of memory"
            raise UnavailableError(detail) from None
        finally:
            if len(body) > _LARGE_BYTES or seconds > _LONG_SECONDS:
                # The pool gives a job to the child that it used last.
                with contextlib.suppress(anyio.BrokenWorkerProcess):
                    await to_process.run_sync(os._exit, 0)


def _run(work: Callable[[bytes], T], body: bytes) -> tuple[T, float]:
    # Ctrl-C reaches the children too, while the service is still finishing its requests.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    began = time.process_time()
    return work(body), time.process_time() - began
