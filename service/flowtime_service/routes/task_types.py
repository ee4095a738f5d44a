"""Lists what a pool has learnt of each type of task."""

from flowtime_client.api.task_types import TaskType, TaskTypePage
from flowtime_core.learning.runtimes import typical
from flowtime_core.learning.sizes import UseKey
from flowtime_core.state.pool import Pool
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import PageQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import needs
from flowtime_service.store.locked_pool import LockedPool
from flowtime_simulator.task_types import type_view, waste_rank

router = PoolRouter(prefix="/v1/pools/{pool}/types", tags=["types"])


@router.locked("GET", "")
@needs("read")
async def list_types(locked: LockedPool, query: PageQuery) -> TaskTypePage:
    """Each type's request, use and size, most wasteful first. It works with `sizing` off."""
    pool = locked.pool

    def rank(key: UseKey) -> tuple[float, UseKey]:
        return waste_rank(key, pool.uses.of(key))

    keys, next_cursor = page(_keys(pool), rank, tuple[float, UseKey], query)
    return TaskTypePage([_type_view(pool, key) for key in keys], next_cursor)


def _keys(pool: Pool) -> list[UseKey]:
    """Give a key for each type and request with some use, and for each type with only runtimes."""
    measured = {name for name, _, _ in pool.uses.records}
    timed = (name for name, record in pool.runtimes.types.items() if record.runs)
    return [*pool.uses.records, *((name, 0.0, 0.0) for name in timed if name not in measured)]


def _type_view(pool: Pool, key: UseKey) -> TaskType:
    runtimes = pool.runtimes.of(key[0]).runs
    return type_view(key, pool.uses.of(key), typical(runtimes) if runtimes else None)
