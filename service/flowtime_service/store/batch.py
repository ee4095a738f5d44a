"""A batch of writes shares one append. They run in order, and all are stored or all undone."""

import asyncio
from collections.abc import Iterator
from typing import TypeVar

from msgspec import msgpack

from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import ConflictError, FlowtimeError, InvalidInputError, quoted
from flowtime_core.state.pool import Pool
from flowtime_core.storage.codec import encode_events
from flowtime_service.large_work import TASKS_AN_END, off_loop, tasks_touched
from flowtime_service.store.archive import Archive, archived
from flowtime_service.store.link import UnavailableError
from flowtime_service.store.locked_pool import LockedPool, Reply, Write
from flowtime_service.store.log import DROPPED_REPLY, Accepted, Refused
from flowtime_service.store.replica import Replica

T = TypeVar("T")
PendingWrite = tuple[Write, asyncio.Future[Reply]]

_StoredReply = tuple[bytes, int, bytes]  # fingerprint, status, body


class Batch:
    """Delays every reply until Redis confirms that it was decided on the latest state.

    Refusals and dry runs wait too, since another process may have changed the pool.
    """

    def __init__(self, replica: Replica) -> None:
        self.transactions: list[Transaction] = []
        self.new_work: list[asyncio.Future[Reply]] = []  # the requests that a full Redis refuses
        self._replica = replica
        self._archive = Archive(replica)
        self._answers: list[tuple[asyncio.Future[Reply], Reply | FlowtimeError]] = []
        self._replies: dict[bytes, bytes | None] = {}
        self._idle_keys: set[bytes] = set()  # the keys of requests that changed nothing
        self._drops_pool = False

    async def decide(self, write: Write, future: asyncio.Future[Reply]) -> None:
        locked = LockedPool(self._replica.pool, self._archive, write.at)
        transaction = locked.transaction
        self.transactions.append(transaction)
        before = _new_work_counters(locked.pool)
        answer: Reply | FlowtimeError
        try:
            answer = await write.decide(locked)
        except UnavailableError:
            raise
        except FlowtimeError as error:
            answer = error
        success = answer if isinstance(answer, Reply) and not write.dry_run else None
        if write.key is not None:
            self._replies[write.key] = (
                msgpack.encode((write.fingerprint, success.status, success.body))
                if success and success.is_final
                else None
            )
        if success and transaction.changed and not write.drops_pool:
            self._archive.record(transaction)
            if _new_work_counters(locked.pool) != before:
                self.new_work.append(future)
        else:
            self.transactions.pop().rollback()
            if write.key is not None:
                self._idle_keys.add(write.key)
        self._drops_pool = success is not None and write.drops_pool
        self._answers.append((future, answer))

    async def store(self, token: bytes) -> Accepted | Refused:
        replica = self._replica
        if self._drops_pool:
            outcome = await replica.log.drop(replica.position, self._replies, token)
            if isinstance(outcome, Accepted):
                replica.forget()
            return outcome
        events = [event for transaction in self.transactions for event in transaction.events]
        size = tasks_touched(replica.pool, events)
        encoded = await off_loop(size, encode_events, events) if events else None
        size = sum(len(workflow.states) + TASKS_AN_END for workflow in self._archive.uncommitted)
        ended = await off_loop(size, list, map(archived, self._archive.uncommitted))
        outcome = await replica.log.append(
            replica.position,
            encoded,
            self._replies,
            ended,
            token,
            idle_keys=self._idle_keys,
            new_work=bool(self.new_work),
            reopened=self._archive.reopened,
        )
        if isinstance(outcome, Accepted):
            replica.position = outcome.position
            replica.bytes_since_checkpoint += len(encoded or b"")
        return outcome

    def answer(self) -> None:
        for future, answer in self._answers:
            settle(future, answer)

    def undo(self) -> None:
        while self.transactions:
            self.transactions.pop().rollback()


def _new_work_counters(pool: Pool) -> tuple[bool, int, int]:
    """These change when a write creates the pool, or adds a workflow or a machine."""
    return pool.configured, pool.totals.submitted, pool.totals.machines_registered


def without_repeats(
    waiting: list[PendingWrite], repeats: dict[bytes, bytes]
) -> Iterator[PendingWrite]:
    """Answer writes whose idempotency key has a stored reply, and yield the rest."""
    for write, future in waiting:
        if stored := repeats.get(write.key or b""):
            settle(future, _answer_to_repeat(write, stored))
        else:
            yield write, future


def _answer_to_repeat(write: Write, stored: bytes) -> Reply | FlowtimeError:
    fingerprint, status, body = msgpack.decode(stored, type=_StoredReply)
    if fingerprint == write.fingerprint:
        return Reply(status, body, replayed=True)
    sent = (write.key or b"").rpartition(b"\r")[2]  # Its token's name may come before it.
    key = f"the Idempotency-Key {quoted(sent.decode('latin-1'))}"
    if stored == DROPPED_REPLY:
        detail = f"the request with {key} was carried out, but its long reply is no longer kept"
        return ConflictError(detail, code="reply_dropped")
    return InvalidInputError(f"{key} was used for another request", code="idempotency_key_reused")


def settle(future: asyncio.Future[T], answer: T | Exception) -> None:
    if future.done():  # its request was cancelled
        return
    if isinstance(answer, Exception):
        future.set_exception(answer)
    else:
        future.set_result(answer)
