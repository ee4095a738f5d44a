"""The ASGI application: its routes, and the layers around them."""

from collections.abc import Awaitable, Callable
from functools import wraps
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp

from flowtime_core.limits import check_id
from flowtime_service.access import Access
from flowtime_service.rest.bodies import Bodies
from flowtime_service.rest.middleware import RequestMiddleware
from flowtime_service.rest.openapi import complete_openapi
from flowtime_service.rest.problems import answer_errors_with_problems
from flowtime_service.rights import deny_unstated_routes
from flowtime_service.routes import (
    assignments,
    dlt,
    graph,
    health,
    machines,
    models,
    pools,
    task_types,
    trace,
    usage,
    workflows,
)
from flowtime_service.service import Service
from flowtime_service.web.pages import add_pages

_DESCRIPTION = """\
Flowtime says which machine each ready task of a DAG workflow should run on.

Register machines, submit a workflow, and ask for assignments. Run the tasks, and report each end in
the next call for assignments. The pool `default` always exists.

On a new service, the examples below run in order, from top to bottom.
"""


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(
        title="Flowtime",
        version=version("flowtime"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = service
    _add_plain_route(app, "/v1/pools/{pool}/assignments", assignments.assign)
    _add_plain_route(app, "/v1/pools/{pool}/events", assignments.report)
    _add_plain_route(app, "/v1/pools/{pool}/workflows", workflows.submit_workflow)
    of_a_pool = (machines, workflows, assignments, task_types, graph, trace, usage, models)
    for module in (health, *of_a_pool, pools, dlt):
        app.include_router(module.router)
    add_pages(app)
    deny_unstated_routes(app)
    answer_errors_with_problems(app)
    complete_openapi(app)

    settings = service.settings
    app.add_middleware(
        RequestMiddleware,
        access=Access(settings, service.tokens),
        bodies=Bodies(),
        observer=service.metrics.answered,
    )
    if not settings.allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["Idempotency-Replayed", "Retry-After", "X-Request-Id"],
    )


def _add_plain_route(app: FastAPI, path: str, endpoint: Callable[..., Awaitable[Response]]) -> None:
    """Serve a frequent POST from a Starlette route that is matched first.

    FastAPI's routers and dependency injection would add about a third to its cost. The endpoint
    stays in its router too, so that OpenAPI describes it.
    """

    @wraps(endpoint)  # This keeps the mark that its rights are stated.
    async def answer(request: Request) -> Response:
        request.scope["route"] = route  # the metrics are labelled with it
        check_id("pool", pool := request.path_params["pool"])
        return await endpoint(request=request, pool=pool)

    route = Route(path, answer, methods=["POST"])
    app.router.routes.append(route)
