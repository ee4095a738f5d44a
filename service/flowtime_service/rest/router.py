"""Makes a route of a function that runs wholly under its pool's lock."""

from collections.abc import Awaitable, Callable
from inspect import Parameter, Signature, signature, unwrap
from typing import Any

from fastapi import APIRouter, Request, Response
from msgspec import Struct

from flowtime_client.api.common import Body
from flowtime_service.rest.calls import read, reply, write
from flowtime_service.rest.inputs import PoolId, read_json, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.queries import NoQuery, WriteQuery
from flowtime_service.rights import rights_of
from flowtime_service.store.locked_pool import LockedPool, Reply

Handler = Callable[..., Awaitable[Struct]]
Endpoint = Callable[..., Awaitable[Response]]


class PoolRouter(APIRouter):
    def locked(self, method: str, path: str, **docs: Any) -> Callable[[Handler], Endpoint]:
        """Add a route. A GET is a read, and any other method is a write.

        The handler takes the locked pool, and then any of `request`, `query`, `body` and the
        path's parameters. Its annotations give the types both for parsing and for OpenAPI.
        """

        def add(handler: Handler) -> Endpoint:
            # The rights are checked around the endpoint, before it waits for the lock.
            rights, handler = rights_of(handler), unwrap(handler)
            declared = signature(handler)
            types = {name: one.annotation for name, one in declared.parameters.items()}
            query_type = types.get("query", NoQuery if method == "GET" else WriteQuery)

            async def endpoint(request: Request, pool: str, **inputs: Any) -> Response:
                query = read_query(request, query_type)
                inputs |= {"request": request, "query": query}
                if method in ("POST", "PATCH"):
                    inputs["body"] = read_json(await request.body(), types.get("body", Body))
                wanted = {name: value for name, value in inputs.items() if name in types}

                async def decide(locked: LockedPool) -> Reply:
                    return reply(await handler(locked, **wanted))

                if method == "GET":
                    return await read(request, pool, lambda locked: handler(locked, **wanted))
                return await write(request, pool, query, decide)

            # FastAPI finds the path's parameters in the endpoint's signature.
            given = {"request": Request, "pool": PoolId}
            given |= {name: kind for name, kind in types.items() if f"{{{name}}}" in path}
            vars(endpoint)["__signature__"] = Signature(
                [Parameter(name, Parameter.KEYWORD_ONLY, annotation=given[name]) for name in given]
            )
            endpoint.__name__, endpoint.__doc__ = handler.__name__, handler.__doc__
            shown = documented(
                declared.return_annotation, query=query_type, body=types.get("body"), **docs
            )
            guarded = rights(endpoint) if rights else endpoint
            self.add_api_route(path, guarded, methods=[method], **shown)
            return guarded

        return add
