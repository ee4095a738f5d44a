import logging

import pytest

from flowtime_client import Client


@pytest.fixture(scope="module")
def cluster():
    """Three worker processes, named 0, 1 and 2, of which the slowest has a GPU.

    A nanny starts one again when it is killed.
    """
    distributed = pytest.importorskip("distributed")
    import dask

    workers = {
        name: {
            "cls": distributed.Nanny,
            "options": {"nthreads": 1, "resources": resources, "host": "127.0.0.1"},
        }
        for name, resources in enumerate([{"speed": 1, "GPU": 1}, {"speed": 2}, {"speed": 8}])
    }
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    scheduler = {"cls": distributed.Scheduler, "options": options}
    with (
        # By default the cluster closes a nanny whose worker takes over 15 s to come back.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.SpecCluster(workers, scheduler, silence_logs=logging.ERROR) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(policy="slack")
        yield pool
        pool.delete(force=True)


@pytest.fixture
def runner(cluster, pool):
    from flowtime_client.dask import DaskOrchestrator

    with DaskOrchestrator(cluster, pool) as orchestrator:
        yield orchestrator
