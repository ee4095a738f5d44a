"""What one client, or many, may make the service hold."""

import asyncio
import contextlib
import http.client
import json
import socket
import sys

import pytest

from flowtime_service.rest import bodies
from flowtime_service.rest.bodies import MAX_BODY_BYTES, SHORT_BODY_BYTES, Bodies, TooSlowError
from flowtime_service.rest.protocol import MAX_HEAD_BYTES, MAX_HEADERS
from flowtime_service.settings import load_settings
from tests.servers import ApiServer, wait_for
from tests.service.calls import HttpPool, independent, problem_of

HEAD = b"GET /healthz HTTP/1.1\r\nHost: flowtime\r\n"
HASTY = """
import resource
from flowtime_service.rest import protocol
from flowtime_cli.main import main
resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
protocol.STALL_SECONDS, protocol._CHECK_SECONDS = 1.0, 0.1
main()
"""


class Hasty(ApiServer):
    """It may open 400 files, and waits a second for a client that stalls."""

    def command(self):
        return [sys.executable, "-c", HASTY, "serve", "--port", str(self.port)]


@pytest.fixture(scope="module")
def server(redis_server):
    with Hasty(redis_server.url) as started:
        yield started


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read()).get("code")


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (HEAD + b"Cookie: %b\r\n\r\n" % (b"x" * (MAX_HEAD_BYTES - 100)), (200, None)),
        (HEAD + b"a: b\r\n" * (MAX_HEADERS - 1) + b"\r\n", (200, None)),
        (HEAD + b"Cookie: %b\r\n\r\n" % (b"x" * MAX_HEAD_BYTES), (431, "headers_too_large")),
        (HEAD + b"Cookie: " + b"x" * 2**21, (431, "headers_too_large")),
        (HEAD + b"a: b\r\n" * MAX_HEADERS + b"\r\n", (431, "headers_too_large")),
        (b"GET /" + b"x" * 2**21, (431, "headers_too_large")),
        (
            b"PUT /v1/pools/p HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nTrailer: "
            + b"x" * 2**21,
            (431, "headers_too_large"),
        ),
        (HEAD, (408, "request_timeout")),
        (b"PUT /v1/pools/p HTTP/1.1\r\nContent-Length: 2\r\n\r\n{", (408, "request_timeout")),
    ],
    ids=lambda value: str(len(value)),
)
def test_a_head_is_limited_and_a_stalled_request_is_ended(server, sent, answer):
    with connect(server) as connection:
        connection.sendall(sent)
        assert answer_on(connection) == answer
    assert "Traceback" not in server.output()


def test_a_head_that_trickles_is_ended_and_such_a_body_is_not(server, pool_name):
    with connect(server) as head, connect(server) as body:
        head.sendall(HEAD + b"a: ")
        body.sendall(b"PUT /v1/pools/%b HTTP/1.1\r\nContent-Length: 8\r\n\r\n" % pool_name.encode())
        head.settimeout(0.2)
        heard = b""
        for _ in range(8):
            body.sendall(b" ")
            with contextlib.suppress(TimeoutError, ConnectionError):
                head.sendall(b"b" * (not heard))
                heard += head.recv(4096)
        assert answer_on(body) == (200, None)
        head.settimeout(30)
        assert (heard or head.recv(4096)).startswith(b"HTTP/1.1 408")


def test_a_reply_that_is_not_read_is_given_up(server, pool_name):
    pool = HttpPool(server, pool_name).configure(policy="heft")
    pool.submit("w", independent(5000))
    with connect(server) as connection:
        connection.sendall(f"GET {pool.path}/workflows/w HTTP/1.1\r\n\r\n".encode() * 20)
        wait_for(lambda: "its reply was not read" in server.output(), "the hang-up", 30)
    pool.ok("DELETE", force=True)


def test_connections_past_the_limit_on_files_get_a_refusal(server):
    with contextlib.ExitStack() as stack:
        answers = []
        for _ in range(450):
            connection = stack.enter_context(connect(server))
            with contextlib.suppress(BrokenPipeError):
                connection.sendall(HEAD + b"\r\n")
            answers.append(answer_on(connection))
    assert set(answers) == {(200, None), (503, "too_many_connections")}
    assert 140 <= answers.count((200, None)) <= 144
    assert "its limit of 144 connections" in server.output()
    wait_for(server.is_ready, "room")


@pytest.mark.parametrize(
    ("method", "path", "mebibytes"),
    [
        ("PUT", "/v1/pools/p/machines/workflows", 8),
        ("PUT", "/v1/pools/workflows", 8),
        ("POST", "/v1/pools/p/models", 16),
        ("POST", "/dlt", 32),
        ("POST", "/v1/dlt/batch", 32),
    ],
)
def test_each_route_has_its_own_limit_on_bodies(server, method, path, mebibytes):
    response = server.http.request(method, path, content=bytes(mebibytes * 2**20 + 1))
    assert f"{mebibytes} MiB" in problem_of(response, 413, "too_large")


def test_a_large_upload_waits_for_its_turn_and_a_report_does_not(server, pool_name):
    pool = HttpPool(server, pool_name).configure(policy="heft")
    body = json.dumps({"tasks": independent(1)}).encode().ljust(MAX_BODY_BYTES + 1)
    head = f"POST {pool.path}/workflows HTTP/1.1\r\nExpect: 100-continue\r\n"
    with connect(server) as first, connect(server) as second:
        first.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert first.recv(100).startswith(b"HTTP/1.1 100")
        second.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert pool.ok("POST", "/events", content=b'{"events": []}'.ljust(2**20))["results"] == []
        with pytest.raises(BlockingIOError):
            second.setblocking(False)
            second.recv(100)
        second.settimeout(30)
        for connection in (first, second):
            if connection is second:
                assert second.recv(100).startswith(b"HTTP/1.1 100")
            connection.sendall(body)
            assert answer_on(connection) == (201, None)


async def upload(shared, piece, stated, when_read):
    async def app(scope, receive, send):
        while (await receive())["more_body"]:
            pass
        await when_read()

    await shared.serve(app, stated, MAX_BODY_BYTES, {}, piece, None)


@pytest.mark.parametrize(
    ("size", "is_stated", "at_once"),
    [(SHORT_BODY_BYTES, True, 30), (2**20, True, 8), (2**20, False, 8), (100, False, 30)],
)
def test_only_eight_long_bodies_are_in_memory_at_once(size, is_stated, at_once):
    async def scene():
        shared, read, answering = Bodies(), [], asyncio.Event()

        async def when_read():
            read.append(True)
            await answering.wait()

        async def one():
            pieces = asyncio.Queue()
            for more in (True, False):
                pieces.put_nowait({"body": bytes(size // 2), "more_body": more})
            await upload(shared, pieces.get, size * is_stated, when_read)

        uploads = asyncio.gather(*(one() for _ in range(30)))
        await asyncio.sleep(0)
        assert len(read) == at_once
        answering.set()
        await uploads
        assert len(read) == 30

    asyncio.run(scene())


def test_a_long_body_that_trickles_is_refused_and_frees_its_slot(monkeypatch):
    async def trickle():
        await asyncio.sleep(0.01)
        return {"body": b" ", "more_body": True}

    async def scene():
        shared = Bodies()
        uploads = (upload(shared, trickle, 2**20, None) for _ in range(20))
        return await asyncio.gather(*uploads, return_exceptions=True)

    monkeypatch.setattr(bodies, "GRACE_SECONDS", 0)
    assert {type(error) for error in asyncio.run(scene())} == {TooSlowError}


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("/v1/pools/p", "DELETE, GET, PUT"), ("/v1/pools/p/assignments", "GET, POST")],
)
def test_a_405_names_every_method(server, path, allowed):
    assert server.http.patch(path).headers["Allow"] == allowed


def test_the_ports_that_kubernetes_sets_for_a_service_are_ignored(monkeypatch):
    monkeypatch.setenv("FLOWTIME_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("FLOWTIME_METRICS_PORT", "tcp://127.0.0.1:9090")
    monkeypatch.setenv("FLOWTIME_SERVICE_HOST", "127.0.0.1")
    assert (load_settings().port, load_settings().metrics_port) == (8000, None)
