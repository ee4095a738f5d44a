"""Limits the size of each request's body, and how many long bodies are in memory at once."""

import asyncio
import contextlib
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowtime_core.errors import FlowtimeError, TooLargeError
from flowtime_dlt.schema import MAX_DOCUMENT_BYTES
from flowtime_formats.documents.bounds import MAX_FILE_BYTES
from flowtime_model.model_file import MAX_MODEL_BYTES

SHORT_BODY_BYTES = 256 * 2**10  # the server may read this much from a socket unasked
MAX_BODY_BYTES = 8 * 2**20
# A long body keeps others waiting, so after its first seconds it must arrive at this rate.
SLOWEST_BYTES_A_SECOND = 32 * 2**10
GRACE_SECONDS = 30.0

_LARGER_POSTS = {
    re.compile(r"/v1/pools/[^/]+/workflows"): MAX_FILE_BYTES,
    re.compile(r"/v1/pools/[^/]+/models"): MAX_MODEL_BYTES,
    re.compile(r"(/v1)?/dlt(/batch)?"): MAX_DOCUMENT_BYTES,
}


class TooSlowError(FlowtimeError):
    code = "request_timeout"


def body_limit(method: str, path: str) -> int:
    larger = (limit for route, limit in _LARGER_POSTS.items() if route.fullmatch(path))
    return next(larger, MAX_BODY_BYTES) if method == "POST" else MAX_BODY_BYTES


def too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"the request's body is over the limit of {limit // 2**20} MiB")


class Bodies:
    """A long body takes a slot until it is answered. The largest have a slot of their own, so
    that reports never wait behind large files."""

    def __init__(self) -> None:
        self._slots, self._large_slot = asyncio.Semaphore(8), asyncio.Semaphore(1)

    async def serve(
        self, app: ASGIApp, stated: int, limit: int, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Call `app` with a limited `receive`. `stated` is 0 for a body that comes in chunks."""
        slots = self._large_slot if (stated or limit) > MAX_BODY_BYTES else self._slots
        received, is_complete = 0, False
        began: float | None = None  # when it got its slot

        async def receive_within_limits() -> Message:
            nonlocal received, is_complete, began
            if is_complete:  # the application is listening for a disconnection
                return await receive()
            if began is None and max(stated, received) > SHORT_BODY_BYTES:
                await until_answered.enter_async_context(slots)
                began = time.monotonic()
            message = await receive()
            received += len(message.get("body", b""))
            is_complete = not message.get("more_body")
            if received > limit:
                raise too_large(limit)
            allowed = GRACE_SECONDS + received / SLOWEST_BYTES_A_SECOND
            if began is not None and time.monotonic() - began > allowed:
                rate = SLOWEST_BYTES_A_SECOND // 2**10
                raise TooSlowError(f"the body came at under {rate} KiB a second")
            return message

        async with contextlib.AsyncExitStack() as until_answered:
            await app(scope, receive_within_limits, send)
