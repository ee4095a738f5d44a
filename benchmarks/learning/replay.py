"""One learning run: a trace through the real API, with the real worker beside it."""

import time
from itertools import count
from urllib.error import URLError
from urllib.request import urlopen

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families

from flowtime_client import Client, Pool
from flowtime_model.scenario import Scenario
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.replay import RemoteScheduler
from tests.servers import ApiServer, RedisServer, free_port, wait_for

# A real pool leaves its worker hours for each round, and a replay leaves it seconds. So the replay
# stops for each round, and there are fewer of them than the default of one in 2,000 decisions.
ROUND_DECISIONS = 5000


class Lived(Struct):
    flowtimes: list[float]
    promotions: list[int]  # how many workflows had arrived when each was first seen
    counters: dict[str, float]  # the worker's, at the end
    deciders: dict[str, int]  # `slack` answers while the gate finds the model behind it


def live(scenario: Scenario) -> Lived:
    """Learn from the shipped weights, with PPO as the only learner."""
    port, online = free_port(), {"round_decisions": ROUND_DECISIONS, "generations": 0}
    settings = {f"online__{name}": value for name, value in online.items()}
    with (
        RedisServer(appendonly="no") as redis,
        ApiServer(redis.url, worker=True, metrics_port=port, **settings) as server,
        Client(server.url) as client,
    ):
        pool = client.pool("learning")
        pool.configure(clock="manual", dispatch=scenario.dispatch)
        pace = _Pace(pool, port)
        result = Orchestrator(
            scenario.trace, scenario.fleet, RemoteScheduler(pool), on_arrival=pace.on_arrival
        ).run()
        counters = _scrape(port)
    if None in result.flowtimes or counters["errors_total"]:
        raise RuntimeError(f"the run went wrong: {counters}")
    return Lived(result.finished, pace.promotions, counters, dict(result.deciders))


class _Pace:
    def __init__(self, pool: Pool, port: int) -> None:
        self.promotions: list[int] = []
        self._pool, self._port = pool, port
        self._arrivals = count(1)
        self._round_began_at = 0.0
        wait_for(lambda: "seen_decisions" in _scrape(port), "the worker")

    def on_arrival(self) -> None:
        arrived = next(self._arrivals)
        if arrived % 10:
            return
        now = _scrape(self._port)
        if now["seen_decisions"] - self._round_began_at >= ROUND_DECISIONS:
            self._round_began_at = now["seen_decisions"]
            while (now := _scrape(self._port))["busy"]:
                time.sleep(0.25)
        self.promotions += [arrived] * (int(now["verdicts_total promoted"]) - len(self.promotions))


def _scrape(port: int) -> dict[str, float]:
    """Each series by its short name, and then the value of its label other than `pool`."""
    try:
        with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=300) as reply:
            text = reply.read().decode()
    except URLError:
        return {}
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = [value for name, value in sample.labels.items() if name != "pool"]
            if not sample.name.endswith("_created"):
                found[" ".join([sample.name.removeprefix("flowtime_worker_"), *labels])] = (
                    sample.value
                )
    return found
