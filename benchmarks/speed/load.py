"""A load generator on bare sockets, light enough to leave the cores to the server."""

import select
import socket
import time
from collections import deque
from itertools import cycle
from os import urandom

import msgspec
import numpy as np

from flowtime_formats.workflows.native import write_workflow
from flowtime_simulator.generator.workflows import generate_workflows


def post(path, body):
    key = urandom(16).hex()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}idempotency-key: {key}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


class EmptyCalls:
    def next_request(self):
        return post("/empty", b'{"events":[{"type":"finished","assignment":"0-0-1"}]}'), True

    def answered(self, body):
        pass


class Orchestration:
    """Each call reports one finished task and takes what is ready, as an orchestrator would.

    The submissions that keep it in work take their share of the time, but are not counted.
    """

    def __init__(self, pool):
        self._pool = f"/v1/pools/{pool}"
        workflows = generate_workflows(200, np.random.default_rng(0))
        self._workflows = cycle([write_workflow(workflow) for workflow in workflows])
        self._open, self._waiting, self._submit_in = deque(), 0, 0

    def next_request(self):
        self._submit_in -= 1
        # Under `hold` few tasks are open, so the waiting ones count, or the backlog would not end.
        if len(self._open) + self._waiting < 100 and self._submit_in < 0:
            self._submit_in = 8
            return post(f"{self._pool}/workflows", next(self._workflows)), False
        events = [{"type": "finished", "assignment": self._open.popleft()}] if self._open else []
        body = msgspec.json.encode({"events": events})
        return post(f"{self._pool}/assignments", body), bool(events)

    def answered(self, body):
        reply = msgspec.json.decode(body)
        assert all(result["outcome"] == "applied" for result in reply.get("results", ()))
        self._waiting = reply.get("waiting_total", self._waiting)
        for assignment in reply.get("assignments", ()):
            assert assignment["policy"] == "actor"
            self._open.append(assignment["id"])


def run_load(port, calls, connections, seconds):
    """The time that each counted request took."""
    poller, waiting, latencies = select.poll(), {}, []

    def send(connection):
        request, counted = calls.next_request()
        waiting[connection.fileno()] = (connection, bytearray(), counted, time.perf_counter())
        connection.sendall(request)

    for _ in range(connections):
        connection = socket.create_connection(("127.0.0.1", port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poller.register(connection, select.POLLIN)
        send(connection)
    deadline = time.perf_counter() + seconds
    while waiting:
        for descriptor, _ in poller.poll():
            connection, received, counted, sent_at = waiting[descriptor]
            received += connection.recv(65536) or _hung_up()
            if (body := _whole_body(received)) is None:
                continue
            now = time.perf_counter()
            calls.answered(body)
            if now < deadline:
                latencies += [now - sent_at] * counted
                send(connection)
            else:
                poller.unregister(connection)
                waiting.pop(descriptor)[0].close()
    return latencies


def _whole_body(received):
    head, complete, body = received.partition(b"\r\n\r\n")
    if not complete or len(body) < int(head.split(b"content-length: ")[1].split(b"\r")[0]):
        return None
    assert head[9:10] == b"2", received
    return body


def _hung_up():
    raise ConnectionError("the server hung up")
