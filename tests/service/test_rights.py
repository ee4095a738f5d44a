"""Every route, with every role, another group and another pool."""

import asyncio

import httpx
import pytest
from fastapi import APIRouter, Request
from starlette.routing import Mount

from flowtime_model.model_file import SHIPPED_FILE
from flowtime_service import app as application
from flowtime_service.rights import routes_of
from flowtime_service.service import Service
from flowtime_service.settings import ServerSettings
from tests.service.calls import chain, problem_of
from tests.service.teams import TOKENS, serving_teams

# The tokens that may make a call. It is made in the pool `batch`, on `research`'s workflow.
OPEN = {*TOKENS, "stranger"}
ANY_TOKEN = set(TOKENS)
ALL_POOLS = {"reader", "sales", "operator"}
ADMINS = {"operator", "batch-operator"}
OWNERS = ADMINS | {"research"}
READERS = OWNERS | {"reader", "sales"}

P = "/v1/pools/{pool}"
FINISH = {"events": [{"type": "finished", "workflow": "w", "task": "t0"}]}
EXAMPLE = object()  # This stands for the body that the OpenAPI document gives as an example.

# Each route's tokens, and a body with which it succeeds. A new route needs a row here.
RIGHTS = {
    "GET /": (OPEN, None),
    "GET /docs": (OPEN, None),
    "GET /openapi.json": (OPEN, None),
    "HEAD /openapi.json": (OPEN, None),
    "GET /static/main.js": (OPEN, None),
    "GET /static/swagger/swagger-ui.css": (OPEN, None),
    "GET /healthz": (OPEN, None),
    "HEAD /healthz": (OPEN, None),
    "GET /readyz": (OPEN, None),
    "HEAD /readyz": (OPEN, None),
    "GET /metrics": (ALL_POOLS, None),
    "POST /dlt": (ANY_TOKEN, EXAMPLE),
    "POST /dlt/batch": (ANY_TOKEN, EXAMPLE),
    "POST /v1/dlt": (ANY_TOKEN, EXAMPLE),
    "POST /v1/dlt/batch": (ANY_TOKEN, EXAMPLE),
    "GET /v1/pools": (ANY_TOKEN, None),
    f"GET {P}": (READERS, None),
    f"PUT {P}": (ADMINS, {"max_attempts": 9}),
    f"DELETE {P}": (ADMINS, None),
    f"GET {P}/machines": (READERS, None),
    f"GET {P}/machines/{{machine}}": (READERS, None),
    f"PUT {P}/machines/{{machine}}": (ADMINS, {"state": "down"}),
    f"DELETE {P}/machines/{{machine}}": (ADMINS, None),
    f"POST {P}/machines/{{machine}}/heartbeat": (ADMINS, None),
    f"POST {P}/machines/{{machine}}/clear": (ADMINS, None),
    f"GET {P}/workflows": (READERS, None),
    f"POST {P}/workflows": (OWNERS, {"group": "lab", "tasks": chain(1)}),
    f"GET {P}/workflows/{{workflow}}": (READERS, None),
    f"PATCH {P}/workflows/{{workflow}}": (OWNERS, {"priority": 5}),
    f"DELETE {P}/workflows/{{workflow}}": (OWNERS, None),
    f"POST {P}/workflows/{{workflow}}/tasks": (OWNERS, {"tasks": [{"id": "t1", "runtime": 5}]}),
    f"POST {P}/workflows/{{workflow}}/retry": (OWNERS, {"tasks": [{"id": "t1", "runtime": 5}]}),
    f"GET {P}/assignments": (READERS, None),
    f"POST {P}/assignments": (OWNERS, {"workflow": "w", **FINISH}),
    f"GET {P}/assignments/{{assignment}}": (READERS, None),
    f"POST {P}/events": (OWNERS, FINISH),
    f"GET {P}/types": (READERS, None),
    f"GET {P}/graph": (READERS, None),
    f"GET {P}/usage": (READERS, None),
    f"GET {P}/trace": (READERS, None),
    f"GET {P}/models": (READERS, None),
    f"POST {P}/models": (ADMINS, SHIPPED_FILE.read_bytes()),
    f"GET {P}/models/{{version}}": (READERS, None),
    f"POST {P}/models/{{version}}/activate": (ADMINS, None),
    f"GET {P}/overview": (READERS, None),
    f"GET {P}/overview/accounts": (READERS, None),
    f"GET {P}/overview/replay": (READERS, None),
    f"GET {P}/overview/workflows/{{workflow}}": (READERS, None),
}
FILE_OF_MOUNT = {"/static": "main.js", "/static/swagger": "swagger-ui.css"}


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    with serving_teams(tmp_path_factory.mktemp("tokens")) as served:
        yield served


def unstarted_app():
    return application.create_app(Service(ServerSettings(), "redis://127.0.0.1"))


def fill(teams):
    pool = teams.main
    pool.send("DELETE", force=True)
    pool.configure(clock="manual", policy="heft").machine("m", speed=1)
    teams.pool("research").submit("w", chain(1, 1))
    names = {"pool": "batch", "machine": "m", "workflow": "w", "version": "shipped"}
    return names | {"assignment": pool.assign()[0]["id"]}


def contents(pool):
    paths = ("", "/machines", "/workflows", "/workflows/w", "/assignments", "/models")
    return [pool.get(path) for path in paths]


def test_every_route_has_its_rights_listed_here(teams):
    routes = set()
    for route in routes_of(unstarted_app()):
        if isinstance(getattr(route, "original_route", route), Mount):
            routes.add(f"GET {route.path}/{FILE_OF_MOUNT[route.path]}")
        else:
            routes.update(f"{method} {route.path}" for method in route.methods)
    assert routes == set(RIGHTS)
    paths = teams.server.http.get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} <= routes


@pytest.mark.parametrize("route", RIGHTS)
def test_a_route_serves_its_tokens_and_changes_nothing_for_the_others(teams, route):
    (method, path), (allowed, body) = route.split(), RIGHTS[route]
    if body is EXAMPLE:
        operation = teams.server.http.get("/openapi.json").json()["paths"][path][method.lower()]
        body = operation["requestBody"]["content"]["application/json"]["example"]
    options = {"content" if isinstance(body, bytes) else "json": body}
    options["params"] = {"force": True} if route == f"DELETE {P}" else {}
    names = fill(teams)
    before = contents(teams.main)
    for token in sorted(OPEN - allowed):
        refusal = (401, "unauthorized") if token == "stranger" else (403, "forbidden")
        problem_of(teams.request(token, method, path.format(**names), **options), *refusal)
    assert contents(teams.main) == before
    for token in sorted(allowed):
        response = teams.request(token, method, path.format(**names), **options)
        assert response.is_success, (token, response.text)
        if token == "reader":
            assert contents(teams.main) == before
        elif method != "GET" and "{pool}" in path:
            names = fill(teams)


def test_a_route_that_states_no_rights_is_denied_to_everyone(monkeypatch):
    router, add_pages = APIRouter(), application.add_pages

    @router.get("/v1/pools/{pool}/forgotten")
    async def forgotten(request: Request):
        return "secrets"

    def add_more(app):
        add_pages(app)
        app.include_router(router)
        app.mount("/files", router)

    async def call(path):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(unstarted_app())) as http:
            return await http.get(f"http://localhost{path}/v1/pools/default/forgotten")

    monkeypatch.setattr(application, "add_pages", add_more)
    for prefix in ("", "/files"):
        assert "states no rights" in problem_of(asyncio.run(call(prefix)), 403, "forbidden")
