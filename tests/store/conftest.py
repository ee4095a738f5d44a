import asyncio

import pytest

from flowtime_service.store.link import Link
from flowtime_service.store.log import PoolLog
from tests.servers import RedisServer
from tests.store.in_process import Api


@pytest.fixture(scope="session")
def own_redis():
    """Not the session's: its API process would read and prune what these tests write."""
    with RedisServer(appendonly="no") as server:
        yield server


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def log(run, own_redis, pool_name):
    link = Link(own_redis.url)
    yield PoolLog(link, pool_name)
    run(link.close())


@pytest.fixture
def new_api(run, own_redis, pool_name):
    """Each one that it makes stands for another process on the same pool."""
    made = []

    def make(**options):
        made.append(Api(own_redis.url, pool_name, **options))
        return made[-1]

    yield make
    for api in made:
        run(api.store.close())
