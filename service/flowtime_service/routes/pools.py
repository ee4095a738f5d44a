import contextlib

import msgspec
from fastapi import Request, Response

from flowtime_client.api.common import as_changes
from flowtime_client.api.pools import PoolPage, PoolStatus
from flowtime_core.errors import ConflictError, quoted
from flowtime_core.records.settings import PoolSettings
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.rest.calls import reply, respond, write
from flowtime_service.rest.inputs import OtherPoolId, read_json, read_query
from flowtime_service.rest.openapi import LAST_GROUP, documented
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import DeletePoolQuery, PageQuery, WriteQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import audited, caller_of, needs
from flowtime_service.routes.models import check_pin, prepare_pin
from flowtime_service.service import service_of
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.views import pool_view

router = PoolRouter(prefix="/v1/pools", tags=["pools"])

PoolChanges = as_changes(
    PoolSettings,
    "PoolChanges",
    "Settings left out keep their values, or their defaults in a new pool.",
)

_EXAMPLES = {
    "Create one, with a rule and a manual clock": {"policy": "slack", "clock": "manual"},
    "Expect heartbeats from machines": {"heartbeat_timeout": 30},
    "Share the pool, and weigh prices": {"shares": {"research": 3}, "cost_weight": 600},
    "Retry sooner, and revoke hung tasks": {"retry_delay": 1, "task_timeout": 3600},
}


@router.get("", **documented(PoolPage, query=PageQuery))
@needs("read", any_pools=True)
async def list_pools(request: Request) -> Response:
    """The pools that the token may use, by name."""
    query, store = read_query(request, PageQuery), service_of(request).store

    async def view(locked: LockedPool) -> PoolStatus | None:
        return pool_view(locked.pool) if locked.pool_exists else None

    allowed = filter(caller_of(request).may_use, await store.names())
    names, next_cursor = page(allowed, str, str, query)
    pools = []
    for name in names:
        with contextlib.suppress(UnreadableDataError):  # its own routes and the log tell of it
            if pool := await store.read(name, view):
                pools.append(pool)
    return respond(reply(PoolPage(pools, next_cursor)))


@router.put(
    "/{pool}", **documented(PoolStatus, query=WriteQuery, body=PoolChanges, examples=_EXAMPLES)
)
@needs("admin")
async def put_pool(request: Request, pool: OtherPoolId) -> Response:
    """Create a pool, or change the settings given. `clock` is fixed at creation."""
    query = read_query(request, WriteQuery)
    changes = msgspec.to_builtins(read_json(await request.body(), PoolChanges))
    await prepare_pin(request, pool, changes)

    async def decide(locked: LockedPool) -> Reply:
        locked.begin(creating=changes).configure(changes)
        await check_pin(request, pool, changes)
        return reply(pool_view(locked.pool))

    response = await write(request, pool, query, decide)
    return audited(request, response, "change settings", settings=changes)


@router.locked("GET", "/{pool}")
@needs("read")
async def get_pool(locked: LockedPool) -> PoolStatus:
    """A pool's settings and counts, and its mean flowtime beside the lower bound."""
    return pool_view(locked.pool)


@router.delete("/{pool}", **documented(PoolStatus, query=DeletePoolQuery, group=LAST_GROUP))
@needs("admin", logged="delete pool")
async def delete_pool(request: Request, pool: OtherPoolId) -> Response:
    """Delete a pool, and give it as it last was. `default` is left empty, with its defaults."""
    query = read_query(request, DeletePoolQuery)

    async def decide(locked: LockedPool) -> Reply:
        locked.begin()
        if locked.pool.has_open_work and not query.force:
            raise ConflictError(
                f"pool {quoted(pool, 130)} has {len(locked.pool.workflows)} running workflows and "
                f"{len(locked.pool.assignments)} open assignments: add ?force=true to delete it",
                code="pool_has_open_work",
            )
        return reply(pool_view(locked.pool))

    return await write(
        request, pool, query, decide, drops_pool=True, even_if_unreadable=query.force
    )
