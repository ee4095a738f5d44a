"""The ASGI application: its routes, and the layers around them."""

from functools import partial
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from flowtime_service.access import Access
from flowtime_service.rest.bodies import Bodies
from flowtime_service.rest.middleware import RequestMiddleware
from flowtime_service.rest.openapi import complete_openapi
from flowtime_service.rest.problems import answer_errors_with_problems
from flowtime_service.rest.shortcut import Shortcut
from flowtime_service.routes import (
    assignments,
    dlt,
    graph,
    health,
    machines,
    metrics,
    models,
    pools,
    trace,
    workflows,
)
from flowtime_service.service import Service
from flowtime_service.web.pages import add_pages

_DESCRIPTION = """\
Flowtime says which machine each ready task of a DAG workflow should run on.

Register machines, submit a workflow, and ask for assignments. Run the tasks, and report each end in
the next call for assignments. The pool `default` always exists.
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
    of_a_pool = (machines, workflows, assignments, graph, trace, models)
    for module in (health, metrics, *of_a_pool, pools, dlt):
        app.include_router(module.router)
    add_pages(app)
    answer_errors_with_problems(app)
    complete_openapi(app)

    settings = service.settings
    middleware = partial(
        RequestMiddleware,
        access=Access(settings),
        bodies=Bodies(),
        observer=service.metrics.answered,
    )
    app.add_middleware(middleware)
    shortcut = Shortcut(app, assignments.ASSIGN_ROUTE, middleware)
    if not settings.allowed_origins:
        return shortcut
    return CORSMiddleware(
        shortcut,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["Idempotency-Replayed", "Retry-After", "X-Request-Id"],
    )
