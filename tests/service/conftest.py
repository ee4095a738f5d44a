from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import ApiServer, wait_for
from tests.service.calls import HttpPool, waiting


@pytest.fixture
def new_pool(api_server, pool_name):
    """A pool that does not exist yet."""
    pool = HttpPool(api_server, pool_name)
    yield pool
    pool.send("DELETE", force=True)


@pytest.fixture
def pool(new_pool):
    """On a manual clock, and with a rule, so that each decision is known."""
    return new_pool.configure(clock="manual", policy="heft")


@pytest.fixture(scope="module")
def other_server(redis_server):
    with ApiServer(redis_server.url) as server:
        yield server


@pytest.fixture
def other(other_server, new_pool):
    """The same pool, through another process."""
    return HttpPool(other_server, new_pool.name)


@pytest.fixture
def polling(other):
    """Starts a poll in the other process, and gives its future once it waits."""

    def start(key=None, **body):
        before = waiting(other)
        poll = threads.submit(other.ok, "POST", "/assignments", {"wait": 30, **body}, key=key)
        wait_for(lambda: poll.done() or waiting(other) > before, "the poll to wait")
        return poll

    with ThreadPoolExecutor(8) as threads:
        yield start
