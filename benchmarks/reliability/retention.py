"""Memory and restart time over many small workflows, with a retention of 100 of them, on Linux.

`--keys` puts an idempotency key on each write. Redis then grows until the pool has 100,000 keys.
"""

import argparse
import asyncio
import http.client
import json
import time
import uuid
from typing import Any

from benchmarks.common.checks import Checks
from flowtime_service.store.link import Link
from flowtime_service.store.log import PoolLog, pool_key
from flowtime_service.store.replica import Replica
from tests.servers import ApiServer, RedisServer, wait_for

checks = Checks("reliability.retention")

POOL = "retention"
RETAINED = 100
ROUND = 20  # workflows submitted, a second apart, between two calls for assignments
TASKS = [
    {"id": "split", "runtime": 1},
    {"id": "work", "runtime": 4, "type": "work", "parents": ["split"]},
    {"id": "join", "runtime": 1, "parents": ["work"]},
]


class Orchestrator:
    """Plain `http.client`, which leaves most of the processor to the service."""

    def __init__(self, port: int, keys: bool) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._keys, self._now = keys, 0
        self._held: list[dict[str, Any]] = []
        # Under `queue` each call takes every ready task, so no backlog adds to the memory.
        self.send("PUT", "", {"clock": "manual", "dispatch": "queue", "retention": RETAINED})
        for speed in range(1, 7):
            self.send("PUT", f"/machines/m{speed}", {"speed": speed, "slots": 4})

    def send(self, method: str, path: str, body: object) -> Any:
        headers = {"Idempotency-Key": uuid.uuid4().hex} if self._keys else {}
        url = f"/v1/pools/{POOL}{path}?at={self._now}"
        self._connection.request(method, url, json.dumps(body).encode(), headers)
        response = self._connection.getresponse()
        reply = json.load(response)
        if response.status >= 300:
            raise RuntimeError(reply)
        return reply

    def run(self, workflows: int) -> None:
        for _ in range(workflows // ROUND):
            for _ in range(ROUND):
                self._now += 1
                self.send("POST", "/workflows", {"tasks": TASKS})
            events = [{"type": "finished", "assignment": one["id"]} for one in self._held]
            self._held = self.send("POST", "/assignments", {"events": events})["assignments"]


async def seconds_to_read_pool(redis_url: str) -> float:
    """Processor time: the part of a restart that depends on the data."""
    link, began = Link(redis_url), time.process_time()
    await Replica(PoolLog(link, POOL)).catch_up()
    await link.close()
    return time.process_time() - began


def measure(redis: RedisServer, api: ApiServer) -> tuple[float, float, float, float]:
    """Give Redis's and the API's megabytes, and the seconds to read the pool and to restart."""
    archived = pool_key(POOL, "by_end")
    wait_for(lambda: redis.client.zcard(archived) <= RETAINED + ROUND, "the archive to be pruned")
    redis_bytes = redis.client.info("memory")["used_memory"]
    reading = asyncio.run(seconds_to_read_pool(redis.url))
    began = time.perf_counter()
    with ApiServer(redis.url):  # another process, so that the first one's memory keeps its history
        restart = time.perf_counter() - began
    return redis_bytes / 1e6, api.memory() / 1e6, reading, restart


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workflows", type=int, default=100_000)
    parser.add_argument("--keys", action="store_true")
    options = checks.parse(parser)
    step = options.workflows // 5
    rows = []
    with RedisServer() as redis, ApiServer(redis.url) as api:
        orchestrator = Orchestrator(api.port, options.keys)
        print("workflows  Redis MB  API MB  pool read s  restart s")
        for done in range(step, options.workflows + 1, step):
            orchestrator.run(step)
            rows.append(measure(redis, api))
            print("{:9,} {:9.1f} {:7.1f} {:11.2f} {:10.1f}".format(done, *rows[-1]), flush=True)
    in_redis, in_api, *_ = zip(*rows, strict=True)
    checks.hold("most memory in Redis, MB", max(in_redis))
    checks.hold("growth of the API's memory, MB", in_api[-1] - in_api[0])
    checks.finish()


if __name__ == "__main__":
    main()
