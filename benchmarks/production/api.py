"""Replays the hour through `flowtime serve` and a durable Redis, as fast as they answer.

The pool has its default settings, but for a manual clock. Each second, the orchestrator submits the
jobs that arrived, reports the tasks that finished, and takes assignments until there is none left.
"""

import http.client
import os
import time
from argparse import ArgumentParser
from collections import defaultdict
from contextlib import closing
from heapq import heappop, heappush
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.common.checks import Checks
from benchmarks.common.processes import peak_memory, processor_seconds
from benchmarks.production.hour import MACHINE, read_jobs
from tests.servers import FLOWTIME, ApiServer, RedisServer

POOL = "/v1/pools/hour"
REAL_MACHINES = 4000
BATCH = 500  # reports, and assignments, in one call
_NOTE_EVERY = 300  # seconds of the hour

checks = Checks("production.api")


class _Assignment(msgspec.Struct, gc=False):
    id: str
    expected_finish: float
    policy: str


class _Result(msgspec.Struct, gc=False):
    outcome: str


class _Reply(msgspec.Struct):
    assignments: list[_Assignment]
    results: list[_Result]


class Measured(NamedTuple):
    tasks: int
    seconds: float  # of CPU, in the API and the children that read large bodies for it
    redis_seconds: float
    memory: int
    redis_memory: int
    latencies: list[float]
    mean_flowtime: float


class _Checkout(ApiServer):
    """The API of another installation, such as an earlier release's."""

    def __init__(self, redis_url, program):
        super().__init__(redis_url)
        self._program = program

    def command(self):
        return [self._program, *super().command()[len(FLOWTIME) :]]


class _Orchestrator:
    def __init__(self, connection):
        self.latencies, self.deciders = [], set()
        self._connection, self._decode = connection, msgspec.json.Decoder(_Reply).decode
        self.ends, self._ending = [], defaultdict(list)  # a heap of times, and the ids for each

    def call(self, method, path, body=None):
        data, key = body and msgspec.json.encode(body), {"Idempotency-Key": os.urandom(16).hex()}
        began = time.perf_counter()
        self._connection.request(method, POOL + path, data, key)
        response = self._connection.getresponse()
        answer = response.read()
        self.latencies.append(time.perf_counter() - began)
        assert response.status < 300, answer
        return answer

    def report_and_assign(self, now):
        """No task is taken until all that finished are reported."""
        finished = self._ending.pop(heappop(self.ends)) if self.ends[:1] == [now] else []
        while True:
            events = [{"type": "finished", "assignment": id} for id in finished[:BATCH]]
            del finished[:BATCH]
            body = {"events": events, "limit": 0 if finished else BATCH}
            reply = self._decode(self.call("POST", f"/assignments?at={now}", body))
            assert all(result.outcome == "applied" for result in reply.results)
            for one in reply.assignments:
                if one.expected_finish not in self._ending:
                    heappush(self.ends, one.expected_finish)
                self._ending[one.expected_finish].append(one.id)
                self.deciders.add(one.policy)
            if not finished and len(reply.assignments) < BATCH:
                return


def replay(jobs, machines, redis, api, noops=True):
    """The machines have the real fleet's size in all, however many they are."""
    with closing(http.client.HTTPConnection("127.0.0.1", api.port, timeout=600)) as connection:
        orchestrator = _Orchestrator(connection)
        orchestrator.call("PUT", "", {"clock": "manual"})
        capacity = {name: amount * REAL_MACHINES / machines for name, amount in MACHINE.items()}
        for number in range(machines):
            orchestrator.call("PUT", f"/machines/m{number}", {"speed": 1, "capacity": capacity})
        orchestrator.latencies.clear()
        before, redis_before = processor_seconds(api), processor_seconds(redis)
        waiting, note_at = jobs[::-1], _NOTE_EVERY
        while waiting or orchestrator.ends:
            now = min([job.at for job in waiting[-1:]] + orchestrator.ends[:1])
            while waiting and waiting[-1].at == now:
                body = {"id": waiting[-1].id, "tasks": list(waiting.pop().tasks(noops))}
                orchestrator.call("POST", f"/workflows?at={now}", body)
            orchestrator.report_and_assign(now)
            if now >= note_at:
                _note_memory(now, orchestrator, redis, api)
                note_at = now + _NOTE_EVERY if waiting else 2 * now
        seconds = processor_seconds(api) - before, processor_seconds(redis) - redis_before
        status = msgspec.json.decode(orchestrator.call("GET", ""))
    assert status["counts"]["workflows"]["finished"] == len(jobs), status
    assert orchestrator.deciders == {"actor"}, orchestrator.deciders
    memory = peak_memory(api), redis.client.info("memory")["used_memory_peak"]
    tasks = sum(job.size for job in jobs)
    return Measured(tasks, *seconds, *memory, orchestrator.latencies, status["mean_flowtime"])


def _note_memory(now, orchestrator, redis, api):
    counts = msgspec.json.decode(orchestrator.call("GET", ""))["counts"]
    stored = redis.client.info("memory")["used_memory"]
    archive = redis.client.memory_usage("flowtime:{hour}:archive", samples=0) or 0
    print(
        f"At {now:,.0f} s, {counts['workflows']['finished']:,} jobs have finished, and the others "
        f"have {sum(counts['tasks'].values()):,} tasks. The API holds {api.memory() / 1e6:,.0f} MB"
        f" and Redis {stored / 1e6:,.0f} MB, of which the archive is {archive / 1e6:,.0f} MB",
        flush=True,
    )


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=inf, help="replay only the first jobs")
    parser.add_argument("--machines", type=int, default=REAL_MACHINES, help="of one total size")
    parser.add_argument("--program", type=Path, help="another installation's `flowtime`")
    parser.add_argument("--no-noops", action="store_true", help="for a release that has none")
    options = checks.parse(parser)
    jobs = read_jobs(options.seconds)
    with RedisServer() as redis:
        program = options.program and options.program.absolute()
        with _Checkout(redis.url, program) if program else ApiServer(redis.url) as api:
            measured = replay(jobs, options.machines, redis, api, not options.no_noops)
    each = 1e6 * measured.seconds / measured.tasks
    median, slow = 1000 * np.percentile(measured.latencies, [50, 99])
    print(
        f"{measured.tasks:,} tasks on {options.machines:,} machines, "
        f"with a mean flowtime of {measured.mean_flowtime:.2f} s\n"
        f"The API's CPU: {measured.seconds:.1f} s, or {1e6 / each:,.0f} tasks a second, "
        f"or {each:.1f} µs each. Redis's: {measured.redis_seconds:.1f} s\n"
        f"Peak memory: {measured.memory / 1e6:,.0f} MB in the API, "
        f"and {measured.redis_memory / 1e6:,.0f} MB in Redis\n"
        f"{len(measured.latencies):,} calls: median {median:.1f} ms, 99th percentile {slow:.1f} ms"
    )
    checks.hold("the API's CPU for a task, µs", each)
    checks.finish()


if __name__ == "__main__":
    main()
