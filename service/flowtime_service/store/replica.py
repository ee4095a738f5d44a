"""A pool in memory that follows the one in Redis. API processes and the worker each keep one."""

from collections import deque
from typing import Protocol

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.events import Event, Reopened
from flowtime_core.state.pool import Pool
from flowtime_core.state.transitions import apply
from flowtime_core.storage.codec import UnreadableDataError, decode_checkpoint, decode_events
from flowtime_service.large_work import BYTES_A_TASK, off_loop, tasks_touched
from flowtime_service.store.log import Entry, Lease, PoolLog, Position

# Damaged bytes can still decode, to records that do not fit the pool.
_CORRUPTION_ERRORS = (ArithmeticError, AssertionError, LookupError, ValueError)


class Follower(Protocol):
    """Observes a replica's events and reloads. It must not change the pool."""

    def restarted(self, pool: Pool) -> None:
        """The pool was replaced by `pool`: it was loaded or deleted, or events were missed."""

    def before(self, pool: Pool, event: Event) -> None:
        """`event` is about to be applied."""


class Replica:
    """`pool` is the state at `position`. It is not `configured` if there is no such pool."""

    def __init__(self, log: PoolLog, follower: Follower | None = None) -> None:
        self.log = log
        self._follower = follower
        self.pool = Pool(log.pool)
        self.position = Position()
        self.checkpoint_number = 0
        self.checkpoint_bytes = 0
        self.bytes_since_checkpoint = 0
        # This caches the archived workflows that were read last, because many late reports
        # follow when a large workflow is cancelled.
        self.recalled: deque[Workflow] = deque(maxlen=2)

    def forget(self) -> None:
        """Drop the pool from memory, so that the next `catch_up` reads it from Redis again."""
        self._restart(Pool(self.log.pool), Position(), 0)

    async def catch_up(self, lease: Lease | None = None) -> bool:
        """Apply every new commit. False if `lease` is given and another process holds it."""
        loaded_at = None
        while (found := await self.log.read(self.position, lease)) is not None:
            head, entries = found
            for entry in entries:
                size = len(entry.events) // BYTES_A_TASK
                events = await off_loop(size, decode_events, entry.events)
                await off_loop(tasks_touched(self.pool, events), self._apply, entry, events)
            if self.position == head:
                return True
            if not entries:
                await self._load_checkpoint(head)
                if loaded_at == self.position:
                    raise UnreadableDataError(
                        f"pool {self.log.pool!r} lacks commit {loaded_at.number + 1} in Redis, "
                        "which may have evicted it"
                    )
                loaded_at = self.position
        return False

    def _apply(self, entry: Entry, events: list[Event]) -> None:
        try:
            for event in events:
                if self._follower is not None:
                    self._follower.before(self.pool, event)
                if type(event) is Reopened:
                    self.recalled.clear()
                try:
                    apply(self.pool, event)
                except _CORRUPTION_ERRORS as error:
                    raise self._damaged(f"commit {entry.position.number}", error) from error
        except BaseException:
            self.forget()
            raise
        self.position = entry.position
        self.bytes_since_checkpoint += len(entry.events)

    async def _load_checkpoint(self, head: Position) -> None:
        if head.epoch and (found := await self.log.checkpoint()):
            position, state = found
            try:
                pool = await off_loop(len(state) // BYTES_A_TASK, decode_checkpoint, state)
            except _CORRUPTION_ERRORS as error:
                raise self._damaged("checkpoint", error) from error
            self._restart(pool, position, len(state))
        else:
            self._restart(Pool(self.log.pool), Position(head.epoch), 0)

    def _damaged(self, part: str, error: Exception) -> UnreadableDataError:
        return UnreadableDataError(f"the {part} of pool {self.log.pool!r} is damaged: {error!r}")

    def _restart(self, pool: Pool, position: Position, checkpoint_bytes: int) -> None:
        self.pool, self.position = pool, position
        self.checkpoint_number, self.checkpoint_bytes = position.number, checkpoint_bytes
        self.bytes_since_checkpoint = 0
        self.recalled.clear()
        if self._follower is not None:
            self._follower.restarted(pool)
