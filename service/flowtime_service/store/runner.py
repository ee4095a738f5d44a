"""The queue of one pool's requests in this process.

One task at a time works through it, so only that task touches the pool. Writes that arrive while
an append is in flight share the next one. Reads run between appends, when nothing is uncommitted.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any, TypeVar

from flowtime_core.commands.transaction import Transaction
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.large_work import waiting_tasks
from flowtime_service.store.archive import Archive
from flowtime_service.store.batch import Batch, PendingWrite, settle, without_repeats
from flowtime_service.store.checkpoints import Checkpointer
from flowtime_service.store.link import RedisFullError, UnavailableError
from flowtime_service.store.locked_pool import LockedPool, Reply, Write
from flowtime_service.store.log import Accepted, Lease, Refused, random_id
from flowtime_service.store.replica import Replica

log = logging.getLogger(__name__)

T = TypeVar("T")
Observer = Callable[[Transaction], None]

_LARGEST_BATCH = 256
_LEASE_SECONDS = 0.25
_LEASE_POLL_SECONDS = 0.002
_CONFLICT_TIMEOUT_SECONDS = 20.0


class PoolRunner:
    def __init__(
        self,
        replica: Replica,
        checkpoint_every: int,
        observers: Sequence[Observer],
        when_idle: Callable[["PoolRunner"], None],
    ) -> None:
        self.replica = replica
        self._checkpointer = Checkpointer(replica, checkpoint_every)
        self._observers = observers
        self._when_idle = when_idle
        self._token = random_id()
        self._reads: list[tuple[Callable[[LockedPool], Awaitable[Any]], asyncio.Future[Any]]] = []
        self._writes: deque[PendingWrite] = deque()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_off_loop(self) -> bool:
        """Whether a thread may be changing the pool."""
        return self._task is not None and self._task in waiting_tasks

    def read(self, view: Callable[[LockedPool], Awaitable[T]]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._new_future()
        self._reads.append((view, future))
        return future

    def write(self, write: Write) -> asyncio.Future[Reply]:
        future: asyncio.Future[Reply] = self._new_future()
        self._writes.append((write, future))
        return future

    async def finish(self) -> None:
        if self._task is not None:
            await self._task
        await self._checkpointer.finish()

    def _new_future(self) -> asyncio.Future[Any]:
        """Make the future for a request, and start the queue's task if it is not running."""
        loop = asyncio.get_running_loop()
        if self._task is None:
            # With the caller's context, all of the task's logs would carry one request's id.
            self._task = loop.create_task(self._drain(), context=Context())
        return loop.create_future()

    async def _drain(self) -> None:
        try:
            while self._reads or self._writes:
                if self._reads:
                    await self._serve_reads()
                if self._writes:
                    await self._serve_writes(self._next_batch())
        finally:
            self._task = None
            self._when_idle(self)

    async def _serve_reads(self) -> None:
        reads, self._reads = self._reads, []
        replica = self.replica
        try:
            await replica.catch_up()
        except Exception as error:
            for _, future in reads:
                settle(future, error)
            return
        for view, future in reads:
            try:
                settle(future, await view(LockedPool(replica.pool, Archive(replica))))
            except Exception as error:
                settle(future, error)

    def _next_batch(self) -> list[PendingWrite]:
        """Take the next writes. A batch has no key twice, and a pool's deletion goes alone."""
        batch = [self._writes.popleft()]
        keys = {batch[0][0].key}
        while self._writes and len(batch) < _LARGEST_BATCH and not batch[0][0].drops_pool:
            write = self._writes[0][0]
            if write.drops_pool or (write.key is not None and write.key in keys):
                break
            keys.add(write.key)
            batch.append(self._writes.popleft())
        return batch

    async def _serve_writes(self, waiting: list[PendingWrite]) -> None:
        deadline, replica = time.monotonic() + _CONFLICT_TIMEOUT_SECONDS, self.replica
        try:
            while waiting := [entry for entry in waiting if not entry[1].done()]:
                began = time.monotonic()
                outcome = await self._attempt(replica, waiting)
                if isinstance(outcome, Accepted):
                    await self._checkpoint_if_due(outcome)
                    return
                if outcome is None:
                    continue
                if outcome.repeats:
                    waiting = list(without_repeats(waiting, outcome.repeats))
                    continue
                try:
                    await self._take_lease(time.monotonic() - began, deadline)
                    replica = self.replica
                except UnreadableDataError:
                    if not waiting[0][0].even_if_unreadable:
                        raise
                    replica = await self._empty_replica()
        except Exception as error:
            for _, future in waiting:
                settle(future, error)

    async def _attempt(
        self, replica: Replica, waiting: list[PendingWrite]
    ) -> Accepted | Refused | None:
        """Decide and store one batch.

        Returns None if Redis was full and refused some requests. The others must be tried again.
        """
        batch = Batch(replica)
        try:
            for write, future in waiting:
                await batch.decide(write, future)
        except UnavailableError:
            batch.undo()
            raise
        except Exception as error:
            # This is a bug in Flowtime. Fail the one request, and reload the pool, which it may
            # have left half changed.
            settle(future, error)
            replica.forget()
            return Refused({})
        try:
            outcome = await batch.store(self._token)
        except RedisFullError as error:
            batch.undo()
            for future in batch.new_work or [future for _, future in waiting]:
                settle(future, error)
            return None
        except BaseException:
            # If the append did land, the next one conflicts and reads it back from the stream.
            batch.undo()
            raise
        if isinstance(outcome, Refused):
            batch.undo()
        else:
            batch.answer()
            self._notify_observers(batch.transactions)
        return outcome

    async def _take_lease(self, attempt_seconds: float, deadline: float) -> None:
        """Catch up and lock other processes out, for long enough to finish a slow batch."""
        lease = Lease(self._token, round(1000 * max(_LEASE_SECONDS, 3 * attempt_seconds)))
        while time.monotonic() < deadline:
            if await self.replica.catch_up(lease):
                return
            await asyncio.sleep(_LEASE_POLL_SECONDS)
        raise UnavailableError("other processes kept the pool busy", code="pool_busy")

    async def _empty_replica(self) -> Replica:
        """Make an empty pool at the last commit, so that an unreadable pool can be deleted."""
        self.replica.forget()
        empty = Replica(self.replica.log)
        empty.position, empty.pool.configured = await empty.log.head(), True
        return empty

    def _notify_observers(self, transactions: list[Transaction]) -> None:
        for observer in self._observers:
            try:
                for transaction in transactions:
                    observer(transaction)
            except Exception:
                log.exception("an observer of commits failed")

    async def _checkpoint_if_due(self, accepted: Accepted) -> None:
        self._checkpointer.note_latest(accepted.checkpoint_number)
        if self._checkpointer.is_due():
            await asyncio.sleep(0)  # The replies go out first.
            await self._checkpointer.start()
