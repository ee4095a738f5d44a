"""A pool's recent traffic, as a file that the simulator reads."""

import pytest

from flowtime_client import Client
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_planner.policy import RULES
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.replay import RemoteScheduler
from flowtime_simulator.simulation import simulate
from tests.service.calls import HttpPool, chain, problem_of
from tests.worker.parts import FLEET, traffic


def test_simulating_the_trace_gives_the_pools_own_flowtimes(api_server, pool_name, tmp_path):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(clock="manual", policy="slack")
        lived = Orchestrator(traffic(25), FLEET, RemoteScheduler(pool)).run()
        path = tmp_path / "pool.json"
        path.write_bytes(HttpPool(api_server, pool_name).send("GET", "/trace").content)
        pool.delete()

    simulated = simulate(read_trace(path), read_fleet(str(path)), RULES["slack"])
    assert simulated.flowtimes == pytest.approx(lived.flowtimes)


def test_it_has_measured_runtimes_and_only_what_can_be_simulated(http_pool):
    http_pool.machine("slow", state="down")
    http_pool.submit("unknown", [{"id": "a"}, {"id": "b", "runtime": 7, "parents": ["a"]}], at=1)
    http_pool.report("finished", *http_pool.assign(), at=4)
    http_pool.report("finished", *http_pool.assign(), at=9)
    http_pool.submit("cancelled", chain(2), at=10)
    http_pool.ok("DELETE", "/workflows/cancelled")
    http_pool.submit("running", chain(3), at=11)

    trace = http_pool.get("/trace")

    assert [machine["id"] for machine in trace["machines"]] == ["fast"]
    runtimes = {w["arrival"]: [task["runtime"] for task in w["tasks"]] for w in trace["workflows"]}
    assert runtimes == {1: [12, 7], 11: [3]}
    assert [w["arrival"] for w in http_pool.get("/trace", limit=1)["workflows"]] == [11]
    http_pool.configure(retention=1)
    assert [w["arrival"] for w in http_pool.get("/trace")["workflows"]] == [11]


def test_an_empty_pool_has_an_empty_trace_and_a_missing_one_has_none(http_pool, api_server):
    assert http_pool.get("/trace")["workflows"] == []
    problem_of(HttpPool(api_server, "no-such-pool").send("GET", "/trace"), 404, "pool_not_found")
