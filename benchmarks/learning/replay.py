"""One learning run: a trace through the real API, with the real worker in step with it.

The pool's clock is manual. After each arrival, the worker does all that it has to do. A real pool
leaves it that long too: a round takes less CPU than the mean gap between these arrivals.
"""

import asyncio
import time

from msgspec import Struct

from flowtime_client import Client
from flowtime_model.online.settings import OnlineSettings
from flowtime_model.scenario import Scenario
from flowtime_service.store.link import Link
from flowtime_service.worker.loop import Worker
from flowtime_service.worker.metrics import REGISTRY
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.replay import RemoteScheduler
from tests.servers import ApiServer, RedisServer

_SEEN_BY_THE_API = 0.3  # seconds after a verdict


class Lived(Struct):
    flowtimes: list[float]
    active: list[str]  # the active version, after each arrival
    counters: dict[str, float]  # the worker's, at the end
    deciders: dict[str, int]  # `slack` answers while the gate finds the model behind it
    slices: list[float]  # the CPU seconds of each


class SteppedWorker:
    """The worker, in this process. It works only when it is told to, and times its slices."""

    def __init__(self, redis_url: str, settings: OnlineSettings) -> None:
        # A worker loads torch once, with its first round. That is no slice of a pool's.
        import flowtime_model.training.ppo  # noqa: F401
        from flowtime_model.online import learner  # noqa: F401

        self.slices: list[float] = []
        self._runner, self._link = asyncio.Runner(), Link(redis_url)
        self._worker = Worker(self._link, b"benchmark", settings)

    def visit(self) -> bool:
        began = time.process_time()
        if is_busy := self._runner.run(self._worker.visit_pools(asyncio.Event())):
            self.slices.append(time.process_time() - began)
        return is_busy

    def close(self) -> None:
        self._runner.run(self._link.close())
        self._runner.close()


def live(scenario: Scenario, name: str, settings: OnlineSettings) -> Lived:
    """Learn from the shipped weights, in a pool of this name."""
    with (
        RedisServer(appendonly="no") as redis,
        ApiServer(redis.url) as server,
        Client(server.url) as client,
    ):
        pool, worker, active = client.pool(name), SteppedWorker(redis.url, settings), ["shipped"]
        pool.configure(clock="manual", dispatch=scenario.dispatch)

        def work() -> None:
            slices = len(worker.slices)
            while worker.visit():
                pass
            if has_worked := len(worker.slices) > slices:
                time.sleep(_SEEN_BY_THE_API)
            active.append(pool.models().active if has_worked else active[-1])

        scheduler = RemoteScheduler(pool)
        result = Orchestrator(scenario.trace, scenario.fleet, scheduler, on_arrival=work).run()
        worker.close()
    counters = counters_of(name)
    if None in result.flowtimes or counters["errors_total"]:
        raise RuntimeError(f"the run went wrong: {counters}")
    return Lived(result.finished, active[1:], counters, dict(result.deciders), worker.slices)


def counters_of(pool: str) -> dict[str, float]:
    """Each series by its short name, and then the value of its label other than `pool`."""
    found = {}
    for sample in (sample for family in REGISTRY.collect() for sample in family.samples):
        if sample.labels.get("pool") == pool and not sample.name.endswith("_created"):
            labels = [value for name, value in sample.labels.items() if name != "pool"]
            found[" ".join([sample.name.removeprefix("flowtime_worker_"), *labels])] = sample.value
    return found
