"""HTTP as clients other than ours speak it."""

import json
import socket

import pytest

OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


def put_machine(pool, speed, headers=""):
    body = json.dumps({"speed": speed})
    head = f"PUT {pool.path}/machines/m HTTP/1.1\r\nHost: flowtime\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def exchange(server, *pieces):
    """Send, stop sending, and read until the service hangs up."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        for piece in pieces:
            connection.sendall(piece)
            server.http.get("/healthz")  # so that the next piece is read apart
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


@pytest.mark.parametrize("cut", [0, 30, -14, -3])
def test_a_request_that_offers_http2_keeps_its_body(api_server, pool, cut):
    first, second = put_machine(pool, 2, OFFER), put_machine(pool, 3, OFFER)
    replies = exchange(api_server, first[:cut], first[cut:], second)
    assert replies.count(b"HTTP/1.1 20") == 2
    assert b'"speed":2.0' in replies
    assert pool.get("/machines/m")["speed"] == 3


def test_a_client_that_stops_sending_gets_its_reply(api_server, pool):
    for _ in range(10):
        with socket.create_connection(("127.0.0.1", api_server.port), timeout=30) as connection:
            connection.sendall(put_machine(pool, 2))
            connection.shutdown(socket.SHUT_WR)
            assert b'"speed":2.0' in connection.makefile("rb").read()


def test_half_a_request_changes_nothing(api_server, pool):
    assert exchange(api_server, put_machine(pool, 2)[:-3]) == b""
    assert pool.get("/machines")["machines"] == []


def test_what_is_not_http_gets_a_400(api_server):
    assert exchange(api_server, b"hello\r\n\r\n").startswith(b"HTTP/1.1 400")
