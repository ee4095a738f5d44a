"""A request's exclusive access to a pool, and the types of a write and its reply."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from msgspec import Struct

from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import NotFoundError, quoted
from flowtime_core.records.attempt import workflow_key_of
from flowtime_core.state.pool import Pool
from flowtime_service.store.archive import Archive

DEFAULT_POOL = "default"


class LockedPool:
    """A pool that one request has to itself, until that request's function returns.

    A read may use `transaction` to look things up, but runs no command on it.
    """

    def __init__(self, pool: Pool, archive: Archive, at: float | None = None) -> None:
        self.pool = pool
        self.archive = archive
        self._at = at
        self.transaction = Transaction(pool)

    @property
    def pool_exists(self) -> bool:
        """The default pool always exists, though it is stored only at its first write."""
        return self.pool.configured or self.pool.name == DEFAULT_POOL

    def require_pool(self) -> None:
        if not self.pool_exists:
            raise NotFoundError(
                f"there is no pool {quoted(self.pool.name, 130)}: "
                "create it with a PUT, or with `flowtime configure`",
                code="pool_not_found",
            )

    def begin(self, creating: Mapping[str, object] | None = None) -> Transaction:
        """Start a write and set the clock. If `creating` gives settings, create a missing pool."""
        transaction = self.transaction
        if not self.pool.configured:
            if creating is None:
                self.require_pool()
            transaction.configure({} if self.pool_exists else creating or {})
        transaction.set_clock(time.time(), self._at)
        if self.pool.settings.clock == "manual":  # on a wall clock, `HeartbeatSweep` does it
            transaction.expire_silent()
            transaction.expire_leases()
        else:  # A call at `ask_again_at` must not find the sweep still to come.
            transaction.finish_noops()
        return transaction

    async def recall_workflow(self, workflow_id: str) -> None:
        """Load this workflow from the archive for the transaction, if it has ended."""
        if workflow_id not in self.pool.workflows:
            self.transaction.recall(await self.archive.by_ids({workflow_id}))

    async def recall_reported(self, reports: Sequence[Report]) -> None:
        """Load the archived workflows that these reports name."""
        await self.recall_assignments([one.assignment for one in reports if one.assignment])
        live = self.pool.workflows
        if ids := {one.workflow for one in reports if one.workflow and one.workflow not in live}:
            self.transaction.recall(await self.archive.by_ids(ids))

    async def recall_assignments(self, assignment_ids: Iterable[str]) -> None:
        """Load the archived workflows that these assignments belong to."""
        live = self.pool.workflows_by_key
        if keys := [key for key in map(workflow_key_of, assignment_ids) if key not in live]:
            self.transaction.recall(await self.archive.by_keys(keys))


class Reply(Struct, frozen=True):
    status: int
    body: bytes
    replayed: bool = False
    is_final: bool = True  # Otherwise its changes are stored, but its key stays unused.


class Write(Struct, frozen=True):
    """A queued write. `decide` is rerun after a conflict, so it must have no side effects."""

    decide: Callable[[LockedPool], Awaitable[Reply]]
    at: float | None = None
    key: bytes | None = None
    fingerprint: bytes = b""  # a hash of the request, which detects a reused key
    dry_run: bool = False
    drops_pool: bool = False
    even_if_unreadable: bool = False  # delete the pool even if its data is damaged
