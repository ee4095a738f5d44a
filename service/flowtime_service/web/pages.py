"""The pages, their files, and the routes that the live page polls, which are not public."""

import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from msgspec import Struct

from flowtime_service.large_work import off_loop
from flowtime_service.rest.calls import read, reply, respond
from flowtime_service.rest.inputs import PoolId, WorkflowId, read_query
from flowtime_service.rest.queries import NoQuery
from flowtime_service.rights import caller_of, needs
from flowtime_service.service import service_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.web.accounts import accounts_of
from flowtime_service.web.detail import DetailQuery, detail_of
from flowtime_service.web.overview import OverviewQuery, overview_of
from flowtime_service.web.replay import replay_of

_FORECAST_AGE = 0.005  # seconds for each task in the pool, which keeps forecasts cheap
_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}

_router = APIRouter(include_in_schema=False)


class _Revalidated(StaticFiles):
    """Has browsers revalidate each file, so that old and new scripts never mix."""

    def file_response(self, *arguments: object, **options: object) -> Response:
        response = super().file_response(*arguments, **options)  # type: ignore[arg-type]
        response.headers.update(_HEADERS)
        return response


def add_pages(app: FastAPI) -> None:
    app.include_router(_router)
    swagger_ui = str(files("fastapi_offline") / "static")
    app.mount("/static/swagger", _Revalidated(directory=swagger_ui))
    app.mount("/static", _Revalidated(directory=_STATIC))


@_router.get("/")
async def live_page() -> Response:
    return _page("index.html")


@_router.get("/docs")
async def reference() -> Response:
    return _page("docs.html")


@_router.get("/v1/pools/{pool}/overview")
@needs("read")
async def get_overview(request: Request, pool: PoolId) -> Response:
    query, token = read_query(request, OverviewQuery), caller_of(request)
    ends = await service_of(request).forecasts.ends(pool, None, _FORECAST_AGE)
    return await _timed(request, pool, lambda locked: overview_of(locked, query, ends, token))


@_router.get("/v1/pools/{pool}/overview/workflows/{workflow}")
@needs("read")
async def get_detail(request: Request, pool: PoolId, workflow: WorkflowId) -> Response:
    query = read_query(request, DetailQuery)
    ends = await service_of(request).forecasts.ends(pool, workflow, _FORECAST_AGE)

    async def view(locked: LockedPool) -> Struct:
        await locked.recall_workflow(workflow)
        found = locked.transaction.workflow(workflow)
        return await off_loop(len(found.states), detail_of, locked.pool, found, query, ends)

    return await _timed(request, pool, view)


@_router.get("/v1/pools/{pool}/overview/accounts")
@needs("read")
async def get_accounts(request: Request, pool: PoolId) -> Response:
    read_query(request, NoQuery)
    return await _timed(request, pool, accounts_of)


@_router.get("/v1/pools/{pool}/overview/replay")
@needs("read")
async def get_replay(request: Request, pool: PoolId) -> Response:
    read_query(request, NoQuery)
    return respond(reply(await replay_of(service_of(request), pool)))


async def _timed(
    request: Request, pool: str, view: Callable[[LockedPool], Awaitable[Struct]]
) -> Response:
    """Report the view's CPU time in a header, from which the page sets its polling rate."""
    seconds = 0.0

    async def timed(locked: LockedPool) -> Struct:
        nonlocal seconds
        began = time.process_time()
        made = await view(locked)
        seconds = time.process_time() - began
        return made

    response = await read(request, pool, timed)
    response.headers["Server-Timing"] = f"cpu;dur={1000 * seconds:.2f}"
    return response


def _page(name: str) -> Response:
    return Response((_STATIC / name).read_bytes(), headers=_HEADERS, media_type="text/html")
