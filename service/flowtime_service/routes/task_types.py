"""Lists what a pool has learnt of each type of task."""

from flowtime_client.api.task_types import Hours, TaskType, TaskTypePage
from flowtime_core.learning.runtimes import typical
from flowtime_core.learning.sizes import UseKey
from flowtime_core.records.amounts import ONE
from flowtime_core.records.use import Use
from flowtime_core.state.pool import Pool
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import PageQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import needs
from flowtime_service.store.locked_pool import LockedPool

router = PoolRouter(prefix="/v1/pools/{pool}/types", tags=["types"])

_GIB = 2**30
# A general-purpose machine has this much memory for each core. The pool's own ratio would change
# with its machines, and move every entry past a cursor.
_BYTES_PER_CORE = 4 * _GIB


@router.locked("GET", "")
@needs("read")
async def list_types(locked: LockedPool, query: PageQuery) -> TaskTypePage:
    """Each type's request, use and size, most wasteful first. It works with `sizing` off."""
    pool = locked.pool

    def rank(key: UseKey) -> tuple[float, UseKey]:
        tally = pool.uses.of(key).tally
        return -(tally.unused_core_hours + tally.unused_byte_hours / _BYTES_PER_CORE), key

    keys, next_cursor = page(_keys(pool), rank, tuple[float, UseKey], query)
    return TaskTypePage([_type_view(pool, key) for key in keys], next_cursor)


def _keys(pool: Pool) -> list[UseKey]:
    """Give a key for each type and request with some use, and for each type with only runtimes."""
    measured = {name for name, _, _ in pool.uses.records}
    timed = (name for name, record in pool.runtimes.types.items() if record.runs)
    return [*pool.uses.records, *((name, 0.0, 0.0) for name in timed if name not in measured)]


def _type_view(pool: Pool, key: UseKey) -> TaskType:
    name, cores, memory = key
    record, runtimes = pool.uses.of(key), pool.runtimes.of(name).runs
    requested = Use(cores or None, memory or None).to_spec()
    most = record.size._asdict() if name else {}
    tally = record.tally
    return TaskType(
        type=name or None,
        runs=tally.runs,
        kills=tally.kills,
        runtime=typical(runtimes) if runtimes else None,
        requested=requested,
        used=Use(record.busy_cores, record.peak).to_spec(),
        size={r: min(asked, most[r] / ONE) for r, asked in requested.items() if most.get(r)},
        core_hours=_hours(
            tally.requested_core_seconds, tally.booked_core_seconds, tally.used_core_seconds, 1
        ),
        memory_gib_hours=_hours(
            tally.requested_byte_seconds, tally.booked_byte_seconds, tally.used_byte_seconds, _GIB
        ),
    )


def _hours(requested: float, booked: float, used: float, unit: int) -> Hours:
    return Hours(*(seconds / unit / 3600 for seconds in (requested, booked, used, booked - used)))
