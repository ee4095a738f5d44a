"""Where rollouts run: in this process, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from flowtime_core.errors import FlowtimeError, InvalidInputError, quoted

T = TypeVar("T")

DASK_PATIENCE = 10.0  # seconds to wait for the scheduler, and again for its first worker

THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_DASK_SCHEMES = ("tcp://", "tls://", "ws://", "wss://", "ucx://", "inproc://")


def open_executor(workers: int, dask_address: str | None) -> AbstractContextManager[Executor]:
    """The cluster at `dask_address` if given, else `workers` processes of one thread each.

    One worker is this process itself. What is sent to any other must be importable there.
    """
    if dask_address is not None:
        return _dask_cluster(dask_address)
    return InProcess() if workers <= 1 else _local_processes(workers)


class InProcess(Executor):
    """Runs each call in this process. Training and comparing use only `map`."""

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **_: Any) -> Iterator[T]:
        """Yields results one by one, so that the caller can show progress."""
        return map(fn, *iterables)


@contextmanager
def _local_processes(workers: int) -> Iterator[Executor]:
    # A forked copy of a process that has used torch can hang, so workers start afresh.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    before = {name: os.environ[name] for name in THREAD_LIMITS if name in os.environ}
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))
    try:
        yield pool
    except BrokenProcessPool:
        raise FlowtimeError("a worker process died; it may have run out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)
        for name in THREAD_LIMITS:
            del os.environ[name]
        os.environ.update(before)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()


@contextmanager
def _dask_cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise InvalidInputError("a Dask cluster needs Flowtime's `dask` extra installed") from None
    if "://" in address and not address.startswith(_DASK_SCHEMES):
        raise InvalidInputError(
            f"{quoted(address)} is no Dask scheduler's address, such as tcp://HOST:8786"
        )
    try:
        client = Client(address, timeout=DASK_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"no Dask scheduler at {quoted(address)}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=DASK_PATIENCE)
        except TimeoutError:
            raise InvalidInputError(f"the Dask cluster {quoted(address)} has no workers") from None
        yield client.get_executor(pure=False)
