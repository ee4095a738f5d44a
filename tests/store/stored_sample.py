"""A small pool's keys, as a release wrote them.

A new format gets a new file, from `python -m tests.store.stored_sample`. The old ones stay.
"""

import asyncio
import json
from pathlib import Path

from flowtime_service.store.formats import VERSION
from tests.servers import RedisServer
from tests.store.in_process import Api

FOLDER = Path(__file__).parent
POOL = "sample"
TASKS = [{"id": "a", "runtime": 8, "type": "fit"}, {"id": "b", "type": "fit", "parents": ["a"]}]


def restore(redis, path):
    for command in json.loads(path.read_text()):
        redis.execute_command(*(word.encode("latin-1") for word in command))


async def _fill(api):
    await api.ok("PUT", "", {"clock": "manual", "policy": "heft"})
    await api.ok("PUT", "/machines/m", {"speed": 2, "labels": {"gpu": "yes"}})
    await api.ok("POST", "/workflows", {"id": "ended", "tasks": TASKS[:1]})
    (first,) = (await api.ok("POST", "/assignments"))["assignments"]
    await api.ok("POST", "/workflows", {"id": "live", "tasks": TASKS}, key="submit", at=1)
    finished = [{"type": "finished", "assignment": first["id"]}]
    await api.ok("POST", "/assignments", {"events": finished}, at=5)
    await api.store.close()


def _commands(redis, key):
    match redis.type(key):
        case b"hash":
            return [["HSET", key, *pair] for pair in redis.hgetall(key).items()]
        case b"list":
            return [["RPUSH", key, *redis.lrange(key, 0, -1)]]
        case b"set":
            return [["SADD", key, *redis.smembers(key)]]
        case b"zset":
            return [["ZADD", key, s, m] for m, s in redis.zrange(key, 0, -1, withscores=True)]
    entries = redis.xrange(key)
    return [["XADD", key, id, *(w for pair in e.items() for w in pair)] for id, e in entries]


def _text(word):
    return word.decode("latin-1") if isinstance(word, bytes) else str(word)


if __name__ == "__main__":
    with RedisServer() as server:
        asyncio.run(_fill(Api(server.url, POOL, checkpoint_every=4)))
        found = [c for key in sorted(server.client.keys()) for c in _commands(server.client, key)]
    lines = ",\n".join(json.dumps([_text(word) for word in command]) for command in found)
    (FOLDER / f"format-{VERSION}.json").write_text(f"[\n{lines}\n]\n")
