"""The worker as a process: alone, and under `flowtime serve`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from flowtime_client import Client
from tests.servers import FLOWTIME, ApiServer, RedisServer, free_port, wait_for
from tests.worker.parts import SMALL, drive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def workers_of(server):
    lines = (json.loads(line) for line in server.output().splitlines() if line.endswith("}"))
    return [line["pid"] for line in lines if line["message"] == "the worker has started"]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def scrape(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    except httpx.TransportError:
        return ""


def test_killing_the_worker_loses_no_model_and_fails_no_request():
    # Rounds of evolution alone keep torch, which is slow to load, out of it.
    small = {f"online__{name}": value for name, value in (SMALL | {"windows": 0}).items()}
    port = free_port()
    settings = small | {"online__generations": 4, "metrics_port": port}
    with ApiServer(worker=True, **settings) as server, Client(server.url, retry_for=0) as client:
        (first,) = wait_for(lambda: workers_of(server), "the worker")
        assert os.getpriority(os.PRIO_PROCESS, first) >= 10
        assert "llvmlite" not in Path(f"/proc/{first}/maps").read_text()
        pool = client.pool("learning")
        pool.configure(clock="manual")
        drive(pool)
        wait_for(lambda: len(pool.models().models) > 1, "a verdict", 300)
        weights = pool.download_model("v1")

        idle = 'flowtime_worker_updates_total{kind="simulation",pool="learning"} 4.0'
        assert idle in scrape(port)
        drive(pool, seed=1)
        wait_for(lambda: idle not in scrape(port), "the second round")
        assert "libtorch" not in Path(f"/proc/{first}/maps").read_text()
        os.kill(first, signal.SIGKILL)

        assert drive(pool, seed=2)
        wait_for(lambda: "v2" in {model.version for model in pool.models().models}, "a verdict")
        assert pool.download_model("v1") == weights
        (second,) = wait_for(lambda: set(workers_of(server)) - {first}, "the next worker")

        server.kill()
        wait_for(lambda: not is_alive(second), "the worker to follow its parent", 30)


def test_a_worker_of_its_own_waits_for_redis_and_stops_when_asked():
    redis, port = RedisServer(appendonly="no"), free_port()
    command = [*FLOWTIME, "worker", "--redis-url", redis.url, "--metrics-port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert any("the worker waits for it" in line for line in worker.stderr)
            with redis, ApiServer(redis.url) as server:
                server.http.put("/v1/pools/late", json={}).raise_for_status()
                wait_for(lambda: 'flowtime_worker_busy{pool="late"} 0' in scrape(port), "the pool")
                assert not workers_of(server)
                worker.terminate()
                assert worker.wait(30) == 0
                assert not redis.client.hexists("flowtime:{late}:models", "trainer")
        finally:
            worker.kill()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "--redis-url"),
        ({"FLOWTIME_ONLINE__WINDOW": "0"}, "window must be above 0"),
        ({"FLOWTIME_ONLINE__WINDWO": "8"}, "FLOWTIME_ONLINE__WINDWO"),
        ({"FLOWTIME_ONLINE": "{"}, "FLOWTIME_ONLINE"),
    ],
)
def test_bad_settings_are_named(variables, cause):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("FLOWTIME_")}
    ended = subprocess.run(
        [*FLOWTIME, "worker"], env=inherited | variables, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == 1
    assert cause in ended.stderr and "Traceback" not in ended.stderr
