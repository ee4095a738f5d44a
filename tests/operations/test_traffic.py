"""`flowtime demo`, `flowtime traffic`, and the cluster behind them."""

import signal
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from flowtime_client import Client
from flowtime_core.errors import InvalidInputError
from flowtime_formats.fleets import read_fleet
from flowtime_simulator.live import FAULTY_MACHINE, LiveCluster, Load, sized_fleet
from tests.operations.stack import Program
from tests.servers import FLOWTIME, wait_for
from tests.service.calls import HttpPool, chain


def run_until(cluster, condition):
    wait_for(lambda: cluster.run(0.1) or condition(), "the cluster's work")


def test_a_new_cluster_takes_over_and_runs_workflows_of_others(api_server, pool):
    load, fleet = Load(speedup=1e5, failure_rate=0), read_fleet("3x2")
    with Client(api_server.url) as client:
        remote = client.pool(pool.name)
        run_until(LiveCluster(remote, fleet, load), lambda: list(remote.assignments()))
        pool.submit("guest", chain(30, 60))
        second = LiveCluster(remote, fleet, load)
        run_until(second, lambda: "running" not in states_of(remote, 1, "guest"))
        assert states_of(remote, 1, "guest") == ["finished", "finished"]

    speeds = {machine.id: machine.speed for machine in fleet}
    for task in pool.tasks("guest").values():
        took = task["finished_at"] - task["started_at"]
        assert took == pytest.approx(task["runtime"] / speeds[task["machine"]])
    for lane in pool.get("/overview", history=1e9)["lanes"]["items"]:
        spans = sorted((b["start"], b["end"]) for b in lane["bars"] if b["look"] == "finished")
        assert all(before[1] <= after[0] + 1e-6 for before, after in pairwise(spans))


def test_the_faulty_machine_is_set_aside_and_the_replay_has_kube(api_server, pool):
    def set_aside():
        return [one["machine"]["id"] for one in pool.get("/overview")["attention"]["aside"]]

    load = Load(speedup=1e5, sized=True, faulty=FAULTY_MACHINE)
    with Client(api_server.url) as client:
        cluster = LiveCluster(client.pool(pool.name), sized_fleet(), load)
        run_until(cluster, lambda: FAULTY_MACHINE in set_aside())
        run_until(cluster, lambda: pool.get("/overview/replay")["outcomes"])
    replay = pool.get("/overview/replay")
    flowtimes = {one["policy"]: one["mean_flowtime"] for one in replay["outcomes"]}
    assert {"slack", "kube"} <= flowtimes.keys()
    assert min(flowtimes.values()) >= replay["lower_bound"] > 0
    tasks = pool.tasks(pool.get("/workflows")["workflows"][0]["id"]).values()
    assert all(task["resources"] for task in tasks)
    assert any(task["input_bytes"] for task in tasks)
    accounts = pool.get("/overview/accounts")
    assert len(accounts["groups"]) > 1
    assert [one["used"] < one["requested"] for one in accounts["bookings"]] == [True, True]
    assert "sized" in [one["role"] for one in replay["outcomes"]]


def states_of(remote, first, other):
    workflows = list(remote.workflows())
    return [one.state for one in workflows[:first] + [w for w in workflows if w.id == other]]


@pytest.mark.parametrize(
    "bad", [{"rate": 0}, {"rate": float("nan")}, {"speedup": float("inf")}, {"failure_rate": 2}]
)
def test_a_load_that_makes_no_sense_is_refused(bad):
    with pytest.raises(InvalidInputError, match=next(iter(bad)).replace("_", " ")):
        Load(**bad)


def test_traffic_leaves_a_real_pool_alone(api_server, pool_name):
    pool = HttpPool(api_server, pool_name).configure(clock="wall")
    command = [*FLOWTIME, "traffic", "--url", api_server.url, "--pool", pool_name, "--seconds", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "wall clock" in done.stderr
    assert "Traceback" not in done.stderr
    assert pool.get("/machines")["machines"] == []


def test_the_demo_finishes_workflows_and_leaves_nothing(redis_server, tmp_path):
    demo = Program("/readyz")
    demo.arguments = [*FLOWTIME, "demo", "--port", str(demo.port)]
    demo.env = {
        "FLOWTIME_NO_WORKER": "1",
        "FLOWTIME_REDIS_URL": redis_server.url,
        "TMPDIR": str(tmp_path),
    }
    with demo:
        for path in ("/v1/pools/demo", "/v1/pools/cluster"):
            wait_for(lambda path=path: demo.get(path).json().get("mean_flowtime"), "a workflow")
        assert demo.get("/v1/pools/demo/machines/gpu-0").json()["labels"] == {"gpu": "yes"}
        assert f"running at {demo.url}/" in demo.output()
        assert demo.stop(signal.SIGINT) == 0
        assert "Traceback" not in demo.output()
        assert [*tmp_path.iterdir(), *demo.folder.iterdir()] == [Path(demo.folder, "output.log")]
    assert not redis_server.client.keys("flowtime:{demo}:*")
