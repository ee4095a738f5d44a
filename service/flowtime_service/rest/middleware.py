"""Middleware for every request: it sets the id, checks the token or origin, and limits the body."""

import logging
import os
import re
import time
from collections.abc import Callable
from functools import partial

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowtime_service.access import TOKEN, Access, Denial, needs_token
from flowtime_service.logs import request_id
from flowtime_service.rest.bodies import SHORT_BODY_BYTES, Bodies, body_limit, too_large
from flowtime_service.rest.problems import problem, refusal

log = logging.getLogger(__name__)

_USABLE_ID = re.compile(rb"[!-~]{1,128}")


class RequestMiddleware:
    """One plain ASGI layer does all these jobs, because each layer slows every request."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        bodies: Bodies,
        observer: Callable[[Scope, int, float], None],
    ) -> None:
        self._app = app
        self._access, self._bodies, self._observer = access, bodies, observer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = dict(scope["headers"])
        own_id = headers.get(b"x-request-id")
        if own_id is None or not _USABLE_ID.fullmatch(own_id):
            own_id = os.urandom(8).hex().encode()
        began, status = time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", own_id)]
            await send(message)

        outer_id = request_id.set(own_id.decode())
        try:
            await self._admit(scope, headers)(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception:
            log.exception("a request failed")
            if not status:
                detail = "Flowtime failed on this request; its log has the cause under this id"
                await problem(scope, 500, "internal", detail)(scope, receive, send_with_id)
        finally:
            if status:
                self._observer(scope, status, time.perf_counter() - began)
            if log.isEnabledFor(logging.DEBUG):
                _log_answer(scope, status, began)
            request_id.reset(outer_id)

    def _admit(self, scope: Scope, headers: dict[bytes, bytes]) -> ASGIApp:
        """The application, or a refusal to send in its place."""
        if needs_token(scope["path"]):
            caller = self._access.identify(scope["method"], headers)
            if isinstance(caller, Denial):
                return problem(scope, *caller)
            scope[TOKEN] = caller
        stated = int(headers.get(b"content-length", 0))
        if stated <= SHORT_BODY_BYTES and b"transfer-encoding" not in headers:
            return self._app
        if stated > (limit := body_limit(scope["method"], scope["path"])):
            return refusal(scope, too_large(limit))
        return partial(self._bodies.serve, self._app, stated, limit)


def _log_answer(scope: Scope, status: int, began: float) -> None:
    milliseconds = round((time.perf_counter() - began) * 1000, 2)
    fields = {"method": scope["method"], "path": scope["path"], "status": status}
    log.debug("answered", extra=fields | {"ms": milliseconds})
