"""Turns every error into an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope

from flowtime_client.api.common import Problem
from flowtime_core.errors import (
    ConflictError,
    FlowtimeError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    quoted,
)
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.access import TOKEN, ForbiddenError, UnauthorizedError
from flowtime_service.logs import request_id
from flowtime_service.rest.bodies import TooSlowError
from flowtime_service.store.durability import UnsuitableRedisError
from flowtime_service.store.link import UnavailableError

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_MAX_DETAIL = 8192

_STATUS_OF: dict[type, int] = {
    UnauthorizedError: 401,
    ForbiddenError: 403,
    TooSlowError: 408,
    TooLargeError: 413,
    InvalidInputError: 422,
    NotFoundError: 404,
    ConflictError: 409,
    UnavailableError: 503,
    UnsuitableRedisError: 503,
    UnreadableDataError: 500,
    FlowtimeError: 422,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(
    scope: Scope, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    detail = detail[:_MAX_DETAIL].encode(errors="backslashreplace").decode()
    fields = {"method": scope["method"], "path": scope["path"], "status": status, "code": code}
    if TOKEN in scope and scope[TOKEN].name:
        fields["token"] = scope[TOKEN].name
    log.log(
        logging.WARNING if status >= 500 else logging.INFO,
        "refused",
        extra=fields | {"detail": detail},
    )
    return Response(problem_document(status, code, detail), status, headers, MEDIA_TYPE)


def problem_document(status: int, code: str, detail: str) -> bytes:
    title = HTTPStatus(status).phrase
    return msgspec.json.encode(
        Problem("about:blank", title, status, code, detail, request_id.get())
    )


def refusal(scope: Scope, error: FlowtimeError) -> Response:
    status = next(_STATUS_OF[kind] for kind in type(error).__mro__ if kind in _STATUS_OF)
    return problem(scope, status, error.code, error.detail, _HEADERS.get(status))


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(FlowtimeError)
    async def refused(request: Request, error: FlowtimeError) -> Response:
        return refusal(request.scope, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return problem(request.scope, 422, InvalidInputError.code, f"{place}: {first['msg']}")

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"{error.detail}: {request.method} {quoted(request.scope['path'], 300)}"
        allowed = _methods_of(app, request.scope) if error.status_code == 405 else None
        headers = {"Allow": allowed} if allowed else error.headers
        return problem(request.scope, error.status_code, code, detail, headers)


def _methods_of(app: FastAPI, scope: Scope) -> str:
    """List the methods that the path allows. Starlette would list only the first route's."""
    if scope["path"].startswith("/static/"):
        return "GET, HEAD"
    return ", ".join(
        method
        for method in ("DELETE", "GET", "HEAD", "PATCH", "POST", "PUT")
        if any(route.matches({**scope, "method": method})[0] is Match.FULL for route in app.routes)
    )
