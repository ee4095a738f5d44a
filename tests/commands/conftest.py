import logging
import threading

import pytest

from flowtime_client import Client

pytest.importorskip("distributed")

WORKER_MEMORY = 400 * 2**20


@pytest.fixture(scope="session")
def dask_cluster():
    """One worker process of two cores. A nanny starts it again when it is killed."""
    import dask
    import distributed

    patient = {"distributed.deploy.lost-worker-timeout": "1h"}  # or it gives a slow restart up
    with (
        dask.config.set(patient),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            memory_limit=WORKER_MEMORY,
            resources={"GPU": 1},
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(policy="slack", retry_delay=0, max_attempts=1)
        yield pool
        pool.delete(force=True)


@pytest.fixture
def site(api_server, pool, dask_cluster):
    from flowtime_client.commands import connect

    with connect(url=api_server.url, pool=pool.id, dask=dask_cluster.scheduler_address) as site:
        yield site


@pytest.fixture
def start(site, tmp_path):
    """Start a workflow on a thread. Each task is a mapping, with `line` for its command."""
    from flowtime_client.commands import Command, CommandAdapter, log_name

    class Run(CommandAdapter):
        def __init__(self, *tasks, **options):
            super().__init__(site, f"run-{len(runs)}")
            self.commands, self.outcomes = {}, []
            for task in tasks:
                log, limit = tmp_path / log_name(task["id"]), task.pop("memory_limit", None)
                env = {"GREETING": "hello"}
                self.commands[task["id"]] = Command(task.pop("line"), log, tmp_path, env, limit)
            self.submit(tasks, **options)
            self.thread = threading.Thread(target=self.run)
            self.thread.start()
            runs.append(self)

        def command(self, assignment):
            return self.commands[assignment.task]

        def command_ended(self, assignment, outcome):
            self.outcomes.append((assignment.task, outcome))

        def result(self):
            self.thread.join(120)
            assert not self.thread.is_alive()
            return dict(self.outcomes)

    runs = []
    yield Run
    for run in runs:
        run.cancel()
        run.result()
