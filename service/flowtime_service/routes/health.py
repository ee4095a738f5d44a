from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from flowtime_client.api.common import Health
from flowtime_service.metrics.scrape import scrape
from flowtime_service.rest.calls import reply, respond
from flowtime_service.rest.openapi import documented
from flowtime_service.rights import needs
from flowtime_service.service import service_of

router = APIRouter(tags=["health"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", **documented(Health))
async def is_alive() -> Response:
    """The process answers. It does so while Redis is away too: a restart would not help."""
    return respond(reply(Health("ok")))


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", **documented(Health))
async def is_ready(request: Request) -> Response:
    """Redis takes writes, the pools are read, and the actor is compiled.

    While Redis is full the status is `redis_full`. That is still a 200, so that a load balancer
    goes on passing the requests that free memory.
    """
    has_room = await service_of(request).check_ready()
    return respond(reply(Health("ready" if has_room else "redis_full")))


@router.get("/metrics", response_class=PlainTextResponse)
@needs("read")
async def get_metrics(request: Request) -> Response:
    """Prometheus metrics. It answers while Redis is away too."""
    return Response(await scrape(service_of(request)), media_type="text/plain; version=0.0.4")
