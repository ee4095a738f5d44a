"""One pool's data in Redis, as opaque bytes."""

import os
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import msgpack

from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.store import scripts
from flowtime_service.store.formats import seal, unseal
from flowtime_service.store.link import Argument, Link

REPLY_SECONDS = 24 * 3600
MAX_REPLIES = 100_000
# Short replies are limited only in number. Longer ones are limited in total bytes too.
SHORT_REPLY_BYTES = 2**10
MAX_LONG_REPLY_BYTES = 128 * 2**20
MAX_IDLE_REPLY_BYTES = 16 * 2**20  # of requests that changed nothing
DROPPED_REPLY = msgpack.encode((b"", 0, b""))  # no request has this fingerprint

# This set has a member "NAME EPOCH" for each pool. It is in another cluster slot, so the scripts
# cannot update it. A member is added before its pool is created, and removed after the pool is
# deleted. The epoch keeps a late removal from hiding a new pool of the same name.
_POOLS = "flowtime:pools"
_ENTRIES_AT_ONCE = 500
_BYTES_AT_ONCE = 2**20
_PRUNED_AT_ONCE = 500


class Position(NamedTuple):
    """Identifies a commit. A failover can reuse its number, but never its random id."""

    epoch: bytes = b""  # new with each creation of the pool; empty where there is no pool
    number: int = 0
    commit: bytes = b""


class Entry(NamedTuple):
    position: Position
    events: bytes


class Ended(NamedTuple):
    """An ended workflow, encoded for the archive."""

    key: str
    id: str
    number: int
    ended_at: float
    summary: bytes
    record: bytes


class Lease(NamedTuple):
    token: bytes
    milliseconds: int


class Accepted(NamedTuple):
    position: Position
    checkpoint_number: int


class Refused(NamedTuple):
    """Nothing was written: a key already has a reply, or another process wrote first."""

    repeats: dict[bytes, bytes]


def random_id() -> bytes:
    return os.urandom(8).hex().encode()


def pool_key(pool: str, name: str) -> bytes:
    """A pool's key in Redis. The braces keep all of its keys in one cluster slot."""
    return f"flowtime:{{{pool}}}:{name}".encode()


async def pool_names(link: Link) -> list[str]:
    """The sorted names. After a crash they may include a pool that does not exist."""
    return sorted({member.split()[0].decode() for member in await link.call("SMEMBERS", _POOLS)})


class PoolLog:
    def __init__(self, link: Link, pool: str) -> None:
        self.pool = pool
        self._link = link
        self._key = {name: pool_key(pool, name) for name in scripts.KEY_NAMES}
        self._keys = tuple(self._key.values())

    async def append(
        self,
        after: Position,
        events: bytes | None,
        replies: Mapping[bytes, bytes | None],
        ended: Sequence[Ended] = (),
        token: bytes = b"",
        *,
        idle_keys: Container[bytes] = (),
        new_work: bool = False,
        reopened: Sequence[tuple[str, str]] = (),
    ) -> Accepted | Refused:
        """Commit atomically, if `after` is still the last commit and no key has a reply.

        With no events, it makes that check and stores only the replies. A reply of None is not
        stored. `idle_keys` are those of requests that changed nothing. A full Redis refuses
        `new_work`, and nothing else. `reopened` are keys and ids that leave the archive.
        """
        position = after
        if events is not None:
            position = Position(after.epoch or random_id(), after.number + 1, random_id())
            if not after.epoch:
                await self._link.call("SADD", _POOLS, self._member(position))
        commit = b"" if events is None else position.commit
        arguments = _compare_arguments(after, token, commit, replies, idle_keys)
        arguments += (MAX_REPLIES, MAX_LONG_REPLY_BYTES, MAX_IDLE_REPLY_BYTES, seal(DROPPED_REPLY))
        arguments += (position.epoch, b"" if events is None else seal(events))
        for key, id in reopened:
            arguments += (key, id, 0, 0, b"", b"")
        for workflow in ended:
            arguments += (*workflow[:4], seal(workflow.summary), seal(workflow.record))
        script = scripts.APPEND_NEW_WORK if new_work else scripts.APPEND
        reply = await self._link.run(script, self._keys, *arguments, replicated=True)
        outcome = _outcome(reply, position)
        if isinstance(outcome, Refused) and position.epoch != after.epoch:
            await self._link.call("SREM", _POOLS, self._member(position))
        return outcome

    async def drop(
        self, after: Position, replies: Mapping[bytes, bytes | None], token: bytes = b""
    ) -> Accepted | Refused:
        """Delete the pool, on the same conditions as an append."""
        arguments = [*_compare_arguments(after, token, b"drop", replies), REPLY_SECONDS]
        reply = await self._link.run(scripts.DROP, self._keys, *arguments, replicated=True)
        outcome = _outcome(reply, Position())
        if isinstance(outcome, Accepted):
            await self._link.call("SREM", _POOLS, self._member(after))
        return outcome

    async def head(self) -> Position:
        """The last commit, whether or not it can be read."""
        epoch, commit = await self._link.call("HMGET", self._key["head"], "epoch", "commit")
        return Position(epoch or b"", 0, commit or b"")

    async def read(
        self, after: Position, lease: Lease | None = None
    ) -> tuple[Position, list[Entry]] | None:
        """The last commit and the entries past `after`; None if another has the lease.

        If there are no entries although `after` is behind, the stream was trimmed, rewound or
        replaced, and the reader must load the checkpoint.
        """
        script = scripts.LEASE_AND_READ if lease else scripts.READ
        arguments: list[Argument] = [after.epoch, after.number, _ENTRIES_AT_ONCE, _BYTES_AT_ONCE]
        if lease is not None:
            arguments += (lease.token, lease.milliseconds)
        reply = await self._link.run(script, self._keys, *arguments)
        if reply is None:
            return None
        entries = []
        for _, fields in reply[3]:
            if len(fields) != 6:
                raise UnreadableDataError(f"commit {after.number + 1} is damaged")
            parent, commit, events = fields[1::2]
            if parent != after.commit:
                break
            after = Position(after.epoch, after.number + 1, commit)
            entries.append(Entry(after, unseal(events)))
        return Position(*reply[:3]), entries

    async def has_commit_after(self, after: Position, seconds: float) -> bool:
        """Wait up to `seconds` for a commit, or return at once if Redis refuses XREAD.

        It may miss the commits of a pool that was deleted and created again.
        """
        wait = ("COUNT", 1, "BLOCK", round(1000 * seconds))
        stream = (self._key["stream"], f"{after.number}-0")
        return bool(await self._link.call_if_allowed("XREAD", *wait, "STREAMS", *stream))

    async def checkpoint(self) -> tuple[Position, bytes] | None:
        fields = ("epoch", "number", "commit", "state")
        epoch, number, commit, state = await self._link.call(
            "HMGET", self._key["checkpoint"], *fields
        )
        return None if state is None else (Position(epoch, int(number), commit), unseal(state))

    async def save_checkpoint(self, position: Position, state: bytes) -> bool:
        """Save the checkpoint, unless a newer one exists or the commit has left the stream."""
        return bool(await self._link.run(scripts.CHECKPOINT, self._keys, *position, seal(state)))

    async def records_by_id(self, ids: Sequence[str]) -> list[bytes | None]:
        stored = await self._link.run(scripts.RECORDS_BY_ID, self._keys, *ids)
        return [None if record is None else unseal(record) for record in stored]

    async def records_by_key(self, keys: Sequence[str]) -> list[bytes | None]:
        fields = (f"record:{key}" for key in keys)
        stored = await self._link.call("HMGET", self._key["archive"], *fields)
        return [None if record is None else unseal(record) for record in stored]

    async def summaries(self, after_number: int, count: int) -> list[bytes]:
        """Summaries of ended workflows, in order of submission."""
        stored = await self._link.run(scripts.SUMMARIES, self._keys, after_number, count)
        return [unseal(summary) for summary in stored]

    async def last_summaries(self, count: int) -> dict[str, bytes]:
        """Summaries of the workflows that ended last, by key, the latest first."""
        members = await self._link.call("ZRANGE", self._key["by_end"], 0, count - 1, "REV")
        keys = [member.split()[0].decode() for member in members]
        fields = [f"summary:{key}" for key in keys]
        stored = await self._link.call("HMGET", self._key["archive"], *fields) if keys else []
        return {key: unseal(one) for key, one in zip(keys, stored, strict=True) if one is not None}

    async def prune(self, epoch: bytes, expiry: float, grace: int = 0) -> None:
        """Delete workflows that ended before `expiry`, and replies `grace` seconds past theirs."""
        arguments = (epoch, expiry, REPLY_SECONDS + grace, _PRUNED_AT_ONCE)
        while await self._link.run(scripts.PRUNE, self._keys, *arguments) == _PRUNED_AT_ONCE:
            pass

    def _member(self, position: Position) -> bytes:
        return self.pool.encode() + b" " + position.epoch


def _compare_arguments(
    after: Position,
    token: bytes,
    commit: bytes,
    replies: Mapping[bytes, bytes | None],
    idle_keys: Container[bytes] = (),
) -> list[Argument]:
    arguments: list[Argument] = [after.epoch, after.commit, token, commit, len(replies)]
    for key, reply in replies.items():
        stored = b"" if reply is None else seal(reply)
        counted_as = b"idle" if key in idle_keys else b"long"
        arguments += (key, stored, counted_as if len(stored) > SHORT_REPLY_BYTES else b"")
    return arguments


def _outcome(reply: list[Any], position: Position) -> Accepted | Refused:
    if reply[0] == b"ok":
        return Accepted(position, reply[1])
    repeats = reply[1] if reply[0] == b"repeat" else ()
    return Refused({key: unseal(first) for key, first in repeats})
