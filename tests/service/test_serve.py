"""`flowtime serve` as an operator meets it."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from flowtime_service.settings import load_settings
from tests.servers import FLOWTIME, ApiServer, RedisServer, wait_for
from tests.service.calls import HttpPool, chain, problem_of


@pytest.fixture(scope="module")
def guarded(redis_server):
    with ApiServer(redis_server.url, token="s3cret", log_level="debug") as server:
        yield server


def log_lines(server):
    return [json.loads(line) for line in server.output().splitlines()]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def test_a_private_redis_keeps_everything_through_a_kill_and_ends_with_the_service():
    with ApiServer() as server:
        pid_file = server.folder / ".flowtime" / "redis.pid"
        pool = HttpPool(server, "default").configure(policy="heft")
        pool.machine("m", speed=1, slots=2)
        pool.submit("w", [{"id": "measured", "type": "fit"}, *chain(5)])
        first = pool.send("POST", "/assignments", key="k")
        measured, still_open = first.json()["assignments"]
        pool.report("finished", measured)
        pool.configure(heartbeat_timeout=2)

        server.kill()
        time.sleep(2)
        server.start()
        time.sleep(0.5)
        assert pool.heartbeat("m") == {"state": "up", "assignments": [still_open]}
        assert pool.send("POST", "/assignments", key="k").content == first.content
        pool.submit("next", [{"id": "a", "type": "fit"}])
        assert pool.tasks("next")["a"]["runtime_source"] == "type_mean"

        redis_pid = int(pid_file.read_text())
        assert server.stop(signal.SIGINT) == 0
        assert not is_running(redis_pid)
        unusual = [line["message"] for line in log_lines(server) if line["level"] != "info"]
        assert all("is compiling its planner" in message for message in unusual)  # a cold cache


def test_a_request_in_hand_is_answered_after_sigterm():
    with ApiServer() as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
        connection.request("PUT", "/v1/pools/late", b"{", {"Content-Length": "2"})
        server.http.get("/healthz")
        server.process.terminate()
        wait_for(lambda: not server.is_ready(), "the port to close")
        connection.send(b"}")
        assert connection.getresponse().status == 200
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Basic s3cret", "s3cret", "Bearer "])
def test_the_token_guards_every_other_route(guarded, header):
    headers = {"Authorization": header.strip()} if header else {}
    with httpx.Client(base_url=guarded.url, headers=headers, trust_env=False) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        for path in paths.keys() - {"/", "/docs", "/healthz", "/readyz"}:
            for method in paths[path]:
                response = stranger.request(method, path.replace("{", "").replace("}", ""))
                problem_of(response, 401, "unauthorized")
                assert response.headers["WWW-Authenticate"] == "Bearer"
        assert all(stranger.get(path).is_success for path in ("/healthz", "/readyz", "/docs"))
    assert guarded.http.get("/v1/pools").is_success


def test_logs_are_json_lines_that_carry_the_request_id(guarded):
    response = guarded.http.get("/v1/pools/ghost", headers={"X-Request-Id": "trace-1"})
    assert response.headers["X-Request-Id"] == response.json()["request_id"] == "trace-1"
    made = guarded.http.get("/v1/pools", headers={"X-Request-Id": "a b"}).headers["X-Request-Id"]
    assert made.isalnum()
    wait_for(lambda: made in guarded.output(), "the log line", 20)
    lines = {(line.get("request_id"), line.get("status")) for line in log_lines(guarded)}
    assert {("trace-1", 404), (made, 200)} <= lines
    assert "s3cret" not in guarded.output()


def test_a_redis_that_can_lose_writes_is_warned_of(guarded):
    warnings = [line["message"] for line in log_lines(guarded) if line["level"] == "warning"]
    assert any("appendfsync everysec" in warning for warning in warnings)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_api_process_has_not_loaded_torch(api_server):
    assert "libtorch" not in Path(f"/proc/{api_server.process.pid}/maps").read_text()


def test_a_flag_overrides_the_environment_which_overrides_the_default(monkeypatch):
    monkeypatch.setenv("FLOWTIME_PORT", "9001")
    monkeypatch.setenv("FLOWTIME_TOKEN", "from-a-file\n")
    monkeypatch.setenv("FLOWTIME_HOST", "")
    settings = load_settings(port=None)
    assert (settings.host, settings.port) == ("127.0.0.1", 9001)
    assert settings.token.get_secret_value() == "from-a-file"
    assert load_settings(port=0).port == 0


def refusal_of(*arguments, program=("serve", "--no-worker"), **variables):
    command = [*FLOWTIME, *program, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, timeout=60
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_bad_options_get_a_message(tmp_path):
    assert "FLOWTIME_PORT" in refusal_of(FLOWTIME_PORT="eighty")
    assert "Redis URL" in refusal_of("--port", "0", "--redis-url", "not-a-url")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert port in refusal_of("--port", port, "--data-dir", str(tmp_path))


@pytest.mark.parametrize("program", [["serve"], ["demo"], ["worker", "--metrics-port", "0"]])
def test_nothing_listens_beyond_loopback_without_a_token(redis_server, program):
    where = {"FLOWTIME_HOST": "0.0.0.0", "FLOWTIME_PORT": "0"}
    message = refusal_of(program=program, FLOWTIME_REDIS_URL=redis_server.url, **where)
    assert "Set FLOWTIME_TOKEN, or give --no-token" in message


def test_no_token_lets_the_api_and_its_worker_listen_beyond_loopback():
    class Exposed(ApiServer):
        def command(self):
            return [*super().command(), "--host", "0.0.0.0", "--no-token"]

    with Exposed(worker=True, metrics_port=0) as server:
        assert server.http.get("/v1/pools").is_success
        wait_for(lambda: "the worker has started" in server.output(), "the worker")
        (port,) = (line["port"] for line in log_lines(server) if "port" in line)
        metrics = f"http://127.0.0.1:{port}/metrics"
        assert "process_cpu" in server.http.get(metrics).text
        assert server.http.get(metrics, headers={"Host": "rebound.example.com"}).status_code == 403


@pytest.mark.parametrize(
    ("program", "policy", "hidden"),
    [
        (["serve", "--port", "0", "--no-worker"], "volatile-lru", "CONFIG"),  # as hosted ones are
        (["worker"], "allkeys-lfu", "KEYS"),
    ],
)
def test_a_redis_that_evicts_keys_is_refused(program, policy, hidden):
    with RedisServer(maxmemory_policy=policy) as redis:
        redis.client.execute_command("ACL SETUSER", "default", f"-{hidden}")
        message = refusal_of(program=program, FLOWTIME_REDIS_URL=redis.url)
        assert f"maxmemory-policy {policy}" in message
        assert "Set maxmemory-policy to noeviction" in message
        assert redis.client.dbsize() == 0
