"""uvicorn's HTTP protocol, with limits on a connection's memory and time.

Stock uvicorn accepts headers of any size, and waits without end for a client that stalls.
Middleware cannot mend that, because it runs only once the headers are complete.
"""

import asyncio
import logging
import time
from http import HTTPStatus
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from flowtime_service.rest.problems import MEDIA_TYPE, problem_document

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 64 * 2**10
MAX_HEADERS = 256
MAX_PIPELINED = 1024
STALL_SECONDS = 30.0  # for a whole head, for a body's next byte, and for a reply to be taken
IDLE_SECONDS = 75  # longer than clients' and proxies' own limits, so that they close first
# This key marks the scope of a request whose client has stopped sending. TCP does not show whether
# that client still waits for the reply.
MAY_HAVE_GONE = "flowtime.may_have_gone"

_CHECK_SECONDS = 5.0
_LINGER_SECONDS = 1.0
_MOST_LINGERING = 64


class _HeadTooLargeError(Exception):
    pass


class Protocol(HttpToolsProtocol):
    """The parser drops the body of a request that offers an upgrade, as `curl --http2` and Java's
    client do. So such a request is parsed again without the offer.

    One timer for each connection looks for stalls, since one for each request would slow them all.
    """

    _head_without_offer = b""
    _refused = False
    _unparsed = 0  # at least the bytes of the unfinished head or trailer
    _head_began: float | None = None
    _in_body = False
    _unsent = 0

    def __init__(self, *arguments: Any, max_connections: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._max_connections = max_connections

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._received_at = self._sent_at = self.loop.time()
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check_for_stall)
        if len(self.connections) > self._max_connections:
            detail = f"the service has reached its limit of {self._max_connections:,} connections"
            self._refuse(503, "too_many_connections", detail)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unset_keepalive_if_required()
        self._received_at = self.loop.time()
        self._unparsed += len(data)
        try:
            self._parse(data)
        except (HttpParserError, _HeadTooLargeError) as error:
            if _HeadTooLargeError in (type(error), type(error.__context__)):
                limits = f"{MAX_HEAD_BYTES // 2**10} KiB or {MAX_HEADERS} headers"
                self._refuse(431, "headers_too_large", f"the request's head is over {limits}")
            else:
                self._refuse(400, "invalid_http", f"the request is not valid HTTP: {error}")
        if len(self.pipeline) > MAX_PIPELINED:
            self._hang_up(f"over {MAX_PIPELINED:,} requests were sent ahead of their replies")

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                head, self._head_without_offer = self._head_without_offer, b""
                data = head and head + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
        if self._unparsed:
            if self._unparsed > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
                raise _HeadTooLargeError
            if self._head_began is None and not self._in_body:
                self._head_began = self._received_at

    def on_headers_complete(self) -> None:
        parser, headers = self.parser, self.headers
        if len(headers) > MAX_HEADERS or (
            self._unparsed > MAX_HEAD_BYTES
            and len(self.url) + sum(len(b": ".join(pair)) for pair in headers) > MAX_HEAD_BYTES
        ):
            raise _HeadTooLargeError
        self._unparsed, self._head_began, self._in_body = 0, None, True
        if not (parser.should_upgrade() and b"upgrade" in dict(headers)):
            super().on_headers_complete()
            return
        version = parser.get_http_version().encode()
        start = b"%b %b HTTP/%b" % (parser.get_method(), self.url, version)
        kept = (b": ".join(header) for header in headers if header[0] != b"upgrade")
        self._head_without_offer = b"\r\n".join([start, *kept, b"", b""])

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed, self._in_body = 0, False
        if not self._head_without_offer:
            super().on_message_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has only stopped sending, as `nc -N` does, still gets its reply."""
        cycle = self.cycle
        if self._refused or cycle is None or cycle.response_complete or cycle.more_body:
            self.transport.close()
        else:
            cycle.keep_alive = False
            cast(dict[str, Any], cycle.scope)[MAY_HAVE_GONE] = True
            cycle.message_event.set()
        return True

    def _check_for_stall(self) -> None:
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check_for_stall)
        now, cycle, unsent = self.loop.time(), self.cycle, self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._sent_at, self._unsent = now, unsent
        answering = cycle is not None and not cycle.response_complete
        server_is_late = answering and (cycle.waiting_for_100_continue or not self._in_body)
        if (
            self.flow.read_paused or server_is_late or unsent
        ):  # the client is not the one who is late
            self._received_at, self._head_began = now, self._head_began and now

        seconds = f"{STALL_SECONDS:g} seconds"
        if now - self._sent_at > STALL_SECONDS:
            self._hang_up(f"its reply was not read for {seconds}")
        elif now - (self._head_began or now) > STALL_SECONDS:
            self._refuse(408, "request_timeout", f"the request's head took over {seconds}")
        elif self._in_body and now - self._received_at > STALL_SECONDS:
            self._refuse(408, "request_timeout", f"the request's body stopped for {seconds}")
        elif now - self._received_at > IDLE_SECONDS + _CHECK_SECONDS:
            self.transport.close()

    def _refuse(self, status: int, code: str, detail: str) -> None:
        """Answer outside the application, and close. Closing at once, with the request unread,
        would reset the connection and could destroy the answer."""
        cycle = self.cycle
        if cycle is not None and (self._in_body and cycle.response_started):
            self._hang_up(detail)
            return
        if cycle is not None and not cycle.response_complete and not self._in_body:
            self._refused, cycle.keep_alive = True, False  # an earlier request is being answered
            return
        if cycle is not None:
            cycle.disconnected = True
            cycle.message_event.set()
        self._refused = True
        _log_sparingly("refused", status=status, code=code, detail=detail)
        body = problem_document(status, code, detail)
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"content-type: {MEDIA_TYPE}"]
        lines += [f"content-length: {len(body)}", "connection: close"]
        lines += ["retry-after: 1"] if status == 503 else []
        self.transport.write("\r\n".join([*lines, "", ""]).encode() + body)
        if len(self.connections) > self._max_connections + _MOST_LINGERING:
            self.transport.close()
            return
        self.flow.resume_reading()
        self._timer.cancel()
        self._timer = self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def _hang_up(self, detail: str) -> None:
        _log_sparingly("closed a connection", detail=detail)
        self._refused = True
        self.transport.abort()


_logged_at: dict[object, float] = {}


def _log_sparingly(message: str, **fields: object) -> None:
    """Log each kind of refusal at most once a second, since they come in floods."""
    kind, now = fields.get("code"), time.monotonic()
    if now - _logged_at.get(kind, -1.0) >= 1:
        _logged_at[kind] = now
        log.log(
            logging.WARNING if fields.get("status") == 503 else logging.INFO, message, extra=fields
        )
