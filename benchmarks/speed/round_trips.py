"""Report-and-assign over HTTP, on a Redis with `appendfsync always`, against an empty route.

The pool has its default settings, and every call has an idempotency key.
"""

import sys
import time
from statistics import median

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.speed import Line
from benchmarks.speed.load import EmptyCalls, Orchestration, run_load
from flowtime_formats.fleets import read_fleet
from tests.servers import ApiServer, RedisServer, free_port
from tests.shared_data import ROOT

TURNS = 5


class _EmptyServer(ApiServer):
    def command(self):
        return [sys.executable, str(ROOT / "benchmarks/speed/empty_route.py"), str(self.port)]


def register(api, fleet):
    for machine in read_fleet(fleet):
        url = f"/v1/pools/default/machines/{machine.id}"
        api.http.put(url, json={"speed": machine.speed}).raise_for_status()


def throughput():
    with RedisServer() as redis, ApiServer(redis.url) as api, _EmptyServer() as empty:
        register(api, "6x4")
        sides = (api.port, Orchestration("default")), (empty.port, EmptyCalls())
        turns = [[len(run_load(*side, 16, 1)) for side in sides] for _ in range(3 * TURNS)]
    ours, theirs = map(median, zip(*turns, strict=True))
    yield Line(
        "Report-and-assign, 16 connections",
        f"{ours:,.0f} a second",
        f"{theirs:,.0f} for an empty route",
        f"{ours / theirs:.0%}",
        "throughput",
        ours / theirs,
    )


def latency():
    port, ours, theirs, writes = free_port(), [], [], []
    with (
        RedisServer() as redis,
        ApiServer(redis.url, worker=True, metrics_port=port) as api,
        _EmptyServer() as empty,
    ):
        register(api, "6x4")
        calls = Orchestration("default")
        for _ in range(100):
            if not _updates(port):
                run_load(api.port, calls, 1, 2)
        before = _updates(port), _checkpoint(redis)
        for _ in range(TURNS):
            ours += run_load(api.port, calls, 1, 4)
            theirs += run_load(empty.port, EmptyCalls(), 1, 1)
            writes += (_bare_write(redis) for _ in range(1000))
        assert _updates(port) > before[0], "the worker was not training"
        assert _checkpoint(redis) != before[1], "no checkpoint was written"
    middle, tail, baseline = median(ours), np.percentile(ours, 99), median(theirs)
    yield Line(
        "The same on one connection, with the worker training: median",
        f"{middle * 1e6:,.0f} µs",
        f"{baseline * 1e6:.0f} µs for an empty route",
        f"{middle / baseline:.1f} times",
        "latency: median",
        middle / baseline,
    )
    yield Line(
        "Its 99th percentile",
        f"{tail * 1e6:,.0f} µs",
        f"its median; a bare Redis write's is {np.percentile(writes, 99) * 1e6:,.0f} µs",
        f"{tail / middle:.1f} times",
        "latency: 99th percentile",
        tail / middle,
    )


def _bare_write(redis):
    """The disk's own tail, at about the pace of the requests."""
    busy_until = time.perf_counter() + 0.0008
    while (began := time.perf_counter()) < busy_until:
        pass
    redis.client.set("bare", bytes(300))
    return time.perf_counter() - began


def _checkpoint(redis):
    return redis.client.hget("flowtime:{default}:checkpoint", "number")


def _updates(metrics_port):
    try:
        text = httpx.get(f"http://127.0.0.1:{metrics_port}", trust_env=False, timeout=60).text
    except httpx.ConnectError:
        return 0
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return sum(sample.value for sample in samples if sample.name == "flowtime_worker_updates_total")
