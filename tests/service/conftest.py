import pytest

from tests.service.calls import HttpPool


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
