"""How the API's time and memory grow with the work that it holds."""

import time
from statistics import median

import numpy as np

from benchmarks.speed import Line
from benchmarks.speed.round_trips import register
from flowtime_formats.workflows.native import write_workflow
from flowtime_simulator.generator.workflows import generate_workflow, generate_workflows
from tests.servers import ApiServer, RedisServer

POOL = "/v1/pools/default"
LIVE_TASKS = 100_000


def _seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _submit(api, *bodies):
    for body in bodies:
        api.http.post(f"{POOL}/workflows", content=body).raise_for_status()


def submitting():
    rng = np.random.default_rng(0)
    bodies = [write_workflow(generate_workflow("montage", size, rng)) for size in (1000, 10_000)]
    with RedisServer() as redis, ApiServer(redis.url) as api:
        turns = [[_seconds(_submit, api, body) for body in bodies] for _ in range(11)]
    small, large = map(median, zip(*turns, strict=True))
    yield Line(
        "Submitting 10,000 tasks",
        f"{large * 1e3:.0f} ms",
        f"{small * 1e3:.1f} ms for 1,000",
        f"{large / small:.1f} times",
        "submit",
        large / small,
    )


def memory_and_restart():
    workflows = generate_workflows(LIVE_TASKS // 100, np.random.default_rng(0), sizes=[100])
    bodies = [write_workflow(workflow) for workflow in workflows]
    with RedisServer() as redis, ApiServer(redis.url) as api:
        start_up = median(_restart(api) for _ in range(3))
        register(api, "6x4")
        idle = api.memory()
        submitting = _seconds(_submit, api, *bodies)
        while api.http.post(f"{POOL}/assignments").json()["assignments"]:
            pass
        each = (api.memory() - idle) / LIVE_TASKS
        restart = median(_restart(api) for _ in range(3))
        assert sum(api.http.get(POOL).json()["counts"]["tasks"].values()) == LIVE_TASKS
    yield Line(
        "The API's memory, idle",
        f"{idle / 1e6:.0f} MB",
        "",
        "",
        "restart: idle memory, MB",
        idle / 1e6,
    )
    yield Line(
        "More for each live task",
        f"{each:,.0f} bytes",
        "",
        "",
        "restart: bytes for a live task",
        each,
    )
    yield Line(
        "From SIGKILL to a first answer, with 100,000 live tasks",
        f"{restart:.1f} s",
        f"{submitting:.1f} s to submit them plus {start_up:.1f} s to start empty",
        f"{restart / (submitting + start_up):.2f} times",
        "restart",
        restart / (submitting + start_up),
    )


def _restart(api):
    api.kill()
    return _seconds(lambda: api.start().http.post(f"{POOL}/assignments").raise_for_status())
