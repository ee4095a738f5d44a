"""How long a workflow at the size limit keeps another pool's call waiting."""

import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common.processes import processor_seconds
from benchmarks.speed import Line
from benchmarks.speed.round_trips import register
from flowtime_core.limits import MAX_EDGES, MAX_TASKS
from tests.servers import ApiServer, RedisServer

POOL = "/v1/pools/default"


def _largest_workflow():
    """Layers of 1,000 tasks, each with ten parents in the layer above."""
    draw, each = random.Random(0), MAX_EDGES // MAX_TASKS

    def task(number):
        above = range(number // 1000 * 1000 - 1000, number // 1000 * 1000)
        parents = [f"t{parent}" for parent in draw.sample(above, each) if parent >= 0]
        return {"id": f"t{number}", "runtime": draw.uniform(1, 100), "parents": parents}

    return json.dumps({"id": "big", "tasks": list(map(task, range(MAX_TASKS)))}).encode()


def send(api, method, path, body=None):
    """The reply is read in pieces, so that this process keeps its own calls punctual."""
    connection = http.client.HTTPConnection("127.0.0.1", api.port, timeout=600)
    connection.request(method, path, body, {"Idempotency-Key": str(time.time_ns())})
    response = connection.getresponse()
    assert response.status < 300, response.read()
    while response.read(2**16):
        pass
    connection.close()


def longest_wait(api, work, *arguments):
    """Of another pool's writes, during `work` and what it leaves behind, such as a checkpoint.

    Also the most processor time that the API used during one, which a busy machine changes less.
    """
    longest, busiest, until = 0.0, 0.0, None
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work, *arguments)
        while until is None or time.perf_counter() < until:
            began, used = time.perf_counter(), processor_seconds(api)
            send(api, "POST", "/v1/pools/other/assignments")
            longest = max(longest, time.perf_counter() - began)
            busiest = max(busiest, processor_seconds(api) - used)
            time.sleep(0.005)
            if until is None and running.done():
                until = time.perf_counter() + 2
        running.result()
    return longest, busiest


def beside_the_largest_workflow():
    file, big = _largest_workflow(), f"{POOL}/workflows/big"
    again = (f"{POOL}/workflows", file.replace(b'"big"', b'"next"'))
    steps = {
        "submitting": ("POST", f"{POOL}/workflows", file),
        "submitting again": ("POST", f"{POOL}/workflows", file),
        "assigning": ("POST", f"{POOL}/assignments"),
        "fetching": ("GET", big),
        "its graph": ("GET", f"{POOL}/graph"),
        "cancelling": ("DELETE", big),
        "fetching it ended": ("GET", big),
    }
    with RedisServer() as redis, ApiServer(redis.url) as api:
        register(api, "6x4")
        api.http.put("/v1/pools/other").raise_for_status()
        alone = longest_wait(api, time.sleep, 1)
        waits = {name: longest_wait(api, send, api, *step) for name, step in steps.items()}
        with ApiServer(redis.url) as second:
            waits["following another process"] = longest_wait(
                second, lambda: (send(api, "POST", *again), send(second, "GET", POOL))
            )
    for name, (seconds, busy) in waits.items():
        yield Line(
            f"Another pool's longest wait, beside the largest workflow: {name}",
            f"{seconds * 1e3:.0f} ms; the API computed for up to {busy * 1e3:.0f} ms",
            f"{alone[0] * 1e3:.0f} ms alone",
            "",
            "neighbours: longest wait, ms",
            seconds * 1e3,
        )
