"""Decides when to checkpoint a pool, and saves the checkpoint in the background."""

import asyncio
import logging

from flowtime_core.storage.codec import encode_checkpoint
from flowtime_service.large_work import off_loop
from flowtime_service.store.link import UnavailableError
from flowtime_service.store.log import Position
from flowtime_service.store.replica import Replica

log = logging.getLogger(__name__)

_LONG_STREAM_BYTES = 4 * 2**20


class Checkpointer:
    def __init__(self, replica: Replica, every: int) -> None:
        self._replica = replica
        self._every = every
        self._saving: asyncio.Task[None] | None = None

    def note_latest(self, number: int) -> None:
        """Record the number of Redis's checkpoint, which another process may have written."""
        replica = self._replica
        if number > replica.checkpoint_number:
            replica.checkpoint_number, replica.bytes_since_checkpoint = number, 0

    def is_due(self) -> bool:
        """Whether to checkpoint now. Larger pools wait longer, to bound the cost per event."""
        replica = self._replica
        logged, size = replica.bytes_since_checkpoint, replica.checkpoint_bytes
        commits = replica.position.number - replica.checkpoint_number
        enough_commits = commits >= self._every and 8 * logged >= size
        return self._saving is None and (enough_commits or logged >= max(_LONG_STREAM_BYTES, size))

    async def start(self) -> None:
        """Begin saving. Call it between batches, when nothing is uncommitted."""
        replica = self._replica
        state = await off_loop(
            sum(replica.pool.task_counts.values()), encode_checkpoint, replica.pool
        )
        replica.checkpoint_number, replica.checkpoint_bytes = replica.position.number, len(state)
        replica.bytes_since_checkpoint = 0
        self._saving = asyncio.create_task(self._save(replica.position, state))

    async def finish(self) -> None:
        if self._saving is not None:
            await self._saving

    async def _save(self, position: Position, state: bytes) -> None:
        try:
            await self._replica.log.save_checkpoint(position, state)
        except UnavailableError as error:
            log.warning(f"no checkpoint was saved: {error}", extra={"pool": self._replica.log.pool})
        finally:
            self._saving = None
