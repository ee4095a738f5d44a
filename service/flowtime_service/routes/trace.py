import asyncio

from fastapi import APIRouter, Request, Response

from flowtime_core.records.workflow import Workflow
from flowtime_formats.traces.export import encode_trace, snapshot
from flowtime_formats.traces.export_machines import MachineRecords, machine_records, roster_of
from flowtime_formats.traces.pool_trace import PoolTrace
from flowtime_service.rest.calls import respond
from flowtime_service.rest.inputs import PoolId, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.queries import MAX_PAGE, TraceQuery
from flowtime_service.rights import needs
from flowtime_service.service import service_of
from flowtime_service.store.archive import expiry_of
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.store.recent import latest, latest_ended

router = APIRouter(prefix="/v1/pools/{pool}", tags=["pools"])


@router.get("/trace", **documented(PoolTrace, query=TraceQuery))
@needs("read")
async def get_trace(request: Request, pool: PoolId) -> Response:
    """The latest workflows that are running or have finished, and the machines that were up since.

    A task that came with no runtime has the measured one, or else the estimate, and an edge that
    came with no bytes has its parent's `output_bytes`. Older workflows are left out once there are
    100,000 tasks. If another scheduler placed some task, each workflow has `observed`, and every
    finished task has the runtime that it really took.
    """
    count = min(read_query(request, TraceQuery).limit, MAX_PAGE)
    store = service_of(request).store

    async def view(
        locked: LockedPool,
    ) -> tuple[MachineRecords, list[Workflow], float, dict[str, int]]:
        locked.require_pool()
        running = list(map(snapshot, latest(locked.pool.workflows.values(), count)))
        limits = locked.pool.settings.limits
        return machine_records(locked.pool), running, expiry_of(locked.pool), limits

    # The archive is read outside the pool's lock, so that its decisions go on meanwhile.
    machines, running, expiry, limits = await store.read(pool, view)
    ended = await latest_ended(store.link, pool, count, expiry)

    def encoded() -> bytes:
        # An earlier workflow would be replayed without the machines that have been forgotten.
        known = (one for one in (*running, *ended) if one.submitted_at >= machines.known_from)
        workflows = latest(known, count)
        return encode_trace(roster_of(machines, workflows), machines.speeds, workflows, limits)

    return respond(Reply(200, await asyncio.to_thread(encoded)))
