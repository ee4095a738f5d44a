"""Try each refusal under a cap on memory and time, and then the limits all at once, on Linux."""

import argparse
import contextlib
import gzip
import http.client
import json
import resource
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common.checks import Checks
from flowtime_core.limits import MAX_TASKS
from flowtime_formats.documents.bounds import MAX_FILE_BYTES
from flowtime_service.rest.protocol import STALL_SECONDS
from tests.servers import ApiServer, RedisServer

checks = Checks("reliability.limits")

MIB = 2**20
MEMORY_CAP = 10**9
QUICK_SECONDS = 10
POOL = "/v1/pools/default"
HEALTH = b"GET /healthz HTTP/1.1\r\n"


class CappedApi(ApiServer):
    """It cannot allocate more than the cap, and nor can any process that it starts."""

    def __init__(self, redis_url, files):
        super().__init__(redis_url, env={"OPENBLAS_NUM_THREADS": "1"})
        self._files = files

    def command(self):
        return ["prlimit", f"--data={MEMORY_CAP}", f"--nofile={self._files}", *super().command()]

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def children_memory(self):
        pages = 0
        for listed in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                for child in listed.read_text().split():
                    pages += int(Path(f"/proc/{child}/statm").read_text().split()[1])
        return pages * resource.getpagesize()


def connect(api, seconds=600):
    return socket.create_connection(("127.0.0.1", api.port), timeout=seconds)


def status_of(connection, *pieces):
    """Send it all, or as much as the service takes, and read the answer."""
    with contextlib.suppress(ConnectionError):
        for piece in pieces:
            connection.sendall(piece)
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def request(start, body, *headers):
    head = "\r\n".join([f"{start} HTTP/1.1", f"Content-Length: {len(body)}", *headers, "", ""])
    return head.encode(), body


def chunked(start, mebibytes):
    head = f"{start} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    return head, *[b"%x\r\n%b\r\n" % (MIB, b" " * MIB)] * mebibytes, b"0\r\n\r\n"


def workflow(tasks, size=0):
    """Chains of ten. Each task is followed by blanks, which bring the file to `size` bytes."""
    rows = [
        json.dumps({"id": f"t{n}", "runtime": 1 + n % 97, "parents": [f"t{n - 1}"][: n % 10]})
        for n in range(tasks)
    ]
    text = ",".join(row.ljust((size - 100) // tasks - 1) for row in rows)
    return f'{{"tasks": [{text}]}}'.encode().ljust(size)


def refusals():
    """What is sent, its pieces, the status that it must get, and within how many seconds."""
    submit, slow = f"POST {POOL}/workflows", STALL_SECONDS + QUICK_SECONDS
    for what, status, pieces in (
        ("Another site's page", 403, request(submit, b"{}", "Origin: https://example.com")),
        ("200 MB of headers", 431, (HEALTH, *[b"a: b\r\n" * 100_000] * 333)),
        ("One header of 200 MB", 431, (HEALTH + b"a: ", *[b"b" * 10**6] * 200)),
        ("20 MiB for a machine", 413, request(f"PUT {POOL}/machines/workflows", bytes(20 * MIB))),
        ("A model of 17 MiB", 413, request(f"POST {POOL}/models", bytes(17 * MIB))),
        ("33 MiB to /dlt", 413, request("POST /dlt", bytes(33 * MIB))),
        ("A workflow of 129 MiB", 413, request(submit, bytes(MAX_FILE_BYTES + MIB))),
        ("300 MiB of unstated length", 413, chunked(submit, 300)),
        ("Gzip of 2 GiB", 413, request(submit, gzip.compress(b" " * 64 * MIB) * 32)),
        ("One task too many", 413, request(submit, workflow(MAX_TASKS + 1))),
    ):
        yield what, pieces, status, QUICK_SECONDS
    yield "Half a head", [HEALTH], 408, slow
    yield "Half a body", [request(submit, b"{}")[0], b"{"], 408, slow


def try_refusals(redis_url):
    with CappedApi(redis_url, files=1024) as api:
        for what, pieces, wanted, seconds in refusals():
            began = time.monotonic()
            with connect(api, seconds) as connection:
                status = status_of(connection, *pieces)
            took = time.monotonic() - began
            yield f"{what}: {status} in {took:.1f} s", status == wanted and took <= seconds
        with contextlib.ExitStack() as stack:
            connections = [stack.enter_context(connect(api, QUICK_SECONDS)) for _ in range(1100)]
            found = Counter(status_of(one, HEALTH + b"\r\n") for one in connections)
        yield f"1,100 connections with 1,024 files: {dict(found)}", found.keys() == {200, 503}
        clean = api.wait_until_ready() and "Traceback" not in api.output()
        yield f"The API's peak memory: {api.peak_memory() / 1e6:.0f} MB", clean


def try_all_at_once(redis_url, tasks):
    upload = request(f"POST {POOL}/workflows", workflow(tasks, MAX_FILE_BYTES))
    waits, with_children, done = [], [0], threading.Event()

    def probe():
        while not done.wait(0.1):
            began = time.monotonic()
            with connect(api, QUICK_SECONDS) as connection:
                assert status_of(connection, HEALTH + b"\r\n") == 200
            waits.append(time.monotonic() - began)
            with_children.append(api.memory() + api.children_memory())

    def keep_alive():
        while True:
            assert {status_of(one, HEALTH + b"\r\n") for one in held} == {200}
            if done.wait(20):
                return

    def submit(_):
        with connect(api) as connection:
            return status_of(connection, *upload)

    with CappedApi(redis_url, files=4096) as api, contextlib.ExitStack() as stack:
        held = [stack.enter_context(connect(api)) for _ in range(2000)]
        with ThreadPoolExecutor(10) as threads:
            watchers = [threads.submit(probe), threads.submit(keep_alive)]
            try:
                statuses = list(threads.map(submit, range(8)))
            finally:
                done.set()
        for watcher in watchers:
            watcher.result()
        peak = api.peak_memory()
    checks.hold("peak memory, MB", peak / 1e6)
    what = f"2,000 connections, and eight uploads of 128 MiB and {tasks:,} tasks"
    yield f"{what}: {dict(Counter(statuses))}", statuses == [201] * 8
    yield f"/healthz answered {len(waits)} times, within {max(waits):.2f} s", True
    yield f"The API's peak memory: {peak / 1e6:.0f} MB", peak < MEMORY_CAP
    yield f"With the process that reads a file: {max(with_children) / 1e6:.0f} MB", True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=25_000, help="in each of the eight uploads")
    options = checks.parse(parser)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    with RedisServer() as redis:
        for part in (try_refusals(redis.url), try_all_at_once(redis.url, options.tasks)):
            for line, is_right in part:
                print(line, flush=True)
                checks.require(is_right, line)
    checks.finish()


if __name__ == "__main__":
    main()
