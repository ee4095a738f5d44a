"""Checks that a Redis server is usable, and configured to keep acknowledged writes."""

import logging

from redis.exceptions import NoPermissionError

from flowtime_core.errors import FlowtimeError
from flowtime_service.store.link import Link, RedisFullError, UnavailableError
from flowtime_service.store.lua import COMMANDS, Script, missing_rights

log = logging.getLogger(__name__)

_WANTED = {
    "appendonly": ("yes", "a restart of Redis loses what came after its last snapshot"),
    "appendfsync": ("always", "a crash of Redis's machine can lose acknowledged writes"),
}

_ANY_KEY = (b"flowtime:pools",)
# It writes nothing, but is not declared so. Redis refuses it whenever it would refuse a write.
_AS_IF_WRITING = Script("return 1")


class UnsuitableRedisError(FlowtimeError):
    code = "unsuitable_redis"


async def has_free_memory(link: Link) -> bool:
    """Raises if Redis takes no writes at all: it is away, a replica, short of them, or evicts.

    The service asks every few seconds, and so notices a new setting or a primary that has another.
    """
    was_suitable = not link.unsuitable
    await _check_eviction(link)
    if link.unsuitable and was_suitable:
        log.error(f"{link.unsuitable}. Writes are refused until then")
    link.require_suitable()
    try:
        await link.run(_AS_IF_WRITING, _ANY_KEY)
        free = True
    except RedisFullError:
        free = False
    if link.replicas and (count := await link.call("WAIT", link.replicas, 100)) < link.replicas:
        raise UnavailableError(f"Redis has {count} replicas in step, and needs {link.replicas}")
    return free


async def refuse_eviction(link: Link) -> None:
    await _check_eviction(link)
    if link.unsuitable:
        raise UnsuitableRedisError(link.unsuitable)


async def _check_eviction(link: Link) -> None:
    """Stop the link's writes while Redis may evict keys. Hosted servers hide CONFIG, not INFO."""
    policy = (await _info(link, "memory")).get("maxmemory_policy", "noeviction")
    link.unsuitable = None
    if policy != "noeviction":
        link.unsuitable = (
            f"Redis has maxmemory-policy {policy}, so it deletes data when its memory is full. "
            "Set maxmemory-policy to noeviction"
        )


async def _info(link: Link, section: str) -> dict[str, str]:
    text = (await link.call_if_allowed("INFO", section) or b"").decode(errors="replace")
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


async def _check_rights(link: Link) -> None:
    needed = [*COMMANDS, "WAIT"] if link.replicas else COMMANDS
    try:
        names = await link.run(missing_rights(needed), _ANY_KEY)
    except UnavailableError as error:
        if not isinstance(error.__cause__, NoPermissionError):
            raise
        raise UnsuitableRedisError(f"Redis's user lacks a right: {error.__cause__}") from None
    if names:
        rights = " ".join(f"+{name.decode().lower()}" for name in names)
        raise UnsuitableRedisError(f"Redis's user lacks rights that Flowtime needs: {rights}")


async def durability_warnings(link: Link) -> list[str]:
    """Each way in which this server could lose data. Raises if it cannot be used at all."""
    facts = await _info(link, "server")
    version = facts.get("redis_version", "7")
    if int(version.split(".")[0]) < 7:
        raise UnsuitableRedisError(f"Redis is version {version}, and Flowtime needs 7 or later")
    if "cluster" in (facts.get("redis_mode"), facts.get("server_mode")):
        raise UnsuitableRedisError("Redis is in cluster mode, and Flowtime needs a single server")

    await _check_rights(link)
    await refuse_eviction(link)

    reply = await link.call_if_allowed("CONFIG", "GET", *_WANTED)
    if not reply:
        wanted = ", ".join(f"{name} {value}" for name, (value, _) in _WANTED.items())
        return [f"Redis does not show its settings. Check for {wanted} and noeviction"]
    words = [word.decode() for word in reply]
    found = dict(zip(words[::2], words[1::2], strict=True))
    return [
        f"Redis has {name} {found.get(name)}: {risk}. Set it to {value}"
        for name, (value, risk) in _WANTED.items()
        if found.get(name) != value
    ]
