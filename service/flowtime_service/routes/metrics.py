from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from flowtime_service.metrics.census import take_census
from flowtime_service.metrics.exposition import Scrape
from flowtime_service.service import service_of

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request) -> Response:
    """Prometheus metrics. It answers while Redis is away too."""
    service = service_of(request)
    scrape = Scrape(service.metrics, await take_census(service), service.store.link.failures)
    return Response(generate_latest(scrape), media_type="text/plain; version=0.0.4")
