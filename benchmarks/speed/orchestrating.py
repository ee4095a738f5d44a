"""Long polls across two API processes, and a workflow that is sent one task at a time."""

import contextlib
import http.client
import json
import selectors
import time
from statistics import median

from benchmarks.common.processes import processor_seconds
from benchmarks.speed import Line
from tests.servers import ApiServer, RedisServer, wait_for

POOL = "/v1/pools/default"
POLLS = 500
SUBMISSIONS = 100
IDLE_SECONDS = 5


def _connect(api):
    return http.client.HTTPConnection("127.0.0.1", api.port, timeout=60)


def _reply(connection):
    response = connection.getresponse()
    body = response.read()
    assert response.status < 300, body
    return json.loads(body)


def _post(connection, path, body):
    connection.request("POST", POOL + path, json.dumps(body))
    return _reply(connection)


def _start_polls(api, count, stack):
    polls = [stack.enter_context(contextlib.closing(_connect(api))) for _ in range(count)]
    for poll in polls:
        poll.request("POST", f"{POOL}/assignments", '{"wait": 30}')
    wanted = f"flowtime_waiting_polls {count}.0"
    wait_for(lambda: wanted in api.http.get("/metrics").text, "the polls to wait", 10)
    return polls


def _wakings(submitter, api, count):
    """Seconds from sending a submission to a poll's reply, and the CPU of `api` for each."""
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as answered:
        for poll in _start_polls(api, count, stack):
            answered.register(poll.sock, selectors.EVENT_READ, poll)
        delays, used = [], processor_seconds(api)
        for _ in range(SUBMISSIONS):
            began = time.perf_counter()
            _post(submitter, "/workflows", {"tasks": [{"id": "a", "runtime": 1}]})
            poll = answered.select()[0][0].data
            (made,) = _reply(poll)["assignments"]
            delays.append(time.perf_counter() - began)
            finished = {"type": "finished", "assignment": made["id"]}
            poll.request(
                "POST", f"{POOL}/assignments", json.dumps({"wait": 30, "events": [finished]})
            )
            time.sleep(0.03)
        return sorted(delays), (processor_seconds(api) - used) / SUBMISSIONS


def _idle_share(api):
    used = processor_seconds(api)
    time.sleep(IDLE_SECONDS)
    return (processor_seconds(api) - used) / IDLE_SECONDS


def polls():
    with RedisServer() as redis, ApiServer(redis.url) as api, ApiServer(redis.url) as other:
        other.http.put(f"{POOL}/machines/m", json={"speed": 1}).raise_for_status()
        with contextlib.closing(_connect(other)) as submitter:
            (alone, cost_alone), (delays, cost) = (_wakings(submitter, api, n) for n in (1, POLLS))
        idle_alone = _idle_share(api)
        with contextlib.ExitStack() as stack:
            waiting, idle = _start_polls(api, POLLS, stack), _idle_share(api)
            began = time.perf_counter()
            api.process.terminate()
            for poll in waiting:
                _reply(poll)
            api.process.wait()
            stopping = time.perf_counter() - began
    slow = delays[round(0.95 * SUBMISSIONS) - 1]
    yield Line(
        f"From a submission to a poll's reply in another process, with {POLLS} waiting",
        f"{1000 * median(delays):.1f} ms",
        f"{1000 * median(alone):.1f} ms with one",
        f"95% within {1000 * slow:.1f} ms",
        "polls: 95th percentile, ms",
        1000 * slow,
    )
    yield Line(
        "That process's CPU for each submission",
        f"{1000 * cost:.1f} ms",
        f"{1000 * cost_alone:.1f} ms with one",
        f"{cost / cost_alone:.1f} times",
        "polls: CPU for a submission",
        cost / cost_alone,
    )
    yield Line(
        f"Its CPU while idle, with {POLLS} waiting",
        f"{idle:.1%}",
        f"{idle_alone:.1%} with none",
        "",
        "polls: share of a core while idle",
        idle,
    )
    yield Line(
        "From SIGTERM to its end", f"{stopping:.1f} s", "", "", "polls: stopping, s", stopping
    )


def _one_by_one(api, count):
    with contextlib.closing(_connect(api)) as connection:
        id = _post(connection, "/workflows", {"open": True})["id"]
        began = time.perf_counter()
        for number in range(count):
            parents = [f"t{parent}" for parent in {number // 2, number - 1} if 0 <= parent < number]
            task = {"id": f"t{number}", "runtime": 10, "parents": parents}
            extent = _post(connection, f"/workflows/{id}/tasks", {"tasks": [task]})
        seconds = time.perf_counter() - began
    assert extent["tasks"] == count
    api.http.delete(f"{POOL}/workflows/{id}").raise_for_status()
    return seconds


def growing():
    with RedisServer() as redis, ApiServer(redis.url) as api:
        before, large, *after = (_one_by_one(api, count) for count in (1000, 10_000, 1000, 1000))
    small = median([before, *after])
    yield Line(
        "Adding 10,000 tasks, one to a request",
        f"{large:.1f} s",
        f"{small:.2f} s for 1,000",
        f"{large / small:.1f} times",
        "growing",
        large / small,
    )
