"""uvicorn's HTTP protocol, with fewer system calls, and with offers of an upgrade declined."""

import asyncio
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Protocol(HttpToolsProtocol):
    """The parser drops the body of a request that offers an upgrade, as `curl --http2` and Java's
    client do. So such a request is parsed again without the offer."""

    _head_without_offer = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _JoiningTransport(transport, self.loop)))

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except HttpParserUpgrade as upgrade:
                head, self._head_without_offer = self._head_without_offer, b""
                data = head and head + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
            except HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return

    def on_headers_complete(self) -> None:
        parser = self.parser
        if not (parser.should_upgrade() and b"upgrade" in dict(self.headers)):
            super().on_headers_complete()
            return
        version = parser.get_http_version().encode()
        start = b"%b %b HTTP/%b" % (parser.get_method(), self.url, version)
        kept = (b": ".join(header) for header in self.headers if header[0] != b"upgrade")
        self._head_without_offer = b"\r\n".join([start, *kept, b"", b""])

    def on_message_complete(self) -> None:
        if not self._head_without_offer:
            super().on_message_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has only stopped sending, as `nc -N` does, still gets its reply."""
        cycle = self.cycle
        if cycle is None or cycle.response_complete or cycle.more_body:
            self.transport.close()
        else:
            cycle.keep_alive = False
        return True


class _JoiningTransport:
    """Whatever is written in one turn of the event loop leaves together."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._loop.call_soon(self._flush)
        self._pending.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        if pending and not self.is_closing():
            self._transport.writelines(pending)
