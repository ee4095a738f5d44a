"""Stores a pool's models and its trainer's state in one Redis hash, deleted with the pool.

Its fields are `catalogue`, `weights:VERSION`, `state`, and the lease: `trainer` and `until`.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import DecodeError, msgpack

from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.catalogue import Catalogue
from flowtime_service.store.formats import seal, unseal
from flowtime_service.store.link import Argument, Link
from flowtime_service.store.log import pool_key
from flowtime_service.store.lua import Script

_NAMES = "local head, models = unpack(KEYS)\n"

_READ = Script(
    _NAMES + "return {redis.call('HGET', head, 'epoch') or '', "
    "redis.call('HGET', models, 'catalogue') or ''}",
    "no-writes",
)

# ARGV: the epoch and the catalogue that the caller saw, its token if it is a trainer, the number of
# fields to delete, their names, then the names and values of the fields to set.
_WRITE = Script(
    _NAMES
    + """
local at = redis.call('HMGET', models, 'catalogue', 'trainer')
if redis.call('HGET', head, 'epoch') ~= ARGV[1] or (at[1] or '') ~= ARGV[2] then return 0 end
if ARGV[3] ~= '' and ARGV[3] ~= at[2] then return 0 end
local last_deleted = 4 + ARGV[4]
for i = 5, last_deleted do redis.call('HDEL', models, ARGV[i]) end
redis.call('HSET', models, unpack(ARGV, last_deleted + 1))
return 1
"""
)

# ARGV: a trainer's token, and the seconds for which it wants the pool. The lease is written only
# when half of it has passed, to spare the append-only file.
_CLAIM = Script(
    _NAMES
    + """
local number = redis.call('HGET', head, 'number')
if not number then return false end
local at, now = redis.call('HMGET', models, 'trainer', 'until'), redis.call('TIME')[1]
local held, left = at[1] == ARGV[1], (at[2] or 0) - now
if not held and left > 0 then return false end
if left < ARGV[2] / 2 then
    redis.call('HSET', models, 'trainer', ARGV[1], 'until', now + ARGV[2])
end
return {tonumber(number), held and 1 or 0}
""",
    "allow-oom",
)

# ARGV: as for a claim. It only extends a lease that the caller has, so the next claim still shows
# whether another trainer had the pool in between.
_RENEW = Script(
    _NAMES
    + """
local at, now = redis.call('HMGET', models, 'trainer', 'until'), redis.call('TIME')[1]
if at[1] == ARGV[1] and at[2] - now < ARGV[2] / 2 then
    redis.call('HSET', models, 'until', now + ARGV[2])
end
""",
    "allow-oom",
)

_RELEASE = Script(
    _NAMES + "if redis.call('HGET', models, 'trainer') == ARGV[1] then "
    "redis.call('HDEL', models, 'trainer', 'until') end",
    "allow-oom",
)


class CatalogueSnapshot(NamedTuple):
    """The catalogue as it was read. A write based on it fails if it has changed since."""

    epoch: bytes = b""  # empty where there is no pool
    stored: bytes = b""
    catalogue: Catalogue = Catalogue()


class Claim(NamedTuple):
    last_commit: int
    held_before: bool  # no other trainer has had the pool since this one's last claim


class ModelStore:
    """With a `trainer` token, writes succeed only while that trainer holds the lease."""

    def __init__(self, link: Link, pool: str, trainer: bytes = b"") -> None:
        self._link = link
        self._pool = pool
        self._trainer = trainer
        self._key = pool_key(pool, "models")
        self._keys = (pool_key(pool, "head"), self._key)

    async def read(self) -> CatalogueSnapshot:
        epoch, stored = await self._link.run(_READ, self._keys)
        if not stored:
            return CatalogueSnapshot(epoch)
        try:
            return CatalogueSnapshot(epoch, stored, msgpack.decode(unseal(stored), type=Catalogue))
        except DecodeError as error:
            raise UnreadableDataError(
                f"the list of pool {self._pool!r}'s models is damaged: {error}"
            ) from None

    async def weights(self, version: str) -> bytes | None:
        return await self._field(f"weights:{version}")

    async def state(self) -> bytes | None:
        return await self._field("state")

    async def write(
        self,
        seen: CatalogueSnapshot,
        catalogue: Catalogue | None = None,
        *,
        weights: bytes | None = None,
        state: bytes | None = None,
    ) -> bool:
        """Write atomically. `weights` belong to the catalogue's latest version."""
        fields, deleted = {"state": state}, []
        if catalogue is not None:
            fields["catalogue"] = msgpack.encode(catalogue)
            deleted = [old.name for old in seen.catalogue.versions if not catalogue.has(old.name)]
            if weights is not None:
                fields[f"weights:{catalogue.versions[-1].name}"] = weights
        arguments: list[Argument] = [seen.epoch, seen.stored, self._trainer, len(deleted)]
        arguments += (f"weights:{name}" for name in deleted)
        for name, value in fields.items():
            if value is not None:
                arguments += (name, seal(value))
        return bool(await self._link.run(_WRITE, self._keys, *arguments, replicated=True))

    async def change(
        self, changed: Callable[[Catalogue], Catalogue], weights: bytes | None = None
    ) -> None:
        """Apply `changed`, retrying on conflicts. Does nothing if the pool does not exist."""
        while (seen := await self.read()).epoch:
            if await self.write(seen, changed(seen.catalogue), weights=weights):
                return

    async def claim(self, seconds: int) -> Claim | None:
        """Take or renew the trainer's lease. None if another holds it, or there is no pool."""
        reply = await self._link.run(_CLAIM, self._keys, self._trainer, seconds)
        return None if reply is None else Claim(reply[0], bool(reply[1]))

    async def renew(self, seconds: int) -> None:
        await self._link.run(_RENEW, self._keys, self._trainer, seconds)

    async def release(self) -> None:
        await self._link.run(_RELEASE, self._keys, self._trainer)

    async def _field(self, name: str) -> bytes | None:
        stored = await self._link.call("HGET", self._key, name)
        return None if stored is None else unseal(stored)
