"""The client's entry point: a connection to one Flowtime service."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from flowtime_client.api.common import Health
from flowtime_client.api.pools import PoolStatus
from flowtime_client.pool import Pool
from flowtime_client.transport import Request, Transport


class Client:
    """Talks to Flowtime. One client may be shared between threads.

    `url` is one address, or several of the same service: the client keeps to the one that works.
    With no `url` it is FLOWTIME_URL, or else this computer's port 8000. Only then does `token`
    default to FLOWTIME_TOKEN, so that one service's token is never sent to another.

    A request that meets a network error or a 503 is repeated for up to `retry_for` seconds, and a
    write carries the same idempotency key each time, so it happens once.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        timeout: float = 30.0,
        retry_for: float = 60.0,
    ) -> None:
        if url is None:
            url = os.environ.get("FLOWTIME_URL") or "http://127.0.0.1:8000"
            token = os.environ.get("FLOWTIME_TOKEN") if token is None else token
        urls = [url] if isinstance(url, str) else url
        self._transport = Transport(urls, token, timeout, retry_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def pool(self, pool_id: str = "default") -> Pool:
        """A handle on a pool. It sends nothing: `Pool.configure` creates the pool."""
        return Pool(self._transport, pool_id)

    def pools(self) -> Iterator[PoolStatus]:
        return self._transport.items(Request("GET", "/v1/pools"), "pools", PoolStatus)

    def wait_until_ready(self, seconds: float | None = None) -> None:
        """Raise `UnavailableError` unless the service is ready within `seconds` or `retry_for`."""
        self._transport.send(Request("GET", "/readyz"), retry_for=seconds)

    def health(self) -> str:
        """`ok` while the process answers, even without its Redis."""
        return self._transport.call(Request("GET", "/healthz"), Health).status

    def metrics(self) -> str:
        """One process's metrics, in Prometheus's text format."""
        return self._transport.send(Request("GET", "/metrics")).text

    def dlt(self, problem: Mapping[str, Any]) -> dict[str, Any]:
        """Split a divisible load. The problem and the reply are those of `POST /dlt`."""
        return self._transport.call(Request("POST", "/dlt", body=problem), dict[str, Any])

    def dlt_batch(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Time many designs at once. The batch and the reply are those of `POST /dlt/batch`."""
        return self._transport.call(Request("POST", "/dlt/batch", body=batch), dict[str, Any])
