"""Runs a route's read or write on the store, and makes the response."""

import hashlib
import re
from collections.abc import Awaitable, Callable

import msgspec
from fastapi import Request, Response

from flowtime_core.errors import InvalidInputError
from flowtime_service.large_work import off_loop
from flowtime_service.rest.queries import WriteQuery
from flowtime_service.rights import Decide, caller_of, within_rights
from flowtime_service.service import service_of
from flowtime_service.store.locked_pool import LockedPool, Reply, Write

MAX_KEY_LENGTH = 256

_QUOTED_KEY = re.compile(rb'"((?:[^"\\]|\\["\\])+)"')  # a string, as RFC 8941 writes one

_encode = msgspec.json.Encoder().encode


def reply(body: msgspec.Struct, status: int = 200) -> Reply:
    return Reply(status, _encode(body))


def respond(answer: Reply) -> Response:
    headers = {"Idempotency-Replayed": "true"} if answer.replayed else None
    return Response(answer.body, answer.status, headers, "application/json")


async def read(
    request: Request, pool: str, view: Callable[[LockedPool], Awaitable[msgspec.Struct]]
) -> Response:
    """Respond with a view of the pool, or with 404 if it does not exist."""

    async def encoded(locked: LockedPool) -> Reply:
        locked.require_pool()
        return reply(await view(locked))

    return respond(await service_of(request).store.read(pool, encoded))


async def write(
    request: Request, pool: str, query: WriteQuery, decide: Decide, **options: bool
) -> Response:
    """Run `decide`, store its changes and respond. A repeated key gets its first reply."""
    work = await write_of(request, query, decide, **options)
    return respond(await service_of(request).store.write(pool, work))


async def write_of(request: Request, query: WriteQuery, decide: Decide, **options: bool) -> Write:
    key, fingerprint = _idempotency_key(request), b""
    if key is not None:
        head = (request.method, request.scope["path"], query.fingerprinted())
        digest = hashlib.sha256(_encode(head))
        body = await request.body()
        await off_loop(len(body) // 1000, digest.update, body)
        fingerprint = digest.digest()[:16]
        # Each token of the file has its own keys. No header can hold a carriage return.
        if (token := caller_of(request)).digest:
            key = f"{token.name}\r".encode() + key
    decide = within_rights(request, query.at, decide)
    return Write(decide, query.at, key, fingerprint, **options)


def _idempotency_key(request: Request) -> bytes | None:
    """The value of the Idempotency-Key header, without the quotes that it may come in."""
    for name, value in request.scope["headers"]:
        if name == b"idempotency-key":
            key: bytes = value.strip()
            if in_quotes := _QUOTED_KEY.fullmatch(key):
                key = re.sub(rb"\\(.)", rb"\1", in_quotes[1])
            if not 1 <= len(key) <= MAX_KEY_LENGTH:
                raise InvalidInputError(
                    f"the Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters"
                )
            return key
    return None
