"""The archive keeps a workflow for the pool's `retention` after it ends and leaves the pool."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing

from msgspec import Struct, msgpack

from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.consumption import Consumption, consumption_of
from flowtime_core.records.controls import Controls
from flowtime_core.records.workflow import Workflow, WorkflowState
from flowtime_core.state.pool import Pool
from flowtime_core.state.rewind import TOLERANCE
from flowtime_core.storage.codec import decode_workflow, encode_workflow, plain_size
from flowtime_service.large_work import BYTES_A_TASK, off_loop
from flowtime_service.store.log import Ended, PoolLog
from flowtime_service.store.replica import Replica

_SUMMARIES_AT_ONCE = 500
_RECORDS_AT_ONCE = 200


class Summary(Struct, array_like=True):
    """What a list shows of a workflow. It is stored: a new field goes last, with a default."""

    number: int
    id: str
    state: WorkflowState
    submitted_at: float
    finished_at: float | None
    flowtime: float | None
    task_count: int
    priority: int = 0
    group: str | None = None
    cost: float = 0.0
    type: str | None = None
    archived_at: float | None = None
    submitted_by: str | None = None
    ended_by: str | None = None
    controls: Controls | None = None  # Formats 1 and 2 had only `priority`.
    use: Consumption | None = (
        None  # Only the archive has it, and not for a workflow of an earlier release.
    )

    @property
    def retained_from(self) -> float:
        return self.archived_at or self.finished_at or 0.0


def summary_of(workflow: Workflow) -> Summary:
    return Summary(
        workflow.number,
        workflow.id,
        workflow.state,
        workflow.submitted_at,
        workflow.finished_at,
        workflow.flowtime,
        len(workflow.states),
        workflow.controls.priority,
        workflow.submitted.group,
        workflow.cost,
        workflow.submitted.type,
        workflow.archived_at,
        workflow.submitted_by,
        workflow.ended_by,
        workflow.controls,
    )


def archived(workflow: Workflow) -> Ended:
    summary = summary_of(workflow)
    summary.use = consumption_of(workflow)
    stored = (msgpack.encode(summary), encode_workflow(workflow))
    return Ended(workflow.key, workflow.id, workflow.number, workflow.retained_from, *stored)


async def decoded(record: bytes) -> Workflow:
    return await off_loop(plain_size(record) // BYTES_A_TASK, decode_workflow, record)


async def _read(
    fetch: Callable[[Sequence[str]], Awaitable[list[bytes | None]]], names: list[str]
) -> list[Workflow]:
    """Read records a few at a time, so that other pools are served in between."""
    found = []
    for first in range(0, len(names), _RECORDS_AT_ONCE):
        records = list(filter(None, await fetch(names[first : first + _RECORDS_AT_ONCE])))
        size = sum(map(plain_size, records)) // BYTES_A_TASK
        found += await off_loop(size, list, map(decode_workflow, records))
    return found


async def stored_summaries(log: PoolLog, after_number: int = -1) -> AsyncGenerator[Summary, None]:
    """Yield the summaries in Redis in order of submission, with any that have expired."""
    while stored := await log.summaries(after_number, _SUMMARIES_AT_ONCE):
        for data in stored:
            summary = msgpack.decode(data, type=Summary)
            after_number = summary.number
            yield summary


def time_of(pool: Pool) -> float:
    """The time that the pool's next write would set its clock to."""
    if pool.settings.clock == "manual":
        return pool.now
    now = time.time()
    return now if pool.now > now + TOLERANCE else max(pool.now, now)


def expiry_of(pool: Pool) -> float:
    """Workflows that ended before this are gone, whether or not Redis has been pruned yet."""
    return time_of(pool) - pool.settings.retention


class Archive:
    """Looks up ended workflows: in Redis, and in `uncommitted` for the current batch."""

    def __init__(self, replica: Replica) -> None:
        self.uncommitted: list[Workflow] = []
        self.reopened: list[tuple[str, str]] = []  # (key, id) of each one to remove from Redis
        self._replica = replica
        self._log = replica.log
        self._pool = replica.pool
        self._epoch = replica.position.epoch

    def record(self, transaction: Transaction) -> None:
        """Record the workflows that a transaction of the current batch reopened or ended."""
        for workflow in transaction.reopened:
            self.reopened.append((workflow.key, workflow.id))
            self.uncommitted = [one for one in self.uncommitted if one.key != workflow.key]
            self._replica.recalled.clear()
        self.uncommitted += transaction.ended

    async def by_ids(self, ids: set[str]) -> list[Workflow]:
        """The workflows that last ended under these ids, of those that are still kept."""
        latest = {workflow.id: workflow for workflow in self.uncommitted if workflow.id in ids}
        stored = await _read(self._log.records_by_id, list(ids - latest.keys()))
        return [workflow for workflow in (*latest.values(), *stored) if self._is_kept(workflow)]

    async def by_keys(self, keys: Iterable[str]) -> list[Workflow]:
        wanted = set(keys)
        in_memory = (*self.uncommitted, *self._replica.recalled)
        found = [workflow for workflow in in_memory if workflow.key in wanted]
        if stored := list(wanted - {workflow.key for workflow in found}):
            found += (read := await _read(self._log.records_by_key, stored))
            self._replica.recalled.extend(read)
        return [workflow for workflow in found if self._is_kept(workflow)]

    async def summaries(self, after_number: int) -> AsyncGenerator[Summary, None]:
        """Yield ended workflows in order of submission, up to the last that this replica knows."""
        async with aclosing(stored_summaries(self._log, after_number)) as stored:
            async for summary in stored:
                if summary.number >= self._pool.totals.submitted:
                    return
                if self._is_kept(summary):
                    yield summary

    async def latest(self, count: int) -> dict[str, Summary]:
        """The workflows that ended last, by key, the latest first."""
        stored = await self._log.last_summaries(count)
        summaries = {key: msgpack.decode(data, type=Summary) for key, data in stored.items()}
        return {key: summary for key, summary in summaries.items() if self._is_kept(summary)}

    async def prune(self, doubtful_lead: Callable[[], float]) -> None:
        """Delete expired workflows and stored replies.

        `doubtful_lead` gives the seconds by which the clock may be fast. Deletion waits that long.
        """
        expiry, lead = expiry_of(self._pool), doubtful_lead()
        is_wall = self._pool.settings.clock == "wall"
        await self._log.prune(self._epoch, expiry - lead if is_wall else expiry, round(lead))

    def _is_kept(self, ended: Workflow | Summary) -> bool:
        return ended.retained_from >= expiry_of(self._pool)
