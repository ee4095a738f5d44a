"""What a token may do.

Each route states the least role that it needs, in one line under its decorator:

    @router.locked("POST", "/{workflow}/retry")
    @needs("submit")
    async def retry_workflow(locked: LockedPool, workflow: WorkflowId) -> WorkflowSize:

That also keeps a token to its pools, and a `submit` token's writes to its own group's `{workflow}`.
A route that finds workflows or priorities in its body checks them with the functions below.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from fastapi import FastAPI, Request, Response, routing
from starlette.routing import Mount, Route

from flowtime_core.commands.reports import Report
from flowtime_core.errors import quoted
from flowtime_service.access import TOKEN, ForbiddenError, UnauthorizedError, needs_token
from flowtime_service.service import service_of
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.tokens import ROLES, Role, Token

audit_log = logging.getLogger("flowtime_service.audit")

P = ParamSpec("P")
T = TypeVar("T")
Decide = Callable[[LockedPool], Awaitable[Reply]]

_RIGHTS = "flowtime.rights"  # The key in a request's scope, and the mark on a route's function.


@dataclass(frozen=True)
class Rights:
    role: Role
    any_pools: bool
    logged: str | None

    def __call__(self, endpoint: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
        @wraps(endpoint)
        async def guarded(*arguments: P.args, **named: P.kwargs) -> T:
            request = cast(Request, named["request"])
            request.scope[_RIGHTS] = self
            caller_of(request)
            response = await endpoint(*arguments, **named)
            if self.logged:
                audited(request, cast(Response, response), self.logged)
            return response

        setattr(guarded, _RIGHTS, self)
        return guarded


def needs(role: Role, *, any_pools: bool = False, logged: str | None = None) -> Rights:
    """State a route's rights. With `logged`, each success is logged under that name.

    A route with no `{pool}` concerns them all, so a token that is limited to some is refused.
    `any_pools` admits it, for a route that shows nothing of the other pools.
    """
    return Rights(role, any_pools, logged)


def rights_of(endpoint: object) -> Rights | None:
    return getattr(endpoint, _RIGHTS, None)


def routes_of(app: FastAPI) -> list[Any]:
    """Every route. From 0.137, which Airflow 3.3 does not allow, FastAPI keeps them in a tree."""
    flatten = getattr(routing, "iter_route_contexts", iter)
    return list(flatten(app.routes))


def deny_unstated_routes(app: FastAPI) -> None:
    """Put a refusal in front of each route that is not open to all and does not use `needs`."""

    async def deny(request: Request) -> Response:
        raise ForbiddenError("this route states no rights, so nobody may call it")

    for route in routes_of(app):
        path = route.path or ""
        if isinstance(getattr(route, "original_route", route), Mount):
            if needs_token(path + "/"):
                app.router.routes.insert(0, Mount(path, routes=[Route("/{rest:path}", deny)]))
        elif needs_token(path) and not rights_of(route.endpoint):
            app.router.routes.insert(0, Route(path, deny, methods=route.methods))


def caller_of(request: Request) -> Token:
    """Return the request's token as it is now, if it may still call this route.

    The file can change while a request waits or uploads, so each write asks again as it is decided.
    """
    sent: Token = request.scope[TOKEN]
    if not sent.digest:
        return sent
    if (token := service_of(request).tokens.latest(sent)) is None:
        raise UnauthorizedError(f"the token {quoted(sent.name)} was withdrawn")
    rights: Rights = request.scope[_RIGHTS]
    require_role(token, rights.role, "this call")
    if (pool := request.path_params.get("pool")) is not None:
        if not token.may_use(pool):
            raise _forbidden(token, f"may not use pool {quoted(pool, 130)}")
    elif token.pools is not None and not rights.any_pools:
        raise _forbidden(token, "is limited to some pools, and this call concerns them all")
    return token


def within_rights(request: Request, at: float | None, decide: Decide) -> Decide:
    """Add the checks that every write needs. Only a token of the file can fail them."""
    if not request.scope[TOKEN].digest:
        return decide

    async def checked(locked: LockedPool) -> Reply:
        token = caller_of(request)
        if at is not None:
            require_role(token, "admin", "`at` sets the whole pool's clock, so it")
        if (workflow := request.path_params.get("workflow")) is not None:
            await locked.recall_workflow(workflow)
            require_workflow(token, locked, workflow)
        return await decide(locked)

    return checked


def require_role(token: Token, role: Role, what: str) -> None:
    if ROLES.index(token.role) < ROLES.index(role):
        raise ForbiddenError(
            f"{what} needs the role `{role}`, and the token {quoted(token.name)} has `{token.role}`"
        )


def require_priority(token: Token, priority: int) -> None:
    if token.max_priority is not None and priority > token.max_priority:
        raise _forbidden(token, f"may give a priority of at most {token.max_priority}")


def require_group(token: Token, group: str | None, what: str) -> None:
    if token.role != "admin" and group != token.group:
        raise _forbidden(token, f"acts for group {quoted(token.group)}, and {what} is not in it")


def require_workflow(token: Token, locked: LockedPool, workflow_id: str) -> None:
    """Refuse another group's workflow. The caller must have recalled it, as it may have ended."""
    if token.role != "admin" and (found := locked.transaction.find_workflow(workflow_id)):
        require_group(token, found.group, f"workflow {quoted(workflow_id)}")


def require_reports(token: Token, locked: LockedPool, reports: Sequence[Report]) -> None:
    """Refuse the whole batch if any report is on another group's task. Recall them first."""
    if token.role == "admin":
        return
    context = locked.transaction
    for report in reports:
        if found := context.find_assignment(report.assignment or ""):
            require_group(token, context.group_of(found), f"assignment {quoted(found.id)}")
        if report.workflow is not None:
            require_workflow(token, locked, report.workflow)


def audited(request: Request, response: Response, action: str, **facts: object) -> Response:
    """Log who made a change. A replay is logged too, since its first attempt may have got a 503."""
    facts |= request.path_params
    if "Idempotency-Replayed" in response.headers:
        facts["replayed"] = True
    audit_log.info(action, extra={"token": request.scope[TOKEN].name, **facts})
    return response


def _forbidden(token: Token, rule: str) -> ForbiddenError:
    return ForbiddenError(f"the token {quoted(token.name)} {rule}")
