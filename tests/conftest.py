import logging
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import ApiServer, RedisServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def redis_server():
    """One Redis for the session. A test that stops or kills a server starts its own."""
    with RedisServer(appendfsync="everysec") as server:
        yield server


@pytest.fixture(scope="session")
def api_server(redis_server):
    """One API process for the session, with no worker. Work in `pool_name`, not in `default`."""
    with ApiServer(redis_server.url) as server:
        yield server


@pytest.fixture
def pool_name():
    return f"pool-{uuid.uuid4().hex[:12]}"


@pytest.fixture(autouse=True)
def hears_every_log(caplog):
    """A silenced Dask cluster raises the level of pytest's own handler for as long as it lives."""
    caplog.handler.setLevel(logging.NOTSET)
