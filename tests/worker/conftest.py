import asyncio
import zlib

import pytest

from flowtime_client import Client
from tests.servers import ApiServer, RedisServer
from tests.service.calls import HttpPool
from tests.worker.parts import WorkerInProcess, like_slack


@pytest.fixture
def http_pool(api_server, pool_name):
    """With one slow machine and one fast."""
    pool = HttpPool(api_server, pool_name).configure(clock="manual", learning=False)
    pool.machine("slow", speed=1)
    pool.machine("fast", speed=4)
    yield pool
    pool.send("DELETE", force=True)


@pytest.fixture(scope="module")
def own_redis():
    """Not the session's, since a worker takes up every pool that it finds."""
    with RedisServer(appendonly="no") as server:
        yield server


@pytest.fixture(scope="module")
def own_client(own_redis):
    with ApiServer(own_redis.url) as server, Client(server.url) as client:
        yield client


@pytest.fixture
def pool(own_client, request):
    """Its name seeds the actor's exploring, so it is the same in every run."""
    pool = own_client.pool(f"pool-{zlib.crc32(request.node.name.encode())}")
    pool.configure(clock="manual")
    yield pool
    pool.delete(force=True)


@pytest.fixture
def new_worker(own_redis, monkeypatch):
    """It takes a very bad model for the shipped one, so that a poor model need not give way."""
    monkeypatch.setattr("flowtime_service.worker.trainer.read_model", lambda: like_slack(sign=-1))
    made = []
    with asyncio.Runner() as runner:

        def make(token=b"worker", **settings):
            made.append(WorkerInProcess(runner.run, own_redis.url, token, **settings))
            return made[-1]

        yield make
        for worker in made:
            runner.run(worker.link.close())
