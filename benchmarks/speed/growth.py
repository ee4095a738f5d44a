"""Calls whose cost could follow a pool's backlog or history, at one size and at ten times that.

Each case fills a pool, and gives the step that is timed. Another pool is called all the while.
"""

import asyncio
import contextlib
import http.client
import json
import selectors
import time
from itertools import count
from statistics import median

from benchmarks.speed import Line
from benchmarks.speed.neighbours import longest_wait, send
from flowtime_core.commands.assigning import Request
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_planner.policy import RULES
from flowtime_service.store.link import Link
from flowtime_service.store.locked_pool import Reply, Write
from flowtime_service.store.pools import Store
from tests.servers import ApiServer, RedisServer, wait_for

POOL = "/v1/pools/default"
CAPACITY = {"cpu": 16, "memory": "64Gi"}

_LOOPS = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: loops}
spec:
  entrypoint: outer
  templates:
  - {name: outer, steps: [[{name: a, template: inner, withSequence: {count: "%d"}}]]}
  - {name: inner, steps: [[{name: b, template: work, withSequence: {count: "1000"}}]]}
  - {name: work, container: {image: busybox}}
"""


def _fill(api, commands):
    """Run commands on the pool as another API process would, but with no request for each."""

    async def decide(locked):
        commands(locked.begin())
        return Reply(200, b"")

    async def write():
        store = Store(Link(api.settings["redis_url"]), checkpoint_every=10**9)
        await store.write("default", Write(decide))
        await store.close()

    asyncio.run(write())
    _post(api, "/assignments", {"limit": 1})


def _post(api, path, body=None, method="POST"):
    send(api, method, POOL + path, json.dumps(body or {}))


def _machines(work, number):
    for machine in range(number):
        work.put_machine(f"m{machine}", 1, capacity=read_amounts("", CAPACITY), slots=16)


def _different_requests(size, step=4096):
    tasks = [
        TaskSpec(f"t{n}", 10 + n % 7, resources={"cpu": 1, "memory": 2**30 + step * n})
        for n in range(size)
    ]
    return lambda work: (_machines(work, 8), work.submit("w", "k", build_workflow(tasks)))


def _one_task_each(work, size):
    spec = build_workflow([TaskSpec("t", 1000, resources={"cpu": 16})])
    for number in range(size):
        work.submit(f"w{number}", f"k{number}", spec)


def forecast(api, size, step=4096):
    _fill(api, _different_requests(size, step))

    def is_there():
        return api.http.get(f"{POOL}/workflows").json()["workflows"][0]["expected_finish"]

    return lambda: wait_for(is_there, "the forecast"), 1


def forecast_of_equal_tasks(api, size):
    return forecast(api, size, step=0)


def adding_a_task(api, size):
    tasks = [TaskSpec(f"t{n}", 1000, parents=[f"t{n // 2}"] if n else []) for n in range(size)]
    spec, numbers = build_workflow(tasks), count(size)
    _fill(api, lambda work: (_machines(work, 8), work.submit("w", "k", spec, is_open=True)))

    def step():
        number = next(numbers)
        parents = [f"t{number // 2}"] if number % 2 else []
        _post(api, "/workflows/w/tasks", {"tasks": [{"id": f"t{number}", "parents": parents}]})
        _post(api, "/assignments")

    return step, 15


def joining(api, size):
    _fill(api, lambda work: (_machines(work, 1), _one_task_each(work, size)))
    numbers = count(1)

    def step():
        _post(api, f"/machines/m{next(numbers)}", {"speed": 1, "capacity": CAPACITY}, "PUT")
        _post(api, "/assignments")

    return step, 9


def occupying(api, size):
    _fill(api, _different_requests(size))
    _post(api, "/assignments")
    numbers = count(1)

    def step():
        _post(api, "/machines/m0", {"occupied": {"cpu": next(numbers) / 10}}, "PUT")
        _post(api, "/assignments")

    return step, 9


def after_a_loss(api, size):
    def commands(work):
        work.configure({"dispatch": "queue"})
        work.put_machine("m", 1)
        work.submit("w", "k", build_workflow([TaskSpec(f"t{n}", 1000) for n in range(size)]))
        work.assign(RULES["slack"], Request(size))
        work.put_machine("m", state="down")

    _fill(api, commands)
    return lambda: _post(api, "/assignments"), 15


def reporting_twice(api, size):
    _fill(api, lambda work: _one_task_each(work, size))
    events = [{"type": "finished", "workflow": f"w{n}", "task": "t"} for n in range(size)]
    return lambda: [_post(api, "/events", {"events": events}) for _ in range(2)], 1


def polling(api, size):
    _fill(api, lambda work: _machines(work, size))
    answered = selectors.DefaultSelector()
    for machine in range(size):
        poll = http.client.HTTPConnection("127.0.0.1", api.port)
        body = {"wait": 30, "candidates": [f"m{machine}"]}
        poll.request("POST", f"{POOL}/assignments", json.dumps(body))
        answered.register(poll.sock, selectors.EVENT_READ, poll)
    wanted = f"flowtime_waiting_polls {size}.0"
    wait_for(lambda: wanted in api.http.get("/metrics").text, "the polls to wait")

    def step():
        _post(api, "/workflows", {"tasks": [{"id": "t", "runtime": 1000}]})
        key = answered.select()[0][0]
        answered.unregister(key.fileobj)
        with contextlib.closing(key.data) as poll:
            assert len(json.loads(poll.getresponse().read())["assignments"]) == 1

    return step, 9


def refusing_loops(api, size):
    def step():
        assert api.http.post(f"{POOL}/workflows", content=_LOOPS % size).status_code == 413

    step()  # The first starts a child process.
    return step, 3


CASES = {  # each with the smaller size
    "A forecast, with tasks that each ask for different memory": (forecast, 1000),
    "The same with equal tasks": (forecast_of_equal_tasks, 1000),
    "A task added to an open workflow of so many, then a call": (adding_a_task, 10_000),
    "A machine joins with so many workflows waiting, then a call": (joining, 10_000),
    "`occupied` changes with so many different requests, then a call": (occupying, 3000),
    "A call after a machine with so many queued tasks went down": (after_a_loss, 3000),
    "`finished` by name for so many workflows, sent twice": (reporting_twice, 1000),
    "A task for so many polls, each with its own machine as `candidates`": (polling, 50),
    "Refusing an Argo file with so many loops of 1,000": (refusing_loops, 1000),
}


def _measure(case, size):
    """Give the step's median seconds, and the other pool's longest wait."""
    seconds = []
    with RedisServer() as redis, ApiServer(redis.url) as api:
        api.http.put("/v1/pools/other").raise_for_status()
        step, repeats = case(api, size)

        def steps():
            for _ in range(repeats):
                began = time.perf_counter()
                step()
                seconds.append(time.perf_counter() - began)

        waited, _ = longest_wait(api, steps)
    return median(seconds), waited


def at_ten_times_the_size(cases=CASES):
    waits = []
    for what, (case, size) in cases.items():
        (small, waited), (large, waited_more) = (_measure(case, n) for n in (size, 10 * size))
        waits.append(max(waited, waited_more))
        yield Line(
            what,
            f"{large * 1e3:,.0f} ms with {10 * size:,}",
            f"{small * 1e3:,.0f} ms with {size:,}",
            f"{large / small:.1f} times; another pool waits up to {waits[-1] * 1e3:.0f} ms",
            f"growth: {case.__name__}",
            large / small,
        )
    longest = max(waits) * 1e3
    yield Line("Another pool's longest wait", f"{longest:.0f} ms", "", "", "growth: wait", longest)
