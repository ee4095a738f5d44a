import pytest

from tests.service.calls import HttpPool


@pytest.fixture
def pool(api_server, pool_name):
    """A pool on a manual clock, with no machines."""
    made = HttpPool(api_server, pool_name).configure(clock="manual", policy="slack")
    yield made
    made.send("DELETE", force=True)
