"""Makes redis-py's connections from a URL: to one server, or to the primary that Sentinel names."""

import asyncio
import contextlib
import time
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool, Sentinel, SentinelConnectionPool
from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

_SENTINEL_SCHEMES = ("redis+sentinel://", "rediss+sentinel://")
_SENTINEL_PORT = 26379
_SENTINEL_TIMEOUT_SECONDS = 1.0
_ASK_SENTINEL_SECONDS = 1.0

# These override the URL's options: replies are read as raw RESP2, and nothing is sent twice.
_FIXED = {
    "protocol": 2,
    "decode_responses": False,
    "socket_timeout": None,
    "retry": Retry(NoBackoff(), 0),
}


class Server:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool

    def connection(self) -> AbstractConnection:
        """Make a connection, which connects when it is first used."""
        connection: AbstractConnection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        return connection

    def is_current(self, connection: AbstractConnection) -> bool:
        """Whether an open connection still leads to the primary."""
        return True

    async def close(self) -> None:
        pass


class _MonitoredServer(Server):
    """A replaced primary may go on answering, so Sentinel is asked again every second."""

    _pool: SentinelConnectionPool

    def __init__(self, pool: SentinelConnectionPool) -> None:
        super().__init__(pool)
        self._refresh_task: asyncio.Task[None] | None = None
        self._refreshed_at = time.monotonic()

    def is_current(self, connection: AbstractConnection) -> bool:
        if (
            self._refresh_task is None
            and time.monotonic() - self._refreshed_at > _ASK_SENTINEL_SECONDS
        ):
            self._refresh_task = asyncio.create_task(self._refresh_primary())
        assert isinstance(connection, Connection)
        return bool(self._pool.owns_connection(connection))

    async def close(self) -> None:
        if self._refresh_task is not None:
            self._refresh_task.cancel()
        await self._pool.sentinel_manager.aclose()

    async def _refresh_primary(self) -> None:
        try:
            with contextlib.suppress(exceptions.RedisError, OSError):  # keep the last known primary
                await self._pool.get_master_address()  # type: ignore[no-untyped-call]
        finally:
            self._refresh_task, self._refreshed_at = None, time.monotonic()


def is_sentinel_url(url: str) -> bool:
    return url.lower().startswith(_SENTINEL_SCHEMES)


def server_at(url: str, **options: Any) -> Server:
    """Raises ValueError if the URL is not valid. `options` go to each connection."""
    if is_sentinel_url(url):
        return _monitored_server(url, _FIXED | options)
    pool_options: dict[str, Any] = {**parse_url(url), **_FIXED, **options}
    return Server(ConnectionPool(**pool_options))


def _monitored_server(url: str, options: dict[str, Any]) -> Server:
    """`url` is like `redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB?OPTIONS`."""
    scheme, _, rest = url.partition("://")
    authority, _, rest = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    path, _, query = rest.partition("?")
    name, _, database = path.partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not name or not all(place.hostname for place in places):
        raise ValueError("it must look like redis+sentinel://HOST:PORT,HOST:PORT/NAME")

    given: dict[str, Any] = dict(parse_url(f"redis://{login}@/{database}?{query}"))
    given["ssl"] = scheme.lower().startswith("rediss")
    for_sentinels = {
        "username": given.pop("sentinel_username", None),
        "password": given.pop("sentinel_password", None),
        **{key: value for key, value in given.items() if key.startswith("ssl")},
        **_FIXED,
        "socket_timeout": _SENTINEL_TIMEOUT_SECONDS,
        "socket_connect_timeout": _SENTINEL_TIMEOUT_SECONDS,
    }
    addresses = [(str(place.hostname), place.port or _SENTINEL_PORT) for place in places]
    sentinel = Sentinel(addresses, sentinel_kwargs=for_sentinels)
    pool = SentinelConnectionPool(unquote(name), sentinel, **given | options)  # type: ignore[no-untyped-call]
    return _MonitoredServer(pool)
