"""Sends each command to Redis at most once, and turns redis-py's errors into Flowtime's."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from redis import exceptions
from redis.asyncio.connection import AbstractConnection, DefaultParser

from flowtime_core.errors import FlowtimeError, InvalidInputError
from flowtime_service.store.connections import is_sentinel_url, server_at
from flowtime_service.store.lua import Script

Argument = bytes | str | int | float
Command = Sequence[Argument]

SILENCE_SECONDS = 5.0
_REPLICA_SECONDS = 2.0
_PIECE_BYTES = 256 * 2**10
# We cannot see the kernel send what it has buffered, so a long command's timeout grows by a second
# for each piece, up to this many.
_MOST_BUFFERED_PIECES = 32
_TRUSTED_IDLE_SECONDS = 0.02  # a connection that was idle for longer is checked before use
_MAX_IDLE_CONNECTIONS = 32

_deadline: ContextVar[asyncio.Timeout] = ContextVar("deadline")


class UnavailableError(FlowtimeError):
    """Redis gave no answer, or refused. Whether a write took effect is unknown."""

    code = "unavailable"


class RedisFullError(UnavailableError):
    """Redis is at `maxmemory`, and wrote nothing."""


# WAIT waits only for its own connection's writes. This dummy write makes it cover every earlier
# write too, since Redis replicates in order.
_FENCE = (
    "EVAL",
    "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], '')",
    1,
    "flowtime:fence",
)


class _Parser(DefaultParser):  # type: ignore[valid-type,misc]
    """Extends the timeout while a reply's bytes keep arriving."""

    async def read_from_socket(self) -> None:
        await super().read_from_socket()
        deadline, later = _deadline.get(), asyncio.get_running_loop().time() + SILENCE_SECONDS
        if later - (deadline.when() or later) > SILENCE_SECONDS / 10 and not deadline.expired():
            deadline.reschedule(later)


class Link:
    """Sends commands over redis-py's connections, and returns the raw RESP2 replies.

    It does not use redis-py's client, whose retries could send an append twice. That client also
    takes several times as long as a bare connection.
    """

    def __init__(self, url: str, replicas: int | None = None) -> None:
        try:
            self._server = server_at(url, parser_class=_Parser)
            self._idle = [(self._server.connection(), 0.0)]
        except (ValueError, TypeError, exceptions.RedisError) as error:
            raise InvalidInputError(f"the Redis URL cannot be used: {error}") from None
        # Sentinel may promote a replica at any moment, so a write is not safe until one has it.
        self.replicas = int(is_sentinel_url(url)) if replicas is None else replicas
        self.unsuitable: str | None = None  # why the server must not be trusted with writes
        self.failures = 0  # commands that got no proper answer

    async def call(self, *command: Argument) -> Any:
        try:
            return await self._exchange(command)
        except (exceptions.RedisError, OSError) as error:
            raise self._unavailable(error) from error

    async def call_if_allowed(self, *command: Argument) -> Any:
        """Like `call`, but return None if Redis refuses, as hosted servers do for CONFIG."""
        try:
            return await self._exchange(command)
        except exceptions.ResponseError:
            return None
        except (exceptions.RedisError, OSError) as error:
            raise self._unavailable(error) from error

    async def run(
        self, script: Script, keys: Sequence[bytes], *arguments: Argument, replicated: bool = False
    ) -> Any:
        """If `replicated`, return only once the replicas have all that the script wrote or read."""
        if replicated:
            self.require_suitable()
        rest, replicas = (len(keys), *keys, *arguments), self.replicas if replicated else 0
        try:
            try:
                return await self._exchange((b"EVALSHA", script.sha, *rest), replicas)
            except exceptions.NoScriptError:
                return await self._exchange((b"EVAL", script.source, *rest), replicas)
        except (exceptions.RedisError, OSError) as error:
            raise self._unavailable(error) from error

    def require_suitable(self) -> None:
        if self.unsuitable:
            self.failures += 1  # so that it counts as an outage, for which no machine is blamed
            raise UnavailableError(self.unsuitable, code="unsuitable_redis")

    async def close(self) -> None:
        while self._idle:
            await _disconnect(self._idle.pop()[0])
        await self._server.close()

    async def _exchange(self, command: Command, replicas: int = 0) -> Any:
        connection, last_used = self._idle.pop() if self._idle else (self._server.connection(), 0.0)
        deadline = asyncio.timeout(SILENCE_SECONDS)
        token = _deadline.set(deadline)
        try:
            async with deadline:
                if not self._server.is_current(connection):
                    await _disconnect(connection)
                elif time.monotonic() - last_used > _TRUSTED_IDLE_SECONDS:
                    await _disconnect_if_closed(connection)
                if not connection.is_connected:
                    # Sending would connect too, but without asking Sentinel.
                    await connection.connect()  # type: ignore[no-untyped-call]
                reply = await _send_and_read(connection, command, replicas)
        except BaseException:
            await _disconnect(connection)
            raise
        finally:
            _deadline.reset(token)  # It refers to the task, so it would keep that in a cycle.
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append((connection, time.monotonic()))
        else:
            await _disconnect(connection)
        return reply

    def _unavailable(self, error: Exception) -> UnavailableError:
        if isinstance(error, exceptions.OutOfMemoryError):
            return RedisFullError(
                "Redis has reached its maxmemory, so it takes no new work. Finish or cancel "
                "workflows, shorten a pool's `retention`, or give Redis more memory"
            )
        self.failures += 1
        cause = str(error) or f"no reply in {SILENCE_SECONDS:g} seconds"
        if isinstance(error, exceptions.ConnectionError) and cause.startswith("No master found"):
            cause = f"no Sentinel names a primary that is up ({cause.partition(' : ')[0]})"
        return UnavailableError(f"Redis is not available: {cause}")


async def _send_and_read(connection: AbstractConnection, command: Command, replicas: int) -> Any:
    packed = connection.pack_command(*command)
    size = sum(map(len, packed))
    buffered = min(size // _PIECE_BYTES, _MOST_BUFFERED_PIECES)
    if replicas:
        milliseconds = round(1000 * (_REPLICA_SECONDS + buffered))
        packed = [*packed, *connection.pack_commands([_FENCE, ("WAIT", replicas, milliseconds)])]
    if not buffered:
        await connection.send_packed_command(packed, check_health=False)
    else:
        for piece in _pieces(packed):
            _extend_timeout(SILENCE_SECONDS + buffered)
            await connection.send_packed_command([piece], check_health=False)
    reply = await connection.read_response(disable_decoding=True)
    if replicas:
        _extend_timeout(SILENCE_SECONDS + buffered)
        await connection.read_response(disable_decoding=True)
        if (count := await connection.read_response()) < replicas:
            raise exceptions.RedisError(f"{count} replicas confirmed, and {replicas} must")
    return reply


def _pieces(parts: Sequence[bytes]) -> Iterator[bytes]:
    for part in parts:
        for start in range(0, len(part), _PIECE_BYTES):
            yield part[start : start + _PIECE_BYTES]


def _extend_timeout(seconds: float) -> None:
    if not (deadline := _deadline.get()).expired():
        deadline.reschedule(asyncio.get_running_loop().time() + seconds)


async def _disconnect_if_closed(connection: AbstractConnection) -> None:
    """Drop a connection that the server has closed, before a command is sent on it."""
    try:
        if not connection.is_connected or not await connection.can_read():
            return
    except (exceptions.RedisError, OSError):
        pass
    await _disconnect(connection)


async def _disconnect(connection: AbstractConnection) -> None:
    with contextlib.suppress(exceptions.RedisError, OSError):
        await connection.disconnect(nowait=True)
