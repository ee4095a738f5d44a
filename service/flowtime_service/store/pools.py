"""All the pools, as one API process sees them."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from flowtime_core.state.pool import Pool
from flowtime_service.store.link import Link
from flowtime_service.store.locked_pool import DEFAULT_POOL, LockedPool, Reply, Write
from flowtime_service.store.log import PoolLog, Position, pool_names
from flowtime_service.store.replica import Replica
from flowtime_service.store.runner import Observer, PoolRunner

T = TypeVar("T")


class Store:
    def __init__(self, link: Link, checkpoint_every: int) -> None:
        self.link = link
        # Each observer is called with every transaction that this process commits. By then the
        # transaction's `pool` may include later commits too.
        self.observers: list[Observer] = []
        self._checkpoint_every = checkpoint_every
        self._runners: dict[str, PoolRunner] = {}

    def read(self, pool: str, view: Callable[[LockedPool], Awaitable[T]]) -> Awaitable[T]:
        """`view` sees every write acknowledged so far, by any process, and nothing uncommitted."""
        return self._runner(pool).read(view)

    def write(self, pool: str, write: Write) -> Awaitable[Reply]:
        """Queue a write. Its reply comes once its changes are in Redis."""
        return self._runner(pool).write(write)

    async def names(self) -> list[str]:
        """The sorted names. Check `LockedPool.pool_exists`, since one may have been deleted."""
        return sorted({DEFAULT_POOL, *await pool_names(self.link)})

    def cached(self) -> list[Pool]:
        """The pools in memory. They may be behind Redis or ahead of it, so they are only hints."""
        return [runner.replica.pool for runner in self._runners.values() if not runner.is_off_loop]

    def position_of(self, pool: str) -> Position:
        """The cached pool's last commit."""
        runner = self._runners.get(pool)
        return runner.replica.position if runner else Position()

    def epoch_of(self, pool: str) -> bytes:
        """The cached pool's epoch, which is new at each creation; empty if there is none."""
        return self.position_of(pool).epoch

    async def close(self) -> None:
        for runner in list(self._runners.values()):
            await runner.finish()
        await self.link.close()

    def _runner(self, pool: str) -> PoolRunner:
        runner = self._runners.get(pool)
        if runner is None:
            replica = Replica(PoolLog(self.link, pool))
            runner = PoolRunner(
                replica, self._checkpoint_every, self.observers, self._drop_if_empty
            )
            self._runners[pool] = runner
        return runner

    def _drop_if_empty(self, runner: PoolRunner) -> None:
        """Forget a pool that does not exist, so that requests for such names use no memory."""
        if not runner.replica.position.epoch:
            del self._runners[runner.replica.log.pool]
